"""What a node gains from curves of its parents, and from noise of other shapes and spreads."""

import math
import warnings
from typing import NamedTuple

import numpy as np

from ppshap.belief.basis import Pool, bends, standardised
from ppshap.belief.density import gaussian_log_likelihood, kernel_log_likelihood

DOUBT = 3.0  # the log odds against each departure from a linear-Gaussian mechanism

# In log likelihood a row. Without it, a varying spread could mimic the reverse of a mechanism with
# added noise, and hide its direction.
_SPREAD_PENALTY = 0.03


class Inputs(NamedTuple):
    """Some parents' regressors, as ``(columns, rows)``. The linear ones are centred."""

    linear: np.ndarray
    curves: list[np.ndarray]
    parents: int

    @property
    def linear_cost(self) -> float:
        return len(self.linear) * math.log(self.linear.shape[1]) / 2

    @property
    def curve_cost(self) -> float:
        return math.log(self.linear.shape[1]) / 2 + DOUBT


class _Fit(NamedTuple):
    """Residuals, the step that they are rounded to, and the penalty for the regression."""

    left: np.ndarray
    step: float
    cost: float


def residuals(design: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Regress on the centred ``(columns, rows)`` and a constant."""
    gram = design @ design.T
    slopes = np.linalg.solve(gram + 1e-12 * np.diag(gram.diagonal() + 1), design @ y)
    return y - y.mean() - slopes @ design


def bonus(y: np.ndarray, inputs: Inputs, step: float, shaped: bool, varying: bool) -> float:
    """Return the gain in log evidence over a linear-Gaussian mechanism, if there is one.

    Args:
        shaped, varying: Whether to try noise of any shape, and of a spread that varies.
    """
    fits = [straight := _Fit(residuals(inputs.linear, y), step, 0.0)]
    if inputs.parents:
        curves = inputs.curves + [bends(y - straight.left)] * (inputs.parents > 1)
        pool, cost = Pool(inputs.linear, curves), inputs.curve_cost
        design = pool.design(y[None], cost)
        if count := len(design) - pool.linear:
            fits.append(_Fit(residuals(design, y), step, count * cost))
        if varying:
            fits += _varying_fits(y, fits[-1], pool, cost)
    best = max(gaussian_log_likelihood(fit.left, fit.step) - fit.cost for fit in fits)
    if shaped:
        kernel = max(kernel_log_likelihood(fit.left, fit.step) - fit.cost for fit in fits)
        best = max(best, kernel - DOUBT)
    return best - gaussian_log_likelihood(straight.left, step)


def class_gain(codes: np.ndarray, inputs: Inputs) -> float:
    """Return what a logistic regression gains over the classes' shares, by BIC."""
    from sklearn.linear_model import LogisticRegression

    counts, pool = np.bincount(codes), Pool(inputs.linear, inputs.curves)
    commonest = standardised(1.0 * (codes == counts.argsort()[1:][-3:, None]))
    design = standardised(pool.design(commonest, inputs.curve_cost)).T
    with warnings.catch_warnings(action="ignore"):  # that it stopped short of a perfect fit
        fitted = LogisticRegression(C=100, max_iter=50).fit(design, codes)
    chances = fitted.predict_proba(design)[np.arange(len(codes)), codes]
    gain = np.log(chances).sum() - counts @ np.log(counts / len(codes))
    cost = inputs.linear_cost + (design.shape[1] - pool.linear) * inputs.curve_cost
    return gain - (len(counts) - 1) * cost


def _varying_fits(y: np.ndarray, curved: _Fit, pool: Pool, cost: float) -> list[_Fit]:
    """Return a fit whose spread varies too, or none if it hardly does."""
    spread, _ = _spread(abs(curved.left) + curved.step / 4, pool, cost)
    if np.log(spread).var() < _SPREAD_PENALTY / 2:
        return []
    # Weighted least squares, with the curves chosen again.
    weighted = Pool(1 / spread[None], [pool.columns / spread])
    chosen = weighted.choose(y / spread, cost, 1 + pool.linear)
    left = spread * residuals(weighted.columns[chosen], y / spread)
    spread, count = _spread(abs(left) + curved.step / 4, pool, cost)
    penalty = (count + len(chosen) - pool.linear) * cost + _SPREAD_PENALTY * len(y)
    return [_Fit(left / spread, curved.step * (1 / spread).mean(), penalty)]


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
