"""Posterior means by weighing prior particles, for the problems that need no tempering.

A pilot decides how many particles a problem gets. They are not the pilot's: to stop once the
weights look even would favour the runs that have missed the heaviest.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from ppshap.backends.particles.problems import Problems
from ppshap.distributions.quantiles import normal_quantile
from ppshap.smc import IMPOSSIBLE, Inferred, conclude, relative_weights

_MOST_PARTICLES = 2**15  # in an island, to bound memory
_AT_ONCE = 2**16  # particles in a run: enough to outweigh the cost of a call
_MEMORY = 2**21  # numbers in them
_BITS = 52


class Particles:
    """Sobol points, shifted afresh for each draw, and there for each island and for the pilot.

    The problems of one draw share them, so that their errors cancel in a difference.
    """

    def __init__(self, dimensions: int) -> None:
        self.dimensions, self._points = dimensions, torch.zeros(dimensions, 0, dtype=torch.long)

    def shifts(self, draws: int, generator: torch.Generator) -> Tensor:
        return torch.randint(2**_BITS, (self.dimensions, draws, 3, 1), generator=generator)

    def runs(self, shifts: Tensor, draws: Tensor, span: range) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield positions in ``draws`` with their particles, one island after another."""
        if self._points.shape[1] < span.stop:
            engine = SobolEngine(self.dimensions or 1, scramble=True, seed=0)
            points = engine.draw(span.stop, dtype=torch.float64).T[: self.dimensions]
            self._points = (points * 2**_BITS).long().contiguous()
        points = self._points[:, None, None, span.start : span.stop]
        at_once = min(_AT_ONCE, _MEMORY // (1 + self.dimensions))
        kept, z = None, points
        for some in draws.argsort(stable=True).split(
            max(1, at_once // len(span) // shifts.shape[2])
        ):
            distinct, which = draws[some].unique_consecutive(return_inverse=True)
            if kept != (kept := distinct.tolist()):
                u = (points ^ shifts[:, distinct]).double().add_(0.5).mul_(2.0**-_BITS)
                z = normal_quantile(u).flatten(2)
            yield some, z.index_select(1, which).permute(1, 2, 0)


def sizes(
    problems: Problems, particles: Particles, shifts: Tensor, draws: Tensor, least: int, most: int
) -> Tensor:
    """Return how many particles an island needs for ``least / 4`` to count, or 0 if too many."""
    found = torch.where(problems.cases.scored.any(1), 0, least)
    (pending,) = (found == 0).nonzero(as_tuple=True)
    sums, start = torch.full((len(found), 2), -torch.inf, dtype=torch.float64), 0
    size = least
    while len(pending) and size <= min(most, _MOST_PARTICLES):
        span = range(start, start := size // 2)
        for some, z in particles.runs(shifts[:, :, 2:], draws[pending], span):
            which = pending[some]
            weights, peak = relative_weights(problems.log_likelihood(z, which))
            logs = [weights.sum(1).log() + peak, weights.square_().sum(1).log() + 2 * peak]
            sums[which] = sums[which].logaddexp(torch.stack(logs, 1))
        first, second = sums[pending].T
        # Far below any real log density, the difference of these two would be all rounding.
        enough = ((2 * first - second).exp() >= least / 8) & (first > IMPOSSIBLE * 1e-18)
        found[pending[enough]], pending = size, pending[~enough]
        size *= 2
    return found


def weigh(
    problems: Problems, particles: Particles, shifts: Tensor, draws: Tensor, size: int
) -> Inferred:
    parts = []
    for which, z in particles.runs(shifts[:, :, :2], draws, range(size)):
        log_likelihood, outcome = (x.unflatten(1, (2, -1)) for x in problems.both(z, which))
        weights, peak = relative_weights(log_likelihood)
        total = weights.sum(-1, keepdim=True)
        log_evidence = total[..., 0].log() + peak - peak.amax(1, keepdim=True)
        parts.append((which, conclude(outcome, weights.div_(total), log_evidence, peak)))
    return Inferred.gathered(parts)
