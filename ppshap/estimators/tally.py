"""Running sums of one model's draws, in memory that does not grow with their number."""

import torch
from torch import Tensor

from ppshap.estimators.estimate import Estimate, mean
from ppshap.estimators.gains import Gains, draw_gains
from ppshap.estimators.tails import Peaks
from ppshap.noise import REPLICATES, Noise
from ppshap.payoffs.payoff import Payoff

ENOUGH_DIFFERENCES = 32


class Tally:
    """Sums by replicate for ``rows``. Other ``rows`` arguments are positions among these.

    Attributes:
        draws: How many draws each row has had.
        differences: How many non-zero gains have been seen, ``(players, rows)``, counted only
            until there are enough.
    """

    def __init__(self, payoff: Payoff, rows: Tensor, outputs: int, watchful: bool) -> None:
        self.payoff, self.rows, self._watchful = payoff, rows, watchful
        players = len(payoff.relevant)
        self.draws = torch.zeros(len(rows), dtype=torch.int64)
        self.differences = torch.zeros(players, len(rows), dtype=torch.int64)
        self._gains = torch.zeros(players, len(rows), REPLICATES, outputs, dtype=torch.float64)
        self._gap, self._full = torch.zeros_like(self._gains[0]), torch.zeros_like(self._gains[0])
        self._base, self._base_draws = torch.zeros_like(self._full[0]), 0
        self._base_squares = torch.zeros(outputs, dtype=torch.float64)
        # Sums are of distances from these, which keeps precision far from zero.
        self._base_origin = torch.zeros_like(self._base_squares)
        self._full_origin = torch.zeros_like(self._full[:, :1])
        self._peaks = Peaks(len(rows) + 1 if watchful else 0)  # the last is the base

    def add(self, rows: Tensor, noise: Noise) -> None:
        """Draw for ``rows``, all of which have had the draws before ``noise``."""
        start = int(self.draws[rows[0]])
        gains = draw_gains(self.payoff, self.rows[rows], noise)
        base = gains.base.expand(1, noise.draws, -1)
        full = gains.full.expand(len(rows), noise.draws, -1)
        if start == 0:
            self._full_origin[rows] = full[:, :1]
        self._gains[:, rows] += _by_replicate(gains.players)
        self._gap[rows] += _by_replicate(full - base)
        self._full[rows] += _by_replicate(full - self._full_origin[rows])
        self.draws[rows] += noise.draws
        if self._watchful:
            self._watch(rows, start, gains)
        if start == self._base_draws:
            self._add_base(start, base[0])

    def _watch(self, rows: Tensor, start: int, gains: Gains) -> None:
        sizes = torch.zeros_like(gains.players[0])
        for gain in gains.players:
            sizes.addcmul_(gain, gain)
        self._peaks.add(rows, start, sizes.sum(-1).sqrt_())
        wanting = (self.differences[:, rows] < ENOUGH_DIFFERENCES).any(1) & self.payoff.relevant
        for player in wanting.nonzero()[:, 0].tolist():
            self.differences[player, rows] += gains.players[player].any(-1).sum(-1)

    def _add_base(self, start: int, base: Tensor) -> None:
        if start == 0:
            self._base_origin = base.median(0).values
        centred = base - self._base_origin
        self._base += _by_replicate(centred)
        self._base_squares += centred.square().sum(0)
        self._base_draws += len(base)
        if self._watchful:
            self._peaks.add(torch.tensor([-1]), start, centred.abs().amax(-1)[None])

    def base_std(self) -> Tensor:
        """Return the standard deviation of the target's mean in natural runs, ``(outputs,)``."""
        average = self._base.sum(0) / self._base_draws
        return (self._base_squares / self._base_draws - average.square()).clamp(min=0).sqrt()

    def tail_index(self, rows: Tensor) -> Tensor:
        """Return the heavier of each row's tail and the base's, by two estimates, ``(2, rows)``."""
        own = self._peaks.tail_index(rows, int(self.draws[rows].min()))
        base = self._peaks.tail_index(torch.tensor([-1]), self._base_draws)
        return torch.maximum(torch.stack(own), torch.stack(base))

    def estimate(self) -> Estimate:
        """Return replicates that share one base value, and each sum exactly."""
        points = (self.draws // REPLICATES)[:, None, None]
        base = self._base_origin + self._base / (self._base_draws // REPLICATES)
        # Where hidden noise reaches the full coalition, it cancels best against the same draws.
        noisy = self._full.abs().amax(1, keepdim=True) > 0
        gap = torch.where(noisy, self._gap / points, self._full_origin - base)
        full = torch.where(noisy, base + gap, self._full_origin)

        values = self._gains / points
        # Flips sum to the gap only on average. The noisier a player, the more of the excess is its.
        variance = (values - mean(values, 2)[:, :, None]).square().sum(2, keepdim=True)
        evenly = self.payoff.relevant.view(-1, 1, 1, 1).to(values.dtype)
        shares = torch.where(variance.sum(0) > 0, variance, evenly)
        values = values + (shares / shares.sum(0)).nan_to_num() * (gap - values.sum(0))
        return Estimate(
            values.permute(2, 1, 0, 3)[None],
            base.expand_as(full).transpose(0, 1)[None],
            full.transpose(0, 1)[None],
        )


def _by_replicate(draws: Tensor) -> Tensor:
    return draws.unflatten(-2, (-1, REPLICATES)).sum(-3)
