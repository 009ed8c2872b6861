"""What a DAG with hidden nodes says about the measured ones: its latent projection."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import networkx as nx
import numpy as np

from ppshap.graphs.acyclic import Parents, as_dag, causal_order, digraph, with_ancestors


@dataclass(frozen=True, eq=False)
class Projection:
    """A graph of the measured nodes alone, with directed and bidirected edges.

    Attributes:
        directed: The measured nodes, with an edge for each path through hidden ones.
        confounded: The same nodes, with an edge where two share a hidden ``cause``.
    """

    directed: nx.DiGraph
    confounded: nx.Graph

    @classmethod
    def of(cls, graph: Parents, measured: Collection[str]) -> Projection:
        dag, reached = as_dag(graph), dict[str, list[str]]()
        for node in reversed(causal_order(dag)):
            ends = (end for c in dag[node] for end in ([c] if c in measured else reached[c]))
            reached[node] = list(dict.fromkeys(ends))
        confounded = nx.empty_graph(nodes := [node for node in graph if node in measured])
        for hidden in (node for node in graph if node not in measured):
            confounded.add_edges_from(combinations(reached[hidden], 2), cause=hidden)
        return cls(digraph(nodes, ((a, b) for a in nodes for b in reached[a])), confounded)

    def above(self, nodes: Iterable[str]) -> Projection:
        """Return the part made of ``nodes`` and their ancestors."""
        return self.within(with_ancestors(self.directed, nodes))

    def within(self, nodes: Collection[str]) -> Projection:
        directed, confounded = self.directed.copy(), self.confounded.copy()
        for part in (directed, confounded):  # a subgraph view would not keep the nodes' order
            part.remove_nodes_from(set(part).difference(nodes))
        return Projection(directed, confounded)

    def without(self, pairs: Iterable[tuple[str, str]]) -> Projection:
        return Projection(self.directed, nx.restricted_view(self.confounded, [], pairs).copy())

    def parents(self, node: str) -> frozenset[str]:
        return frozenset(self.directed.pred[node])

    def district(self, node: str) -> set[str]:
        """Return the nodes that a bidirected path joins to ``node``."""
        return nx.node_connected_component(self.confounded, node)

    @cached_property
    def order(self) -> list[str]:
        return list(nx.lexicographical_topological_sort(self.directed))

    @cached_property
    def districts(self) -> list[list[str]]:
        """Each in causal order."""
        position = {node: i for i, node in enumerate(self.order)}
        parts = nx.connected_components(self.confounded)
        return [sorted(part, key=position.__getitem__) for part in parts]

    def pillows(self, order: Sequence[str] = ()) -> Parents:
        """Return the DAG whose factors multiply to each district's (Tian and Pearl, 2002).

        A node depends on the earlier nodes of its district, and on all their parents.
        """
        district, given = nx.utils.UnionFind(), dict[str, frozenset[str]]()
        for node in order or self.order:
            district.union(node, *(other for other in self.confounded[node] if other in given))
            earlier = [other for other in given if district[other] == district[node]]
            given[node] = self.parents(node).union(earlier, *map(self.parents, earlier))
        return given

    def all_pillows(self) -> Iterator[Parents]:
        """Yield `pillows` for each causal order of the confounded nodes. No other's matters."""
        confounded = sorted(node for node in self.order if self.confounded[node])
        later = {node: nx.descendants(self.directed, node) for node in confounded}
        before = digraph(confounded, ((a, b) for a in later for b in confounded if b in later[a]))
        rest = [node for node in self.order if node not in before]
        return (self.pillows([*order, *rest]) for order in nx.all_topological_sorts(before))

    def linear_dimension(self) -> int:
        """Return how many parameters of its linear model the covariance can tell apart."""
        rng, position = np.random.default_rng(0), {node: i for i, node in enumerate(self.order)}
        size, spread = len(position), 1 / len(position) ** 0.5
        weights, noise = np.zeros((size, size)), np.eye(size)
        edges = [(position[a], position[b]) for a, b in self.directed.edges]
        pairs = [(position[a], position[b]) for a, b in self.confounded.edges]
        for a, b in edges:
            weights[b, a] = rng.normal() * spread
        for a, b in pairs:
            noise[a, b] = noise[b, a] = rng.normal() * spread
        # How each parameter moves the covariance, seen on the scale of the noise.
        unit, reach = np.eye(size), np.linalg.solve(np.eye(size) - weights, noise)
        moves = [np.outer(unit[b], reach[a]) for a, b in edges]
        moves += [np.outer(unit[a], unit[b]) for a, b in [*pairs, *((i, i) for i in range(size))]]
        return int(np.linalg.matrix_rank(np.array([(m + m.T).ravel() for m in moves])))
