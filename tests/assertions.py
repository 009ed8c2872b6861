"""Comparisons that allow for the standard errors."""

import numpy as np


def assert_within_error(values, truth, *stderrs, sigmas=4.5):
    """Assert agreement within the combined standard errors, plus rounding."""
    values, truth = np.broadcast_arrays(values, truth)
    error = np.sqrt(sum(np.square(stderr) for stderr in stderrs))
    allowed = sigmas * error + 1e-9 * np.abs(truth).max()
    assert (np.abs(values - truth) <= allowed).all(), f"{values} is not {truth} +- {error}"


def assert_values(explanation, truth, truth_stderr=0.0):
    assert_within_error(explanation.values, truth, explanation.stderr, truth_stderr)
    gap = explanation.full_values - explanation.base_values
    size = np.abs(explanation.values).max() + np.abs(explanation.base_values).max()
    np.testing.assert_allclose(explanation.values.sum(1), gap, rtol=0, atol=1e-12 * size)
