"""Running sums of one model's draws, in memory that does not grow with their number."""

import torch
from torch import Tensor

from ppshap.estimators.batches import Batch, Batcher, Order
from ppshap.estimators.gains import by_replicate, extent, float32_suffices
from ppshap.estimators.summation import Summation
from ppshap.games.estimate import Estimate, mean, stderr
from ppshap.games.tails import Peaks, bucket_peaks
from ppshap.noise import REPLICATES

ENOUGH_DIFFERENCES = 32
_WORTH_A_TRIAL = 2**16  # rows times draws


class Tally:
    """Sums by replicate for ``rows``. Other ``rows`` arguments are positions among these.

    Attributes:
        draws: How many draws each row has had.
        differences: How many non-zero gains have been seen, ``(players, rows)``, counted only
            until there are enough.
    """

    def __init__(
        self, summation: Summation, rows: Tensor, outputs: int, watchful: bool, tilts: bool
    ) -> None:
        self.summation, self.game, self.rows, self._watchful = (
            summation,
            summation.game,
            rows,
            watchful,
        )
        players, self.tuning = len(summation.adding), summation.game.tuning.clone()
        self.draws = torch.zeros(len(rows), dtype=torch.int64)
        self.differences = torch.zeros(players, len(rows), dtype=torch.int64)
        self._gains = torch.zeros(players, len(rows), REPLICATES, outputs, dtype=torch.float64)
        self._ranges = torch.zeros(players + 1, len(rows), outputs, dtype=torch.float64)
        self._base_range = torch.zeros(outputs, dtype=torch.float64)
        self._mass = torch.zeros(len(rows), REPLICATES, 1, dtype=torch.float64)
        self._paired_base = torch.zeros_like(self._gains[0])
        self._full = torch.zeros_like(self._gains[0])
        self._base, self._base_draws = torch.zeros_like(self._full[0]), 0
        self._base_mass = torch.zeros_like(self._mass[0])
        self._base_squares = torch.zeros(outputs, dtype=torch.float64)
        self._base_distances = torch.zeros_like(self._base_squares)
        # Sums are of distances from these, which keeps precision far from zero.
        self._base_origin = torch.zeros_like(self._base_squares)
        self._full_origin = torch.zeros_like(self._full[:, :1])
        self._peaks = Peaks(len(rows) + 1 if watchful else 0, 1 + tilts)  # the last is the base
        self._tried, self._rough = torch.zeros(2, len(rows), dtype=torch.bool)

    def order(
        self, position: int, rows: Tensor, span: tuple[int, int], summations: Batcher
    ) -> Order:
        """Say what to draw next for ``rows``, trying out float32 once they prove worth it."""
        if not self._tried[rows].all() and span[1] * len(rows) > _WORTH_A_TRIAL:
            noise = summations.noise((span[0], span[0] + 128))
            self._rough[rows] = float32_suffices(self.summation, self.rows[rows], noise)
            self._tried[rows] = True
        counted = (self.differences[:, rows] < ENOUGH_DIFFERENCES).any(1) & self.summation.adding
        rough = bool(self._rough[rows].all())
        return Order(position, self.rows[rows], span, counted, rough, self.tuning)

    def add(self, rows: Tensor, batch: Batch) -> None:
        """Take the next draws of ``rows``."""
        start, draws = int(self.draws[rows[0]]), len(batch.base)
        self._gains[:, rows] += batch.gains
        self.differences[:, rows] += batch.differences
        self._ranges[:, rows] = self._ranges[:, rows].maximum(batch.ranges)
        self.draws[rows] += draws
        self.tuning = self.tuning.maximum(batch.tuning)
        if self._watchful:
            self._peaks.add(rows, batch.peaks)
        if start == 0:
            self._full_origin[rows] = batch.first
        if self._base_draws == 0:
            self._base_origin = batch.base[batch.weights >= batch.weights.median()].median(0).values
        centred, weights = batch.base - self._base_origin, batch.weights[:, None]
        self._mass[rows] += (mass := by_replicate(weights))
        self._paired_base[rows] += by_replicate(weights * centred)
        if batch.rest.numel():  # else it differs between batches only by a predictor's rounding
            self._full[rows] += batch.rest + mass * (batch.first - self._full_origin[rows])
        if start == self._base_draws:
            self._add_base(start, centred, weights, batch.true_tails)

    def _add_base(self, start: int, centred: Tensor, weights: Tensor, true_tails: Tensor) -> None:
        shares = weights * centred
        self._base += by_replicate(shares)
        self._base_mass += by_replicate(weights)
        self._base_squares += (shares * centred).sum(0)
        self._base_distances += shares.abs().sum(0)
        self._base_range = self._base_range.maximum(extent(shares))
        self._base_draws += len(centred)
        if self._watchful:
            sizes = centred.abs().amax(-1)[None]
            peaks = bucket_peaks(sizes, start, None if true_tails.all() else true_tails)
            self._peaks.add(torch.tensor([-1]), peaks)

    def base_spread(self) -> Tensor:
        """Return how much the target's mean varies in natural runs, ``(outputs,)``.

        That is its standard deviation, or twice its mean distance from the median if that is less.
        For a rare event the first is far above the event's probability, and would hide its error.
        """
        mass = self._base_mass.sum()
        variance = (self._base_squares / mass - (self._base.sum(0) / mass).square()).clamp(min=0)
        spread = variance.sqrt().minimum(2 * self._base_distances / mass)
        return (spread * self.game.simulations**0.5).maximum(self.game.least_spread)

    def tail_index(self, rows: Tensor) -> Tensor:
        """Return the heavier of each row's tail and the base's, by two estimates, ``(2, rows)``."""
        if self.game.simulations > 1:  # too few draws to tell, so the target's are checked apart
            return torch.zeros(2, len(rows), dtype=torch.float64)
        gains = self._peaks.tail_index(rows, int(self.draws[rows].min()))
        base = self._peaks.tail_index(torch.tensor([-1]), self._base_draws)
        return torch.maximum(torch.stack(gains), torch.stack(base))

    def estimate(self) -> Estimate:
        """Return replicates that share one base value, and each sum exactly."""
        points = self._mass
        base = self._base_origin + self._base / self._base_mass
        # Where hidden noise reaches the full coalition, it cancels best against the same draws.
        noisy = self._full.abs().amax(1, keepdim=True) > 0
        paired = self._full_origin - self._base_origin + (self._full - self._paired_base) / points
        gap = torch.where(noisy, paired, self._full_origin - base)
        full = torch.where(noisy, base + gap, self._full_origin)

        values = self._gains / points
        # Flips sum to the gap only on average. The noisier a player, the more of the excess is its.
        variance = (values - mean(values, 2)[:, :, None]).square().sum(2, keepdim=True)
        evenly = self.summation.adding.view(-1, 1, 1, 1).to(values.dtype)
        shares = torch.where(variance.sum(0) > 0, variance, evenly)
        values = values + (shares / shares.sum(0)).nan_to_num() * (gap - values.sum(0))
        # A player that has made no difference yet might make one as great as any other's.
        unseen = (self.differences == 0) & self.expected[:, None]
        ranges = torch.where(unseen[..., None], self._ranges.amax(0), self._ranges[:-1])
        # Float32 can round a small player's gains away, in every draw alike.
        size = self._full_origin[:, 0].abs().maximum(self._base_origin.abs() + self.base_spread())
        rounding = 2**-23 * size * (self.expected[:, None] & self._rough)[..., None]
        values = _no_surer_than(values, rounding.maximum(ranges / self.draws[:, None]))
        base = _no_surer_than(base, self._base_range / self._base_draws)
        full = _no_surer_than(full, self._ranges[-1] / self.draws[:, None])
        return Estimate(
            values.permute(2, 1, 0, 3)[None],
            base.expand(len(full), -1, -1).transpose(0, 1)[None],
            full.transpose(0, 1)[None],
        )

    @property
    def expected(self) -> Tensor:
        """The players that should make a difference in some draws."""
        return self.summation.adding & self.game.expected_to_matter(self.tuning)


def _no_surer_than(replicates: Tensor, step: Tensor) -> Tensor:
    """Spread replicates about their mean, to a standard error of about what one draw can move it.

    Evenly spaced noise can put a jump between the same two points in every replicate.
    """
    missing = ((0.75 * step).square() - stderr(replicates, -2).square()).clamp(min=0)
    signs = (-1.0) ** torch.arange(REPLICATES, dtype=torch.float64)[:, None]
    return replicates + signs * (missing * (REPLICATES - 1)).sqrt()[..., None, :]
