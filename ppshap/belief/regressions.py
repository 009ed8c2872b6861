"""A number's regressions on its parents: with curves, and with noise whose spread varies."""

from typing import NamedTuple

import numpy as np

from ppshap.belief.basis import Pool

# In log likelihood a row. Without it, a varying spread could mimic the reverse of a mechanism with
# added noise, and hide its direction.
_SPREAD_TOLL = 0.03


class Fit(NamedTuple):
    """Residuals, the step that they are rounded to, and the penalty for the regression."""

    left: np.ndarray
    step: float
    cost: float


def residuals(design: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Regress on the centred ``(columns, rows)`` and a constant."""
    gram = design @ design.T
    slopes = np.linalg.solve(gram + 1e-12 * np.diag(gram.diagonal()), design @ y)
    return y - y.mean() - slopes @ design


def curved_fits(y: np.ndarray, straight: Fit, pool: Pool, cost: float) -> list[Fit]:
    """Return a fit with curves, at ``cost`` each, or none if the data call for none."""
    design = pool.design(y[None], cost)
    count = len(design) - pool.linear
    return [Fit(residuals(design, y), straight.step, count * cost)] if count else []


def varying_fits(y: np.ndarray, curved: Fit, pool: Pool, cost: float) -> list[Fit]:
    """Return a fit whose spread varies too, or none if it hardly does."""
    spread, _ = _spread(abs(curved.left) + curved.step / 4, pool, cost)
    if np.log(spread).var() < _SPREAD_TOLL / 2:
        return []
    # Weighted least squares, with the curves chosen again.
    weighted = Pool(1 / spread[None], [pool.columns / spread])
    chosen = weighted.choose(y / spread, cost, 1 + pool.linear)
    left = spread * residuals(weighted.columns[chosen], y / spread)
    spread, count = _spread(abs(left) + curved.step / 4, pool, cost)
    penalty = (count + len(chosen) - pool.linear) * cost + _SPREAD_TOLL * len(y)
    return [Fit(left / spread, curved.step * (1 / spread).mean(), penalty)]


def _spread(sizes: np.ndarray, pool: Pool, cost: float) -> tuple[np.ndarray, int]:
    """Return a log-linear fit to the residuals' sizes, and its number of columns.

    Its geometric mean is 1, so dividing by it needs no Jacobian.
    """
    logs = np.log(sizes + 0.1 * sizes.mean())
    # Logs show about half of what a column will gain.
    design = pool.columns[pool.choose(logs, cost / 2, 0)]
    fitted = logs - residuals(design, logs)
    for _ in range(2 if len(design) else 0):  # Fisher scoring
        ratios = sizes / np.exp(fitted)
        working = fitted + (ratios / ratios.mean()).clip(max=8)
        fitted = working - residuals(design, working)
        fitted = (fitted - fitted.mean()).clip(-3, 3)
    return np.exp(fitted - fitted.mean()), len(design)
