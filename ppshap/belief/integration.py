"""A program's marginal likelihood, with its parameters and each row's hidden sites integrated out.

Sequential Monte Carlo finds the parameters' posterior. Importance sampling around it, and around
each row's own, then gives independent unbiased estimates, whose spread is the error.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ppshap.belief.proposals import MixtureProposal, RowProposals
from ppshap.errors import check_limit
from ppshap.noise import seeded_generator
from ppshap.programs.likelihood import Likelihood
from ppshap.smc import IMPOSSIBLE, posterior_particles

MAX_SHARED, MAX_HIDDEN = 50, 20
_REPLICATES = 8
_MOST_WORK, _MOST_RUNS = 2e9, 3e5  # rows times draws in one estimate, in batches and singly
_MIN_ROWS = 200  # a smaller table takes no less time
_WILD = 1e3  # a spread of log estimates that says only that they are useless
_ENOUGH_DRAWS = 200  # with so many of the parameters, the hidden sites' error dominates
_DRAWS_PER_DIMENSION = 10  # with more, importance samples describe the posterior well


class Integral:
    """An estimate of one program's evidence, which can be refined.

    Attributes:
        log_evidence, error: The estimate, and its standard error.
        effective_draws: How many independent draws of the parameters it is worth.
    """

    def __init__(self, likelihood: Likelihood, seed: int) -> None:
        check_limit("The model", likelihood.shared, "numbers in its parameters", MAX_SHARED)
        check_limit("The model", likelihood.hidden, "numbers in a row's hidden sites", MAX_HIDDEN)
        self.likelihood, self._generator = likelihood, seeded_generator(seed)
        self._rows = RowProposals(likelihood.rows, likelihood.hidden)
        self._particles = 128 if likelihood.shared else 1
        self._points = (16 if likelihood.obstacle else 64) if likelihood.hidden else 1
        if likelihood.obstacle and likelihood.hidden and self._work() > _MOST_RUNS:
            raise ValueError(
                f"Its hidden sites need {self._work():,} runs, one at a time, and the limit is "
                f"{_MOST_RUNS:,.0f}. {likelihood.obstacle} Change that, or use fewer rows."
            )
        self._cloud = torch.zeros(1, 0, dtype=torch.float64)
        for _ in range(2 if likelihood.shared and likelihood.hidden else 1):
            if likelihood.shared:
                self._explore()
            if likelihood.hidden:
                self._adapt_rows()
        self._estimate()

    def refine(self) -> bool:
        """Estimate again with more draws, unless that would take too long or change nothing."""
        likelihood = self.likelihood
        if not self.error or 4 * self._work() > (_MOST_RUNS if likelihood.obstacle else _MOST_WORK):
            return False
        hidden_dominate = self.effective_draws > _ENOUGH_DRAWS or self._points < self._particles
        if likelihood.hidden and hidden_dominate:
            self._points *= 4
        else:
            self._particles *= 4
        if likelihood.shared and self.effective_draws > _DRAWS_PER_DIMENSION * likelihood.shared:
            self._cloud = self.draws(1024)
        self._estimate()
        return True

    def draws(self, count: int) -> Tensor:
        """Return draws of the parameters' noise from their posterior, ``(count, dimensions)``."""
        levels = (torch.arange(count) + 0.5) / count
        picks = torch.searchsorted(self._weights.cumsum(0), levels).clamp(max=len(self._z) - 1)
        return self._z[picks[torch.randperm(count, generator=self._generator)]]

    def _work(self) -> int:
        return _REPLICATES * max(self.likelihood.rows, _MIN_ROWS) * self._particles * self._points

    def _explore(self) -> None:
        """Fixed hidden noise may tip a whole run into one mode, so several runs are pooled."""
        likelihood, clouds = self.likelihood, []
        count = max(32 if likelihood.hidden else 256, 8 * likelihood.shared)
        for _ in range(8 if likelihood.hidden else 2):
            noise = list(self._noise(2 * count, 16 * math.ceil(likelihood.hidden / 2) or 1))
            problem = _Parameters(likelihood, noise, torch.ones(1, likelihood.shared).bool())
            clouds.append(posterior_particles(problem, count, self._generator))
        self._cloud = torch.cat(clouds)

    def _noise(self, particles: int, points: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        for rows in self.likelihood.batches(particles * points):
            yield rows, *self._rows.draw(rows, points, self._generator)

    def _adapt_rows(self) -> None:
        some = self._cloud[:: max(1, len(self._cloud) // 16)]
        for _ in range(4 if self.likelihood.obstacle else 8):
            for rows, z, log_weights in self._noise(len(some), 2 * self._points):
                weights = (self.likelihood(rows, some, z) + log_weights[:, None]).softmax(-1)
                self._rows.adapt(rows, z, weights.mean(1))

    def _estimate(self) -> None:
        likelihood, parts = self.likelihood, []
        proposal = MixtureProposal(self._cloud) if likelihood.shared else None
        for _ in range(_REPLICATES if likelihood.shared or likelihood.hidden else 1):
            z, log_weights = self._cloud, self._cloud.new_zeros(1)
            if proposal:
                z, log_weights = proposal.draw(self._particles, self._generator)
            noise = self._noise(len(z), self._points)
            parts.append((z, log_weights + _total(likelihood, z, noise)))
        z, log_weights = (torch.stack(part) for part in zip(*parts, strict=True))
        replicates = log_weights.logsumexp(1)
        self.log_evidence = float(replicates.logsumexp(0)) - math.log(len(replicates))
        if self.log_evidence < IMPOSSIBLE / 2:
            self.log_evidence = -math.inf
        spread = float(replicates.std().clamp(max=_WILD)) if len(replicates) > 1 else 0.0
        # The logarithm of a noisy estimate also falls short, by up to half its variance.
        self.error = max(spread / len(replicates) ** 0.5, (spread**2 - 1) / 2)
        self._z, self._weights = z.flatten(0, 1), log_weights.flatten().softmax(0)
        self.effective_draws = float(1 / self._weights.square().sum()) if proposal else math.inf


def _total(likelihood: Likelihood, shared: Tensor, noise: Iterable[tuple[Tensor, ...]]) -> Tensor:
    """Return the log likelihood of all rows at each of ``(particles, dimensions)``."""
    total = shared.new_zeros(len(shared))
    for rows, hidden, log_weights in noise:
        each = likelihood(rows, shared, hidden)
        if likelihood.hidden:
            each = (each + log_weights[:, None]).logsumexp(-1, keepdim=True)
        total += each.sum(0)[:, 0]
    return total


@dataclass(frozen=True)
class _Parameters:
    """One problem for sequential Monte Carlo, with each row's hidden noise fixed."""

    likelihood: Likelihood
    noise: list[tuple[Tensor, Tensor, Tensor]]
    free: Tensor

    def log_likelihood(self, z: Tensor, which: Tensor) -> Tensor:
        return _total(self.likelihood, z[0], self.noise)[None]
