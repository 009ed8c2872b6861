"""Choosing the rare events to sample on purpose, by what they do to the gains."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from ppshap.estimators.gains import by_player
from ppshap.estimators.summation import Summation
from ppshap.noise import NoiseSequence
from ppshap.proposal import Proposal, Tilt, Tilted
from ppshap.rare.effects import effects_of, proposal_from

_MOST_ROWS, _ONE_ROW_IN = 32, 16  # to try the tilts on


def proposal_for(summations: Sequence[Summation], rows: Tensor, seed: int) -> Proposal | None:
    effects: dict[Tilt, float] = {}
    for summation in summations:
        tilts = summation.game.suspects()
        effects |= effects_of(
            tilts, partial(_draws, summation, _rows_to_try(rows, tilts), seed + 1)
        )
    return proposal_from(effects)


def _rows_to_try(rows: Tensor, tilts: Sequence[Tilt]) -> Tensor:
    named = torch.tensor([tilt.row for tilt in tilts if tilt.row is not None], dtype=torch.long)
    spread = rows[torch.linspace(0, len(rows) - 1, 2 + len(rows) // _ONE_ROW_IN).long()]
    chosen = dict.fromkeys(torch.cat([named[torch.isin(named, rows)], spread]).tolist())
    return torch.tensor([*chosen][:_MOST_ROWS])


def _draws(
    summation: Summation, rows: Tensor, seed: int, proposal: Proposal | None, count: int
) -> Iterator[tuple[list[Tensor], Tilted | None]]:
    """Yield the worth of nobody and of everybody, and each player's gains."""
    sequence, game = NoiseSequence(summation.noise_sizes, seed, proposal), summation.game
    step = max(1, min(game.batch // len(rows), game.batch_draws))
    for start in range(0, count, step):
        noise = sequence.block(start, min(start + step, count))
        ends = game.ends(rows, noise)
        series = chain(ends, (gain for _, gain in by_player(summation, rows, noise, ends)))
        draws = [x.expand(len(rows), noise.draws, -1).cpu() for x in series]
        yield draws, noise.tilted if proposal else None
