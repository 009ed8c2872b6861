"""Posterior means by tempered sequential Monte Carlo, for many problems at once.

The prior is a standard normal, which any program's noise can be written as. The likelihood is
switched on in steps that each keep half the effective particles, with Metropolis moves between.
Every problem has two islands of particles. Each shapes the other's proposals, and comparing them
both removes the leading bias of a ratio estimate and shows when the inference has failed.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

# A log-likelihood that stands for zero. Being finite, it lets constraints be met one by one.
IMPOSSIBLE = -1e30
_MAX_STEPS = 200
_MAX_ROUNDS = 6
_KEPT, _KEPT_LAST = 0.5, 0.25  # effective shares of the particles; the last step is not resampled
_MIN_LOG_WEIGHT, _LOG_WEIGHTLESS = -60, -69  # negligible weights, which float32 can still hold
_MAX_DISCORD = 25  # beyond this the inference has failed, and the bias means nothing
_TARGET_RATE, _GOOD_RATE = 0.25, 0.4  # acceptance to tune for, and that shows a Gaussian fits
_MIXED = 0.4  # an autocorrelation below which particles have moved enough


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
        bias: An estimate of the bias that the jackknife leaves.
    """

    means: Tensor
    discord: Tensor
    possible: Tensor
    bias: Tensor

    @classmethod
    def gathered(cls, parts: Sequence[tuple[Tensor, Inferred]]) -> Inferred:
        """Put in order the parts that each answer the problems that they come with."""
        order = torch.cat([which for which, _ in parts]).argsort()
        fields = zip(*(part for _, part in parts), strict=True)
        return cls(*(torch.cat(field)[order] for field in fields))


@dataclass
class _Population:
    """The unfinished problems. Particles are ``(problems, 2, particles, ...)``."""

    which: Tensor
    z: Tensor
    log_likelihood: Tensor
    temperature: Tensor
    log_evidence: Tensor
    step_size: Tensor

    def __getitem__(self, kept: Tensor) -> _Population:
        return _Population(*(field[kept] for field in vars(self).values()))


def infer(problems: Averages, particles: int, generator: torch.Generator) -> Inferred:
    parts = []
    for state, weights in _temper(problems, particles, generator):
        (z,) = with_stand_ins([state.z.flatten(0, 1)], weights.flatten(0, 1).log())
        outcome = problems.outcome(z.view_as(state.z).flatten(1, 2), state.which)
        outcome, peaks = outcome.unflatten(1, (2, -1)), state.log_likelihood.amax(-1)
        parts.append((state.which, conclude(outcome, weights, state.log_evidence, peaks)))
    return Inferred.gathered(parts)


def posterior_particles(problem: Problems, particles: int, generator: torch.Generator) -> Tensor:
    """Return both islands' equally weighted particles, for one problem."""
    ((state, weights),) = _temper(problem, particles, generator)
    _resample(state, weights, generator)
    _move(problem, state, generator)
    return state.z.flatten(0, 2)


def _temper(
    problems: Problems, particles: int, generator: torch.Generator
) -> Iterator[tuple[_Population, Tensor]]:
    """Yield problems as they reach their posterior, with their particles' weights."""
    count, dimensions = problems.free.shape
    which, z = torch.arange(count), _normal((count, 2, particles, dimensions), generator)
    zeros = z.new_zeros(count)
    start = _evaluate(problems, z, which)
    state = _Population(which, z, start, zeros, z.new_zeros(count, 2), zeros + 1)
    for steps in range(_MAX_STEPS + 1):
        left = 1 - state.temperature
        step = _next_step(state.log_likelihood, left) if steps < _MAX_STEPS else left
        # Without its largest value, a likelihood that is IMPOSSIBLE everywhere would be all digits.
        peak = state.log_likelihood.amax((1, 2), keepdim=True)
        log_weights = step[:, None, None] * (state.log_likelihood - peak)
        state.log_evidence = state.log_evidence + log_weights.logsumexp(-1)
        state.temperature = state.temperature + step
        weights = log_weights.softmax(-1)
        done = step == left
        if done.any():
            yield state[done], weights[done]
        if done.all():
            break
        state = state[~done]
        _resample(state, weights[~done], generator)
        _move(problems, state, generator)


def _evaluate(problems: Problems, z: Tensor, which: Tensor) -> Tensor:
    return problems.log_likelihood(z.flatten(1, 2), which).unflatten(1, (2, -1))


def _normal(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    # Torch draws float32 normals five times as fast, and Metropolis steps reach the far tails.
    return torch.randn(shape, generator=generator, dtype=torch.float32).double()


def _next_step(log_likelihood: Tensor, left: Tensor) -> Tensor:
    """Return the rise in temperature that keeps half the particles, or a quarter if it is last."""
    centred = log_likelihood.flatten(1) - log_likelihood.amax((1, 2))[:, None]

    def kept(step: Tensor) -> Tensor:
        weights = (step[:, None] * centred).clamp_(min=_MIN_LOG_WEIGHT).float().exp_()
        return weights.mean(1).square() / weights.square().mean(1)

    if (last := kept(left) >= _KEPT_LAST).all():
        return left
    high = left.log()
    low = torch.minimum(high, -(-3 * centred.amin(1)).log())
    for _ in range(10):
        middle = (low + high) / 2
        enough = kept(middle.exp()) >= _KEPT
        low, high = torch.where(enough, middle, low), torch.where(enough, high, middle)
    return torch.where(last, left, high.exp().minimum(left))


def relative_weights(log_weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return weights as shares of the greatest along the last axis, and the log of that."""
    peak = log_weights.amax(-1)
    weights = (log_weights - peak[..., None]).clamp_(min=2 * _LOG_WEIGHTLESS).exp_()
    return torch.threshold_(weights, math.exp(_LOG_WEIGHTLESS), 0), peak


def with_stand_ins(values: Sequence[Tensor], log_weights: Tensor) -> Sequence[Tensor]:
    """Particles without weight may have no valid outcome, so the best one stands in for them.

    Args:
        values, log_weights: These lead with ``(problems, particles)``, or broadcast to that.
    """
    peak = log_weights.amax(1)
    if (log_weights.amin(1) - peak > _LOG_WEIGHTLESS).all():
        return values
    at = torch.arange(len(peak)), log_weights.argmax(1)
    weightless, replaced = log_weights <= peak[:, None] + _LOG_WEIGHTLESS, []
    for x in (x.expand(*weightless.shape, *x.shape[2:]) for x in values):
        mask = weightless.view(*weightless.shape, *[1] * (x.dim() - 2))
        replaced.append(torch.where(mask, x[at][:, None], x))
    return replaced


def conclude(outcome: Tensor, weights: Tensor, log_evidence: Tensor, peaks: Tensor) -> Inferred:
    """Pool the islands, given their evidence and greatest log-likelihood, ``(problems, 2)``."""
    anchor = outcome[:, 0, 0]  # if all outcomes agree, so does their mean, bit for bit
    first, second = (weights[..., None] * (outcome - anchor[:, None, None])).sum(2).unbind(1)
    difference = log_evidence[:, 0] - log_evidence[:, 1]
    # The jackknife: twice the pooled ratio estimate, less the mean of the islands' own.
    correction = (difference / 2).tanh()[:, None] * (first - second)
    means = anchor + (first + second) / 2 + correction
    alive = peaks > IMPOSSIBLE / 2
    discord = torch.where(alive.all(1), difference.square(), torch.inf)
    bias = correction * difference.square().clamp(max=_MAX_DISCORD)[:, None] / 4
    return Inferred(means, discord, alive.any(1), bias)


def _resample(state: _Population, weights: Tensor, generator: torch.Generator) -> None:
    particles = weights.shape[-1]
    offsets = torch.rand(*weights.shape[:2], 1, generator=generator, dtype=weights.dtype)
    points = (torch.arange(particles) + offsets) / particles
    chosen = torch.searchsorted(weights.cumsum(-1), points).clamp(max=particles - 1)
    state.z = state.z.gather(2, chosen[..., None].expand_as(state.z))
    state.log_likelihood = state.log_likelihood.gather(2, chosen)


def _move(problems: Problems, state: _Population, generator: torch.Generator) -> None:
    """Make Metropolis moves until the particles have mostly forgotten where they were."""
    free = problems.free[state.which]
    start, others = state.z.clone(), state.z.flip(1)
    centre, factor = _fit_gaussian(others, free)
    moving = torch.arange(len(start))
    for rounds in range(_MAX_ROUNDS):
        part = state[moving]
        proposal = partial(_crank_nicolson, centre[moving], factor[moving], part.step_size)
        acceptance = _metropolis(problems, part, proposal, generator)
        part.step_size = (part.step_size * (2 * (acceptance - _TARGET_RATE)).exp()).clamp(max=1)
        # One Gaussian fits neither separate modes, nor curved ridges, nor the steps of a quantile.
        if rounds % 2 == 0 and part.step_size.min() < 1:
            proposal = partial(_differential_evolution, others[moving])
        elif acceptance.min() <= _GOOD_RATE:
            proposal = partial(_redraw, free[moving])
        _metropolis(problems, part, proposal, generator)
        state.z[moving], state.log_likelihood[moving] = part.z, part.log_likelihood
        state.step_size[moving] = part.step_size
        before, after = start[moving] - centre[moving], part.z - centre[moving]
        memory = (before * after).sum((1, 2)) / (before * before).sum((1, 2))
        if not len(moving := moving[((memory > _MIXED) & free[moving]).any(1)]):
            break


_Move = tuple[Tensor, Tensor]  # new particles, and the log of the prior and proposal ratios
_Proposal = Callable[[Tensor, torch.Generator], _Move]


def _metropolis(
    problems: Problems, state: _Population, propose: _Proposal, generator: torch.Generator
) -> Tensor:
    """Make one move, and return the share of each problem's particles that took it."""
    z, log_ratio = propose(state.z, generator)
    log_likelihood = _evaluate(problems, z, state.which)
    log_ratio = log_ratio + state.temperature[:, None, None] * (
        log_likelihood - state.log_likelihood
    )
    accepted = torch.rand(log_ratio.shape, generator=generator).log() < log_ratio
    state.z = torch.where(accepted[..., None], z, state.z)
    state.log_likelihood = torch.where(accepted, log_likelihood, state.log_likelihood)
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


def _crank_nicolson(
    centre: Tensor, factor: Tensor, step_size: Tensor, z: Tensor, generator: torch.Generator
) -> _Move:
    """Step about a fitted Gaussian. A step of full size is a fresh draw."""
    old = torch.linalg.solve_triangular(factor.mT, z - centre, upper=True, left=False)
    size = step_size[:, None, None, None]
    new = (1 - size**2).sqrt() * old + size * _normal(z.shape, generator)
    proposed = centre + new @ factor.mT
    return proposed, _energy(z) - _energy(proposed) - _energy(old) + _energy(new)


def _differential_evolution(others: Tensor, z: Tensor, generator: torch.Generator) -> _Move:
    """A whole difference of two particles jumps between modes, and a part stays in one."""
    one, other = (others[:, :, torch.randperm(z.shape[2], generator=generator)] for _ in "ab")
    sizes = (torch.rand(*z.shape[:3], 1, generator=generator) * 5 - 4).exp().clamp(max=1)
    proposed = z + sizes * (one - other)
    return proposed, _energy(z) - _energy(proposed)


def _redraw(free: Tensor, z: Tensor, generator: torch.Generator) -> _Move:
    """Draw about one dimension of each particle afresh from the prior."""
    chance = 1.5 / (0.5 + free.sum(1))[:, None, None, None]
    redrawn = torch.rand(z.shape, generator=generator) < chance
    return torch.where(redrawn, _normal(z.shape, generator), z), z.new_zeros(())
