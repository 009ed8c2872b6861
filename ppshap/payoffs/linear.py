"""The interventional payoff of linear models, which needs only their means."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ppshap.graphs.acyclic import with_ancestors
from ppshap.models.linear import LinearSEM, stacked_matrices
from ppshap.orderings.players import Players
from ppshap.payoffs.payoff import Affine


class LinearSystems:
    """Models on the same nodes, each cut down to the target's ancestors and put in causal order.

    Attributes:
        order: Each model's nodes, with the target last, ``(models, nodes)``.
        weights, means: ``(models, effects, causes)`` and ``(models, nodes)``, in that order.
        owners: Each node's player, or the number of players if it is not a feature.
        data: ``(nodes, rows)``, and zero where a node is not a feature.
        ancestors: Which players can affect the target, ``(models, players)``.
        depth: The number of edges on the longest path to the target.
    """

    def __init__(
        self,
        models: Sequence[LinearSEM],
        target: str,
        players: Players,
        columns: Mapping[str, Tensor],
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
        intercepts = intercepts.gather(1, self.order)[..., None]
        self.means = torch.linalg.solve_triangular(
            -self.weights, intercepts, upper=False, unitriangular=True
        )[..., 0]

        owner = players.owner
        self.players = len(players)
        self.owners = torch.tensor([owner.get(node, self.players) for node in nodes])
        zeros = torch.zeros_like(next(iter(columns.values())))
        self.data = torch.stack([columns[node] if node in owner else zeros for node in nodes])
        counts = torch.zeros(len(models), self.players + 1).index_add(
            1, self.owners, 1.0 * (heights > 0)
        )
        self.ancestors = counts[:, :-1] > 0


def _heights(edges: Tensor, target: int) -> Tensor:
    """Return the longest path from each node to ``target``, or -1 if there is none."""
    edges, heights = edges.float(), torch.full(edges.shape[:2], -1)
    frontier, length = torch.zeros_like(edges[:, :1]), 0
    frontier[..., target] = 1
    while frontier.any():
        heights[frontier[:, 0] > 0] = length
        frontier, length = (frontier @ edges).sign(), length + 1
    return heights


class LinearEffects(Affine):
    """E[target | do(coalition)] in one model, for the orderings and groups with no closed form."""

    def __init__(self, system: LinearSystems) -> None:
        order, weights, self._base = system.order[0], system.weights[0], system.means[0, -1]
        self._parents = defaultdict[int, list[tuple[int, float]]](list)
        for node, parent in weights.nonzero().tolist():
            self._parents[node].append((parent, float(weights[node, parent])))
        self._owners, self.relevant = system.owners[order], system.ancestors[0]
        super().__init__(system.data[order].T - system.means[0])
        self.batch_draws = max(32, 2**21 // len(order))

    def exactly(self, coalitions: Tensor, rows: Tensor) -> Tensor:
        held = torch.cat([coalitions, torch.zeros_like(coalitions[:1])])[self._owners]
        reach = torch.zeros(held.shape, dtype=torch.float64)
        reach[-1] = 1
        free = (~held).double()
        for node, parents in reversed(self._parents.items()):
            passed = reach[node] * free[node]
            for parent, weight in parents:
                reach[parent].add_(passed, alpha=weight)
        return (self._base + self.deviations[rows] @ (reach * held))[..., None]
