"""Linear models as matrices, in the world of a payoff."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from ppshap.games.players import Players
from ppshap.graphs.acyclic import with_ancestors
from ppshap.models.linear import LinearSEM, stacked_matrices
from ppshap.models.mechanisms import Values
from ppshap.payoffs.payoff import World


class LinearSystems:
    """Models on the same nodes, each cut down to the target's ancestors and put in causal order.

    A feature that is held even when absent loses its causes, and keeps the mean it is held at.

    Attributes:
        order: Each model's nodes, with the target last, ``(models, nodes)``.
        weights, means: ``(models, effects, causes)`` and ``(models, nodes)``, in that order.
        owners: Each node's player, or the number of players if it is not a feature.
        data: ``(nodes, rows)``, and zero where a node is not a feature.
        ancestors: Which players can affect the target, ``(models, players)``.
        is_additive: Whether every feature is always held, and so adds the same whoever is there.
        depth: The number of edges on the longest path to the target.
    """

    def __init__(
        self, models: Sequence[LinearSEM], target: str, players: Players, rows: Values, world: World
    ) -> None:
        nodes = list(models[0].mechanisms)
        if len(models) == 1:
            nodes = with_ancestors(models[0].graph, [target])
        weights, intercepts, _ = stacked_matrices(models, nodes)
        heights = _heights(weights != 0, nodes.index(target))
        self.depth = int(heights.max())
        weights *= heights[..., None] >= 0
        self.order = torch.where(heights < 0, len(nodes), heights).argsort(dim=1, descending=True)
        weights = weights.take_along_dim(self.order[:, :, None], 1)
        self.weights = weights.take_along_dim(self.order[:, None], 2)
        intercepts = intercepts.gather(1, self.order)
        self.means = _means(self.weights, intercepts)
        self.is_additive = world.always_held.issuperset(players.features)
        if world.always_held:
            is_cut = torch.tensor([node in world.always_held for node in nodes])[self.order]
            fixed = self.means.new_tensor([world.fixed.get(node, torch.nan) for node in nodes])
            held_at = torch.where(fixed.isnan()[self.order], self.means, fixed[self.order])
            self.weights *= ~is_cut[..., None]
            self.means = _means(self.weights, torch.where(is_cut, held_at, intercepts))

        self.players, owner = len(players), players.owner
        self.owners = torch.tensor([owner.get(node, self.players) for node in nodes])
        zeros = torch.zeros_like(next(iter(rows.values())))
        self.data = torch.stack([rows[node] if node in owner else zeros for node in nodes])
        counts = torch.zeros(len(models), self.players + 1)
        self.ancestors = counts.index_add(1, self.owners, 1.0 * (heights > 0))[:, :-1] > 0


def _means(weights: Tensor, intercepts: Tensor) -> Tensor:
    means = solve_triangular(-weights, intercepts[..., None], upper=False, unitriangular=True)
    return means[..., 0]


def _heights(edges: Tensor, target: int) -> Tensor:
    """Return the longest path from each node to ``target``, or -1 if there is none."""
    edges, heights = edges.float(), torch.full(edges.shape[:2], -1)
    frontier, length = torch.zeros_like(edges[:, :1]), 0
    frontier[..., target] = 1
    while frontier.any():
        heights[frontier[:, 0] > 0] = length
        frontier, length = (frontier @ edges).sign(), length + 1
    return heights
