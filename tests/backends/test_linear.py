import networkx as nx
import numpy as np
import pandas as pd
import pyro
import pytest
from pyro.infer import Predictive

from models.generate import random_linear, random_question
from ppshap import LinearSEM, explain
from reference.definitions import linear_do_worth, shapley


@pytest.mark.parametrize("seed", range(20))
def test_exact_values_equal_a_loop_over_stock_do(seed):
    rng, graph, target, features = random_question(seed, nodes=7)
    model = random_linear(rng, graph)
    # With more rows than features, the values come from a matrix instead.
    rows = pd.DataFrame(rng.normal(size=(1 + 9 * (seed % 3), len(features))), columns=features)
    e = explain(model, rows, target=target)
    truth = shapley(linear_do_worth(model, rows.iloc[-1], target), features)
    np.testing.assert_allclose(e.values[-1], truth, atol=1e-12)
    np.testing.assert_allclose(e.values.sum(1), e.full_values - e.base_values, atol=1e-12)
    is_ancestor = np.isin(features, list(nx.ancestors(graph, target)))
    assert (e.values[:, ~is_ancestor] == 0).all()
    assert (e.ancestor_probability == is_ancestor).all()
    assert e.estimator == "exact linear" and not e.stderr.any()


@pytest.mark.parametrize("length", [30, 100, 600])
def test_a_deep_chain_matches_its_closed_form(length):
    """The root counts only if it arrives first; each later node is as likely to cut it off."""
    model = LinearSEM(
        {(i, i + 1): 1.0 for i in range(length)}, dict.fromkeys(range(length + 1), 1.0)
    )
    e = explain(model, {i: float(i == 0) for i in range(length)}, target=length)
    truth = [1 / length] + [-1 / (length * (length - 1))] * (length - 1)
    np.testing.assert_allclose(e.values[0], truth, rtol=1e-9)
    assert e.feature_names == list(range(length))


def test_it_is_a_pyro_program():
    model = LinearSEM({("a", "b"): 2.0}, {"a": 0.0, "b": 0.5}, {"a": 3.0, "b": 1.0})
    pyro.set_rng_seed(0)
    b = Predictive(model, num_samples=4000, parallel=True)()["b"]
    assert b.mean() == pytest.approx(7, abs=4.5 * 0.5 / 4000**0.5)
    assert b.std() == pytest.approx(0.5, abs=4.5 * 0.5 / 8000**0.5)


def test_a_subclass_is_explained_by_what_it_runs():
    class Squared(LinearSEM):
        def __call__(self):
            pyro.deterministic("y", super().__call__()["a"] ** 2)

    e = explain(Squared({}, {"a": 1.0}), {"a": 3.0}, target="y")
    assert e.values[0, 0] == pytest.approx(8, abs=4.5 * e.stderr[0, 0])


def test_a_target_without_causes_gives_zeros():
    e = explain(LinearSEM({("y", "a"): 1.0}, {"y": 1, "a": 1}, {"y": 4}), {"a": 2}, target="y")
    assert e.values.tolist() == [[0]] and e.base_values.tolist() == e.full_values.tolist() == [4]


@pytest.mark.parametrize(
    ("coefficients", "noise", "message"),
    [
        ({("a", "b"): 1, ("b", "a"): 1}, {"a": 1, "b": 1}, "cycle a -> b -> a"),
        ({("a", "a"): 1}, {"a": 1}, "cycle a -> a"),
        ({("rain", "b"): 1}, {"Rain": 1, "b": 1}, "Did you mean 'Rain'"),
        ({("a", "b"): np.nan}, {"a": 1, "b": 1}, r"coefficients\[\('a', 'b'\)\] must be finite"),
        ({("a", "b"): "1"}, {"a": 1, "b": 1}, "must be a number"),
        ({"ab": 1}, {"a": 1, "b": 1}, r"\(cause, effect\) keys"),
        ({}, {"a": -1}, "cannot be negative"),
        ({}, {1: 1, "1": 1}, "both named '1'"),
    ],
)
def test_bad_definitions_are_refused(coefficients, noise, message):
    with pytest.raises((ValueError, TypeError), match=message):
        LinearSEM(coefficients, noise)
