"""Sampling several models on shared noise until their average can be trusted."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from tqdm.auto import tqdm

from ppshap.estimators import gains
from ppshap.estimators.estimate import Estimate, average, mean, norm, stderr
from ppshap.estimators.tally import ENOUGH_DIFFERENCES, Tally
from ppshap.noise import REPLICATES, NoiseSequence
from ppshap.payoffs.payoff import Payoff

_ROWS_PER_BATCH = 128
# Past this many draws a heavy tail is followed up on one row, before all are made to pay for it.
_SUSPICIOUS_DRAWS = 2**14


@dataclass(frozen=True)
class Budget:
    """How long to sample. See `ppshap.explain`."""

    tolerance: float
    max_samples: int | None
    seed: int
    progress: bool | None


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
    """Tallies that advance together. Shared noise keeps it from passing for disagreement."""

    def __init__(
        self, payoffs: Sequence[Payoff], rows: Tensor, outputs: int, budget: Budget, watchful: bool
    ) -> None:
        self.tallies = [Tally(payoff, rows, outputs, watchful) for payoff in payoffs]
        self.draws = self.tallies[0].draws
        limit = budget.max_samples or min(payoff.max_samples for payoff in payoffs)
        self.limit = limit - limit % REPLICATES
        self._batch = min(payoff.batch for payoff in payoffs)
        sizes: dict[Hashable, int] = {}
        for payoff in payoffs:
            for name, size in gains.noise_sizes(payoff).items():
                sizes[name] = max(size, sizes.get(name, 0))
        self._sequence = NoiseSequence(sizes, budget.seed)
        # Freeing one large block tells glibc to keep smaller ones, not fault them in at each batch.
        torch.empty(30 * 2**20, dtype=torch.uint8)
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
        stop = min(max(first, 2 * start), self.limit)
        predicted = (self.draws * shortfall.square()).nan_to_num().clamp(stop, self.limit)
        left = (predicted - self.draws)[wanting].clamp(min=0).sum()
        self.bar.total = self.bar.n + int(left) * len(self.tallies)

        most_rows = max(1, min(_ROWS_PER_BATCH, self._batch // REPLICATES))
        batches = rows.tensor_split(-(-len(rows) // most_rows))
        step = REPLICATES * max(1, self._batch // (REPLICATES * len(batches[0])))
        for begin in range(start, stop, step):
            noise = self._sequence.block(begin, min(begin + step, stop))
            for tally in self.tallies:
                for batch in batches:
                    tally.add(batch, noise)
                    self.bar.update(len(batch) * noise.draws)


def sample(
    models: Sequence[Payoff | Estimate], weights: Tensor, rows: Tensor, outputs: int, budget: Budget
) -> Sampled:
    """Sample the models that are not already exact, until every row meets the tolerance."""
    sampled = [i for i, model in enumerate(models) if not isinstance(model, Estimate)]
    payoffs = [model for model in models if not isinstance(model, Estimate)]
    run = _Run(payoffs, rows, outputs, budget, watchful=True)
    # The first draws should meet an event of probability 1e-3, however smooth all else looks.
    first = 4096 if budget.tolerance < 0.03 else 1024
    patience = max(4096, 4 / budget.tolerance**2)
    wanting = torch.ones(len(rows), dtype=torch.bool)
    error, tails = torch.zeros(len(rows)), torch.zeros(2, len(rows), dtype=torch.float64)
    with run.bar:
        while wanting.any():
            before = run.draws.clone()
            run.advance(wanting, first, error / budget.tolerance)
            moved = (run.draws > before).nonzero()[:, 0]
            tails[:, moved] = torch.stack([t.tail_index(moved) for t in run.tallies]).amax(0)
            _refuse_heavy_tails(tails[0], run.draws, run.limit)

            fresh = iter(run.tallies)
            estimate = Estimate.join(
                [m if isinstance(m, Estimate) else next(fresh).estimate() for m in models]
            )
            floor = 0.1 * weights[sampled] @ torch.stack([t.base_std() for t in run.tallies])
            error, scale = _relative_error(estimate.values, weights, floor)
            heavy = tails.amax(0) > 0.5
            unfinished = (error > budget.tolerance) | heavy | _too_quiet(run, patience)
            wanting = unfinished & (run.draws < run.limit)
            suspects = wanting & (tails[0] > 0.5) & (run.draws >= _SUSPICIOUS_DRAWS)
            if suspects.any():
                wanting = torch.arange(len(rows)) == (suspects * run.draws).argmax()
    return Sampled(estimate, run.draws, error, unfinished, scale)


def sample_spread(
    payoffs: Sequence[Payoff], rows: Tensor, pooled: Sampled, budget: Budget
) -> Estimate:
    """Sample one model's posterior draws until the differences between them are clear.

    On shared noise that takes far fewer draws than their values would, and ``pooled`` has the rest.
    """
    run = _Run(payoffs, rows, pooled.scale.shape[-1], budget, watchful=False)
    wanting, shortfall = torch.ones(len(rows), dtype=torch.bool), torch.zeros(len(rows))
    with run.bar:
        while wanting.any():
            run.advance(wanting, 2 * REPLICATES if payoffs[0].batch < 256 else 1024, shortfall)
            estimate = Estimate.join([tally.estimate() for tally in run.tallies])
            differences = estimate.values - mean(estimate.values, 0)
            noise, spread = (
                norm(norm(x, 0), 1) / len(payoffs) ** 0.5
                for x in (stderr(differences, 1), mean(differences, 1))
            )
            goal = torch.maximum(0.03 * spread, budget.tolerance * pooled.scale)
            shortfall = (noise / goal).nan_to_num().amax(-1)
            wanting = (shortfall > 1) & (run.draws < pooled.draws)
    return estimate


def _relative_error(values: Tensor, weights: Tensor, floor: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's error, of the average or of a typical model, and the average's scale."""
    pooled = average(values, weights)
    scale = torch.maximum(norm(mean(pooled, 0), 1), floor)
    error = norm(stderr(pooled, 0), 1) / scale
    if len(values) > 1:
        own_scale = torch.maximum(average(norm(mean(values, 1), 2), weights), floor)
        error = error.fmax(average(norm(stderr(values, 1), 2), weights) / own_scale)
    return error.nan_to_num().amax(-1), scale


def _too_quiet(run: _Run, patience: float) -> Tensor:
    """Return the rows in which a player has too rarely made a difference to be judged."""
    quiet = torch.zeros_like(run.draws, dtype=torch.bool)
    anything_seen = quiet.clone()
    for tally in run.tallies:
        seen = tally.differences[tally.payoff.relevant]
        quiet |= (seen < ENOUGH_DIFFERENCES).any(0)
        anything_seen |= seen.sum(0) >= ENOUGH_DIFFERENCES
    return quiet & ((run.draws < patience) | ~anything_seen)


def _refuse_heavy_tails(tail_index: Tensor, draws: Tensor, limit: int) -> None:
    # In few draws, a skewed but harmless tail looks heavier than it is.
    too_heavy = (draws >= limit) & (tail_index > (0.5 if limit >= _SUSPICIOUS_DRAWS else 0.8))
    if too_heavy.any():
        index = float(tail_index[too_heavy].max())
        lacks = "a finite mean" if index > 0.85 else "a finite variance"
        raise ValueError(
            f"The target's tails are too heavy to average: after {limit:,} draws their index is "
            f"{index:.2f}, so it seems to lack {lacks} and no error bar would hold. Explain a "
            "bounded or log-transformed version of it with pyro.deterministic, or raise "
            "max_samples if you know that its variance is finite."
        )
