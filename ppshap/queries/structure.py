"""Questions about a graph, or about the graph behind a table. Nodes are named by ``str(node)``."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import networkx as nx
import pandas as pd

from ppshap.errors import check_known
from ppshap.graphs.acyclic import causal_order
from ppshap.graphs.pearl_verma import edge_frequencies, ordering_graph
from ppshap.graphs.separation import Dependence, Separation
from ppshap.graphs.testing import Tested
from ppshap.models.candidates import Candidates
from ppshap.models.linear import LinearSEM
from ppshap.orderings.causal import ConsistentOrderings
from ppshap.orderings.sparse import MarkovBlanket
from ppshap.programs.isolation import isolated
from ppshap.programs.simulator import Simulator
from ppshap.queries.rows import check_complete, check_unique


def markov_blanket(graph_or_data: Any, target: Hashable, *, alpha: float = 0.01) -> MarkovBlanket:
    """Return the parents, children and spouses of ``target``. Pass the result as ``orderings``.

    Args:
        graph_or_data: A networkx DAG, a Pyro model, or a DataFrame to run tests on.
        alpha: For a DataFrame, the chance of a false member, shared among its columns.
    """
    dependence = _dependence(graph_or_data, alpha)
    check_known(str(target), dependence.variables, "target", "among the variables")
    return MarkovBlanket.find(dependence, str(target))


def consistent_orderings(graphs: Any) -> ConsistentOrderings:
    """Return the orderings in which causes precede effects by at least one of ``graphs``.

    Args:
        graphs: networkx DAGs or Pyro models: one, several, or `Candidates`.
    """
    if isinstance(graphs, Candidates):
        graphs = [model for model, w in zip(graphs.models, graphs.weights, strict=True) if w]
    elif isinstance(graphs, nx.Graph) or not isinstance(graphs, Iterable):
        graphs = [graphs]
    dags = [_dag(graph) for graph in (graphs.values() if isinstance(graphs, Mapping) else graphs)]
    if not dags:
        raise ValueError("consistent_orderings needs at least one graph.")
    return ConsistentOrderings(dags)


def pearl_verma_graph(
    graph_or_data: Any, ordering: Sequence[Hashable], *, alpha: float = 0.01
) -> nx.DiGraph:
    """Return the sparsest DAG that has this order and implies no false independence (section 2).

    Variables that ``ordering`` leaves out count as unmeasured.
    """
    dependence, names = _dependence(graph_or_data, alpha), [str(node) for node in ordering]
    check_unique(names, "The ordering")
    for name in names:
        check_known(name, dependence.variables, "node", "among the variables")
    return ordering_graph(dependence, names)


def average_graph(
    graph_or_data: Any,
    target: Hashable | None = None,
    *,
    alpha: float = 0.01,
    random_state: int = 0,
) -> nx.Graph:
    """Return an undirected graph whose weights say how often an edge appears over all orderings.

    Without a target these are the edges of `pearl_verma_graph` (Figure 1). With one, they say how
    often each variable depends on it, given its predecessors (Figure 2). True edges have weight 1.
    Past 16 variables, or 10 in a table, orderings are sampled, and each edge has a ``stderr``.
    """
    dependence = _dependence(graph_or_data, alpha)
    if target is not None:
        check_known(str(target), dependence.variables, "target", "among the variables")
    return edge_frequencies(dependence, None if target is None else str(target), random_state)


def _dependence(source: Any, alpha: float) -> Dependence:
    if not isinstance(source, pd.DataFrame):
        return Separation(_dag(source))
    check_unique([str(label) for label in source], "The table")
    check_complete(source, "row")
    return Tested(source.rename(columns=str), alpha)


def _dag(source: Any) -> nx.DiGraph:
    if type(source) is LinearSEM:
        return source.graph
    if callable(source):
        return _traced(source)
    if not isinstance(source, nx.DiGraph):
        raise TypeError(f"Expected a networkx DiGraph or a model, not a {type(source).__name__}.")
    check_unique([str(node) for node in source], "The graph")
    graph = nx.relabel_nodes(nx.DiGraph(source), str)
    causal_order(graph)
    return graph


def _traced(model: Any) -> nx.DiGraph:
    with isolated(seed=0):
        sites = dict.fromkeys(Simulator(model, {}, {}).statements, "site")
        if (graph := Simulator(model, sites, {}).graph) is None:
            raise ValueError(
                "The model's graph cannot be established, since it branches in Python or leaves "
                "torch. Pass a networkx DiGraph instead."
            )
    return graph
