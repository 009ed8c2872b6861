"""Weights over orderings, by counting paths through subsets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ppshap.graphs.separation import Mask
from ppshap.indices.index import Table
from ppshap.noise import Noise
from ppshap.subsets import distinct

MAX_SUBSETS = 2**18

Positions = NDArray[np.intp]
Array = NDArray[np.float64]


class Moves(NamedTuple):
    """The arrivals that a rule allows from some states, sorted by the state that they leave.

    Attributes:
        after: The state that each leads to: the players present, then whatever the rule keeps.
        cost: Only the orderings of least total cost count.
    """

    source: Positions
    player: Positions
    after: Mask
    log_weight: Array | float = 0.0
    cost: NDArray[np.int_] | int = 0


def moves_where(states: Mask, allowed: Mask) -> Moves:
    """Return the moves that add an absent player wherever ``allowed``, ``(states, players)``."""
    source, player = np.nonzero(allowed & ~states[:, : allowed.shape[1]])
    after = states[source]
    after[np.arange(len(source)), player] = True
    return Moves(source, player, after)


class TooManySubsets(ValueError):
    """Counting would take more subsets than its limit."""


class _Level(NamedTuple):
    states: Mask
    source: Positions
    player: Positions
    destination: Positions
    weight: Array  # a log-weight while counting; then the chance of the move, given its source


@dataclass(frozen=True)
class Lattice:
    """A distribution over orderings, as a Markov chain that adds one player at a time."""

    players: Sequence[int]
    levels: Sequence[_Level]

    @classmethod
    def count(
        cls,
        players: Sequence[int],
        rule: Callable[[Mask], Moves],
        memory: int = 0,
        limit: int = MAX_SUBSETS,
        max_cost: int = 0,
    ) -> Lattice | None:
        """Weigh each ordering by its moves; None if there is none within ``max_cost``.

        Args:
            memory: How many further flags the rule keeps in a state. They start out true.
        """
        states = (np.arange(len(players) + memory) >= len(players))[None]
        costs, levels, seen = np.zeros(1, int), [], 1
        for _ in players:
            moves = rule(states)
            total = costs[moves.source] + moves.cost
            if not len(kept := np.flatnonzero(total <= max_cost)):
                return None
            first, destination = distinct(moves.after[kept])
            if (seen := seen + len(first)) > limit:
                raise TooManySubsets(
                    f"Counting these orderings of {len(players)} players takes more than "
                    f"{limit:,} subsets, which is the limit. Use groups or fewer features."
                )
            costs = np.full(len(first), max_cost)
            np.minimum.at(costs, destination, total[kept])
            cheapest = total[kept] == costs[destination]
            best, log_weight = kept[cheapest], np.broadcast_to(moves.log_weight, total.shape)
            edges = moves.source[best], moves.player[best], destination[cheapest]
            levels.append(_Level(states[:, : len(players)], *edges, log_weight[best]))
            states = moves.after[kept[first]]
        return cls(players, _normalised(levels, len(states)))

    def table(self, relevant: Tensor, limit: int) -> Table | None:
        starts = np.cumsum([0, *(len(level.states) for level in self.levels)])
        weights, reach = np.zeros((len(self.players), starts[-1] + 1)), np.ones(1)
        for depth, level in enumerate(self.levels):
            chance = reach[level.source] * level.weight
            after = np.minimum(starts[depth + 1] + level.destination, starts[-1])
            np.add.at(weights, (level.player, after), chance)
            np.add.at(weights, (level.player, starts[depth] + level.source), -chance)
            reach = np.bincount(level.destination, chance).astype(float)
        full = np.ones((1, len(self.players)), bool)
        coalitions = np.concatenate([*(level.states for level in self.levels), full])
        used = np.unique([0, *np.flatnonzero(weights.any(0)), starts[-1]])
        return Table(torch.from_numpy(coalitions[used].T), torch.from_numpy(weights[:, used]))

    def times(self, u: Tensor, noise: Noise) -> Tensor:
        times, draws = np.zeros(u.shape), np.arange(u.shape[1])
        state = np.zeros_like(draws)
        for depth, (level, pick) in enumerate(zip(self.levels, u.numpy(), strict=True)):
            cumulative = np.concatenate([[0], level.weight.cumsum()])
            first, end = (np.searchsorted(level.source, state, side) for side in ("left", "right"))
            move = (np.searchsorted(cumulative, cumulative[first] + pick) - 1).clip(first, end - 1)
            times[level.player[move], draws] = depth / len(self.levels)
            state = level.destination[move]
        return torch.from_numpy(times)


def _normalised(levels: Sequence[_Level], final_states: int) -> list[_Level]:
    """Turn weights into chances, working back from the end and dropping dead ends."""
    onward, result = np.zeros(final_states), []
    for level in reversed(levels):
        through = level.weight + onward[level.destination]
        alive = through > -np.inf
        source, player, destination = (part[alive] for part in level[1:4])
        onward = np.full(len(level.states), -np.inf)
        np.logaddexp.at(onward, source, through[alive])
        chances = np.exp(through[alive] - onward[source])
        result.append(_Level(level.states, source, player, destination, chances))
    return result[::-1]
