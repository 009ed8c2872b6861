"""Orderings that agree with a causal graph: Frye et al.'s asymmetric Shapley values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import networkx as nx
import numpy as np
import torch
from torch import Tensor

from ppshap.games.players import Players
from ppshap.graphs.acyclic import causal_order
from ppshap.graphs.separation import Mask
from ppshap.indices.index import Table
from ppshap.indices.lattice import Lattice, Moves, TooManySubsets, moves_where
from ppshap.indices.orderings import Orderings
from ppshap.noise import Noise, seeded_generator

_MAX_COUNTED = 2**16  # subsets for one graph, past which sampling is quicker
_MAX_WORK, _SUBSET_WORK = 2**22, 15  # for several graphs, each of which adds 1 to a subset's work
_MAX_SWEEPS, _TRIALS = 20_000, 64  # of Gibbs sampling; and the coupled chains that count them
_MET = 1e-4  # the gap at which two chains have met, relative to that between arrivals


@dataclass(frozen=True)
class ConsistentOrderings:
    """Uniform over the orderings in which, by at least one graph, causes precede their effects."""

    graphs: Sequence[nx.DiGraph]


def consistent(graphs: Sequence[nx.DiGraph], players: Players) -> Orderings:
    precedes = np.unique([_precedence(graph, players) for graph in graphs], axis=0)
    count, several = len(players), len(precedes) > 1
    needs = precedes.astype(np.float32)

    def rule(states: Mask) -> Moves:
        absent, agreeing = ~states[:, :count], states[:, count:]
        ready = (absent.astype(np.float32) @ needs == 0) & agreeing.T[..., None]
        moves = moves_where(states, np.asarray(ready.any(0)))
        moves.after[:, count:] = ready[:, moves.source, moves.player].T
        return moves

    try:
        limit = _MAX_WORK // (_SUBSET_WORK + len(precedes)) if several else _MAX_COUNTED
        lattice = Lattice.count(range(count), rule, len(precedes), limit)
    except TooManySubsets:
        if several:
            raise
        lattice = None
    return Orderings([lattice or LinearExtensions(range(count), precedes[0])])


def _precedence(graph: nx.DiGraph, players: Players) -> Mask:
    """Return which player must precede which, through whatever nodes lie between them."""
    players.check_in(graph, "a node of the graph")
    owner, order = players.owner, nx.empty_graph(players.labels, nx.DiGraph)
    for name, i in owner.items():
        later = {owner.get(other, i) for other in nx.descendants(graph, name)} - {i}
        order.add_edges_from((players.labels[i], players.labels[j]) for j in later)
    try:
        closure = nx.transitive_closure_dag(order, causal_order(order))
    except ValueError:
        cycle = " -> ".join(repr(cause) for cause, _ in nx.find_cycle(order))
        raise ValueError(
            f"No ordering puts causes first, since the players {cycle} cause each other. "
            "Change the groups."
        ) from None
    return nx.to_numpy_array(closure, players.labels, dtype=bool)


@dataclass(frozen=True)
class LinearExtensions:
    """Uniform over the orderings that respect ``precedes``, sampled when too many to count.

    Gibbs sampling redraws each arrival time between its predecessors' and its successors'. That is
    monotone, so once the earliest and the latest start have met, every start has been forgotten.
    """

    players: Sequence[int]
    precedes: Mask

    def table(self, relevant: Tensor, limit: int) -> Table | None:
        return None

    def times(self, u: Tensor, noise: Noise) -> Tensor:
        times, generator = self._start(0.0, u.shape[1]), noise.generator("linear extensions")
        for _ in range(self._sweeps):
            self._sweep(times, torch.rand(u.shape, generator=generator, dtype=u.dtype))
        return times[:-2]

    def _start(self, time: float, draws: int) -> Tensor:
        """Return times for the players, then 0 and 1 as bounds for those that have no others."""
        column = torch.tensor([*[time] * len(self.players), 0.0, 1.0], dtype=torch.float64)
        return column[:, None].repeat(1, draws)

    def _sweep(self, times: Tensor, u: Tensor) -> None:
        for members, before, after in self._colour_classes:
            times[members] = times[before].amax(1).lerp(times[after].amin(1), u[members])

    @cached_property
    def _colour_classes(self) -> list[tuple[list[int], Tensor, Tensor]]:
        order = nx.transitive_reduction(nx.from_numpy_array(self.precedes, create_using=nx.DiGraph))
        colours = nx.greedy_color(order.to_undirected())

        def padded(lists: list[list[int]], filler: int) -> Tensor:
            width = max(1, *map(len, lists))
            return torch.tensor([row + [filler] * (width - len(row)) for row in lists])

        classes = []
        for members in map(sorted, nx.utils.groups(colours).values()):
            before = padded([list(order.pred[i]) for i in members], len(order))
            after = padded([list(order.succ[i]) for i in members], len(order) + 1)
            classes.append((members, before, after))
        return classes

    @cached_property
    def _sweeps(self) -> int:
        generator = seeded_generator()
        early, late = self._start(0.0, _TRIALS), self._start(1.0, _TRIALS)
        for sweeps in range(1, _MAX_SWEEPS):
            u = torch.rand(len(self.players), _TRIALS, generator=generator, dtype=torch.float64)
            self._sweep(early, u)
            self._sweep(late, u)
            if (late - early).mean(1).max() < _MET / len(self.players):
                return sweeps
        raise ValueError(
            f"The causal order of these {len(self.players)} players is too deep to sample: "
            f"it needs more than {_MAX_SWEEPS:,} sweeps, which is the limit. Use groups."
        )
