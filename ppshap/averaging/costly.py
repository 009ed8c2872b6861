"""Sharing a limit on runs among the models that need them."""

import math
from collections.abc import Mapping
from dataclasses import replace

import pandas as pd
import torch

from ppshap.costly import session
from ppshap.errors import OutOfRuns, ToleranceWarning, listing, warn
from ppshap.estimators.budget import Budget
from ppshap.estimators.emulation import emulate, least_runs
from ppshap.estimators.sampling import Sampled
from ppshap.estimators.summation import Summation
from ppshap.games.costly import Costly


def budget_beside_runs(budget: Budget) -> Budget:
    """Return the estimators' budget, once the models have shown whether they make runs."""
    if (opened := session.current.get()) and opened.accounts:
        return replace(budget, n_jobs=None)  # the workers get runs, which are counted here
    if budget.max_runs:
        raise ValueError(
            "max_runs limits the runs of a BlackBox or of functions wrapped by ppshap.external, "
            "and the model has none. To limit its draws, use max_samples."
        )
    return budget


def emulate_all(
    weights: Mapping[Summation, float], index: pd.Index, budget: Budget
) -> dict[Summation, Sampled]:
    """Explain the games that are `Costly`, for all rows at once, since they share their runs."""
    games = {x: x.game for x in weights if isinstance(x.game, Costly)}
    rows, limit = torch.arange(len(index)), budget.max_runs or math.inf
    least = {x: least_runs(x, game, rows, budget.seed) for x, game in games.items()}
    found: dict[Summation, Sampled] = {}
    for summation, game in games.items():
        waiting = [x for x in games if x not in found]
        if (needed := game.spent + sum(least[x] for x in waiting)) > limit:
            raise OutOfRuns(
                f"max_runs={limit:,} is too few for an answer with honest errors. That takes at "
                f"least {needed:,} runs here, and a good one several times as many. Raise "
                "max_runs, explain fewer rows, or join features with groups=."
            )
        total = sum(weights[x] for x in waiting)
        spare = (limit - needed) * (weights[summation] / total if total else 1)
        runs = least[summation] + spare if budget.max_runs else math.inf
        found[summation] = emulate(summation, game, rows, budget, runs)
    if found:
        _warn_if_unconverged([x for k, x in found.items() if weights[k]], index, budget)
    return found


def _warn_if_unconverged(results: list[Sampled], index: pd.Index, budget: Budget) -> None:
    if not results or not (failed := torch.stack([x.unconverged for x in results]).any(0)).any():
        return
    worst = max(float(x.error[failed].max()) for x in results)
    limit = f"max_runs={budget.max_runs:,}" if budget.max_runs else "max_samples"
    problem = f"has an error of {worst:.2g}, the best that {limit} allows"
    if worst <= budget.tolerance:
        problem = f"showed differences too rare or uneven to trust its error within {limit}"
    warn(
        f"Row {listing(index[failed.numpy()])} {problem}. The tolerance was "
        f"{budget.tolerance:.2g}. A call with a higher limit reuses these runs.",
        ToleranceWarning,
    )
