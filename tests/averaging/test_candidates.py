"""Averaging over models, and the doubt that it reports."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch

from models.generate import as_program, random_dag, random_linear
from ppshap import Candidates, LinearSEM, explain
from tests.assertions import assert_values, assert_within_error


def slope(weight, intercept=0.0):
    return LinearSEM({("x", "y"): weight}, {"x": 1.0, "y": 1.0}, {"y": intercept})


@pytest.mark.parametrize("wrap", [lambda model: model, as_program])
def test_opposite_effects_cancel_in_the_values_but_not_in_intervenability(wrap):
    models = Candidates([wrap(slope(2.0, 5.0)), slope(-1.0, -4.0)], weights=[1, 2])
    e = explain(models, {"x": 3.0}, target="y")
    assert_values(e, 0.0)
    assert_within_error(e.intervenability, 4.0, e.intervenability_stderr)
    assert_within_error(e.base_values, -1.0, e.base_stderr)
    np.testing.assert_allclose(e.model_base_values[:, 0], [5, -4], atol=0.01)
    np.testing.assert_allclose(e.model_weights, [1 / 3, 2 / 3])


def test_interval_is_the_weighted_inverse_cdf():
    models = Candidates([slope(w) for w in (3, 1, 2, 4, 99)], weights=[0.5, 0.05, 0.4, 0.05, 0])
    e = explain(models, {"x": 1.0}, target="y")
    assert np.ravel(e.interval(0.8)).tolist() == [2, 3]
    assert np.ravel(e.interval(0.9)).tolist() == [1, 3]
    assert np.ravel(e.interval(1)).tolist() == [1, 4]


def test_one_model_has_no_interval():
    with pytest.raises(ValueError, match=r"Candidates.*posterior_samples"):
        explain(slope(1.0), {"x": 1.0}, target="y").interval()


def same_story(hidden):
    def model():
        u = pyro.sample(hidden, dist.Normal(0.0, 1.0))
        a = pyro.sample("a", dist.Normal(u, 1.0))
        b = pyro.sample("b", dist.Normal(torch.tanh(a), 1.0))
        pyro.sample("y", dist.Normal(a * b + torch.sin(3 * u) * b, 1.0))

    return model


def test_a_hundred_identical_candidates_have_no_spread():
    row = {"a": 1.5, "b": -1.0}
    e = explain(Candidates([same_story("u") for _ in range(100)]), row, target="y")
    lower, upper = e.interval()
    assert (lower == upper).all()
    alone = explain(same_story("u"), row, target="y")
    np.testing.assert_allclose(e.stderr, alone.stderr)  # shared noise does not average away


def test_noise_that_candidates_cannot_share_does_not_pass_for_spread():
    models = Candidates([same_story(f"u{i}") for i in range(100)])
    e = explain(models, {"a": 1.5, "b": -1.0}, target="y")
    lower, upper = e.interval()
    raw = np.diff(np.quantile(e.model_values, [0.05, 0.95], axis=0), axis=0)[0]
    assert (upper - lower < 0.6 * raw).all()


def test_a_graph_with_no_effect_keeps_zero_in_the_interval():
    e = explain(Candidates([as_program(slope(1.0)), slope(0.0)]), {"x": 1.0}, target="y")
    assert e.interval()[0] == 0
    assert e.ancestor_probability == 0.5


@pytest.mark.parametrize("wrap", [lambda model: model, as_program])
@pytest.mark.parametrize("seed", range(4))
def test_theorem_5_1_a_class_closed_under_a_swap_treats_the_pair_alike(seed, wrap):
    rng = np.random.default_rng(seed)
    graph = random_dag(rng, 5, density=1)
    *features, target = graph
    a, b = features[:2]
    model = random_linear(rng, graph)
    swap = {node: node for node in graph} | {a: b, b: a}
    mirrored = LinearSEM(
        {(swap[cause], swap[effect]): w for (cause, effect), w in model.coefficients.items()},
        {swap[node]: std for node, std in model.noise_std.items()},
        {swap[node]: value for node, value in model.intercepts.items()},
    )
    row = dict(zip(features, rng.normal(size=4), strict=True)) | {a: 1.3, b: 1.3}
    e = explain(Candidates([wrap(model), wrap(mirrored)]), row, target=target)
    assert_within_error(e.values[0, 0], e.values[0, 1], e.stderr[0, :2].sum())
    assert e.model_values[0, 0, 0] != pytest.approx(e.model_values[0, 0, 1], abs=0.01)


def test_weights_go_by_name():
    models = {"up": slope(1.0), "down": slope(-1.0)}
    for weights in ({"down": 1, "up": 3}, pd.Series({"down": 1, "up": 3})):
        assert Candidates(models, weights).weights.tolist() == [0.75, 0.25]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1], "negative or not finite for candidate 'down'"),
        ([np.nan, 1], "negative or not finite for candidate 'up'"),
        ([0, 0], "all zero"),
        ([1], "each of the 2 models"),
        ({"up": 1}, "no entry for 'down'"),
        ({"up": 1, "dwon": 1}, "Did you mean 'down'"),
    ],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(ValueError, match=message):
        Candidates({"up": slope(1.0), "down": slope(-1.0)}, weights)


@pytest.mark.parametrize("wrap", [lambda model: model, as_program])
@pytest.mark.parametrize(("nodes", "message"), [("zy", "feature 'x'"), ("xz", "target 'y'")])
def test_a_candidate_that_lacks_a_name_is_named(wrap, nodes, message):
    models = Candidates({"good": slope(1.0), "bad": wrap(LinearSEM({}, dict.fromkeys(nodes, 1)))})
    with pytest.raises(ValueError, match=f"candidate 'bad'.*{message}"):
        explain(models, {"x": 1.0}, target="y")
