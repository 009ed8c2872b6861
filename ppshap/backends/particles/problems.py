"""Cases as problems of inference: a likelihood of standard normal particles, and an outcome."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ppshap.backends.particles.runners import Cases, ParticleReplay, Runner
from ppshap.proposal import Proposal, Tilted
from ppshap.smc import IMPOSSIBLE, with_stand_ins


@dataclass(frozen=True)
class Problems:
    """Cases whose noise is ``widths`` times the particles, with the likelihood making up for it.

    Attributes:
        free, widths: ``(cases, dimensions)``.
        watched, depth: The outcome is the target, and then whether the noise in each of these
            dimensions is this far out.
    """

    runner: Runner
    cases: Cases
    free: Tensor
    widths: Tensor
    watched: Tensor
    depth: float
    proposal: Proposal | None
    generator: torch.Generator

    def select(self, which: Tensor) -> Self:
        cases = self.cases.select(which)
        return replace(self, cases=cases, free=self.free[which], widths=self.widths[which])

    def widened(self, widths: Tensor) -> Self:
        return replace(self, widths=torch.where(self.free, widths, 1.0).double())

    def split(self, outcomes: Tensor) -> tuple[Tensor, ...]:
        """Return the target's part of mean outcomes, and the shares that are far out."""
        return outcomes.split([outcomes.shape[1] - len(self.watched), len(self.watched)], 1)

    def log_likelihood(self, z: Tensor, which: Tensor) -> Tensor:
        z, log_ratio = self._noise(z, which)
        return log_ratio + self._log_density(z, self.cases.select(which))

    def outcome(self, z: Tensor, which: Tensor) -> Tensor:
        (z, _), cases = self._noise(z, which), self.cases.select(which)
        target = self.runner.outcome(z, cases).expand(*z.shape[:2], -1)
        if self.proposal:
            target = self._with_rare_events(self.proposal, z, cases, target)
        return self._with_depths(target, z)

    def both(self, z: Tensor, which: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log-likelihood and the outcome, from one run."""
        assert isinstance(self.runner, ParticleReplay) and not self.proposal
        (z, log_ratio), cases = self._noise(z, which), self.cases.select(which)
        densities, inputs = self.runner.both(z, cases)
        log_likelihood = log_ratio + self._total(densities, z, cases)
        target = self.runner.target(with_stand_ins(inputs, log_likelihood))
        return log_likelihood, self._with_depths(target.expand(*z.shape[:2], -1), z)

    def _noise(self, z: Tensor, which: Tensor) -> tuple[Tensor, Tensor | float]:
        if ((widths := self.widths[which]) == 1).all():
            return z, 0.0
        log_ratio = (z.square() @ (1 - widths.square())[..., None])[..., 0] / 2
        return z * widths[:, None], log_ratio

    def _with_depths(self, target: Tensor, z: Tensor) -> Tensor:
        if not len(self.watched):
            return target
        return torch.cat([target, z[..., self.watched].abs() > self.depth], -1)

    def _log_density(self, z: Tensor, cases: Cases) -> Tensor:
        return self._total(self.runner.log_densities(z, cases), z, cases)

    def _total(self, densities: list[Tensor], z: Tensor, cases: Cases) -> Tensor:
        total, features = z.new_zeros(z.shape[:2]), self.runner.features
        scored = cases.scored.T[..., None].double()
        needed = cases.scored.any(0).nonzero()[:, 0].tolist()
        for i in needed:
            total.addcmul_(densities[i], scored[i])
        if float(total.amin()) > IMPOSSIBLE and float(total.amax()) < math.inf:
            return total
        total.zero_()
        for i in needed:
            # NaN comes of parameters that this particle cannot have.
            log_p = densities[i].nan_to_num(IMPOSSIBLE, math.inf, IMPOSSIBLE).clamp(min=IMPOSSIBLE)
            if log_p.amax() == math.inf:
                raise ValueError(f"The density of {features[i]!r} is infinite at the row's value.")
            total.addcmul_(log_p, scored[i])
        return total

    def _with_rare_events(
        self, proposal: Proposal, z: Tensor, cases: Cases, target: Tensor
    ) -> Tensor:
        """Leave the part of the mean that lies in rare events to copies that are sent there.

        No copy may count for more than one particle. Where the row makes an event that likely,
        the particles in it keep the rest.
        """
        moved, tilted = tilt(proposal, self.runner, z, self.generator)
        own, copied = (
            proposal.weights(z[..., _dimensions_of(proposal, self.runner)]),
            tilted.weights,
        )
        copied, plain = copied.view(z.shape[:2]), proposal.shares[-1]
        ratios = (self._log_density(moved, cases) - self._log_density(z, cases)).exp()
        rare = (1 - plain * copied) * (copied * ratios).nan_to_num().clamp(max=1)
        unsent = copied * (1 - (ratios / own).nan_to_num().clamp(max=1))
        kept = plain * own + (1 - plain * own) * unsent
        centre = target.median(1, keepdim=True).values
        copies = torch.where(rare[..., None] > 0, self.runner.outcome(moved, cases) - centre, 0.0)
        return centre + kept[..., None] * (target - centre) + rare[..., None] * copies


def tilt(
    proposal: Proposal, runner: Runner, z: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tilted]:
    """Return particles in which the proposal's dimensions are drawn afresh, from it."""
    moved, dimensions = z.clone(), _dimensions_of(proposal, runner)
    choice = torch.rand(z.shape[0] * z.shape[1], generator=generator, dtype=z.dtype)
    fresh = torch.randn(len(choice), len(dimensions), generator=generator, dtype=z.dtype)
    tilted = proposal.tilt(choice, fresh)
    moved[..., dimensions] = tilted.scores.view(*z.shape[:2], -1)
    return moved, tilted


def _dimensions_of(proposal: Proposal, runner: Runner) -> list[int]:
    starts = {name: runner.columns[name].start for name in proposal.columns}
    return [starts[k] + i for k, at in proposal.columns.items() for i in range(at.stop - at.start)]
