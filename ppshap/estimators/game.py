"""A payoff and the weights of its orderings: all that defines one model's values."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ppshap.orderings.stages import Orderings, Table, Uniform
from ppshap.payoffs.payoff import Exact, Payoff


@dataclass(frozen=True, eq=False)
class Game:
    payoff: Payoff
    orderings: Orderings

    @cached_property
    def table(self) -> Table | None:
        """The weight of every coalition, if there are few enough to visit them all."""
        limit = self.payoff.max_coalitions
        return self.orderings.table(self.payoff.relevant, limit) if limit else None

    @property
    def is_exact(self) -> bool:
        return isinstance(self.payoff, Exact) and self.table is not None

    @cached_property
    def adding(self) -> Tensor:
        """The players whose value may differ from zero."""
        silent = torch.tensor(list(self.orderings.silent), dtype=torch.long)
        return self.payoff.relevant.index_fill(0, silent, False)

    @cached_property
    def blocks(self) -> list[list[int]] | None:
        """The stages, if they are few and each is in uniform order."""
        stages = [stage for stage in self.orderings.stages if stage.players]
        few = len(stages) == 1 or 2 * len(stages) <= self.orderings.count
        if few and not self.orderings.silent and all(isinstance(s, Uniform) for s in stages):
            return [list(stage.players) for stage in stages]
        return None

    @property
    def noise_sizes(self) -> dict[Hashable, int]:
        return {"share held": 1, **self.orderings.noise_sizes, **self.payoff.noise_sizes}


def noise_sizes(games: Sequence[Game]) -> dict[Hashable, int]:
    sizes: dict[Hashable, int] = {}
    for game in games:
        for name, size in game.noise_sizes.items():
            sizes[name] = max(size, sizes.get(name, 0))
    return sizes


def probes(games: Sequence[Game]) -> list[Tensor]:
    return [part for game in games for part in game.payoff.probe()]
