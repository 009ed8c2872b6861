"""Running the estimators over blocks of rows, in bounded memory."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

from ppshap.averaging.costly import emulate_all
from ppshap.errors import ToleranceWarning, listing, warn
from ppshap.estimators.budget import Budget
from ppshap.estimators.enumeration import enumerate_all
from ppshap.estimators.sampling import Sampled, sample, sample_spread
from ppshap.estimators.summation import Summation
from ppshap.games.estimate import Estimate
from ppshap.games.game import Exact
from ppshap.games.tails import BUCKETS
from ppshap.noise import REPLICATES
from ppshap.results.averaging import averaged_fields
from ppshap.results.explanation import ROW_AXES

_MEMORY = 2**23  # numbers in the replicates of one block of rows


@dataclass(frozen=True, eq=False)
class Term:
    """One model's part in the average, or that of a whole stack of linear ones.

    Attributes:
        variants: The sum at each posterior draw, if there are any.
    """

    method: str
    summation: Summation
    variants: Sequence[Summation]

    @property
    def label(self) -> str:
        if self.summation.is_exact:
            return f"exact {self.method}"
        is_noiseless = isinstance(self.summation.game, Exact)
        return f"sampled orderings of {self.method} payoffs" if is_noiseless else self.method


def compute(
    terms: Sequence[Term], weights: Tensor, index: pd.Index, shape: tuple[int, ...], budget: Budget
) -> dict[str, Tensor]:
    """Return the fields of an `Explanation` that depend on the sum, and ``model_weights``."""
    position = {term: i for i, term in enumerate(dict.fromkeys(terms))}
    distinct, which = list(position), [position[term] for term in terms]
    term_weights = model_weights = weights  # as they stand, for one stack of linear models
    if len(terms) == len(weights):
        term_weights = weights.new_zeros(len(distinct)).index_add(0, torch.tensor(which), weights)
        variants = torch.tensor([len(term.variants) or 1 for term in terms])
        model_weights = (weights / variants).repeat_interleave(variants)

    outputs = math.prod(shape)
    per_row = len(model_weights) * (len(terms[0].summation.game.relevant) + 2) * outputs
    if not all(term.summation.is_exact for term in distinct):
        per_row = per_row * REPLICATES + len(distinct) * BUCKETS
    summations = [term.summation for term in distinct]
    emulated = emulate_all(
        dict(zip(summations, term_weights.tolist(), strict=False)), index, budget
    )
    blocks = []
    unconverged: dict[int, float] = {}  # each such row's error
    for rows in torch.arange(len(index)).split(max(1, _MEMORY // per_row)):
        estimates, sampled = _estimates(distinct, term_weights, rows, outputs, budget, emulated)
        fields = averaged_fields(Estimate.join([estimates[i] for i in which]), model_weights)
        draws = [
            sampled.draws if sampled else 0 * rows,
            *(x.draws[rows] for x in emulated.values()),
        ]
        blocks.append(fields | {"num_samples": torch.stack(draws).amax(0)})
        if sampled:
            failed = sampled.unconverged
            unconverged |= zip(rows[failed].tolist(), sampled.error[failed].tolist(), strict=True)
    _warn_if_unconverged(unconverged, index, budget.tolerance)
    joined = {k: torch.cat([block[k] for block in blocks], ROW_AXES[k]) for k in blocks[0]}
    if not all(field.isfinite().all() for field in joined.values()):
        raise ValueError("The values or their errors overflow float64. Rescale the target.")
    return joined | {"model_weights": model_weights}


def _estimates(
    terms: Sequence[Term],
    weights: Tensor,
    rows: Tensor,
    outputs: int,
    budget: Budget,
    emulated: Mapping[Summation, Sampled],
) -> tuple[list[Estimate], Sampled | None]:
    exact = [term.summation for term in terms if term.summation.is_exact]
    known = dict(zip(exact, enumerate_all(exact, rows, budget.n_jobs), strict=True))
    for summation, done in emulated.items():
        known[summation] = Estimate(*(part[:, :, rows] for part in done.estimate.parts()))
    if len(known) == len(terms):
        return [known[term.summation] for term in terms], None
    sources = [known.get(term.summation, term.summation) for term in terms]
    sampled = sample(sources, weights, rows, outputs, budget)
    estimates = sampled.estimate.split()
    drawn = [i for i, term in enumerate(terms) if budget.drawn and not term.summation.is_exact]
    if len(drawn) > 1:
        # Each had noise of its own, which is best for their average, and blurs their differences.
        apart, shares = Estimate.join([estimates[i] for i in drawn]), weights[drawn]
        together = sample_spread([terms[i].summation for i in drawn], rows, sampled, budget)
        for i, x in zip(
            drawn, together.centred_on(apart, shares / shares.sum()).split(), strict=True
        ):
            estimates[i] = x
    return [
        sample_spread(term.variants, rows, sampled, budget).centred_on(pooled)
        if term.variants
        else pooled
        for term, pooled in zip(terms, estimates, strict=True)
    ], sampled


def _warn_if_unconverged(errors: dict[int, float], index: pd.Index, tolerance: float) -> None:
    if errors:
        worst = max(errors.values())
        problem = f"reached max_samples with an error of {worst:.2g}, above the tolerance"
        if worst <= tolerance:
            problem = "showed differences too rare or uneven to trust its error, or none at all"
        warn(
            f"Row {listing(index[list(errors)])} {problem}. The tolerance was "
            f"{tolerance:.2g}; a rare effect needs a larger max_samples.",
            ToleranceWarning,
        )
