"""What parents tell of a count, whose spread grows with its mean as no added noise does."""

import numpy as np
from scipy import special

_SIZES = np.append(2.0 ** np.arange(-3, 8, 0.5), 1e6)[:, None]  # the last is all but Poisson
_STEPS, _LOG_RATES = 6, (-30, 40)  # of reweighted least squares, and the range that keeps it finite


def count_gain(y: np.ndarray, design: np.ndarray) -> float:
    """Return the gain in log likelihood from a log-linear negative binomial on ``design``."""
    design, log_rate = np.vstack([np.ones(len(y)), design]), np.log((y + y.mean()) / 2)
    for _ in range(_STEPS):
        rate = np.exp(log_rate)
        gram, side = (design * rate) @ design.T, design @ (rate * log_rate + y - rate)
        log_rate = (np.linalg.lstsq(gram, side, rcond=1e-12)[0] @ design).clip(*_LOG_RATES)
    levels, counts = np.unique(y, return_counts=True)
    ways = len(y) * special.xlogy(_SIZES, _SIZES)[:, 0]
    ways -= (special.betaln(_SIZES, levels + 1) + np.log(_SIZES + levels)) @ counts

    def likelihood(log_rate: np.ndarray) -> float:
        logs = (_SIZES + y) * np.log(_SIZES + np.exp(log_rate))
        return (ways + (y * log_rate).sum() - logs.sum(1)).max()

    # Against a poor fit without parents, any would seem to gain.
    histogram = float(counts @ np.log(counts / len(y))) - len(levels)
    return likelihood(log_rate) - max(likelihood(np.log(y.mean())), histogram)
