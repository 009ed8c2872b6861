"""Every choice of orderings against brute force over all orderings."""

from functools import partial
from itertools import permutations

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from models.generate import as_program, random_dag, random_linear, unbatchable
from ppshap import Candidates, LinearSEM, consistent_orderings, explain, markov_blanket, shapley
from ppshap.games.game import Exact
from reference import definitions
from reference.definitions import gaussian_worth, linear_do_worth, over_orderings
from tests.assertions import assert_values

HARD_BLANKETS = {
    "a spouse that shares two children": "yc yd sc sd os",
    "a spouse that is also a parent": "py pc yc sc os",
    "outsiders tied to one spouse": "yc sc tc os so2 oq",
    "an outsider between two spouses": "yc yd sc td os ot",
    "a spouse that descends from the target": "yc co os sd yd td",
}


def question(case):
    """Return a generator, a linear model, its target and a row of all the other nodes."""
    rng = np.random.default_rng(case if isinstance(case, int) else 0)
    if isinstance(case, int):
        graph = random_dag(rng, 5 + case % 3, density=0.35)
        target = list(graph)[rng.integers(1, 4)]
    else:
        graph, target = nx.DiGraph((e[0], e[1:]) for e in HARD_BLANKETS[case].split()), "y"
    row = {node: rng.normal() for node in sorted(graph) if node != target}
    return rng, random_linear(rng, graph), target, row


def true_orderings(name, graph, target, features):
    return {
        "uniform": lambda: list(permutations(features)),
        "sparsest": lambda: definitions.sparsest_orderings(graph, target, features),
        "markov_blanket": lambda: definitions.blanket_orderings(graph, target, features),
        "distal": lambda: definitions.causal_orderings([graph], features),
        "proximate": lambda: definitions.causal_orderings([graph.reverse()], features),
    }[name]()


NAMES = ["uniform", "sparsest", "markov_blanket", "distal", "proximate"]
WORTH = {"observational": gaussian_worth, "interventional": linear_do_worth}


@pytest.mark.parametrize("case", [*HARD_BLANKETS, *range(30)])
def test_named_orderings_equal_brute_force(case):
    _, model, target, row = question(case)
    for name in NAMES:
        orderings = true_orderings(name, model.graph, target, list(row))
        for payoff, worth in WORTH.items():
            e = explain(model, row, target=target, payoff=payoff, orderings=name)
            assert_values(e, over_orderings(worth(model, row, target), row, orderings), 1e-13)
            assert not e.stderr.any() and e.orderings == name


@pytest.mark.parametrize("case", [*HARD_BLANKETS, *range(4)])
def test_sampled_orderings_equal_brute_force(case, monkeypatch):
    monkeypatch.setattr(Exact, "max_coalitions", 0)
    _, model, target, row = question(case)
    for name in NAMES:
        orderings = true_orderings(name, model.graph, target, list(row))
        for payoff, given in (("observational", model), ("interventional", as_program(model))):
            e = explain(given, row, target=target, payoff=payoff, orderings=name)
            truth = over_orderings(WORTH[payoff](model, row, target), row, orderings)
            assert_values(e, truth, 1e-13)


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("case", HARD_BLANKETS)
def test_outsiders_that_a_function_uses_stand_where_definition_3_3_puts_them(case, exact):
    _, model, target, row = question(case)
    weights = dict(zip(row, np.arange(1.0, 9), strict=False))
    blanket = markov_blanket(model.graph, target)
    orderings = definitions.blanket_orderings(model.graph, target, list(row))

    def game(coalition):
        return sum(weights[name] for name in coalition) ** 2

    truth = over_orderings(game, row, orderings)
    if exact:
        np.testing.assert_allclose(shapley(game, row, orderings=blanket), truth)
    else:
        zeros = LinearSEM({}, dict.fromkeys(row, 0.0))
        e = explain(
            zeros, weights, target=lambda x: x.sum(axis=1) ** 2, orderings=blanket, tolerance=0.002
        )
        assert_values(e, truth)


@pytest.mark.parametrize("case", [*HARD_BLANKETS, *range(30)])
def test_theorems_3_1_3_2_and_5_3_say_exactly_who_gets_a_value(case):
    _, model, target, row = question(case)
    adjacent = set(nx.all_neighbors(model.graph, target))
    blanket = set(nx.moral_graph(model.graph)[target])
    for name, expected in (("sparsest", adjacent), ("markov_blanket", blanket)):
        e = explain(model, row, target=target, payoff="observational", orderings=name)
        assert {f for f, value in zip(row, e.values[0], strict=True) if value} == expected
        # Theorem 5.1: the values still add up to the prediction from every feature.
        assert e.full_values[0] == pytest.approx(gaussian_worth(model, row, target)(list(row)))


def test_theorem_5_1_interchangeable_spouses_get_the_same_value():
    edges = dict.fromkeys(["yc", "yd", "sc", "td", "os", "qt"], 0.8)
    model = LinearSEM({tuple(e): w for e, w in edges.items()}, dict.fromkeys("ycdstoq", 1.0))
    row = {"c": 1.0, "d": 1.0, "s": -2.0, "t": -2.0, "o": 0.3, "q": 0.9}
    e = explain(model, row, target="y", payoff="observational", orderings="markov_blanket")
    c, d, s, t, o, q = e.values[0]
    assert c == pytest.approx(d) and s == pytest.approx(t) and s > 0.1 and o == q == 0


@pytest.mark.parametrize("seed", range(40))
def test_with_hidden_sites_the_definitions_are_followed_or_the_blanket_is_refused(seed):
    rng, model, target, row = question(3 * seed + 2)
    for hidden in rng.choice(list(row), 1 + seed % 2, replace=False):
        del row[hidden]
    graph, worth = model.graph, gaussian_worth(model, row, target)
    run = partial(explain, model, row, target=target, payoff="observational")
    orderings = definitions.sparsest_orderings(graph, target, list(row))
    assert_values(run(orderings="sparsest"), over_orderings(worth, row, orderings), 1e-13)

    def separable(name):
        sets = definitions.subsets([other for other in row if other != name])
        return any(nx.is_d_separator(graph, {name}, {target}, s) for s in sets)

    adjacent = [name for name in row if not separable(name)]
    orderings = definitions.sparsest_orderings(graph, target, list(row), adjacent)
    truth = over_orderings(worth, row, orderings)
    matter = [abs(worth(list(row)) - worth(set(row) - {name})) > 1e-9 for name in row]
    if ((abs(truth) > 1e-9) == matter).all():
        assert_values(run(orderings="markov_blanket"), truth, 1e-13)
    else:
        with pytest.raises(ValueError, match="would hide"):
            run(orderings="markov_blanket")


def test_a_blanket_that_would_hide_a_variable_is_refused():
    edges = {tuple(e): 1.0 for e in ["yc", "uc", "ud", "ed"]}
    model = LinearSEM(edges, dict.fromkeys("ycude", 1.0))
    with pytest.raises(ValueError, match="would hide what 'e' tells about 'y'"):
        explain(model, dict.fromkeys("cde", 1.0), target="y", orderings="markov_blanket")


@pytest.mark.parametrize("seed", range(8))
def test_given_orderings_equal_brute_force(seed, monkeypatch):
    monkeypatch.setattr(Exact, "max_coalitions", 2**16 * (seed % 2))
    rng, model, target, row = question(seed)
    features, everyone = list(row), list(permutations(row))
    graphs = [model.graph] + [random_dag(rng, len(model.nodes)) for _ in range(2)]
    weights = {everyone[i]: rng.random() for i in rng.integers(len(everyone), size=5)}
    for choice, orderings in [
        (weights, weights),
        ([features[2:], features[:2]], [o for o in everyone if set(o[-2:]) == set(features[:2])]),
        (consistent_orderings(graphs), definitions.causal_orderings(graphs, features)),
    ]:
        e = explain(model, row, target=target, payoff="observational", orderings=choice)
        assert_values(e, over_orderings(gaussian_worth(model, row, target), row, orderings), 1e-13)


def test_causal_orderings_too_many_to_count_are_sampled_uniformly():
    """A root has 20 children, and one of them leads a chain."""
    edges = [("root", f"leaf{i}") for i in range(20)] + [("leaf0", "a"), ("a", "b"), ("b", "c")]
    graph = nx.DiGraph(edges)
    zeros = LinearSEM({}, dict.fromkeys(graph, 0.0))
    options = {"orderings": consistent_orderings(graph), "tolerance": 0.005}
    e = explain(zeros, dict.fromkeys(graph, 1.0), target=lambda x: x.leaf0 * x.leaf1, **options)
    # The later of the two gets the credit, and leaf0 is the first of a chain of 4.
    truth = pd.Series({"leaf0": 1 / 5, "leaf1": 4 / 5}).reindex(graph, fill_value=0)
    assert_values(e, truth)


def test_a_named_choice_applies_to_each_candidates_own_graph():
    models = [random_linear(np.random.default_rng(s), nx.DiGraph(e)) for s, e in enumerate(
        [["ab", "by"], ["ba", "by", "ay"], ["ya", "ba"]]
    )]  # fmt: skip
    row, weights = {"a": 1.0, "b": -2.0}, [0.5, 0.3, 0.2]
    for name in NAMES:
        options = {"target": "y", "payoff": "observational", "orderings": name}
        e = explain(Candidates(models, weights), row, **options)
        own = [
            over_orderings(
                gaussian_worth(m, row, "y"), row, true_orderings(name, m.graph, "y", row)
            )
            for m in models
        ]
        assert_values(e, np.dot(weights, own))
        assert np.isnan(e.intervenability).all()


def test_a_blanket_costs_what_the_blanket_costs():
    chain = LinearSEM({(i, i + 1): 0.6 for i in range(999)}, dict.fromkeys(range(1000), 0.8))
    row = dict.fromkeys(range(1000), 1.0)
    e = explain(chain, row, target=500, payoff="observational", orderings="markov_blanket")
    assert e.estimator == "exact Gaussian"
    # Both neighbours correlate 0.6 with the target, and 0.36 with each other.
    np.testing.assert_allclose(e.values[0, 499:501], 0.6 / 1.36)
    assert np.count_nonzero(e.values) == 2


def test_the_taxi_game():
    fares = {"A": 15, "B": 25, "C": 38, "AB": 25, "AC": 41, "BC": 51, "ABC": 51}
    game = {frozenset(riders): fare for riders, fare in fares.items()}
    assert shapley(game, "ABC").to_dict() == pytest.approx({"A": 5.5, "B": 15.5, "C": 30})
    assert shapley(game, "ABC", orderings=[["C"], ["B"], ["A"]]).tolist() == [0, 13, 38]


@pytest.mark.parametrize(
    ("game", "players", "message"),
    [
        ({frozenset("a"): 1}, "ab", r"no payoff for the coalition \{'b'\}"),
        ({frozenset("c"): 1}, "ab", "'c' is not a player"),
        ({"a": 1}, "a", "keys are frozensets"),
        (lambda s: np.nan if s else 0, "a", r"\{'a'\} is nan"),
        (len, "aa", "'a' more than once"),
        (len, range(30), "30 players take more than 1,048,576"),
    ],
)
def test_bad_games_are_named(game, players, message):
    with pytest.raises((ValueError, TypeError), match=message):
        shapley(game, players)


FORK = LinearSEM({("a", "b"): 1.0, ("a", "y"): 1.0}, dict.fromkeys("aby", 1.0))


@pytest.mark.filterwarnings("ignore::ppshap.SlowModelWarning")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"orderings": [["a"]]}, "place in the blocks, but not 'b'"),
        ({"orderings": [["a"], ["a", "b"]]}, "'a' more than once"),
        ({"orderings": [["A"], ["b"]]}, "Did you mean 'a'"),
        ({"orderings": ["a", "b"]}, "holds blocks"),
        ({"orderings": {("a", "b"): -1}}, "negative"),
        ({"orderings": {("a", "b"): 0}}, "all zero"),
        ({"orderings": {("a",): 1}}, "but not 'b'"),
        ({"orderings": 3}, "not a int"),
        ({"orderings": "markov_blanket", "target": lambda x: x.a}, r'markov_blanket\(graph, "Y"\)'),
        ({"orderings": markov_blanket(FORK, "b")}, "that of 'b', but the target is 'y'"),
        ({"orderings": consistent_orderings(nx.DiGraph(["ay"]))}, "'b' is not a node"),
        ({"orderings": "distal", "model": unbatchable(FORK)}, "needs a causal graph"),
    ],
)
def test_bad_orderings_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        explain(**{"model": FORK, "rows": {"a": 1, "b": 1}, "target": "y"} | options)
