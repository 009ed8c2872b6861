"""Graphs whose edges are not all directed."""

from dataclasses import dataclass, field
from typing import Any

import networkx as nx
import numpy as np

from ppshap.errors import check_unique, listing
from ppshap.graphs.acyclic import causal_order

Edge = tuple[str, str]
KINDS = ("directed", "undirected", "bidirected")
_SYMBOLS = {"directed": "->", "undirected": "--", "bidirected": "<->"}
_CAUSAL_LEARN_ENDS = {-1: "tail", 1: "arrow", 2: "circle"}


@dataclass
class Pattern:
    """Nodes, and edges of three kinds. Dicts stand in for sets, to keep the order of input.

    In networkx form, an edge that is not directed is an arc each way, with its ``kind``. Where a
    directed edge and a bidirected one join the same pair, the directed one keeps its arc.
    """

    nodes: dict[str, None] = field(default_factory=dict)
    edges: dict[str, dict[Edge, None]] = field(default_factory=lambda: {k: {} for k in KINDS})
    latent: dict[str, None] = field(default_factory=dict)

    @classmethod
    def of(cls, graph: Any) -> Pattern:
        """Read a networkx graph, or a result of causal-learn's PC or GES."""
        pattern = cls()
        if isinstance(graph, nx.Graph):
            check_unique([str(node) for node in graph], "The graph")
            pattern.nodes = dict.fromkeys(map(str, graph))
            pattern.latent = {str(node): None for node, mark in graph.nodes("latent") if mark}
            default = "directed" if graph.is_directed() else "undirected"
            for a, b, kind in graph.edges(data="kind", default=default):
                if kind not in KINDS:
                    raise ValueError(f"The edge {a} - {b} has kind {kind!r}; use {listing(KINDS)}.")
                pattern.add(str(a), str(b), kind)
        elif (learned := causal_learn_graph(graph)) is not None:
            pattern.nodes = dict.fromkeys(names := learned.get_node_names())
            for i, j in np.argwhere(np.triu(learned.graph)):
                ends = (_CAUSAL_LEARN_ENDS.get(learned.graph[x], "?") for x in ((i, j), (j, i)))
                pattern.add_by_ends(names[i], names[j], *ends)
        else:
            raise TypeError(
                f"Expected a networkx graph or a causal-learn result, not {type(graph).__name__}. "
                'Make one from its edges with networkx.DiGraph([("cause", "effect")]).'
            )
        causal_order(pattern.directed_part())
        return pattern

    def add(self, a: str, b: str, kind: str) -> None:
        if a == b:
            raise ValueError(f"The graph has the cycle {a} {_SYMBOLS[kind]} {a}.")
        if kind in ("directed", "undirected"):
            other = "directed" if kind == "undirected" else "undirected"
            if (a, b) in self.edges[other] or (b, a) in self.edges[other]:
                raise ValueError(f"The edge between {a} and {b} is both directed and undirected.")
        self.nodes |= {a: None, b: None}
        if kind == "directed" or (b, a) not in self.edges[kind]:
            self.edges[kind][a, b] = None

    def add_by_ends(self, a: str, b: str, at_a: str, at_b: str) -> None:
        """Add an edge by its marks, each a "tail" or an "arrow"."""
        if "circle" in (at_a, at_b):
            raise ValueError(
                f"The edge between {a} and {b} has a circle mark, as in a PAG. ppshap cannot "
                "average over the graphs that it stands for: choose its direction, or use <->."
            )
        if not {at_a, at_b} <= {"tail", "arrow"}:
            raise ValueError(f"The edge between {a} and {b} has a mark that is not understood.")
        if at_a == at_b:
            self.add(a, b, "undirected" if at_a == "tail" else "bidirected")
        else:
            self.add(*((a, b) if at_b == "arrow" else (b, a)), "directed")

    def directed_part(self) -> nx.DiGraph:
        graph = nx.DiGraph()
        graph.add_nodes_from(self.nodes)
        graph.add_edges_from(self.edges["directed"])
        return graph

    def with_hidden_causes(self) -> nx.DiGraph:
        """Return the directed part, with a latent node for each bidirected edge."""
        dag = self.directed_part()
        dag.add_nodes_from(self.latent, latent=True)
        for a, b in self.edges["bidirected"]:
            dag.add_node(cause := hidden_cause(a, b), latent=True)
            dag.add_edges_from([(cause, a), (cause, b)])
        return dag

    def to_networkx(self) -> nx.DiGraph:
        graph = nx.DiGraph()
        graph.add_nodes_from(self.nodes)
        graph.add_nodes_from(self.latent, latent=True)
        for a, b in self.edges["bidirected"]:
            graph.add_edges_from([(a, b), (b, a)], kind="bidirected")
        for a, b in self.edges["undirected"]:
            if graph.has_edge(a, b):
                raise ValueError(f"{a} and {b} are joined by both -- and <->. Direct the first.")
            graph.add_edges_from([(a, b), (b, a)], kind="undirected")
        graph.add_edges_from(self.edges["directed"], kind="directed")
        return graph


def hidden_cause(a: str, b: str) -> str:
    return f"cause of {min(a, b)} and {max(a, b)}"


def causal_learn_graph(result: Any) -> Any:
    """Return the ``GeneralGraph`` in a result of causal-learn's, or None if it is not one."""
    graph = result.get("G") if isinstance(result, dict) else getattr(result, "G", result)
    return graph if hasattr(graph, "get_node_names") else None


def shown(edges: Any, kind: str) -> list[str]:
    return [f"{a} {_SYMBOLS[kind]} {b}" for a, b in edges]
