"""Posterior means by tempered sequential Monte Carlo, for many problems at once.

The prior is a standard normal, which any program's noise can be written as. The likelihood is
switched on in steps that each keep half the effective particles, with Metropolis moves between.
Every problem has two islands of particles. Each shapes the other's proposals, and comparing them
both removes the leading bias of a ratio estimate and shows when the inference has failed.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

# A log-likelihood that stands for zero. Being finite, it lets constraints be met one by one.
IMPOSSIBLE = -1e30
_MAX_STEPS = 200
_MAX_ROUNDS = 6


class Problems(Protocol):
    """Particles are ``(problems, particles, dimensions)``; ``which`` says which problems."""

    @property
    def free(self) -> Tensor:
        """The dimensions that each problem's likelihood may depend on."""

    def log_likelihood(self, z: Tensor, which: Tensor) -> Tensor: ...


class Averages(Problems, Protocol):
    def outcome(self, z: Tensor, which: Tensor) -> Tensor:
        """Return what is to be averaged, ``(problems, particles, outputs)``."""


class Inferred(NamedTuple):
    """Each problem's mean, and signs of failure.

    Attributes:
        discord: The squared difference of the islands' log evidence; infinite if one failed.
        possible: Whether any particle had a likelihood above zero.
        bias: A rough measure of the bias that the jackknife leaves.
    """

    means: Tensor
    discord: Tensor
    possible: Tensor
    bias: Tensor


@dataclass
class _Swarm:
    """The unfinished problems. Particles are ``(problems, 2, particles, ...)``."""

    which: Tensor
    z: Tensor
    log_likelihood: Tensor
    temperature: Tensor
    log_evidence: Tensor
    boldness: Tensor

    def __getitem__(self, kept: Tensor) -> _Swarm:
        return _Swarm(*(getattr(self, field.name)[kept] for field in fields(self)))


def infer(problems: Averages, particles: int, generator: torch.Generator) -> Inferred:
    finished = [_conclude(problems, *own) for own in _temper(problems, particles, generator)]
    which, *results = (torch.cat(parts) for parts in zip(*finished, strict=True))
    return Inferred(*(result[which.argsort()] for result in results))


def posterior_particles(problem: Problems, particles: int, generator: torch.Generator) -> Tensor:
    """Return both islands' equally weighted particles, for one problem."""
    ((swarm, weights),) = _temper(problem, particles, generator)
    _resample(swarm, weights, generator)
    _move(problem, swarm, generator)
    return swarm.z.flatten(0, 2)


def _temper(
    problems: Problems, particles: int, generator: torch.Generator
) -> Iterator[tuple[_Swarm, Tensor]]:
    """Yield problems as they reach their posterior, with their particles' weights."""
    count, dimensions = problems.free.shape
    which, z = torch.arange(count), _normal((count, 2, particles, dimensions), generator)
    zeros = z.new_zeros(count)
    start = _evaluate(problems, z, which)
    swarm = _Swarm(which, z, start, zeros, z.new_zeros(count, 2), zeros + 1)
    for steps in range(_MAX_STEPS + 1):
        left = 1 - swarm.temperature
        step = _next_step(swarm.log_likelihood, left) if steps < _MAX_STEPS else left
        # Without its largest value, a likelihood that is IMPOSSIBLE everywhere would be all digits.
        peak = swarm.log_likelihood.amax((1, 2), keepdim=True)
        log_weights = step[:, None, None] * (swarm.log_likelihood - peak)
        swarm.log_evidence = swarm.log_evidence + log_weights.logsumexp(-1)
        swarm.temperature = swarm.temperature + step
        weights = log_weights.softmax(-1)
        done = step == left
        if done.any():
            yield swarm[done], weights[done]
        if done.all():
            break
        swarm = swarm[~done]
        _resample(swarm, weights[~done], generator)
        _move(problems, swarm, generator)


def _evaluate(problems: Problems, z: Tensor, which: Tensor) -> Tensor:
    return problems.log_likelihood(z.flatten(1, 2), which).unflatten(1, (2, -1))


def _normal(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    # Torch draws float32 normals five times as fast, and Metropolis steps reach the far tails.
    return torch.randn(shape, generator=generator, dtype=torch.float32).double()


def _next_step(log_likelihood: Tensor, left: Tensor) -> Tensor:
    """Return the rise in temperature that keeps half the particles, or a quarter if it is last."""
    centred = log_likelihood.flatten(1) - log_likelihood.amax((1, 2))[:, None]

    def kept(step: Tensor) -> Tensor:
        weights = (step[:, None] * centred).clamp_(min=-60).float().exp_()
        return weights.mean(1).square() / weights.square().mean(1)

    if (last := kept(left) >= 0.25).all():
        return left
    high = left.log()
    low = torch.minimum(high, -(-3 * centred.amin(1)).log())
    for _ in range(10):
        middle = (low + high) / 2
        enough = kept(middle.exp()) >= 0.5
        low, high = torch.where(enough, middle, low), torch.where(enough, high, middle)
    return torch.where(last, left, high.exp().minimum(left))


def _conclude(problems: Averages, swarm: _Swarm, weights: Tensor) -> tuple[Tensor, ...]:
    # Particles without weight may have no valid outcome, so the best one stands in for them.
    best = swarm.z.take_along_dim(weights.argmax(-1)[..., None, None], 2)
    z = torch.where(weights[..., None] > 1e-30, swarm.z, best)
    outcome = problems.outcome(z.flatten(1, 2), swarm.which).unflatten(1, (2, -1))
    anchor = outcome[:, 0, 0]  # if all outcomes agree, so does their mean, bit for bit
    first, second = (weights[..., None] * (outcome - anchor[:, None, None])).sum(2).unbind(1)
    difference = swarm.log_evidence[:, 0] - swarm.log_evidence[:, 1]
    # The jackknife: twice the pooled ratio estimate, less the mean of the islands' own.
    correction = (difference / 2).tanh()[:, None] * (first - second)
    means = anchor + (first + second) / 2 + correction
    alive = swarm.log_likelihood.amax(-1) > IMPOSSIBLE / 2
    discord = torch.where(alive.all(1), difference.square(), torch.inf)
    bias = correction * difference.square().clamp(max=25)[:, None] / 4
    return swarm.which, means, discord, alive.any(1), bias


def _resample(swarm: _Swarm, weights: Tensor, generator: torch.Generator) -> None:
    particles = weights.shape[-1]
    offsets = torch.rand(*weights.shape[:2], 1, generator=generator, dtype=weights.dtype)
    points = (torch.arange(particles) + offsets) / particles
    chosen = torch.searchsorted(weights.cumsum(-1), points).clamp(max=particles - 1)
    swarm.z = swarm.z.gather(2, chosen[..., None].expand_as(swarm.z))
    swarm.log_likelihood = swarm.log_likelihood.gather(2, chosen)


def _move(problems: Problems, swarm: _Swarm, generator: torch.Generator) -> None:
    """Make Metropolis moves until the particles have mostly forgotten where they were."""
    free = problems.free[swarm.which]
    start, others = swarm.z.clone(), swarm.z.flip(1)
    centre, factor = _fit_gaussian(others, free)
    moving = torch.arange(len(start))
    for rounds in range(_MAX_ROUNDS):
        part = swarm[moving]
        gaussian = _gaussian_proposal(centre[moving], factor[moving], part.boldness, generator)
        acceptance = _metropolis(problems, part, gaussian, generator)
        part.boldness = (part.boldness * (2 * (acceptance - 0.25)).exp()).clamp(max=1)
        # One Gaussian fits neither separate modes, nor curved ridges, nor the steps of a quantile.
        proposal = gaussian if acceptance.min() > 0.4 else _redraw_proposal(free[moving], generator)
        if rounds % 2 == 0 and part.boldness.min() < 1:
            proposal = _difference_proposal(others[moving], generator)
        _metropolis(problems, part, proposal, generator)
        swarm.z[moving], swarm.log_likelihood[moving] = part.z, part.log_likelihood
        swarm.boldness[moving] = part.boldness
        before, after = start[moving] - centre[moving], part.z - centre[moving]
        memory = (before * after).sum((1, 2)) / (before * before).sum((1, 2))
        if not len(moving := moving[((memory > 0.4) & free[moving]).any(1)]):
            break


# A proposal maps particles to new ones, and the log of the prior and proposal ratios together.
_Proposal = Callable[[Tensor], tuple[Tensor, Tensor]]


def _metropolis(
    problems: Problems, swarm: _Swarm, propose: _Proposal, generator: torch.Generator
) -> Tensor:
    """Make one move, and return the share of each problem's particles that took it."""
    z, log_ratio = propose(swarm.z)
    log_likelihood = _evaluate(problems, z, swarm.which)
    log_ratio = log_ratio + swarm.temperature[:, None, None] * (
        log_likelihood - swarm.log_likelihood
    )
    accepted = torch.rand(log_ratio.shape, generator=generator).log() < log_ratio
    swarm.z = torch.where(accepted[..., None], z, swarm.z)
    swarm.log_likelihood = torch.where(accepted, log_likelihood, swarm.log_likelihood)
    return accepted.double().mean((1, 2))


def _energy(z: Tensor) -> Tensor:
    return z.square().sum(-1) / 2


def _fit_gaussian(z: Tensor, free: Tensor) -> tuple[Tensor, Tensor]:
    """Return the particles' mean and Cholesky factor, with the prior's where not ``free``."""
    free = free[:, None, None]
    centre = z.mean(2, keepdim=True) * free
    deviations = (z - centre) * free
    covariance = deviations.mT @ deviations / z.shape[2]
    variances = covariance.diagonal(dim1=-2, dim2=-1)
    variances += 1e-12 * variances + 1e-24 + ~free[:, 0]
    return centre, torch.linalg.cholesky_ex(covariance)[0]


def _gaussian_proposal(
    centre: Tensor, factor: Tensor, boldness: Tensor, generator: torch.Generator
) -> _Proposal:
    """Crank-Nicolson steps about a fitted Gaussian, which at full boldness are fresh draws."""

    def propose(z: Tensor) -> tuple[Tensor, Tensor]:
        old = torch.linalg.solve_triangular(factor.mT, z - centre, upper=True, left=False)
        size = boldness[:, None, None, None]
        new = (1 - size**2).sqrt() * old + size * _normal(z.shape, generator)
        proposed = centre + new @ factor.mT
        return proposed, _energy(z) - _energy(proposed) - _energy(old) + _energy(new)

    return propose


def _difference_proposal(others: Tensor, generator: torch.Generator) -> _Proposal:
    """Differential evolution: a whole difference jumps between modes, a part stays in one."""

    def propose(z: Tensor) -> tuple[Tensor, Tensor]:
        one, other = (others[:, :, torch.randperm(z.shape[2], generator=generator)] for _ in "ab")
        sizes = (torch.rand(*z.shape[:3], 1, generator=generator) * 5 - 4).exp().clamp(max=1)
        proposed = z + sizes * (one - other)
        return proposed, _energy(z) - _energy(proposed)

    return propose


def _redraw_proposal(free: Tensor, generator: torch.Generator) -> _Proposal:
    """Draw about one dimension of each particle afresh from the prior."""

    def propose(z: Tensor) -> tuple[Tensor, Tensor]:
        chance = 1.5 / (0.5 + free.sum(1))[:, None, None, None]
        redrawn = torch.rand(z.shape, generator=generator) < chance
        return torch.where(redrawn, _normal(z.shape, generator), z), z.new_zeros(())

    return propose
