"""Blankets and section 2's graphs, from data and from each library's graphs."""

from collections import Counter
from itertools import permutations

import networkx as nx
import numpy as np
import pandas as pd
import pydot
import pytest
from causallearn.graph.GeneralGraph import GeneralGraph
from causallearn.graph.GraphNode import GraphNode
from causallearn.graph.NodeType import NodeType
from pgmpy import base, models
from pgmpy.base._base import _CoreGraph
from y0.graph import NxMixedGraph

from models import paper
from models.generate import as_program, random_dag, random_linear
from models.networks import discrete_network, discrete_rows, linear_rows
from ppshap import average_graph, explain, fit, markov_blanket, pearl_verma_graph
from ppshap.graphs.pattern import Pattern, shown


def assert_true_blanket(blanket, graph, target):
    adjacent = set(nx.all_neighbors(graph, target))
    assert blanket.adjacent == adjacent
    assert blanket.spouses == set(nx.moral_graph(graph)[target]) - adjacent


@pytest.mark.parametrize("seed", range(20))
def test_blankets_from_a_graph(seed):
    graph = random_dag(np.random.default_rng(seed), 9, density=0.3)
    for target in graph:
        assert_true_blanket(markov_blanket(graph, target), graph, target)


def test_a_blanket_from_a_program():
    assert_true_blanket(markov_blanket(as_program(paper.BLANKET), "X9"), paper.BLANKET.graph, "X9")


@pytest.mark.parametrize("unit", [1, 1e-10])
def test_blankets_from_10000_rows_of_appendix_c(unit):
    data = linear_rows(paper.BLANKET, 10_000) * unit
    for target in data:
        assert_true_blanket(markov_blanket(data, target), paper.BLANKET.graph, target)


def test_a_blanket_from_data_gives_the_same_values():
    options = {"target": "X9", "payoff": "observational"}
    found = markov_blanket(linear_rows(paper.BLANKET, 10_000), "X9")
    e = explain(paper.BLANKET, paper.BLANKET_ROW, orderings=found, **options)
    named = explain(paper.BLANKET, paper.BLANKET_ROW, orderings="markov_blanket", **options)
    assert (e.values == named.values).all()


def test_a_spouse_that_shares_two_children_is_not_taken_for_adjacent():
    graph = nx.DiGraph(["yc", "yd", "sc", "sd"])
    data = linear_rows(random_linear(np.random.default_rng(1), graph), 10_000)
    assert_true_blanket(markov_blanket(data, "y"), graph, "y")


def test_curved_effects_and_text_columns_are_seen():
    rng = np.random.default_rng(0)
    x, other, noise = rng.normal(size=(3, 3000))
    town = rng.choice(["Ely", "Rye", "Hay"], 3000)
    data = pd.DataFrame({"x": x, "other": other, "town": town, "constant": 1.0})
    data["y"] = x**2 + (town == "Rye") + noise
    assert markov_blanket(data, "y").adjacent == {"x", "town"}
    assert markov_blanket(data, "town").spouses == {"x"}


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_a_blanket_from_a_table_of_categories():
    network = discrete_network("alarm")
    found = markov_blanket(discrete_rows(network, 10_000), "HYPOVOLEMIA")
    assert_true_blanket(found, nx.DiGraph(network.edges), "HYPOVOLEMIA")


def by_definition(graph, ordering):
    return {
        (earlier, node)
        for k, node in enumerate(ordering)
        for earlier in ordering[:k]
        if not nx.is_d_separator(graph, {earlier}, {node}, set(ordering[:k]) - {earlier})
    }


@pytest.mark.parametrize("edges", [["ab", "bc"], ["ac", "bc"], ["ab", "bc", "dc", "ce"]])
def test_the_average_graph_has_weight_one_on_exactly_the_true_edges(edges):
    graph = nx.DiGraph(edges)
    orderings = list(permutations(graph))
    for ordering in orderings[::5]:
        assert set(pearl_verma_graph(graph, ordering).edges) == by_definition(graph, ordering)
    counts = Counter(frozenset(e) for o in orderings for e in by_definition(graph, o))
    data = linear_rows(random_linear(np.random.default_rng(0), graph), 20_000)
    for source in (graph, data):
        found = {frozenset(e): w for *e, w in average_graph(source).edges(data="weight")}
        assert found == pytest.approx({e: n / len(orderings) for e, n in counts.items()})
        assert {e for e, weight in found.items() if weight == 1} == set(map(frozenset, edges))


def test_the_average_graph_around_a_target():
    weights = {n: e["weight"] for n, e in average_graph(paper.BLANKET, "X9")["X9"].items()}
    assert {n for n, weight in weights.items() if weight == 1} == {"X2", "X3", "X6", "X7", "X8"}
    assert weights["X1"] == pytest.approx(0.5) and weights["X4"] == pytest.approx(0.5)


def test_blankets_of_graphs_with_other_kinds_of_edge():
    assert markov_blanket(nx.Graph(["ay", "yb", "bc"]), "y").adjacent == {"a", "b"}
    confounded = nx.DiGraph(["yc"])
    confounded.add_edges_from(["cd", "dc"], kind="bidirected")
    assert markov_blanket(confounded, "y").spouses == {"d"}


def test_a_large_average_graph_is_sampled():
    edge = average_graph(nx.path_graph(20, nx.DiGraph))["0"]["2"]
    assert edge["weight"] == pytest.approx(1 / 3, abs=4.5 * edge["stderr"])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (nx.DiGraph(["ay", "ya"]), "cycle"),
        (["ay"], "networkx graph"),
        (nx.DiGraph(["aY"]), "Did you mean 'Y'"),
        (pd.DataFrame({"y": range(30), "a": [np.nan, *range(29)]}), "'a' is missing.* row 0"),
        (pd.DataFrame({"y": range(5), "a": range(5)}), "5 rows"),
        (pd.DataFrame({"y": range(200), "id": map(str, range(200))}), "'id'.*200 categories"),
    ],
)
def test_bad_sources_are_named(source, message):
    with pytest.raises((ValueError, TypeError), match=message):
        markov_blanket(source, "y")


@pytest.mark.parametrize("seed", range(3))
def test_sparse_strata_do_not_make_noise_a_member(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.integers(1, 6, (10_000, 8)), columns=list("abcdwxyz"))
    data["score"] = pd.qcut(data.iloc[:, :4].sum(axis=1) + 1.5 * rng.normal(size=10_000), 5)
    blanket = markov_blanket(data, "score")
    assert blanket.adjacent | blanket.spouses == set("abcd")


@pytest.mark.parametrize("seed", range(3))
def test_products_are_seen_and_skew_invents_nothing(seed):
    a, b, c, noise = np.random.default_rng(seed).normal(size=(4, 3000))
    data = pd.DataFrame({"a": a, "b": b, "c": c, "m": np.exp(a + 0.5 * c)})
    for y, members in [(a * b, {"a", "b"}), (np.log(data.m), {"m"})]:
        blanket = markov_blanket(data.drop(columns="c").assign(y=y + 0.3 * noise), "y")
        assert blanket.adjacent | blanket.spouses == members


def test_columns_that_determine_each_other_are_named():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 100))
    with pytest.raises(ValueError, match="'celsius', 'fahrenheit' determine each other"):
        markov_blanket(
            pd.DataFrame({"celsius": a, "b": b, "fahrenheit": 1.8 * a + 32, "y": noise}), "y"
        )


FORK = [("u", "a"), ("u", "b")]


def from_dot(text):
    return nx.nx_pydot.from_pydot(*pydot.graph_from_dot_data(text))


def marked_fork(**marks):
    graph = nx.DiGraph(FORK)
    graph.add_node("u", **marks)
    return graph


def causal_learn_fork():
    u, a, b = map(GraphNode, "uab")
    u.set_node_type(NodeType.LATENT)
    graph = GeneralGraph([u, a, b])
    graph.add_directed_edge(u, a)
    graph.add_directed_edge(u, b)
    return graph


@pytest.mark.parametrize(
    "graph",
    [
        base.DAG(FORK, latents={"u"}),
        nx.DiGraph(base.DAG(FORK, latents={"u"})),
        base.ADMG(FORK, latents={"u"}),
        base.ADMG(bidirected_ebunch=[("a", "b")]),
        base.PDAG(FORK, latents={"u"}),
        base.PDAG(undirected_ebunch=FORK, latents={"u"}),
        models.DiscreteBayesianNetwork(FORK, latents={"u"}),
        models.LinearGaussianBayesianNetwork(FORK, latents={"u"}),
        models.DiscreteMarkovNetwork(FORK, latents=["u"]),
        NxMixedGraph.from_str_edges(undirected=[("a", "b")]).to_latent_variable_dag(),
        marked_fork(observed="no"),
        marked_fork(latent=np.True_),
        from_dot('digraph { u [observed="no"]; u -> a; u -> b }'),
        causal_learn_fork(),
    ],
    ids=lambda graph: type(graph).__name__,
)
def test_each_librarys_latent_nodes_are_unmeasured(graph):
    assert markov_blanket(graph, "a").adjacent == {"b"}


@pytest.mark.parametrize("mark", ["false", "No", 0, False, None])
def test_a_false_mark_leaves_a_node_measured(mark):
    assert markov_blanket(marked_fork(latent=mark), "a").adjacent == {"u"}


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        (base.PDAG([("a", "b")], [("b", "c")]), ["a -> b", "b -- c"]),
        (base.ADMG([("a", "b")], [("a", "b")]), ["a -> b", "a <-> b"]),
        (_CoreGraph([("a", "b", "<-"), ("b", "c", "<>")]), ["b -> a", "b <-> c"]),
        (from_dot('digraph { a -> b [dir="both"]; b -> c [dir=none] }'), ["b -- c", "a <-> b"]),
        (from_dot("digraph { a -> b [dir=back]; b -> c [style=invis] }"), ["b -> a"]),
        (from_dot("digraph { edge [color=red]; a -> b [arrowhead=none] }"), ["a -- b"]),
        (nx.DiGraph([("a", "b", {"edge_type": "<->", "weight": 2.0})]), ["a <-> b"]),
    ],
)
def test_each_librarys_edges_keep_their_kind(graph, expected):
    found = [
        text
        for kind, edges in Pattern.of(graph).edges.items()
        for text in shown(edges if kind == "directed" else map(sorted, edges), kind)
    ]
    assert found == expected


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (base.MAG([("a", "b", ">", ">"), ("c", "b", "-", ">")]), "MAG"),
        (base.AncestralBase([("a", "b", "o", "o")]), "PAG"),
        (_CoreGraph([("a", "b", "o>")]), "circle mark"),
        (from_dot("digraph { a -> b [dir=both, arrowtail=odot] }"), "circle mark"),
        (from_dot("digraph { edge [dir=back]; a -> b }"), "defaults.*read_graph"),
        (from_dot("digraph { node [latent=true]; a -> b }"), "defaults.*read_graph"),
        (from_dot("graph { a; b -- a [dir=forward] }"), "order of its ends"),
        (nx.Graph([("a", "b", {"kind": "directed"})]), "order of its ends"),
        (nx.DiGraph([("a", "b", {"type": "confounded"})]), "a - b, 'confounded' is not a kind"),
        (marked_fork(hidden="partly"), "u's mark hidden='partly'"),
        (marked_fork(selected=True), "selection node"),
    ],
)
def test_marks_that_cannot_be_honoured_are_refused(graph, message):
    with pytest.raises(ValueError, match=message):
        markov_blanket(graph, "a")


def test_a_factor_graph_is_refused():
    with pytest.raises(TypeError, match="factor graph"):
        markov_blanket(models.FactorGraph([("a", "phi"), ("b", "phi")]), "a")


def test_a_confounded_feature_gets_no_credit_in_a_pgmpy_graph():
    u, a, b = np.random.default_rng(0).normal(size=(3, 500))
    data = pd.DataFrame({"a": u + a, "b": u + b})
    for graph in [base.DAG(FORK, latents={"u"}), base.ADMG(bidirected_ebunch=[("a", "b")])]:
        model = fit(graph, data, mechanisms="linear")
        assert explain(model, {"a": 1.0}, target="b").values[0, 0] == pytest.approx(0, abs=1e-12)
