"""What "auto" does where noise is not simply added."""

from itertools import combinations, permutations

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from models.generate import dag
from ppshap import Knowledge, posterior
from ppshap.belief import search, ties
from tests.assertions import assert_within_error

BOTH_WAYS = [dag("x>y"), dag("y>x")]


def pair(kind, seed, rows=3000):
    rng = np.random.default_rng(seed)
    x, e = rng.normal(size=(2, rows))
    count, size = rng.poisson(20, rows), rng.gamma(3, size=rows)
    columns = {
        "fan": (x, x + np.exp(x / 2) * e),
        "bow tie": (x, x + (0.3 + abs(x)) * e),
        "slight bow tie": (x, x + (1 + 0.3 * abs(x)) * e),
        "counts": (count, rng.poisson(np.exp(2 + 0.06 * count))),
        "thinned": (count, rng.binomial(count, 0.5)),
        "product": (size, size * rng.gamma(5, size=rows)),
        "clipped": (x.clip(0), np.tanh(2 * x.clip(0) - 0.8 + 0.7 * e)),
    }
    return pd.DataFrame(dict(zip("xy", columns[kind], strict=True)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["fan", "bow tie"])
def test_a_spread_that_varies_points_the_right_way(kind, seed):
    assert posterior(pair(kind, seed)).edge_probabilities.loc["x", "y"] > 0.99


@pytest.mark.parametrize("rows", [3000, 20_000])
@pytest.mark.parametrize("kind", ["slight bow tie", "counts", "thinned", "product", "clipped"])
def test_a_poor_fit_both_ways_is_a_tie(kind, rows):
    table = pair(kind, 0, rows)
    np.testing.assert_allclose(posterior(table, BOTH_WAYS).weights, 0.5)
    np.testing.assert_allclose(posterior(table).edge_probabilities, [[0, 0.5], [0.5, 0]])


def test_a_tie_leaves_the_prior_as_it_was():
    table = pair("counts", 0)
    np.testing.assert_allclose(posterior(table, BOTH_WAYS, weights=[1, 3]).weights, [0.25, 0.75])
    confounded = posterior(table, [*BOTH_WAYS, dag("u>x u>y")], hidden=["u"])
    np.testing.assert_allclose(confounded.weights, 1 / 3)


def thinned_chain(rows=3000):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.poisson(60, rows)})
    table["b"] = rng.binomial(table.a, 0.6)
    table["c"] = rng.binomial(table.b, 0.6)
    return table.assign(d=((table.c - 21) / 5) ** 2 + rng.normal(size=rows))


def test_graphs_tie_through_ones_that_were_not_given():
    ends = [dag("a>b b>c c>d"), dag("c>b b>a c>d"), dag("d>c c>b b>a")]
    np.testing.assert_allclose(posterior(thinned_chain(), ends).weights, [0.5, 0.5, 0], atol=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_ties_do_not_depend_on_the_order_of_the_columns(seed):
    rng = np.random.default_rng(seed)
    mixed = rng.laplace(size=(300, 4)) @ np.triu(rng.uniform(0.3, 1, (4, 4)))
    table = pd.DataFrame(mixed, columns=list("abcd"))
    one, other = (posterior(own).edge_probabilities for own in (table, table[list("cadb")]))
    np.testing.assert_allclose(other.loc[one.index, one.columns], one, atol=1e-6)


def test_two_graphs_tie_across_more_ties_than_can_be_listed():
    table = pd.concat([pair("thinned", i, 500).add_suffix(str(i)) for i in range(30)], axis=1)
    forward = nx.DiGraph((f"x{i}", f"y{i}") for i in range(30))
    np.testing.assert_allclose(posterior(table, [forward, forward.reverse()]).weights, 0.5)


@pytest.mark.parametrize("sampler", ["listed", "exact", "chains"])
@pytest.mark.parametrize(
    ("options", "chains"),
    [
        ({}, [1, 1, 1]),
        ({"edge_prior": {("a", "b"): 0.75}}, [3, 1, 1]),
        ({"knowledge": Knowledge(forbidden=[("c", "b")])}, [1, 1, 0]),
        ({"knowledge": Knowledge(required=[("b", "a")])}, [0, 1, 1]),
    ],
)
def test_every_search_shares_a_tie_by_the_prior(sampler, options, chains, monkeypatch):
    """The chain's root may be a, b or c, while the square directs c -> d."""
    monkeypatch.setattr(search, "MAX_LISTED", 5 * (sampler == "listed"))
    monkeypatch.setattr(search, "MAX_EXACT", 5 * (sampler == "exact"))
    rare = dict.fromkeys([*permutations("ac"), *permutations("ad"), *permutations("bd")], 1e-9)
    even = dict.fromkeys(permutations("abcd", 2), 0.5)
    options = options | {"edge_prior": even | rare | options.get("edge_prior", {})}
    found = posterior(thinned_chain(), **options)
    graphs = [dag("a>b b>c c>d"), dag("b>a b>c c>d"), dag("b>a c>b c>d")]
    truth = np.average([nx.to_numpy_array(g, "abcd") for g in graphs], 0, chains)
    assert_within_error(
        found.edge_probabilities, truth, found.edge_stderr.to_numpy(), 1e-3, sigmas=5
    )


@pytest.mark.parametrize("kind", ["Gaussian", "count", "skewed"])
def test_excess_zeros_in_an_effect_do_not_join_its_causes(kind):
    rng = np.random.default_rng(0)
    a, b, e = rng.normal(size=(3, 2000))
    rest = {
        "Gaussian": 6 + a + b + e,
        "count": rng.poisson(np.exp(2 + 0.3 * (a + b))),
        "skewed": np.exp((a + b + e) / 2),
    }
    table = pd.DataFrame({"a": a, "b": b, "y": (rng.random(2000) < 0.7) * rest[kind]})
    assert (posterior(table).edge_probabilities.loc[["a", "b"], "y"] > 0.9).all()


def with_a_clique(size):
    """Return a table in which x causes y, and two opposite orders of nodes that tie."""
    noise = np.random.default_rng(0).normal(size=(500, size + 4))
    table = pd.DataFrame(noise[:, :size] + noise[:, -1:]).add_prefix("v")
    clique = nx.DiGraph(combinations(table, 2))
    x, z, e = noise[:, size:-1].T
    return table.assign(x=x, y=x**2 + 0.3 * e, z=z), clique, clique.reverse()


@pytest.mark.parametrize("rival", ["x>z", "y>x"])
def test_ties_in_one_part_hide_no_difference_in_another(rival):
    table, one, other = with_a_clique(6)
    graphs = [nx.compose(one, dag("x>y")), nx.compose(other, dag("x>y"))]
    weights = posterior(table, [*graphs, nx.compose(other, dag(rival))]).weights
    np.testing.assert_allclose(weights, [0.5, 0.5, 0], atol=1e-9)


def test_too_many_ties_between_two_graphs_are_refused(monkeypatch):
    monkeypatch.setattr(ties, "_MOST_BETWEEN", 100)
    table, *cliques = with_a_clique(5)
    with pytest.raises(ValueError, match="lie between the candidates"):
        posterior(table, [nx.compose(own, dag("x>y")) for own in cliques])


@pytest.mark.parametrize("seed", range(6))
def test_neither_signs_nor_the_order_of_rows_matter(seed):
    rng = np.random.default_rng(seed)
    x, e, u = rng.normal(size=(3, 200))
    table = pd.DataFrame({"a": x.clip(0), "b": (rng.random(200) < 0.5) * np.exp(x / 2 + e / 2)})
    table["c"] = table.a - table.b + np.exp(table.a / 2) * u
    found = posterior(table).edge_probabilities
    for disguised in (table[::-1], -table):
        np.testing.assert_allclose(posterior(disguised).edge_probabilities, found, atol=0.01)
