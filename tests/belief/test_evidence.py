"""Hand-written programs weighted by a table."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import special, stats

from models.generate import unbatchable
from ppshap import Background, Candidates, SlowModelWarning, explain, posterior
from tests.assertions import assert_within_error

RNG = np.random.default_rng(0)
X = RNG.normal(size=200)
TABLE = pd.DataFrame({"x": X, "y": 0.9 * X + RNG.normal(size=200)})
OF_X = stats.norm.logpdf(X).sum()


def line(slope, std=1.0):
    def model():
        pyro.sample("y", dist.Normal(slope * pyro.sample("x", dist.Normal(0.0, 1.0)), std))

    return model


def unknown_slope(spread):
    return lambda: line(pyro.sample("slope", dist.Normal(0.0, spread)))()


def assert_evidence(found, truth, most=0.1):
    assert_within_error(found.log_evidence, truth, found.log_evidence_stderr, 1e-4, sigmas=6)
    assert found.log_evidence_stderr.max() < most


def test_the_likelihood_is_exact_where_all_is_observed():
    found = posterior(TABLE, Candidates({"flat": line(0.75), "steep": line(0.9)}, [3, 1]))
    truth = [OF_X + stats.norm.logpdf(TABLE.y, slope * X).sum() for slope in (0.75, 0.9)]
    np.testing.assert_allclose(found.log_evidence, truth)
    np.testing.assert_allclose(found.weights, special.softmax(truth + np.log([3, 1])))
    assert found.names == ["flat", "steep"] and not found.log_evidence_stderr.any()
    assert found.edge_probabilities.loc["x", "y"] == pytest.approx(1)


def test_a_program_that_cannot_be_batched_has_the_same_likelihood():
    def branching():
        x = pyro.sample("x", dist.Normal(0.0, 1.0))
        pyro.sample("y", dist.Normal(0.9 * x.tolist(), 1.0))

    with pytest.warns(SlowModelWarning):
        found = posterior(TABLE, [branching, line(0.9)])
    np.testing.assert_allclose(found.weights, 0.5)
    with pytest.warns(SlowModelWarning):
        found = posterior(TABLE[:4], [unbatchable(line(0.9)), line(0.9)], tolerance=0.1)
    assert_evidence(found, found.log_evidence[1], most=0.3)


@pytest.mark.parametrize("sharpness", [0.8, 0.02])
def test_hidden_sites_are_integrated_out_of_each_row(sharpness):
    def confounded():
        u, v = (pyro.sample(name, dist.Normal(0.0, 1.0)) for name in "uv")
        pyro.sample("x", dist.Normal(u, sharpness))
        pyro.sample("y", dist.Normal(0.9 * u + 0.8 * v, 0.6))

    truth = stats.multivariate_normal([0, 0], [[1 + sharpness**2, 0.9], [0.9, 1.81]])
    found = posterior(TABLE, [confounded, confounded if sharpness > 0.1 else line(0.9)])
    assert_within_error(
        found.log_evidence[0], truth.logpdf(TABLE).sum(), found.log_evidence_stderr[0], sigmas=6
    )
    assert found.weights_stderr.max() < 0.015 and found.log_evidence_stderr[0] > 0


def test_a_hidden_class_is_summed_over():
    def mixture():
        z = pyro.sample("z", dist.Bernoulli(0.3))
        line(0.5 + z)()

    parts = [w * stats.norm.pdf(TABLE.y, slope * X) for w, slope in ((0.7, 0.5), (0.3, 1.5))]
    assert_evidence(posterior(TABLE, [mixture]), OF_X + np.log(sum(parts)).sum())


def test_a_shared_parameter_is_integrated_out_and_its_posterior_explained():
    found = posterior(TABLE, [unknown_slope(1.0), unknown_slope(4.0)], parameters=["slope"])
    truth = [
        OF_X + stats.multivariate_normal(cov=np.eye(200) + s**2 * np.outer(X, X)).logpdf(TABLE.y)
        for s in (1, 4)
    ]
    assert_evidence(found, truth, most=0.02)
    e = explain(found, {"x": 2.0}, target="y", tolerance=0.003)
    precisions = X @ X + np.array([1, 1 / 16])
    mean = special.softmax(truth) @ (X @ TABLE.y / precisions)
    assert_within_error(e.values, 2 * mean, e.stderr)
    width = np.ptp(e.interval(0.9))
    assert width == pytest.approx(2 * 2 * 1.645 / precisions[0] ** 0.5, rel=0.12)
    pyro.set_rng_seed(0)
    assert "slope" not in pyro.poutine.trace(found.models[0]).get_trace().nodes


def test_parameters_with_two_modes_beside_hidden_sites():
    def factor():
        loading = pyro.sample("loading", dist.Normal(0.0, 1.0))
        std = pyro.sample("std", dist.Uniform(0.2, 2.0))
        u = pyro.sample("u", dist.Normal(0.0, 1.0))
        for name in "xy":
            pyro.sample(name, dist.Normal(loading * u, std))

    table = TABLE[:60]
    loading, std = np.meshgrid(np.linspace(-4, 4, 801), np.linspace(0.2, 2, 361))
    along, across = (np.square(table.x + s * table.y).sum() / 2 for s in (1, -1))
    variances = 2 * loading**2 + std**2, std**2
    grid = stats.norm.logpdf(loading) - sum(
        (60 * np.log(2 * np.pi * v) + s / v) / 2
        for v, s in zip(variances, (along, across), strict=True)
    )
    found = posterior(table, [factor], parameters=["loading", "std"])
    assert_evidence(found, special.logsumexp(grid) + np.log(0.01 * 0.005 / 1.8))
    assert 0.4 < (found.models[0].posterior_samples["loading"] > 0).double().mean() < 0.6


def test_counts_and_computed_columns():
    def counts():
        rate = pyro.sample("rate", dist.Gamma(2.0, 1.0))
        pyro.deterministic("twice", 2 * pyro.sample("k", dist.Poisson(rate)))

    k = np.array([0, 3, 1, 4, 2, 2, 7])
    truth = special.gammaln(2 + k.sum()) - (2 + k.sum()) * np.log(8) - special.gammaln(k + 1).sum()
    table = pd.DataFrame({"k": k, "twice": 2 * k})
    assert_evidence(posterior(table, counts, parameters=["rate"]), truth)
    with pytest.raises(ValueError, match="impossible under every candidate"):
        posterior(table.assign(twice=k), counts, parameters=["rate"])


def hierarchical():
    scale = pyro.sample("scale", dist.HalfNormal(1.0))
    unknown_slope(scale)()


def whole():
    pyro.sample("y", dist.Poisson(torch.exp(pyro.sample("x", dist.Normal(0.0, 1.0)))))


@pytest.mark.parametrize(
    ("table", "models", "options", "message"),
    [
        (TABLE, [unknown_slope(1.0)], {"parameters": ["slop"]}, "Did you mean 'slope'"),
        (TABLE, [hierarchical], {"parameters": ["slope"]}, "depends on 'scale'"),
        (TABLE.rename(columns={"x": "X"}), [line(1.0)], {}, "'x' has no column.*'X' has no site"),
        (TABLE, [line(1.0), lambda: pyro.sample("x", dist.Normal(0, 1))], {}, "candidate 1.*'y'"),
        (TABLE.assign(y=1.0), [line(1.0), whole], {}, "cannot be compared"),
        (TABLE, [line(1.0)], {"edge_prior": 0.3}, "do not apply"),
    ],
)
def test_bad_input_is_refused(table, models, options, message):
    with pytest.raises(ValueError, match=message):
        posterior(table, models, **options)


def test_a_background_is_refused():
    with pytest.raises(TypeError, match="Background has no likelihood"):
        posterior(TABLE, Candidates([line(1.0), Background(TABLE)]))
