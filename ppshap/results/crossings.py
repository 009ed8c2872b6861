"""Where smooth curves cross zero, between the points at which they are known."""

from collections.abc import Callable

import numpy as np

_STENCIL = 6


def nearest_crossing(
    points: np.ndarray, curves: np.ndarray, gap: Callable[[np.ndarray], np.ndarray], origin: float
) -> np.ndarray:
    """Return the crossings nearest ``origin`` below and above it, ``(2, series)``; NaN for none.

    Args:
        curves: ``(points, series, parts)``.
        gap: Maps ``(..., series, parts)`` to the ``(..., series)`` whose sign is watched.
    """
    positive, series = gap(curves) > 0, np.arange(curves.shape[1])
    changes, middle = positive[1:] != positive[:-1], np.searchsorted(points, origin) - 1
    found = np.full((2, len(series)), np.nan)
    for side, cells in enumerate([np.arange(middle, -1, -1), np.arange(middle + 1, len(changes))]):
        cell = cells[changes[cells].argmax(0)]
        stencil = np.clip(cell - 2, 0, len(points) - _STENCIL) + np.arange(_STENCIL)[:, None]
        knots, differences = points[stencil][..., None], curves[stencil, series]
        for order in range(1, _STENCIL):  # Newton's divided differences
            differences[order:] = np.diff(differences[order - 1 :], axis=0) / (
                knots[order:] - knots[:-order]
            )
        low, high = points[cell], points[cell + 1]
        for _ in range(32):
            x, value = (low + high) / 2, differences[-1]
            for knot, difference in zip(knots[-2::-1], differences[-2::-1], strict=True):
                value = difference + (x[:, None] - knot) * value
            same = (gap(value) > 0) == positive[cell, series]
            low, high = np.where(same, x, low), np.where(same, high, x)
        found[side] = np.where(changes[cell, series], (low + high) / 2, np.nan)
    return found
