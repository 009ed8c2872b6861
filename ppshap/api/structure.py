"""Questions about a graph, or about the graph behind a table. Nodes are named by ``str(node)``."""

from collections.abc import Hashable, Iterable, Iterator, Sequence, Set

import networkx as nx
import pandas as pd

from ppshap.errors import check_among, check_known, check_limit, check_unique, listing
from ppshap.graphs.equivalence import EquivalenceClass
from ppshap.graphs.knowledge import Knowledge, check_knowledge
from ppshap.graphs.pattern import Pattern, causal_learn_graph
from ppshap.graphs.pearl_verma import edge_frequencies, ordering_graph
from ppshap.graphs.separation import Dependence, Separation
from ppshap.graphs.testing import Tested
from ppshap.indices.blanket import MarkovBlanket
from ppshap.indices.causal import ConsistentOrderings
from ppshap.models.candidates import Candidates, DrawnCandidates
from ppshap.models.model import graph_of
from ppshap.weights import by_position

_MAX_DAGS = 2000
_MAX_AVERAGED, _MAX_AVERAGED_COLUMNS = 200, 30  # variables of a graph, and of a table
_WITH_TARGET = 4  # times as many, since only the target's edges are counted


def equivalence_class(graph: object, knowledge: Knowledge | None = None) -> EquivalenceClass:
    """Return the DAGs that a DAG or a partly directed graph stands for, and ``knowledge`` allows.

    Args:
        graph: A networkx graph, or a result of causal-learn's PC or GES.
    """
    pattern = Pattern.of(graph)
    if latent := listing(pattern.latent):
        raise ValueError(f"A class needs every node measured, but {latent} is latent.")
    return EquivalenceClass(pattern, check_knowledge(knowledge))


def markov_blanket(
    graph_or_data: object, target: Hashable, *, alpha: float = 0.01
) -> MarkovBlanket:
    """Return the parents, children and spouses of ``target``. Pass the result as ``orderings``.

    Args:
        graph_or_data: A networkx DAG, a Pyro model, or a DataFrame to run tests on. Those
            see curves and products of two columns, but not effects on the spread alone.
        alpha: For a DataFrame, the chance of a false member, shared among its columns.
    """
    dependence = _dependence(graph_or_data, alpha)
    check_known(str(target), dependence.variables, "target", "among the variables")
    return MarkovBlanket.find(dependence, str(target))


def consistent_orderings(graphs: object) -> ConsistentOrderings:
    """Return the orderings in which causes precede effects by at least one of ``graphs``.

    Args:
        graphs: networkx DAGs or Pyro models: one, several, or `Candidates`.
    """
    if isinstance(graphs, DrawnCandidates):
        raise ValueError(f"The candidates are {graphs.size:,} graphs; the limit is {_MAX_DAGS:,}.")
    if isinstance(graphs, Candidates):
        graphs = [model for model, w in zip(graphs.models, graphs.weights, strict=True) if w]
    single = isinstance(graphs, nx.Graph | EquivalenceClass) or causal_learn_graph(graphs)
    listed = by_position([graphs] if single or not isinstance(graphs, Iterable) else graphs)
    if not (dags := [dag for graph in listed.values() for dag in _dags(graph)]):
        raise ValueError("consistent_orderings needs at least one graph.")
    return ConsistentOrderings(dags)


def pearl_verma_graph(
    graph_or_data: object, ordering: Sequence[Hashable], *, alpha: float = 0.01
) -> nx.DiGraph:
    """Return the sparsest DAG that has this order and implies no false independence (section 2).

    Variables that ``ordering`` leaves out count as unmeasured.
    """
    if isinstance(ordering, Set):
        raise TypeError("ordering must be a list, since a set has no order.")
    dependence, names = _dependence(graph_or_data, alpha), [str(node) for node in ordering]
    check_unique(names, "The ordering")
    check_among(names, dependence.variables, "node", "among the variables")
    return ordering_graph(dependence, names)


def average_graph(
    graph_or_data: object, target: Hashable = None, *, alpha: float = 0.01, random_state: int = 0
) -> nx.Graph:
    """Return an undirected graph whose weights say how often an edge appears over all orderings.

    Without a target these are the edges of `pearl_verma_graph` (Figure 1). With one, they say how
    often each variable depends on it, given its predecessors (Figure 2). True edges have weight 1.
    Past 16 variables, or 10 in a table, orderings are sampled, and each edge has a ``stderr``.
    """
    dependence = _dependence(graph_or_data, alpha)
    if target is not None:
        check_known(target := str(target), dependence.variables, "target", "among the variables")
    most = _MAX_AVERAGED_COLUMNS if isinstance(dependence, Tested) else _MAX_AVERAGED
    limit = most if target is None else _WITH_TARGET * most
    remedy = f"With a target, it is {_WITH_TARGET * most}." if target is None else ""
    check_limit("The graph to average", len(dependence.variables), "variables", limit, remedy)
    return edge_frequencies(dependence, target, random_state)


def _dependence(source: object, alpha: float) -> Dependence:
    if not isinstance(source, pd.DataFrame):
        return Separation(next(_dags(source, all_needed=False)))
    return Tested(source.rename(columns=str).infer_objects(), alpha)


def _dags(source: object, all_needed: bool = True) -> Iterator[nx.DiGraph]:
    """Yield the DAGs that a graph or model stands for, with a node for each hidden confounder."""
    if callable(source):
        yield graph_of(source)
        return
    if not isinstance(source, EquivalenceClass):
        pattern = Pattern.of(source)
        if not pattern.edges["undirected"]:
            yield pattern.with_hidden_causes()
            return
        source = EquivalenceClass(pattern, Knowledge())
    if all_needed:
        check_limit("The class", source.size, "DAGs", _MAX_DAGS)
    for dag in source:
        dag.add_nodes_from(source.latent, latent=True)
        yield dag
