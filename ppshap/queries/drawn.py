"""Explaining candidates that are too many to list, by drawing some."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import replace
from itertools import islice

import numpy as np

from ppshap.errors import ToleranceWarning, warn
from ppshap.estimators.sampling import Budget
from ppshap.models.candidates import Candidates, DrawnCandidates, Model
from ppshap.results.explanation import Explanation

_FIRST_DRAWS, _MOST_DRAWS = 128, 2**18
# How many distinct models are worth explaining, if a closed form does not make them cheap.
_MOST_MODELS = 2**10
_MOST_VALUES = 2**25


def explain_drawn(
    explain: Callable[[Candidates, Budget], Explanation],
    population: DrawnCandidates,
    only_causes_of: str | None,
    budget: Budget,
) -> Explanation:
    """Draw models until the error of their average, Monte Carlo error included, is small enough.

    Args:
        only_causes_of: A node, if models that agree on its ancestors have the same values.
    """
    stream, counts = population.stream(budget.seed, only_causes_of), Counter[Hashable]()
    models: dict[Hashable, Model] = {}
    wanted, most_models = _FIRST_DRAWS, _FIRST_DRAWS
    while True:
        for key, build in islice(stream, wanted - counts.total()):
            counts[key] += 1
            if key not in models:
                models[key] = build()
                if len(models) >= most_models:
                    break
        draws, drawn = counts.total(), Candidates(list(models.values()), list(counts.values()))
        e = _with_drawing_error(
            explain(drawn, replace(budget, tolerance=budget.tolerance / 2**0.5)), draws
        )
        cheap, error = e.estimator == "exact linear", _relative_error(e)
        most_models = _MOST_VALUES // e.values.size
        most_models = most_models if cheap else min(most_models, _MOST_MODELS)
        # A few draws may all agree only because the others are rare.
        least = 8 * _FIRST_DRAWS if cheap or len(models) < 16 else _FIRST_DRAWS
        converged = error <= budget.tolerance and draws >= least
        if converged or draws >= _MOST_DRAWS or len(models) >= most_models:
            break
        needed = 1.1 * draws * (error / budget.tolerance) ** 2
        wanted = int(np.clip(needed, max(least, draws + 1), min(32 * draws, _MOST_DRAWS)))
    if error > budget.tolerance:
        warn(
            f"{draws:,} draws from the {population.size:,} graphs, the most for such a question, "
            f"leave an error of {error:.2g}. The tolerance was {budget.tolerance:.2g}.",
            ToleranceWarning,
        )
    return replace(e, estimator=f"{e.estimator}, on {draws:,} drawn graphs")


def _relative_error(e: Explanation) -> float:
    # Where the models' values cancel, a tenth of their own size is the yardstick.
    own = np.tensordot(e.model_weights, np.linalg.norm(e.model_values, axis=2), 1)
    scale = np.maximum(np.linalg.norm(e.values, axis=1), 0.1 * own)
    return float((np.linalg.norm(e.stderr, axis=1) / np.where(scale > 0, scale, 1)).max())


def _with_drawing_error(e: Explanation, draws: int) -> Explanation:
    gaps = e.model_values.sum(2)
    by_model = {
        "stderr": e.model_values,
        "base_stderr": e.model_base_values,
        "full_stderr": e.model_base_values + gaps,
        "intervenability_stderr": abs(gaps),
    }
    errors = {}
    for name, own in by_model.items():
        shifted = own - own[0]
        deviations = shifted - np.tensordot(e.model_weights, shifted, 1)
        variance = np.tensordot(e.model_weights, deviations**2, 1) / (draws - 1)
        errors[name] = np.hypot(getattr(e, name), np.sqrt(variance))
    return replace(e, **errors)
