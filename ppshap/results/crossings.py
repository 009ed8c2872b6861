"""Where smooth curves cross zero, between the points at which they are known."""

from collections.abc import Callable

import numpy as np
from scipy import special

_Gap = Callable[[np.ndarray], np.ndarray]
_STENCIL, _BISECTIONS = 6, 32  # points to interpolate, and halvings of the cell with a crossing
_CLEAR_ERRORS, _ROUNDING = 3, 1e-10  # a change must be beyond Monte Carlo error, and rounding


def tipping_points(
    correlations: np.ndarray, limits: tuple[float, float], values: np.ndarray, errors: np.ndarray
) -> list[np.ndarray]:
    """Return the correlation nearest 0 that changes each sign, and each row's top feature."""
    (low, high), middle = limits, np.searchsorted(correlations, 0)
    # On this scale the values are smooth right up to the limits.
    points = special.logit((correlations - low) / (high - low))

    def nearest(curves: np.ndarray, gap: _Gap, crosses: np.ndarray) -> np.ndarray:
        sides = np.full((2, *crosses.shape), np.nan)
        sides[:, crosses] = _crossings(points, curves[:, crosses], gap, points[middle])
        below, above = low + (high - low) * special.expit(sides)
        return np.where(np.isnan(below) | (abs(above) < abs(below)), above, below)

    doubt = _CLEAR_ERRORS * errors + _ROUNDING * abs(values).max(2, keepdims=True)
    flips = (values > doubt).any(0) & (values < -doubt).any(0)
    order = np.argsort(-abs(values[middle]), 1)[None]
    ranked = np.moveaxis(np.take_along_axis(values, order, 2), 2, -1)
    passed = (_lead(ranked) < -doubt.max(2)).any(0)
    return [nearest(values[..., None], lambda v: v[..., 0], flips), nearest(ranked, _lead, passed)]


def _lead(ranked: np.ndarray) -> np.ndarray:
    """Return how far the first feature is ahead of all the rest."""
    return abs(ranked[..., 0]) - abs(ranked[..., 1:]).max(-1, initial=0)


def _crossings(points: np.ndarray, curves: np.ndarray, gap: _Gap, origin: float) -> np.ndarray:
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
        for _ in range(_BISECTIONS):
            x, value = (low + high) / 2, differences[-1]
            for knot, difference in zip(knots[-2::-1], differences[-2::-1], strict=True):
                value = difference + (x[:, None] - knot) * value
            same = (gap(value) > 0) == positive[cell, series]
            low, high = np.where(same, x, low), np.where(same, high, x)
        found[side] = np.where(changes[cell, series], (low + high) / 2, np.nan)
    return found
