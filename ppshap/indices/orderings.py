"""Distributions over orderings, as stages whose players arrive one stage after another."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from ppshap.indices.index import Table
from ppshap.noise import Noise
from ppshap.subsets import all_subsets, distinct

_REPEATS = 16  # how often a coalition may be expected to recur among listed orderings


class Stage(Protocol):
    """A distribution over the orderings of ``players``. Its methods number them from 0."""

    @property
    def players(self) -> Sequence[int]: ...

    def table(self, relevant: Tensor, limit: int) -> Table | None:
        """Return the exact weights, or None if they take more than ``limit`` coalitions."""

    def times(self, u: Tensor, noise: Noise) -> Tensor:
        """Turn uniform ``(players, draws)`` into arrival times between 0 and 1."""


@dataclass(frozen=True)
class Uniform:
    """Every ordering alike."""

    players: Sequence[int]

    def table(self, relevant: Tensor, limit: int) -> Table | None:
        count = int(relevant.sum())  # the others change nobody's value, wherever they stand
        if 2**count > limit:
            return None
        coalitions = torch.zeros(len(relevant), 2**count, dtype=torch.bool)
        coalitions[relevant] = torch.from_numpy(all_subsets(count).T)
        chances = [1 / (count * math.comb(count - 1, size)) for size in range(count)]
        by_size, sizes = torch.tensor([*chances, 0.0], dtype=torch.float64), coalitions.sum(0)
        return Table(coalitions, torch.where(coalitions, by_size[sizes - 1], -by_size[sizes]))

    def times(self, u: Tensor, noise: Noise) -> Tensor:
        return u


@dataclass(frozen=True)
class Listed:
    """A few orderings with their chances. ``arrivals`` is ``(players, orderings)``."""

    players: Sequence[int]
    arrivals: Tensor
    chances: Tensor

    def table(self, relevant: Tensor, limit: int) -> Table | None:
        steps = torch.arange(len(self.players) + 1)[:, None]
        if len(steps) * len(self.chances) > _REPEATS * limit:
            return None
        arrivals = self.arrivals[:, None]
        signs = (arrivals + 1 == steps).double() - (arrivals == steps).double()
        return Table((arrivals < steps).flatten(1), (signs * self.chances).flatten(1))

    def times(self, u: Tensor, noise: Noise) -> Tensor:
        picks = torch.searchsorted(self.chances.cumsum(0)[:-1], u[0].contiguous())
        return self.arrivals[:, picks] / len(self.players)


@dataclass(frozen=True)
class Orderings:
    """An `Index` of stages that arrive in turn.

    Attributes:
        silent: The players that are known to add nothing wherever they arrive.
        inert: Those among them that change nobody else's gain either, and so can be left out.
    """

    stages: Sequence[Stage]
    silent: frozenset[int] = frozenset()
    inert: frozenset[int] = frozenset()

    @property
    def count(self) -> int:
        return sum(len(stage.players) for stage in self.stages)

    @property
    def uniform(self) -> bool:
        return len(self.stages) == 1 and isinstance(self.stages[0], Uniform)

    @cached_property
    def blocks(self) -> list[list[int]] | None:
        stages = [stage for stage in self.stages if stage.players]
        few = len(stages) == 1 or 2 * len(stages) <= self.count
        if few and not self.silent and all(isinstance(stage, Uniform) for stage in stages):
            return [list(stage.players) for stage in stages]
        return None

    @property
    def noise_sizes(self) -> dict[Hashable, int]:
        return {"arrivals": self.count}

    def table(self, relevant: Tensor, limit: int) -> Table | None:
        earlier, parts = torch.zeros(self.count, 1, dtype=torch.bool), []
        for stage in self.stages:
            players = list(stage.players)
            if (part := stage.table(relevant[players], limit)) is None:
                return None
            coalitions = earlier.repeat(1, part.coalitions.shape[1])
            weights = torch.zeros(coalitions.shape, dtype=torch.float64)
            coalitions[players], weights[players] = part
            parts.append((coalitions & relevant[:, None], weights * relevant[:, None]))
            earlier[players] = True
        coalitions, weights = (torch.cat(half, 1) for half in zip(*parts, strict=True))
        weights[list(self.silent)] = 0
        if self.uniform:
            return Table(coalitions, weights)
        first, which = distinct(coalitions.T.numpy())
        merged = weights.new_zeros(self.count, len(first))
        merged.index_add_(1, torch.tensor(which), weights)
        return Table(coalitions[:, first], merged) if len(first) <= limit else None

    def sample(self, noise: Noise) -> Tensor:
        times = noise.uniform("arrivals", self.count).T.clone(memory_format=torch.contiguous_format)
        for turn, stage in enumerate(self.stages):
            players = list(stage.players)
            times[players] = 2 * turn + stage.times(times[players], noise).double()
        return times
