"""How likely residuals are: as Gaussian noise, and as noise of whatever shape they have."""

import numpy as np

_BINS = 1024
_DISTINCT = 0.95  # with a larger share of distinct values, ties are too few to matter


def _filter(bandwidth: float | np.ndarray) -> np.ndarray:
    return np.exp(-2 * (np.pi * bandwidth * np.fft.rfftfreq(2 * _BINS)) ** 2)


_BANDWIDTHS = 2.0 ** np.arange(1, 6.5, 0.5)[:, None]  # in bins
_FILTERS = _filter(_BANDWIDTHS)
# A rounded value stands for a whole step, so it is spread over these points of it. Otherwise its
# ties would pass for a density's spikes.
_WITHIN = (np.arange(4)[:, None] - 1.5) / 4


def rounding_step(values: np.ndarray) -> float:
    """Return the gap between the values that most rows are rounded to; 0 if few rows tie."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) > _DISTINCT * len(values):
        return 0.0
    common = distinct[counts >= np.median(counts.repeat(counts))]
    return float(np.median(np.diff(common if len(common) > 2 else distinct)))


def gaussian_log_likelihood(residuals: np.ndarray, step: float) -> float:
    variance = residuals.var() + step**2 * _WITHIN.var()
    return -len(residuals) / 2 * np.log(2 * np.pi * np.e * variance)


def kernel_log_likelihood(residuals: np.ndarray, step: float) -> float:
    """Return the likelihood of each residual under a kernel density of the others."""
    count, offsets = len(residuals), step * _WITHIN if step else np.zeros((1, 1))
    points = np.sort(residuals + offsets, axis=None)
    quartiles = np.array([1, 2, 3]) * (len(points) - 1) / 4
    low, centre, high = np.interp(quartiles, np.arange(len(points)), points)
    scale = (high - low) or points.std()
    # On this scale one bandwidth suits both the middle and heavy tails.
    z = (points - centre) / scale
    warped = np.arcsinh(z)
    width = np.ptp(warped) / (_BINS - 1)
    counts = np.bincount(np.rint((warped - warped.min()) / width).astype(np.intp)) / len(offsets)
    (filled,) = counts.nonzero()
    itself, bandwidths, filters = 1.0, _BANDWIDTHS, _FILTERS
    if step:
        # No bandwidth may tell a row's points apart where they are furthest, in the middle.
        gap = min(step / len(offsets) / scale / width, _BINS / 4)
        wider = _BANDWIDTHS[:, 0] > gap
        bandwidths = np.vstack([least := max(gap, _BANDWIDTHS[0, 0]), _BANDWIDTHS[wider]])
        filters = np.vstack([_filter(least), _FILTERS[wider]])
        stretch = np.cosh(warped.min() + width * filled)
        apart = gap * (np.arange(len(offsets))[:, None] - 1) / stretch
        itself = np.exp(-((apart[:, None] / bandwidths) ** 2) / 2).mean(0)
    smooth = np.fft.irfft(np.fft.rfft(counts, 2 * _BINS) * filters)[:, filled]
    # Half a row spread evenly keeps a lone outlier possible.
    others = (smooth - itself * (2 * np.pi) ** -0.5 / bandwidths).clip(0) + 0.5 / _BINS
    best = (np.log(others) @ counts[filled]).max()
    return best - count * (np.log((count - 0.5) * width * scale) + np.log1p(z * z).mean() / 2)
