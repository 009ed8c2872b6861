"""A game and an index: all that defines one model's values."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ppshap.games.game import Exact, Flippable, Game
from ppshap.indices.index import Index, Table


@dataclass(frozen=True, eq=False)
class Summation:
    game: Game
    index: Index

    @cached_property
    def table(self) -> Table | None:
        """The weight of every coalition, if there are few enough to visit them all."""
        limit = self.game.max_coalitions
        return self.index.table(self.game.relevant, limit) if limit else None

    @property
    def is_exact(self) -> bool:
        return bool(self.game.closed_form) or (isinstance(self.game, Exact) and bool(self.table))

    @property
    def batch(self) -> int:
        """The most rows times draws to ask for at once."""
        if isinstance(self.game, Flippable) and self.index.blocks:
            return max(self.game.batch, self.game.gains_batch)
        return self.game.batch

    @cached_property
    def adding(self) -> Tensor:
        """The players whose value may differ from zero."""
        silent = torch.tensor(list(self.index.silent), dtype=torch.long)
        return self.game.relevant.index_fill(0, silent, False)

    @property
    def noise_sizes(self) -> dict[Hashable, int]:
        return {"share held": 1, **self.index.noise_sizes, **self.game.noise_sizes}


def noise_sizes(summations: Sequence[Summation]) -> dict[Hashable, int]:
    sizes: dict[Hashable, int] = {}
    for summation in summations:
        for name, size in summation.noise_sizes.items():
            sizes[name] = max(size, sizes.get(name, 0))
    return sizes


def probes(summations: Sequence[Summation]) -> list[Tensor]:
    return [part for summation in summations for part in summation.game.probe()]
