"""The result of `ppshap.sensitivity`, and where its curves cross between the points swept."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from ppshap.graphs.pattern import Edge
from ppshap.models.candidates import Candidates
from ppshap.models.structural import StructuralModel
from ppshap.results.explanation import Array, Result
from ppshap.weights import Weights, probabilities

LEVEL = 0.01  # the p-value below which a scenario is ruled out
_Gap = Callable[[np.ndarray], np.ndarray]
_STENCIL, _BISECTIONS = 6, 32  # points to interpolate, and halvings of the cell with a crossing
_CLEAR_ERRORS, _ROUNDING = 3, 1e-10  # a change must be beyond Monte Carlo error, and rounding


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Result):
    """Values along a sweep of unmeasured confounding.

    A vector or many-class target adds a last axis to every array that has rows.

    Attributes:
        values, stderr: ``(correlations, rows, features)``; NaN where other confounding that is
            estimated has no best fit.
        unconfounded: The values at a correlation of zero, ``(rows, features)``.
        tipping_points: The correlation nearest zero at which a value changes sign, whether or not
            the sweep reaches it, ``(rows, features)``; NaN if there is none.
        rank_changes: The same for the feature with the largest absolute value, ``(rows,)``.
        p_values: For each scenario against the one that fits the data best, ``(correlations,)``.
        yardsticks: The correlation that each measured common cause would leave, were it hidden.
        models: Each scenario's Pyro program.
    """

    correlations: Array
    values: Array
    stderr: Array
    unconfounded: Array
    tipping_points: Array
    rank_changes: Array
    p_values: Array
    yardsticks: pd.Series
    models: list[StructuralModel | None]
    between: list[Edge]

    @property
    def ruled_out(self) -> np.ndarray:
        """Whether the data reject each scenario, at the 1% level."""
        return self.p_values < LEVEL

    def to_candidates(self, weights: Weights | Callable[[Array], Weights] = None) -> Candidates:
        """Return the scenarios, named by correlation, to average a belief over them.

        Args:
            weights: One for each scenario, in order or by correlation; or a function of the
                correlations, such as a density. By default equal, and zero where `ruled_out`.
        """
        given = weights(self.correlations) if callable(weights) else weights
        if given is None and self.ruled_out.all():
            raise ValueError("The data rule out every scenario. Sweep other correlations.")
        names = self.correlations.tolist()
        if isinstance(given, pd.Series) and given.index.dtype.kind == "f":
            given = given.to_dict()
        chances = probabilities(~self.ruled_out if given is None else given, names, "scenario")
        kept = {i: model for i, model in enumerate(self.models) if model}
        return Candidates({names[i]: model for i, model in kept.items()}, chances[list(kept)])

    def summary(self) -> pd.DataFrame:
        """Return one line per row and feature, with its range over the scenarios not ruled out."""
        allowed = self.values[~self.ruled_out] if not self.ruled_out.all() else self.values * np.nan
        columns = {
            "unconfounded": self.unconfounded,
            "lowest": allowed.min(0),
            "highest": allowed.max(0),
            "tipping_point": self.tipping_points,
            "rank_change": np.broadcast_to(self.rank_changes[:, None], self.unconfounded.shape),
        }
        return self._long_table(columns)

    def _parts(self) -> tuple[str, pd.DataFrame, str]:
        pairs = ", ".join(f"{a} <-> {b}" for a, b in self.between)
        causes = ", ".join(f"{key[-1]} {value:.2f}" for key, value in self.yardsticks.items())
        return (
            f"Sensitivity of {self.target!r} to {pairs}, at {len(self.correlations)} correlations "
            f"from {self.correlations.min():.2g} to {self.correlations.max():.2g}",
            self.summary(),
            f"{self.ruled_out.sum()} ruled out by the data"
            + (f"; measured common causes: {causes}" if causes else ""),
        )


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
