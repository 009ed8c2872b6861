"""Shapley values straight from their definitions. Nothing here uses ppshap's own logic."""

from itertools import combinations
from math import comb

import numpy as np
import pyro
import torch
from pyro import poutine


def subsets(items):
    return [frozenset(s) for k in range(len(items) + 1) for s in combinations(items, k)]


def shapley(worth, players):
    """Return the values of ``worth(frozenset)``, with players along the first axis."""
    table, n = {s: np.asarray(worth(s), float) for s in subsets(players)}, len(players)
    return np.array(
        [
            sum((table[s | {p}] - table[s]) / comb(n - 1, len(s)) for s in table if p not in s) / n
            for p in players
        ]
    )


def run_under_do(model, row, coalition, target):
    """Return the target's value in one run under stock ``poutine.do``."""
    held = {name: torch.as_tensor(row[name], dtype=torch.float64) for name in coalition}
    trace = poutine.trace(poutine.do(model, data=held)).get_trace()
    return trace.nodes[target]["value"].detach().double().numpy()


def do_shapley(model, row, target, draws=40_000, vectorised=True):
    """Return do-Shapley values and their standard errors, by a loop over all coalitions."""

    def worth(coalition):
        pyro.set_rng_seed(7)  # the same draws for each coalition
        if not vectorised:
            return [run_under_do(model, row, coalition, target) for _ in range(draws)]
        with pyro.plate("draws", draws):
            return np.broadcast_to(run_under_do(model, row, coalition, target), draws)

    gains = shapley(worth, list(row))
    return gains.mean(1), gains.std(1) / draws**0.5


def noise_free(model):
    """Return ``model`` with each site at its mean. A linear model keeps its expectations."""

    class AtMean(poutine.messenger.Messenger):
        def _pyro_sample(self, msg):
            msg["value"] = msg["fn"].mean

    return AtMean()(model)


def linear_do_shapley(model, row, target):
    def worth(coalition):
        with poutine.trace() as tracer:
            held = {name: torch.tensor(row[name], dtype=torch.float64) for name in coalition}
            noise_free(poutine.do(model, data=held))()
        return float(tracer.trace.nodes[target]["value"])

    return shapley(worth, list(row))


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
