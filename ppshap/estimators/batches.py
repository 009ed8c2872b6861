"""One batch of draws, which comes out the same in any process and in any order."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ppshap.estimators.gains import by_replicate, draw_gains, extent, weighted
from ppshap.estimators.summation import Summation, noise_sizes, probes
from ppshap.games.tails import bucket_peaks
from ppshap.noise import Noise, NoiseSequence
from ppshap.proposal import Proposal


class Order(NamedTuple):
    """What to draw.

    Attributes:
        span: The first draw, and the one after the last.
        counted: The players whose non-zero gains are to be counted.
        rough: Whether float32 will do.
    """

    summation: int
    rows: Tensor
    span: tuple[int, int]
    counted: Tensor
    rough: bool
    tuning: Tensor


class Batch(NamedTuple):
    """What was drawn, reduced to a size that does not depend on the rows times the draws.

    Attributes:
        gains: ``(players, rows, replicates, outputs)``.
        differences: How many gains were not zero, ``(players, rows)``.
        ranges: Those of each player's gains, and last of the full coalition's draws.
        peaks: The largest norms of a draw's gains, ``(rows, views, buckets)``.
        base: The empty coalition, ``(draws, outputs)``.
        weights, true_tails: What each draw counts for, and whether its tails are undistorted.
        first, rest: One draw of the full coalition, and by replicate the distances from that;
            none if no noise reaches it.
    """

    gains: Tensor
    differences: Tensor
    ranges: Tensor
    peaks: Tensor
    base: Tensor
    weights: Tensor
    true_tails: Tensor
    first: Tensor
    rest: Tensor
    tuning: Tensor


class Batcher:
    """Draws several summations on shared noise, so that noise cannot pass for disagreement.

    Args:
        apart: Whether each has its own stretch of noise instead, which their average gains by.
    """

    def __init__(
        self, summations: Sequence[Summation], seed: int, apart: bool, proposal: Proposal | None
    ) -> None:
        self._stride, self.tilts = 2**23 * apart, proposal is not None
        self.summations, self._sequence = (
            summations,
            NoiseSequence(noise_sizes(summations), seed, proposal),
        )
        self._last: dict[tuple[int, int], Noise] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_last": {}}

    def noise(self, span: tuple[int, int]) -> Noise:
        if span not in self._last:
            self._last = {span: self._sequence.block(*span)}
        return self._last[span]

    def draw(self, order: Order) -> Batch:
        start, stop = (end + order.summation % 2**10 * self._stride for end in order.span)
        summation, rows, noise = (
            self.summations[order.summation],
            order.rows,
            self.noise((start, stop)),
        )
        summation.game.tuning = order.tuning.clone()
        base, full = ends = summation.game.ends(rows, noise)
        gains = draw_gains(summation, rows, noise, ends, order.counted, order.rough)
        true_tails = noise.tilted.true_tails if self.tilts else None
        weights = noise.weights if full.shape[1] > 1 else None
        ordinary = 0 if weights is None else int(weights.argmax())
        first = full[:, ordinary, None].expand(len(rows), -1, -1)
        parts = (
            gains.sums,
            gains.differences,
            torch.cat(
                [gains.ranges, extent(weighted(full - first, weights)).expand_as(gains.ranges[:1])]
            ),
            bucket_peaks(gains.squares, order.span[0], true_tails).sqrt_(),
            base.expand(1, noise.draws, -1)[0],
            torch.ones(noise.draws).double() if noise.weights is None else noise.weights,
            torch.ones(noise.draws, dtype=torch.bool) if true_tails is None else true_tails,
            first,
            by_replicate(weighted(full - first, weights)) if full.shape[1] > 1 else first[:, :0],
            summation.game.tuning,
        )
        return Batch(*(part.cpu() for part in parts))

    def probe(self) -> list[Tensor]:
        return probes(self.summations)
