"""Groups against brute force over the grouped players, on every path."""

import numpy as np
import pytest

from models.generate import as_program, random_dag, random_linear, unbatchable
from ppshap import LinearSEM, explain
from reference.definitions import gaussian_worth, linear_do_worth, shapley
from tests.assertions import assert_values


def question(seed, nodes=6):
    rng = np.random.default_rng(seed)
    graph = random_dag(rng, nodes, density=0.25 + 0.25 * (seed % 3))
    *features, target = graph
    graph.add_edge(features[-1], target)
    pair = [str(name) for name in rng.choice(features, 2, replace=False)]
    members = {name: [name] for name in features if name not in pair} | {"pair": pair}
    row = {name: rng.normal() for names in members.values() for name in names}
    return random_linear(rng, graph), target, row, members


def grouped(worth, members):
    return shapley(lambda players: worth([n for p in players for n in members[p]]), list(members))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("wrap", [lambda model: model, as_program])
def test_interventional(seed, wrap):
    model, target, row, members = question(seed)
    e = explain(wrap(model), row, target=target, groups={"pair": members["pair"]})
    assert e.feature_names == list(members)
    assert e.data[0, -1] == tuple(row[name] for name in members["pair"])
    assert_values(e, grouped(linear_do_worth(model, row, target), members), 1e-13)


@pytest.mark.filterwarnings("ignore::ppshap.SlowModelWarning")
def test_one_draw_at_a_time():
    model, target, row, members = question(2, nodes=4)
    groups = {"pair": members["pair"]}
    e = explain(unbatchable(model), row, target=target, groups=groups, tolerance=0.1)
    assert_values(e, grouped(linear_do_worth(model, row, target), members))


@pytest.mark.parametrize("seed", range(6))
def test_observational(seed):
    model, target, row, members = question(seed)
    options = {"groups": {"pair": members["pair"]}, "payoff": "observational", "tolerance": 0.03}
    truth = grouped(gaussian_worth(model, row, target), members)
    assert_values(explain(model, row, target=target, **options), truth, 1e-13)
    assert_values(explain(as_program(model), row, target=target, **options), truth, 1e-13)

    def mechanism(x):
        terms = (w * x[cause] for (cause, node), w in model.coefficients.items() if node == target)
        return model.intercepts[target] + sum(terms)

    assert_values(explain(model, row, target=mechanism, **options), truth, 1e-13)


def test_a_group_is_not_the_sum_of_its_members():
    chain = LinearSEM({tuple(e): 1.0 for e in ["ab", "bc", "cy"]}, dict.fromkeys("abcy", 1.0))
    row = {"a": 6.0, "b": 0.0, "c": 0.0}
    assert explain(chain, row, target="y").values[0] == pytest.approx([2, -1, -1])
    e = explain(chain, row, target="y", groups={"ends": ["a", "c"]})
    assert e.values[0] == pytest.approx([0, 0])


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"g": ["a", "bb"]}, "Did you mean 'b'"),
        ({"g": ["a"], "h": ["a", "b"]}, "'a' is in both 'g' and 'h'"),
        ({"c": ["a", "b"]}, "name of a feature"),
        ({"g": "ab"}, "must be a list"),
        ({"g": []}, "must be a list"),
        ([["a", "b"]], "must map names"),
        ({"g": ["a", "c"]}, "cause each other"),
    ],
)
def test_bad_groups_are_named(groups, message):
    chain = LinearSEM({tuple(e): 1.0 for e in ["ab", "bc", "cy"]}, dict.fromkeys("abcy", 1.0))
    with pytest.raises((ValueError, TypeError), match=message):
        explain(chain, dict.fromkeys("abc", 1.0), target="y", groups=groups, orderings="distal")
