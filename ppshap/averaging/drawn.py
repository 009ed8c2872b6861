"""Explaining candidates that are too many to list, by drawing some."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from ppshap.averaging.listed import Explain
from ppshap.errors import ToleranceWarning, warn
from ppshap.estimators.budget import Budget
from ppshap.graphs.listed import Family, GraphList
from ppshap.models.candidates import Candidates, DrawnCandidates
from ppshap.models.model import Candidate
from ppshap.results.explanation import Explanation

FIRST_DRAWS, _MOST_DRAWS = 128, 2**18
# A few draws may all agree only because the others are rare, so few models take more draws.
_FEW_MODELS, _THOROUGH_DRAWS = 16, 1024
_MARGIN, _MOST_GROWTH = 1.1, 32  # of the next count of draws, since the error is itself estimated
_MOST_MODELS = 2**10  # that are worth explaining, if a closed form does not make them cheap
_MOST_VALUES = 2**25  # of all the models together, to bound memory
_LEAST_SCALE = 0.1  # of the size of the models' values, for where they cancel in the average


def explain_drawn(
    explain: Explain, population: DrawnCandidates, only_causes_of: str | None, budget: Budget
) -> Explanation:
    """Draw models until the error of their average, Monte Carlo error included, is small enough.

    Args:
        only_causes_of: A node, if models that agree on its ancestors have the same values.
    """
    stream, counts = population.stream(budget.seed, only_causes_of), Counter[Hashable]()
    models: dict[Hashable, Candidate] = {}
    families = defaultdict[Hashable, Counter[Family]](Counter)
    wanted, limit = FIRST_DRAWS, FIRST_DRAWS
    while True:
        for key, graph, build in islice(stream, wanted - counts.total()):
            counts[key] += 1
            families[key].update(graph.items())
            if key not in models:
                models[key] = build()
                if len(models) >= limit:
                    break
        draws, drawn = counts.total(), Candidates(list(models.values()), list(counts.values()))
        e, cheap = explain(drawn, half_variance(budget))
        e = with_error(e, partial(_independent_stderr, e.model_weights / (draws - 1)))
        error, limit = relative_error(e), most_models(e, cheap)
        least = _THOROUGH_DRAWS if cheap or len(models) < _FEW_MODELS else FIRST_DRAWS
        converged = error <= budget.tolerance and draws >= least
        if converged or draws >= _MOST_DRAWS or len(models) >= limit:
            break
        needed = _MARGIN * draws * (error / budget.tolerance) ** 2
        wanted = int(np.clip(needed, max(least, draws + 1), min(_MOST_GROWTH * draws, _MOST_DRAWS)))
    if error > budget.tolerance:
        warn(
            f"{draws:,} draws from the {population.size:,} graphs, the most for such a question, "
            f"leave an error of {error:.2g}. The tolerance was {budget.tolerance:.2g}.",
            ToleranceWarning,
        )
    # A model stands for all the graphs that were merged into it.
    edges, totals = GraphList.pooled(families.values()).edges
    shares = totals.toarray() / np.array(list(counts.values()))[:, None]
    return replace(
        e,
        edges=edges,
        model_edges=shares.repeat(len(e.model_weights) // len(shares), 0),
        estimator=f"{e.estimator}, on {draws:,} drawn graphs",
    )


def half_variance(budget: Budget) -> Budget:
    """Leave half of the variance that the tolerance allows for the draw of models."""
    return replace(budget, tolerance=budget.tolerance / 2**0.5)


def most_models(e: Explanation, cheap: bool) -> int:
    affordable = _MOST_VALUES // e.values.size
    return affordable if cheap else min(affordable, _MOST_MODELS)


def relative_error(e: Explanation, least_scale: np.ndarray | float = 0.0) -> float:
    size = np.tensordot(e.model_weights, np.linalg.norm(e.model_values, axis=2), 1)
    scale = np.maximum(
        np.maximum(np.linalg.norm(e.values, axis=1), _LEAST_SCALE * size), least_scale
    )
    return float((np.linalg.norm(e.stderr, axis=1) / np.where(scale > 0, scale, 1)).max())


def with_error(e: Explanation, error_of: Callable[[np.ndarray], np.ndarray]) -> Explanation:
    """Add the error of drawing models, which ``error_of`` finds from their deviations."""
    gaps = e.model_values.sum(2)
    by_model = {
        "stderr": e.model_values,
        "base_stderr": e.model_base_values,
        "full_stderr": e.model_base_values + gaps,
        "intervenability_stderr": abs(gaps),
    }
    errors = {}
    for name, values in by_model.items():
        deviations = values - values[0]
        deviations -= np.tensordot(e.model_weights, deviations, 1)
        errors[name] = np.hypot(getattr(e, name), error_of(deviations))
    return replace(e, **errors)


def _independent_stderr(shares: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    return np.tensordot(shares, deviations**2, 1) ** 0.5
