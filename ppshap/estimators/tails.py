"""Watching the largest draws, since a standard error means nothing without a finite variance."""

import torch
from torch import Tensor

# A prime, so that the Sobol points in one corner do not all share a few buckets.
_BUCKETS = 1021


class Peaks:
    """The largest sizes seen in each of several series, in fixed memory."""

    def __init__(self, series: int) -> None:
        self._peaks = torch.zeros(series, _BUCKETS, dtype=torch.float64)

    def add(self, series: Tensor, start: int, sizes: Tensor) -> None:
        """Take the ``(series, draws)`` sizes of the draws from ``start`` on."""
        buckets = (torch.arange(start, start + sizes.shape[1]) % _BUCKETS).expand_as(sizes)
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
