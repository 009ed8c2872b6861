"""Numbers that often take one value exactly, as at a cut-off or with excess zeros."""

import numpy as np

from ppshap.belief.basis import mean_scores, standardised
from ppshap.belief.density import gaussian_log_likelihood, rounding_step
from ppshap.belief.regressions import Inputs, bonus, class_gain, residuals

_SPIKE_RATIO, _SPIKE_SHARE = 3.0, 0.02  # against the third commonest value, and against all rows
_MIN_REST = 20  # rows off the spikes, beyond two for each regressor, that a regression needs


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
    def evidence(terms: Inputs) -> float:
        likelihood = gaussian_log_likelihood(residuals(terms.linear, y), step)
        return likelihood + bonus(y, terms, step, shaped=smooth, varying=smooth) - terms.linear_cost

    return evidence(inputs) - evidence(Inputs(inputs.linear[:0], [], 0))
