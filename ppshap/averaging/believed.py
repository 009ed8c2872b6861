"""Explaining a posterior, by drawing graphs and their parameters."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from ppshap.averaging.drawn import (
    FIRST_DRAWS,
    half_variance,
    most_models,
    relative_error,
    with_error,
)
from ppshap.averaging.listed import Explain
from ppshap.belief.posterior import Posterior
from ppshap.belief.programs import ProgramPosterior
from ppshap.belief.search import BATCHES
from ppshap.errors import ToleranceWarning, warn
from ppshap.estimators.budget import SPREADS, Budget
from ppshap.games.estimate import stderr
from ppshap.models.informed import Informed
from ppshap.results.explanation import Explanation

_MOST_DRAWS = 2**16  # each is a model to build and keep


def explain_believed(explain: Explain, posterior: Posterior, budget: Budget) -> Explanation:
    count, tolerance = FIRST_DRAWS, budget.tolerance
    while True:
        models, batches = posterior.draws(count, budget.seed)
        e, cheap = explain(models, replace(half_variance(budget), drawn=True))
        e = with_error(e, partial(_batch_means_stderr, batches, models.weights))
        deviations = np.square(e.model_values - e.values).sum(2)
        error = relative_error(e, SPREADS * np.tensordot(e.model_weights, deviations, 1) ** 0.5)
        wanted = 2 * count * (error / tolerance) ** 2 if error > tolerance else 0
        wanted = max(wanted, posterior.cheap_draws * cheap)
        wanted = int(min(wanted, most_models(e, cheap), _MOST_DRAWS))
        if wanted <= count:
            break
        count = wanted
    if error > tolerance:
        warn(
            f"{len(models):,} draws from the posterior, the most for such a question, leave an "
            f"error of {error:.2g}. The tolerance was {tolerance:.2g}.",
            ToleranceWarning,
        )
    return replace(e, estimator=f"{e.estimator}, on posterior draws")


def with_inference_error(e: Explanation, posterior: ProgramPosterior) -> Explanation:
    """Add the error of the programs' weights, and that of having only so many parameter draws."""
    ends = np.cumsum([len(m) if isinstance(m, Informed) else 1 for m in posterior.models])
    parts = posterior.weights, posterior.log_evidence_stderr, posterior.effective_draws

    def error_of(deviations: np.ndarray) -> np.ndarray:
        by_program = zip(np.split(deviations, ends[:-1]), *parts, strict=True)
        variances = [
            weight**2 * ((error * part.mean(0)) ** 2 + part.var(0) / draws)
            for part, weight, error, draws in by_program
        ]
        return np.sqrt(np.sum(variances, 0))

    return with_error(e, error_of) if ends[-1] == len(e.model_weights) else e


def _batch_means_stderr(
    batches: np.ndarray, weights: np.ndarray, deviations: np.ndarray
) -> np.ndarray:
    shares = BATCHES * weights * (batches == np.arange(BATCHES)[:, None])
    return stderr(torch.from_numpy(np.tensordot(shares, deviations, 1)), 0).numpy()
