"""DAGs as each node's parents, and the order in which causes precede effects."""

from collections.abc import Hashable, Iterable

import networkx as nx

Parents = dict[str, frozenset[str]]


def digraph(nodes: Iterable[Hashable], edges: Iterable[tuple[Hashable, Hashable]]) -> nx.DiGraph:
    graph = nx.empty_graph(nodes, nx.DiGraph)
    graph.add_edges_from(edges)
    return graph


def as_dag(parents: Parents) -> nx.DiGraph:
    return digraph(parents, ((cause, node) for node in parents for cause in sorted(parents[node])))


def parents_in(dag: nx.DiGraph) -> Parents:
    return {node: frozenset(dag.pred[node]) for node in dag}


def causal_order(graph: nx.DiGraph) -> list[str]:
    """Return the nodes with every cause before its effects, or raise naming a cycle."""
    try:
        return list(nx.topological_sort(graph))
    except nx.NetworkXUnfeasible:
        nodes = [str(cause) for cause, _ in nx.find_cycle(graph)]
    raise ValueError(
        f"The graph has the cycle {' -> '.join([*nodes, nodes[0]])}. Remove an edge, "
        "or pass one candidate per direction if you are unsure of it."
    )


def with_ancestors(graph: nx.DiGraph, nodes: Iterable[str]) -> list[str]:
    """Return ``nodes`` and their ancestors, with every cause before its effects."""
    layers = nx.bfs_layers(graph.reverse(copy=False), list(nodes))
    found = {node for layer in layers for node in layer}
    return [node for node in causal_order(graph) if node in found]
