"""What a node gains from curves of its parents, and from noise of other shapes and spreads.

That includes counts, whose spread grows with their mean, and spikes: values that a number often
takes exactly, as at a cut-off or with excess zeros.
"""

import math
import warnings
from typing import NamedTuple

import numpy as np
from scipy import special

from ppshap.belief.basis import Pool, bends, mean_scores, standardised
from ppshap.belief.density import gaussian_log_likelihood, kernel_log_likelihood, rounding_step

DOUBT = 3.0  # the log odds against each departure from a linear-Gaussian mechanism

# In log likelihood a row. Without it, a varying spread could mimic the reverse of a mechanism with
# added noise, and hide its direction.
_SPREAD_PENALTY = 0.03
_SIZES = np.append(2.0 ** np.arange(-3, 8, 0.5), 1e6)[:, None]  # the last is all but Poisson
_STEPS, _LOG_RATES = 6, (-30, 40)  # of reweighted least squares, and the range that keeps it finite
_SPIKE_RATIO, _SPIKE_SHARE = 3.0, 0.02  # against the third commonest value, and against all rows
_MIN_REST = 20  # rows off the spikes, beyond two for each regressor, that a regression needs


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


def spike_codes(values: np.ndarray) -> np.ndarray:
    """Number from 1 the one or two values that are far commoner than any other; the rest are 0."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    spikes = counts > max(_SPIKE_RATIO * int(np.sort(counts)[-3:][0]), _SPIKE_SHARE * len(values))
    return (spikes * spikes.cumsum())[which]


def two_part_gain(y: np.ndarray, codes: np.ndarray, inputs: Inputs) -> float:
    """Return what parents tell of whether ``y`` is at a spike, and of its value if it is not."""
    if not inputs.parents:
        return 0.0
    gain, rest = class_gain(codes, inputs), y[off := codes == 0]
    if len(rest) < _MIN_REST + 2 * len(inputs.linear) or not np.ptp(rest):
        return gain
    linear = inputs.linear[:, off] - inputs.linear[:, off].mean(1, keepdims=True)
    inputs = Inputs(linear, [curve[:, off] for curve in inputs.curves], inputs.parents)
    step = rounding_step(rest := standardised(rest))
    on_scores = _gain(mean_scores(rest), inputs, 0.0, smooth=not step)
    return gain + max(_gain(rest, inputs, step, smooth=True), on_scores)


def _gain(y: np.ndarray, inputs: Inputs, step: float, smooth: bool) -> float:
    given, alone = (
        gaussian_log_likelihood(residuals(terms.linear, y), step)
        + bonus(y, terms, step, shaped=smooth, varying=smooth)
        - terms.linear_cost
        for terms in (inputs, Inputs(inputs.linear[:0], [], 0))
    )
    return given - alone
