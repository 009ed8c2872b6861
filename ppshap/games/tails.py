"""Watching the largest draws, since a standard error means nothing without a finite variance."""

import torch
from torch import Tensor
from torch.nn.functional import pad

# A prime, so that the Sobol points in one corner do not all share a few buckets.
BUCKETS = 1021
SUSPICIOUS_DRAWS = 2**14  # a tail that still looks heavy after this many probably is


def bucket_peaks(sizes: Tensor, start: int, plain: Tensor | None = None) -> Tensor:
    """Reduce the ``(series, draws)`` sizes of the draws from ``start`` on to one per bucket.

    Args:
        plain: Which draws were not sent into the tails, if some were. They make a second view.
    """
    views = sizes[:, None] if plain is None else torch.stack([sizes, sizes * plain.to(sizes)], 1)
    before = start % BUCKETS
    padded = pad(views, (before, -(before + sizes.shape[1]) % BUCKETS))
    return padded.unflatten(2, (-1, BUCKETS)).amax(2)


class Peaks:
    """The largest sizes seen in each of several series, in fixed memory.

    A tail is heavy only if it looks so in both views. Without the draws sent into the tails a rare
    jump can pass for one, and with them a moderate tail can.
    """

    def __init__(self, series: int, views: int = 1) -> None:
        self._peaks = torch.zeros(series, views, BUCKETS, dtype=torch.float64)

    def add(self, series: Tensor, peaks: Tensor) -> None:
        """Take what `bucket_peaks` returns."""
        self._peaks[series] = self._peaks[series].maximum(peaks)

    def tail_index(self, series: Tensor, draws: int) -> tuple[Tensor, Tensor]:
        """Return Hill's estimate from the top draws, and a noisier one from the very top.

        A variance is finite below 1/2, and a mean below 1.
        """
        count = max(2, min(128, draws // 16))
        logs = self._peaks[series].topk(count + 1).values.log()
        wide, narrow = (
            # A series that is nearly always zero has no tail to measure yet.
            (logs[..., :top].mean(-1) - logs[..., top]).nan_to_num(0.0, 0.0).amin(1)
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


def refuse_if_heavy(draws: Tensor, plain: Tensor | None) -> None:
    """Judge ``(draws, outputs)`` of a target."""
    peaks, only = Peaks(1, 2), torch.tensor([0])
    sizes = (draws - draws.contiguous().median(0).values).abs().amax(1)
    peaks.add(only, bucket_peaks(sizes[None], 0, plain))
    refuse_heavy_tails(torch.stack(peaks.tail_index(only, len(draws))), len(draws))
