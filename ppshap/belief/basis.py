"""Curves of a node's parents, and the choice of the few that the data call for."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy
from scipy import special

_MOST_CURVES = 30


class Basis(NamedTuple):
    """What one parent offers a regression, each ``(columns, rows)``."""

    curves: np.ndarray
    factors: np.ndarray

    @classmethod
    def of(cls, linear: np.ndarray) -> "Basis":
        """Return the basis of a number, or of a category's indicators."""
        if len(linear) > 1 or len(np.unique(linear)) == 2:
            return cls(linear[:0], linear[:3])
        rank = (scipy.stats.rankdata(linear[0]) - 0.5) / linear.shape[1]
        waves = np.cos(np.pi * np.arange(1, _knots(len(rank)) + 1)[:, None] * rank)
        curves = np.vstack([special.ndtri(rank), hinges(linear[0]), waves])
        return cls(curves, np.vstack([linear, waves[:2]]))


def hinges(x: np.ndarray) -> np.ndarray:
    knots = np.sort(x)[np.linspace(0, len(x), _knots(len(x)) + 2)[1:-1].astype(int)]
    return np.vstack([x * x, np.maximum(x - knots[:, None], 0)])


def _knots(rows: int) -> int:
    return int(np.clip(rows**0.25, 3, 12))


def all_curves(parents: Sequence[Basis]) -> list[np.ndarray]:
    """Return each parent's curves, and the products of each pair."""
    depth = 3 if len(parents) <= 4 else 1
    products = [
        factor * b.factors[:depth]
        for a, b in combinations(parents, 2)
        for factor in a.factors[:depth]
    ]
    return [*(parent.curves for parent in parents), *products]


def choose(
    gram: np.ndarray, linear: range, curves: range, target: int, cost: float, rows: int
) -> list[int]:
    """Add curves to the linear columns, one at a time, while each gains more than its ``cost``."""
    chosen: list[int] = []
    left, rest, pivots = gram.diagonal().copy(), gram[target].copy(), gram[:0]
    while len(chosen) < len(linear) + min(_MOST_CURVES, rows // 10):
        if len(chosen) < len(linear):
            best = linear[len(chosen)]
        elif not curves:
            break
        else:
            own = slice(curves.start, curves.stop)
            usable = left[own] > 1e-8 * gram.diagonal()[own]
            shares = np.where(usable, rest[own] ** 2, 0) / (left[own] * left[target]).clip(1e-300)
            if shares.max() < -np.expm1(-2 * cost / rows) or left[target] < 1e-10 * rows:
                break
            best = curves[shares.argmax()]
        pivot = (gram[best] - pivots[:, best] @ pivots) / max(left[best], 1e-12 * rows) ** 0.5
        left, rest = left - pivot**2, rest - pivot * pivot[target]
        pivots = np.vstack([pivots, pivot])
        chosen.append(best)
    return chosen
