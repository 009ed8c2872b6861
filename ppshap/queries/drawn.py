"""Explaining candidates that are too many to list, by drawing some."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ppshap.errors import ToleranceWarning, warn
from ppshap.estimators.sampling import Budget
from ppshap.models.candidates import Candidates, DrawnCandidates
from ppshap.results.explanation import Explanation

_FIRST = 128
# How many models are worth drawing, by what one costs; and how many values they may come to.
_MOST = {"exact linear": 2**16}
_MOST_OTHERWISE = 2**10
_MOST_VALUES = 2**25


def explain_drawn(
    explain: Callable[[Candidates, Budget], Explanation], models: DrawnCandidates, budget: Budget
) -> Explanation:
    """Draw models until the error of their average, Monte Carlo error included, is small enough."""
    inner = replace(budget, tolerance=budget.tolerance / 2**0.5)
    count = _FIRST
    while True:
        e = _with_drawing_error(explain(Candidates(models.draw(count, budget.seed)), inner))
        # Where the models' values cancel, a tenth of their own size is the yardstick.
        own = np.linalg.norm(e.model_values, axis=2).mean(0)
        scale = np.maximum(np.linalg.norm(e.values, axis=1), 0.1 * own)
        error = (np.linalg.norm(e.stderr, axis=1) / np.where(scale > 0, scale, 1)).max()
        most = min(_MOST.get(e.estimator, _MOST_OTHERWISE), _MOST_VALUES // e.values.size)
        # A few models may all agree only because the others are rare.
        enough = min(most, 8 * _FIRST if e.estimator in _MOST else _FIRST)
        if (error <= budget.tolerance and count >= enough) or count >= most:
            break
        count = min(most, max(enough, int(1.15 * count * (error / budget.tolerance) ** 2)))
    if error > budget.tolerance:
        warn(
            f"{count:,} of the {models.size:,} graphs, the most that are drawn for such a question, "
            f"leave an error of {error:.2g}. The tolerance was {budget.tolerance:.2g}.",
            ToleranceWarning,
        )
    return replace(e, estimator=f"{e.estimator}, on {count:,} drawn graphs")


def _with_drawing_error(e: Explanation) -> Explanation:
    full = e.model_base_values + e.model_values.sum(2)
    by_model = {
        "stderr": e.model_values,
        "base_stderr": e.model_base_values,
        "full_stderr": full,
        "intervenability_stderr": abs(full - e.model_base_values),
    }
    errors = {
        name: np.hypot(getattr(e, name), (draws - draws[0]).std(0, ddof=1) / len(draws) ** 0.5)
        for name, draws in by_model.items()
    }
    return replace(e, **errors)
