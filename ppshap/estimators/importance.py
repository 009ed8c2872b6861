"""Trying out where payoffs suspect a rare event, and keeping the places that matter."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ppshap.estimators.gains import by_player
from ppshap.estimators.game import Game
from ppshap.noise import Noise, NoiseSequence
from ppshap.proposal import Proposal, Tilt

_TILTED_SHARE = 0.5  # so that whatever else varies takes at most twice the draws
_PLAIN_TRIALS = 256
# A draw is extreme at this many times the distance that all but 1% of plain ones stay within.
_EXTREME = 3
# Every standard error allows for about this share of that distance, with no help.
_ALLOWED_FOR = 2.0**-12
_MOST_ROWS = 32


def proposal_for(games: Sequence[Game], rows: Tensor, seed: int) -> Proposal | None:
    """Return how to sample on purpose the rare events that move these games' values."""
    effects: dict[Tilt, float] = {}
    for game in games:
        if tilts := game.payoff.suspects():
            effects |= _Trial(game, _rows_to_try(rows, tilts), seed + 1).effects(tilts)
    ranked = sorted(effects, key=effects.__getitem__)
    sizes = torch.tensor([effects[tilt] for tilt in ranked], dtype=torch.float64)
    if (harmless := int((sizes.cumsum(0) <= 1).sum())) == len(ranked):
        return None
    # Effects were measured roughly, so half is shared out evenly.
    sizes = sizes[harmless:]
    return Proposal(ranked[harmless:], _TILTED_SHARE * (sizes / sizes.sum() + 1 / len(sizes)) / 2)


def _rows_to_try(rows: Tensor, tilts: Sequence[Tilt]) -> Tensor:
    named = torch.tensor([tilt.row for tilt in tilts if tilt.row is not None], dtype=torch.long)
    spread = rows[torch.linspace(0, len(rows) - 1, 2 + len(rows) // 16).long()]
    chosen = dict.fromkeys(torch.cat([named[torch.isin(named, rows)], spread]).tolist())
    return torch.tensor([*chosen][:_MOST_ROWS])


class _Trial:
    """A game's ordinary gains in a few rows, to hold tilted ones against."""

    def __init__(self, game: Game, rows: Tensor, seed: int) -> None:
        self._game, self._rows, self._seed = game, rows, seed
        draws = torch.cat([own for _, own in self._draws(None, _PLAIN_TRIALS)], 2)
        self._centre = draws.median(2, keepdim=True).values
        distances = (draws - self._centre).abs()
        self._ordinary = distances.kthvalue(int(0.99 * _PLAIN_TRIALS), 2, keepdim=True).values
        # Rounding is no event, and one in a series that never varies is infinitely large.
        self._ordinary += 2.0**-40 * draws.abs().amax((0, 2), keepdim=True) + 1e-150

    def effects(self, tilts: Sequence[Tilt]) -> dict[Tilt, float]:
        """Return how far each tilt's extreme draws move a value, over what is allowed for."""
        trials = torch.tensor([tilt.trials for tilt in tilts], dtype=torch.float64)
        count, totals = int(trials.sum()), torch.zeros((), dtype=torch.float64)
        try:
            for noise, draws in self._draws(Proposal(tilts, trials / count), count):
                excess = ((draws - self._centre).abs() / self._ordinary - _EXTREME).clamp(min=0)
                shares = excess.transpose(0, 2).flatten(1) * noise.tilted.weights[:, None] / count
                by_tilt = shares.new_zeros(len(tilts) + 1, shares.shape[1])
                totals = totals + by_tilt.index_add_(0, noise.tilted.components, shares)
        except Exception:
            if len(tilts) > 1:
                half = len(tilts) // 2
                return self.effects(tilts[:half]) | self.effects(tilts[half:])
            if tilts[0].is_guess:
                return {}
            raise
        return dict(zip(tilts, (totals[:-1].amax(1) / _ALLOWED_FOR).tolist(), strict=True))

    def _draws(self, proposal: Proposal | None, count: int) -> Iterator[tuple[Noise, Tensor]]:
        """Yield the two end coalitions and the gains, ``(series, rows, draws, outputs)``."""
        game, rows, payoff = self._game, self._rows, self._game.payoff
        sequence = NoiseSequence(game.noise_sizes, self._seed, proposal)
        step = max(1, min(payoff.batch // len(rows), payoff.batch_draws))
        for start in range(0, count, step):
            noise = sequence.block(start, min(start + step, count))
            ends = payoff.ends(rows, noise)
            series = [*ends, *(gain for _, gain in by_player(game, rows, noise, ends))]
            shape = len(rows), noise.draws, -1
            yield noise, torch.stack([own.expand(shape) for own in series]).cpu()
