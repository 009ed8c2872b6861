"""Equivalence classes against a search of every orientation."""

import math
from collections import Counter
from itertools import combinations, product

import networkx as nx
import numpy as np
import pytest
from scipy import stats

from models.generate import random_dag
from ppshap import Knowledge, equivalence_class


def colliders(graph):
    return {
        (frozenset(pair), node)
        for node in graph
        for pair in combinations(graph.pred[node], 2)
        if not graph.has_edge(*pair) and not graph.has_edge(*pair[::-1])
    }


def equivalent_to(dag):
    options = map(nx.DiGraph, product(*[(edge, edge[::-1]) for edge in dag.edges]))
    return {
        frozenset(graph.edges)
        for graph in options
        if colliders(graph) == colliders(dag) and nx.is_directed_acyclic_graph(graph)
    }


def assert_class(found, expected):
    listed = [frozenset(graph.edges) for graph in found]
    assert found.size == len(listed) == len(expected) and set(listed) == expected


@pytest.mark.parametrize("seed", range(30))
def test_classes_with_and_without_knowledge(seed):
    rng = np.random.default_rng(seed)
    dag = random_dag(rng, 5 + seed % 2, density=0.8 - 0.35 * (seed % 2))
    everything = equivalent_to(dag)
    assert_class(equivalence_class(dag), everything)

    edges = sorted(dag.edges)
    required, (a, b) = (edges[i] for i in rng.integers(len(edges), size=2))
    early, late = list(dag)[1], list(dag)[3]
    knowledge = Knowledge([[early], [late]], [required], [(b, a)])
    allowed = {g for g in everything if required in g and not {(b, a), (late, early)} & g}
    assert_class(equivalence_class(dag, knowledge), allowed)

    # The same, as a partly directed graph that keeps one more arrow than it has to.
    fixed = frozenset.intersection(*everything) | {required}
    if loose := [edge for edge in edges if edge not in fixed]:
        pattern = nx.DiGraph(fixed)
        pattern.add_edges_from(nx.Graph(loose).to_directed().edges, kind="undirected")
        assert_class(equivalence_class(pattern), {g for g in everything if required in g})


@pytest.mark.parametrize("knowledge", [None, Knowledge(forbidden=[("c", "b")])])
def test_sampling_is_uniform_and_seeded(knowledge):
    found = equivalence_class(nx.Graph(["ab", "ac", "bc", "bd", "cd", "de"]), knowledge)
    counts = Counter(frozenset(graph.edges) for graph in found.sample(3000))
    assert set(counts) == {frozenset(graph.edges) for graph in found}
    assert stats.chisquare(list(counts.values())).pvalue > 1e-4
    assert [list(g.edges) for g in found.sample(5, 1)] == [
        list(g.edges) for g in found.sample(5, 1)
    ]


def test_a_huge_class_is_counted():
    assert equivalence_class(nx.complete_graph(30)).size == math.factorial(30)


def test_a_graph_that_is_no_class_names_only_the_edges_that_conflict():
    with pytest.raises(ValueError, match="conflict") as caught:
        equivalence_class(nx.Graph(["ab", "bc", "cd", "da", "dx", "xy"]))
    assert "'a -- b'" in str(caught.value) and "x --" not in str(caught.value)


@pytest.mark.parametrize(
    ("knowledge", "message"),
    [
        ({"forbidden": [("a", "c")]}, "rules out 'a -> c', which every graph"),
        ({"required": [("a", "b")]}, "'a -> b' is not in the graph"),
        ({"forbidden": [("x", "y"), ("y", "x")]}, "No graph in the class avoids"),
        ({"tiers": [["A"], ["c"]]}, "Did you mean 'a'"),
        ({"tiers": ["a", "c"]}, "must be lists"),
        ({"tiers": [["c"], ["a"]], "required": [("a", "c")]}, "required, but also ruled out"),
        ({"required": ("a", "c")}, r"\(cause, effect\) pairs"),
    ],
)
def test_knowledge_that_cannot_hold_is_named(knowledge, message):
    with pytest.raises((ValueError, TypeError), match=message):
        equivalence_class(nx.DiGraph(["ac", "bc", "xy"]), Knowledge(**knowledge))
