"""How likely residuals are: as Gaussian noise, and as noise of whatever shape they have."""

import numpy as np

_BINS = 1024
_BANDWIDTHS = 2.0 ** np.arange(1, 6.5, 0.5)[:, None]  # in bins
_FILTERS = np.exp(-2 * (np.pi * _BANDWIDTHS * np.fft.rfftfreq(2 * _BINS)) ** 2)


def gaussian_log_likelihood(residuals: np.ndarray) -> float:
    return -len(residuals) / 2 * np.log(2 * np.pi * np.e * residuals.var())


def kernel_log_likelihood(residuals: np.ndarray) -> float:
    """Return the likelihood of each residual under a kernel density of the others."""
    count = len(residuals)
    low, centre, high = np.sort(residuals[:: 1 + count // 2000]).take(
        np.array([1, 2, 3]) * (count // (1 + count // 2000)) // 4
    )
    scale = (high - low) or residuals.std()
    # On this scale one bandwidth suits both the middle and heavy tails.
    z = (residuals - centre) / scale
    warped = np.arcsinh(z)
    width = np.ptp(warped) / (_BINS - 1)
    counts = np.bincount(np.rint((warped - warped.min()) / width).astype(np.intp))
    (filled,) = counts.nonzero()
    smooth = np.fft.irfft(np.fft.rfft(counts, 2 * _BINS) * _FILTERS)[:, filled]
    # Half a row spread evenly keeps a lone outlier possible.
    others = (smooth - (2 * np.pi) ** -0.5 / _BANDWIDTHS).clip(0) + 0.5 / _BINS
    best = (np.log(others) @ counts[filled]).max()
    return best - count * np.log((count - 0.5) * width * scale) - np.log1p(z * z).sum() / 2
