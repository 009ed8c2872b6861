"""Which variables tell something about a target, given others: by d-separation."""

from collections.abc import Collection, Sequence
from typing import Protocol

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from ppshap.graphs.acyclic import causal_order, with_ancestors

Mask = NDArray[np.bool_]


class Dependence(Protocol):
    """An oracle of conditional dependence, from a graph or from data.

    Attributes:
        max_subsets: How many conditioning sets it can answer for in a second or so.
    """

    variables: list[str]
    max_subsets: int
    has_latents: bool

    def connected(self, target: str, among: Sequence[str], given: Mask) -> Mask:
        """Say whether each of ``among`` depends on ``target``, given the others that are marked.

        Both masks are ``(sets, among)``.
        """

    def blanket(self, target: str, measured: Collection[str]) -> tuple[set[str], set[str]]:
        """Return the members of the blanket that no set separates from ``target``, and the rest."""


class Separation:
    """Dependence as a DAG implies it, assuming faithfulness."""

    max_subsets = 2**15

    def __init__(self, graph: nx.DiGraph) -> None:
        self.graph = graph
        nodes = causal_order(graph)
        self.variables = [node for node in nodes if not graph.nodes[node].get("latent")]
        self.has_latents = len(self.variables) < len(nodes)
        self._position = {name: i for i, name in enumerate(nodes)}
        self._to_parents = nx.to_scipy_sparse_array(graph, nodes, bool, weight=None)
        self._to_children = self._to_parents.T.tocsr()

    def connected(self, target: str, among: Sequence[str], given: Mask) -> Mask:
        from_child, from_parent, _ = self._bayes_ball(target, among, given)
        return (from_child | from_parent)[self._positions(among)].T

    def requisite(
        self, target: str, among: Sequence[str], given: Mask, sources: Sequence[str]
    ) -> tuple[Mask, Mask]:
        """Say whose likelihood bears on ``target``, and whose noise among ``sources``."""
        from_child, from_parent, observed = self._bayes_ball(target, among, given)
        likelihoods = (from_parent & observed)[self._positions(among)]
        return likelihoods.T, (from_child & ~observed)[self._positions(sources)].T

    def _positions(self, names: Sequence[str]) -> list[int]:
        return [self._position[name] for name in names]

    def _bayes_ball(self, target: str, among: Sequence[str], given: Mask) -> tuple[Mask, ...]:
        """Return the nodes reached from a child, from a parent, and given, ``(nodes, sets)``."""
        observed, from_child, from_parent = np.zeros((3, len(self._position), len(given)), bool)
        observed[self._positions(among)], from_child[self._position[target]] = given.T, True
        reached = -1
        while reached < (reached := int(from_child.sum() + from_parent.sum())):
            from_parent |= self._to_children @ ((from_child | from_parent) & ~observed)
            from_child |= self._to_parents @ (from_child & ~observed | from_parent & observed)
        return from_child, from_parent, observed

    def blanket(self, target: str, measured: Collection[str]) -> tuple[set[str], set[str]]:
        among = np.array(list(measured), dtype=object)
        members = among[self.connected(target, list(among), np.ones((1, len(among)), bool))[0]]
        # If any measured set separates two nodes, their measured ancestors do.
        above = nx.ancestors(self.graph, target)
        ancestors = [above | nx.ancestors(self.graph, member) for member in members]
        given = np.array([[name in group for name in among] for group in ancestors], bool)
        connected = self.connected(target, list(among), given.reshape(len(members), len(among)))
        adjacent = {m for m, row in zip(members, connected, strict=True) if m in among[row]}
        return adjacent, set(members) - adjacent

    def reachable(self, target: str, measured: Collection[str]) -> set[str]:
        """Return the nodes that can bear on ``target`` given some subset of ``measured``."""
        ancestral = self.graph.subgraph(with_ancestors(self.graph, [target, *measured]))
        return nx.node_connected_component(ancestral.to_undirected(as_view=True), target)
