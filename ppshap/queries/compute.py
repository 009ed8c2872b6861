"""Running the chosen methods over blocks of rows, in bounded memory."""

import math
from collections.abc import Sequence

import pandas as pd
import torch
from torch import Tensor

from ppshap.errors import ToleranceWarning, listing, warn
from ppshap.estimators.budget import Budget
from ppshap.estimators.enumeration import enumerate_games
from ppshap.estimators.estimate import Estimate
from ppshap.estimators.game import Game
from ppshap.estimators.sampling import Sampled, sample, sample_spread
from ppshap.estimators.tails import BUCKETS
from ppshap.noise import REPLICATES
from ppshap.queries.methods import Method
from ppshap.results.averaging import averaged_fields
from ppshap.results.explanation import ROW_AXES

_MEMORY = 2**23  # numbers in the replicates of one block of rows


def compute(
    methods: Sequence[Method], weights: Tensor, index: pd.Index, budget: Budget
) -> dict[str, Tensor]:
    """Return the fields of an `Explanation` that depend on the sum, and ``model_weights``."""
    distinct = list(dict.fromkeys(methods))  # a model listed twice is computed once
    position = {method: i for i, method in enumerate(distinct)}
    which = [position[method] for method in methods]
    merged = model_weights = weights  # as they stand, for one stack of linear models
    if len(methods) == len(weights):
        merged = weights.new_zeros(len(distinct)).index_add(0, torch.tensor(which), weights)
        variants = torch.tensor([len(method.variants) or 1 for method in methods])
        model_weights = (weights / variants).repeat_interleave(variants)

    per_row = len(model_weights) * (methods[0].ancestors.shape[-1] + 2) * _outputs(methods)
    if any(isinstance(m.source, Game) and not m.source.is_exact for m in methods):
        per_row = per_row * REPLICATES + len(distinct) * BUCKETS
    blocks = []
    unconverged: dict[float, float] = {}
    for rows in torch.arange(len(index)).split(max(1, _MEMORY // per_row)):
        estimates, sampled = _estimates(distinct, merged, rows, budget)
        fields = averaged_fields(Estimate.join([estimates[i] for i in which]), model_weights)
        blocks.append(fields | {"num_samples": sampled.draws if sampled else 0 * rows})
        if sampled:
            failed = sampled.unconverged
            unconverged |= dict(torch.stack([rows, sampled.error], 1)[failed].tolist())
    _warn_if_unconverged(unconverged, index, budget.tolerance)
    joined = {k: torch.cat([block[k] for block in blocks], ROW_AXES[k]) for k in blocks[0]}
    if not all(field.isfinite().all() for field in joined.values()):
        raise ValueError("The values or their errors overflow float64. Rescale the target.")
    return joined | {"model_weights": model_weights}


def _outputs(methods: Sequence[Method]) -> int:
    return math.prod(methods[0].output_shape)


def _estimates(
    methods: Sequence[Method], weights: Tensor, rows: Tensor, budget: Budget
) -> tuple[list[Estimate], Sampled | None]:
    games = [m.source for m in methods if isinstance(m.source, Game) and m.source.is_exact]
    enumerated = dict(zip(games, enumerate_games(games, rows, budget.n_jobs), strict=True))
    sources = [
        enumerated.get(m.source, m.source) if isinstance(m.source, Game) else m.source(rows)
        for m in methods
    ]
    exact = [source for source in sources if isinstance(source, Estimate)]
    if len(exact) == len(sources):
        return exact, None
    sampled = sample(sources, weights, rows, _outputs(methods), budget)
    return [
        sample_spread(m.variants, rows, sampled, budget).centred_on(own) if m.variants else own
        for m, own in zip(methods, sampled.estimate.split(), strict=True)
    ], sampled


def _warn_if_unconverged(errors: dict[float, float], index: pd.Index, tolerance: float) -> None:
    if errors:
        worst = max(errors.values())
        problem = f"reached max_samples with an error of {worst:.2g}, above the tolerance"
        if worst <= tolerance:
            problem = "showed differences too rare or uneven to trust its error, or none at all"
        warn(
            f"Row {listing(index[list(map(int, errors))])} {problem}. The tolerance was "
            f"{tolerance:.2g}; a rare effect needs a larger max_samples.",
            ToleranceWarning,
        )
