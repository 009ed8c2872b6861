"""The interventional and marginal payoffs of a linear model, which need only its means."""

from collections.abc import Mapping
from functools import cached_property

import networkx as nx
import torch
from torch import Tensor

from ppshap.graphs.acyclic import with_ancestors
from ppshap.models.linear import LinearSEM
from ppshap.orderings.players import Players
from ppshap.payoffs.payoff import Exact


class LinearEffects(Exact):
    """E[target | do(coalition)], or its marginal twin in which every feature blocks its paths.

    Attributes:
        nodes: The target's ancestors in causal order, then the target.
        weights: ``(effects, causes)`` among them.
        features, owners: The features' positions among the nodes, and their players.
        deviations: The rows minus the features' natural means, ``(rows, features)``.
    """

    def __init__(
        self,
        model: LinearSEM,
        target: str,
        players: Players,
        columns: Mapping[str, Tensor],
        marginal: bool,
    ) -> None:
        self.nodes, self.marginal = with_ancestors(model.graph, [target]), marginal
        self.weights, intercepts, _ = model.matrices(self.nodes)
        means = torch.linalg.solve_triangular(
            -self.weights, intercepts[:, None], upper=False, unitriangular=True
        )[:, 0]
        owner = {name: i for i, names in enumerate(players.members) for name in names}
        names = [node for node in self.nodes if node in owner]
        self.features = torch.tensor([i for i, n in enumerate(self.nodes) if n in owner]).long()
        self.owners = torch.tensor([owner[name] for name in names]).long()
        self.relevant = torch.from_numpy(players.holding(set(names)))
        rows = means.new_zeros(len(next(iter(columns.values()))), 0)
        self.deviations = torch.column_stack([rows, *(columns[name] for name in names)])
        self.deviations -= means[self.features]
        self.base, self._graph, self._members = means[-1], model.graph, players.members
        self._blockers = [i for i, node in enumerate(self.nodes) if node in columns]
        self.batch_draws = max(32, 2**21 // len(self.nodes))

    @cached_property
    def depth(self) -> int:
        """The number of edges on the longest path to the target."""
        depths: dict[str, int] = {}
        for node in self.nodes:
            depths[node] = 1 + max(map(depths.__getitem__, self._graph.pred[node]), default=-1)
        return depths[self.nodes[-1]]

    @property
    def groups_share_paths(self) -> bool:
        """Whether a path to the target meets one group twice. If none does, values add up."""
        groups = [set(self.nodes).intersection(g) for g in self._members if len(g) > 1]
        return any(nx.ancestors(self._graph, name) & group for group in groups for name in group)

    def slopes(self, coalitions: Tensor) -> Tensor:
        """Return the effect of each held feature on the target, ``(features, coalitions)``."""
        held = coalitions[self.owners]
        passes = self.weights.new_ones(len(self.nodes), coalitions.shape[1])
        passes[self.features] = (~held).double()
        if self.marginal:
            passes[self._blockers] = 0
        reach = torch.zeros_like(passes)
        reach[-1] = 1
        for node in reversed(range(len(self.nodes))):
            (parents,) = self.weights[node].nonzero(as_tuple=True)
            reach[parents] += self.weights[node, parents, None] * (reach[node] * passes[node])
        return reach[self.features] * held

    def exactly(self, coalitions: Tensor, rows: Tensor) -> Tensor:
        return (self.base + self.deviations[rows] @ self.slopes(coalitions))[..., None]
