"""Watching the largest draws, since a standard error means nothing without a finite variance."""

import torch
from torch import Tensor

# A prime, so that the Sobol points in one corner do not all share a few buckets.
BUCKETS = 1021
SUSPICIOUS_DRAWS = 2**14  # a tail that still looks heavy after this many probably is


class Peaks:
    """The largest sizes seen in each of several series, in fixed memory."""

    def __init__(self, series: int) -> None:
        self._peaks = torch.zeros(series, BUCKETS, dtype=torch.float64)

    def add(self, series: Tensor, start: int, sizes: Tensor) -> None:
        """Take the ``(series, draws)`` sizes of the draws from ``start`` on."""
        buckets = (torch.arange(start, start + sizes.shape[1]) % BUCKETS).expand_as(sizes)
        self._peaks[series] = self._peaks[series].scatter_reduce_(1, buckets, sizes, "amax")

    def tail_index(self, series: Tensor, draws: int) -> tuple[Tensor, Tensor]:
        """Return Hill's estimate from the top draws, and a noisier one from the very top.

        A variance is finite below 1/2, and a mean below 1.
        """
        count = max(2, min(128, draws // 16))
        logs = self._peaks[series].topk(count + 1).values.log()
        wide, narrow = (
            # A series that is nearly always zero has no tail to measure yet.
            (logs[:, :top].mean(1) - logs[:, top]).nan_to_num(0.0, 0.0)
            for top in (count, min(count, 16))
        )
        return wide, narrow


def refuse_heavy_tails(tail_index: Tensor, draws: int) -> None:
    """Raise if any series still has no variance, by both of its ``(2, series)`` estimates."""
    wide, narrow = tail_index
    # In few draws a skewed tail looks heavier than it is. Rare jumps raise only the wide estimate.
    too_heavy = (wide > (0.5 if draws >= SUSPICIOUS_DRAWS else 0.8)) & (narrow > 0.4 * wide)
    if too_heavy.any():
        index = float(wide[too_heavy].max())
        raise ValueError(
            f"The target's tails are too heavy to average: after {draws:,} draws their index is "
            f"{index:.2f}, so it seems to lack a finite {'mean' if index > 0.85 else 'variance'} "
            "and no error bar would hold. Explain a bounded or log-transformed version of it "
            "with pyro.deterministic, or raise max_samples if you know that its variance is finite."
        )


def refuse_if_heavy(draws: Tensor) -> None:
    """Judge plain ``(draws, outputs)`` of a target."""
    peaks, only = Peaks(1), torch.tensor([0])
    peaks.add(only, 0, (draws - draws.contiguous().median(0).values).abs().amax(1)[None])
    refuse_heavy_tails(torch.stack(peaks.tail_index(only, len(draws))), len(draws))
