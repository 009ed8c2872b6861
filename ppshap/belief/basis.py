"""Curves of a node's parents, and the choice of the few that the data call for."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy
from scipy import special

_MOST_CURVES = 30
_ROWS_PER_CURVE = 10  # with fewer, curves would follow the noise
_FEW_PARENTS = 4  # the products of more would be too many, so only their linear ones are tried
_COLLINEAR, _EXPLAINED = 1e-8, 1e-10  # shares of a column, and of the response, left by rounding


class Basis(NamedTuple):
    """One parent's regressors, each ``(columns, rows)``."""

    curves: np.ndarray
    factors: np.ndarray

    @classmethod
    def of(cls, linear: np.ndarray) -> Basis:
        """Return the basis of a number, or of a category's indicators."""
        if len(linear) > 1 or len(np.unique(linear)) == 2:
            return cls(linear[:0], linear[:3])
        rank = (scipy.stats.rankdata(linear[0]) - 0.5) / linear.shape[1]
        waves = np.cos(np.pi * np.arange(1, _knots(len(rank)) + 1)[:, None] * rank)
        curves = np.vstack([special.ndtri(rank), bends(linear[0]), waves])
        return cls(curves, np.vstack([linear, waves[:2]]))


def bends(x: np.ndarray) -> np.ndarray:
    """Return curves that are the same for ``-x``."""
    knots = np.quantile(x, np.linspace(0, 1, _knots(len(x)) + 2)[1:-1])
    return np.vstack([x * x, abs(x - knots[:, None])])


def standardised(rows: np.ndarray) -> np.ndarray:
    return (rows - rows.mean(-1, keepdims=True)) / rows.std(-1, keepdims=True)


def mean_scores(values: np.ndarray) -> np.ndarray:
    """Return normal scores. Rows that tie share the mean of theirs."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    grid = special.ndtri((np.arange(len(values)) + 0.5) / len(values))
    return (np.add.reduceat(grid, counts.cumsum() - counts) / counts)[which]


def _knots(rows: int) -> int:
    return int(np.clip(rows**0.25, 3, 12))


def all_curves(parents: Sequence[Basis]) -> list[np.ndarray]:
    """Return each parent's curves, and the products of each pair."""
    depth = 3 if len(parents) <= _FEW_PARENTS else 1
    pairs = combinations([parent.factors[:depth] for parent in parents], 2)
    products = [factor * second for first, second in pairs for factor in first]
    return [*(parent.curves for parent in parents), *products]


class Pool:
    """Centred columns for regressions to choose from, the linear ones first."""

    def __init__(self, linear: np.ndarray, curves: list[np.ndarray]) -> None:
        self.columns, self.linear = np.vstack([linear, *curves]), len(linear)
        self.columns -= self.columns.mean(1, keepdims=True)
        self._gram = self.columns @ self.columns.T

    def choose(self, y: np.ndarray, cost: float, given: int) -> list[int]:
        """Add columns to the first ``given``, one by one, while each gains over ``cost``."""
        chosen: list[int] = []
        gram, rows, rest, unexplained = self._gram, len(y), self.columns @ y, len(y) * y.var()
        left, pivots = gram.diagonal().copy(), gram[:0]
        while len(chosen) < given + min(_MOST_CURVES, rows // _ROWS_PER_CURVE):
            if (best := len(chosen)) >= given:
                usable = left > _COLLINEAR * gram.diagonal().clip(1e-3 * rows)
                shares = np.where(usable, rest**2, 0) / (left * unexplained).clip(1e-300)
                shares = shares.round(12)  # so that rounding does not choose among equals
                if shares.max() < -np.expm1(-2 * cost / rows) or unexplained < _EXPLAINED * rows:
                    break
                best = int(shares.argmax())
            size = max(left[best], 1e-12 * rows) ** 0.5
            pivot, gain = (gram[best] - pivots[:, best] @ pivots) / size, rest[best] / size
            left, rest, unexplained = left - pivot**2, rest - pivot * gain, unexplained - gain**2
            pivots = np.vstack([pivots, pivot])
            chosen.append(best)
        return chosen

    def design(self, ys: np.ndarray, cost: float) -> np.ndarray:
        """Return the linear columns, and the curves that any of ``ys`` calls for."""
        return self.columns[sorted({i for y in ys for i in self.choose(y, cost, self.linear)})]
