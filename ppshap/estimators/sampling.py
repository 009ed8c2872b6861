"""Sampling several models on shared noise until their average can be trusted."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor
from tqdm.auto import tqdm

from ppshap.estimators.batches import Batcher
from ppshap.estimators.budget import SPREADS, Budget
from ppshap.estimators.importance import proposal_for
from ppshap.estimators.summation import Summation
from ppshap.estimators.tally import ENOUGH_DIFFERENCES, Tally
from ppshap.games.estimate import Estimate, average, mean, norm, stderr
from ppshap.games.tails import SUSPICIOUS_DRAWS, refuse_heavy_tails
from ppshap.noise import REPLICATES
from ppshap.programs.workers import Workers

_ROWS_PER_BATCH = 128
# The noise that is allowed in models' differences, as a share of their spread. Drawn models are
# wanted only for that spread, and this much noise can be taken out of it.
_NOISE_IN_VARIANTS, _NOISE_IN_DRAWN = 0.03, 0.4


@dataclass(frozen=True)
class Sampled:
    """An estimate, and how the sampling went for each row.

    Attributes:
        error: The error reached, on the scale of ``tolerance``.
        unconverged: Whether ``max_samples`` ended the sampling.
        scale: What the error is relative to, ``(rows, outputs)``.
    """

    estimate: Estimate
    draws: Tensor
    error: Tensor
    unconverged: Tensor
    scale: Tensor


class _Run:
    """Tallies that advance together."""

    def __init__(
        self,
        summations: Sequence[Summation],
        rows: Tensor,
        outputs: int,
        budget: Budget,
        watchful: bool,
    ) -> None:
        # Draws of one posterior are too many to search, and matter only together.
        proposal = (
            proposal_for(summations, rows, budget.seed) if watchful and not budget.drawn else None
        )
        self.tallies = [
            Tally(summation, rows, outputs, watchful, bool(proposal)) for summation in summations
        ]
        games = [summation.game for summation in summations]
        self.simulations = min(game.simulations for game in games)
        self._batch_draws = min(game.batch_draws for game in games)
        self.draws = self.tallies[0].draws
        limit = budget.max_samples or min(game.max_samples for game in games)
        self.limit = limit - limit % REPLICATES
        self._batch = min(summation.batch for summation in summations)
        self._batcher = Batcher(summations, budget.seed, budget.drawn and watchful, proposal)
        self._workers = Workers(self._batcher, Batcher.probe, budget.n_jobs)
        self.bar = tqdm(
            desc="ppshap",
            total=0,
            unit=" draws",
            unit_scale=True,
            leave=False,
            delay=0 if budget.progress else 3,
            disable=budget.progress is False,
        )

    def advance(self, wanting: Tensor, first: int, shortfall: Tensor) -> None:
        """Double the draws of the rows that are furthest behind among those ``wanting`` more.

        Args:
            shortfall: Each row's error over its goal, which predicts the work left.
        """
        start = int(self.draws[wanting].min())
        rows = (wanting & (self.draws == start)).nonzero()[:, 0]
        stop = min(max(first // self.simulations, REPLICATES, 2 * start), self.limit)
        predicted = (self.draws * shortfall.square()).nan_to_num().clamp(stop, self.limit)
        left = (predicted - self.draws)[wanting].clamp(min=0).sum()
        self.bar.total = self.bar.n + int(left) * len(self.tallies)

        # Few rows and many draws share their noise best, so long as that still fills a batch.
        filling = self._batch // min(stop - start, self._batch_draws)
        most_rows = max(1, filling, min(_ROWS_PER_BATCH, self._batch // REPLICATES))
        batches = rows.tensor_split(-(-len(rows) // most_rows))
        width = len(batches[0])
        if (few := max(len(t.game.spanning(t.rows[rows])[0]) for t in self.tallies)) < len(rows):
            batches, width = (rows,), few
        step = REPLICATES * max(1, min(self._batch // width, self._batch_draws) // REPLICATES)
        spans = [(begin, min(begin + step, stop)) for begin in range(start, stop, step)]
        plan = list(product(spans, enumerate(self.tallies), batches))
        orders = [tally.order(i, some, span, self._batcher) for span, (i, tally), some in plan]
        with closing(self._workers.map(Batcher.draw, orders)) as results:
            for (_, (_, tally), some), batch in zip(plan, results, strict=True):
                tally.add(some, batch)
                self.bar.update(len(some) * len(batch.base))


def sample(
    models: Sequence[Summation | Estimate],
    weights: Tensor,
    rows: Tensor,
    outputs: int,
    budget: Budget,
) -> Sampled:
    """Sample the models that are not already exact, until every row meets the tolerance."""
    sampled = [i for i, model in enumerate(models) if not isinstance(model, Estimate)]
    summations = [model for model in models if not isinstance(model, Estimate)]
    run = _Run(summations, rows, outputs, budget, watchful=True)
    # The first draws should meet an event of probability 1e-3, however smooth all else looks.
    affordable = min(summation.game.max_samples for summation in summations)
    first = 4096 if budget.tolerance < 0.03 or affordable >= 2**19 else 1024
    first = max(first // len(summations), _first_of_drawn(rows)) if budget.drawn else first
    # How long to wait for a player that has made no difference, or only a few; and for any at all.
    patience = max(8192, 4 / budget.tolerance**2) / run.simulations
    follow_up = min(2**15, affordable / 8) / run.simulations
    give_up = max(patience, affordable / 16)
    wanting = torch.ones(len(rows), dtype=torch.bool)
    error, tails = torch.zeros(len(rows)), torch.zeros(2, len(rows), dtype=torch.float64)
    with run.bar:
        while wanting.any():
            before = run.draws.clone()
            run.advance(wanting, first, error / budget.tolerance)
            moved = (run.draws > before).nonzero()[:, 0]
            indices = [tally.tail_index(moved) for tally in run.tallies]
            tails[:, moved] = (torch.mean if budget.drawn else torch.amax)(torch.stack(indices), 0)
            for summation, index in zip(summations, indices, strict=True):
                if run.draws[moved[0]] >= run.limit and not summation.game.bounded:
                    refuse_heavy_tails(index, run.limit)

            fresh = iter(run.tallies)
            estimate = Estimate.join(
                [m if isinstance(m, Estimate) else next(fresh).estimate() for m in models]
            )
            floor = 0.1 * weights[sampled] @ torch.stack([t.base_spread() for t in run.tallies])
            error, scale = _relative_error(estimate.values, weights, floor, budget)
            heavy = tails.amax(0) > 0.5
            counts = _differences(run, budget.drawn)
            few, seen = counts < ENOUGH_DIFFERENCES, counts.sum(0)
            quiet, rare = few.any(0), (few & (counts > 0)).any(0)
            unfinished = (error > budget.tolerance) | heavy
            unfinished |= quiet & ((run.draws < patience) | (seen < ENOUGH_DIFFERENCES))
            unfinished |= rare & (run.draws < follow_up)
            hopeless = quiet & (seen == 0) & (run.draws >= give_up)
            wanting = unfinished & ~hopeless & (run.draws < run.limit)
            # A heavy tail is followed up on one row, before all are made to pay for it.
            suspects = wanting & (tails[0] > 0.5) & (run.draws >= SUSPICIOUS_DRAWS)
            if suspects.any():
                wanting = torch.arange(len(rows)) == (suspects * run.draws).argmax()
    return Sampled(estimate, run.draws, error, unfinished, scale)


def sample_spread(
    summations: Sequence[Summation], rows: Tensor, pooled: Sampled, budget: Budget
) -> Estimate:
    """Sample the draws of a posterior until the differences between them are clear.

    On shared noise that takes far fewer draws than their values would, and ``pooled`` has the rest.
    """
    run = _Run(summations, rows, pooled.scale.shape[-1], budget, watchful=False)
    wanting, shortfall = torch.ones(len(rows), dtype=torch.bool), torch.zeros(len(rows))
    game = summations[0].game
    first = 2 * REPLICATES if game.batch < 256 or game.simulations > 1 else 1024
    allowed, most = _NOISE_IN_VARIANTS, pooled.draws
    if budget.drawn:
        first, allowed, most = _first_of_drawn(rows), _NOISE_IN_DRAWN, len(summations) * most
    with run.bar:
        while wanting.any():
            run.advance(wanting, first, shortfall)
            estimate = Estimate.join([tally.estimate() for tally in run.tallies])
            differences = estimate.values - mean(estimate.values, 0)
            noise, spread = (
                norm(norm(x, 0), 1) / len(summations) ** 0.5
                for x in (stderr(differences, 1), mean(differences, 1))
            )
            goal = torch.maximum(allowed * spread, budget.tolerance * pooled.scale)
            shortfall = (noise / goal).nan_to_num().amax(-1)
            wanting = (shortfall > 1) & (run.draws < most.clamp(max=run.limit))
    return estimate


def _first_of_drawn(rows: Tensor) -> int:
    """Return enough draws to show a model's tails, or more where a round would cost the same."""
    return 256 if len(rows) <= 4 else 128


def _relative_error(
    values: Tensor, weights: Tensor, floor: Tensor, budget: Budget
) -> tuple[Tensor, Tensor]:
    """Return each row's error, of the average or of a typical model, and the average's scale."""
    pooled = average(values, weights)
    scale = torch.maximum(norm(mean(pooled, 0), 1), floor)
    error = norm(stderr(pooled, 0), 1) / scale
    if budget.drawn:  # the differences between such models are left to `sample_spread`
        deviations = values - pooled
        squares = mean(deviations, 1).square() - stderr(deviations, 1).square()
        spread = average(squares.sum(2), weights).clamp(min=0).sqrt()
        error = norm(stderr(pooled, 0), 1) / scale.maximum(SPREADS * spread)
    elif len(values) > 1:
        typical_scale = torch.maximum(average(norm(mean(values, 1), 2), weights), floor)
        error = error.fmax(average(norm(stderr(values, 1), 2), weights) / typical_scale)
    return error.nan_to_num().amax(-1), scale


def _differences(run: _Run, together: bool) -> Tensor:
    """Return how many differences each player that should make some has made in each row."""
    expected = torch.stack([tally.expected for tally in run.tallies])
    counts = torch.stack([tally.differences for tally in run.tallies])
    return counts.sum(0)[expected.any(0)] if together else counts[expected]
