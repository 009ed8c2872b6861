"""The distributions of fitted mechanisms, and their normal scores for Gaussian copulas."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyro.distributions as dist
import torch
from scipy import special
from torch import Tensor
from torch.distributions import Distribution, constraints

from ppshap.distributions import samplers
from ppshap.distributions.quantiles import Array, from_numpy, normal_cdf, normal_quantile

_TAIL = 1e-15  # keeps the scores of a discrete value finite


@dataclass(frozen=True)
class Curve:
    """An increasing function that is straight between its knots, and beyond them."""

    x: Tensor
    y: Tensor

    def __call__(self, value: Tensor) -> Tensor:
        piece, slopes = self._piece(value), self.y.diff() / self.x.diff()
        return self.y[piece] + slopes[piece] * (value - self.x[piece])

    def slope(self, value: Tensor) -> Tensor:
        return (self.y.diff() / self.x.diff())[self._piece(value)]

    def _piece(self, value: Tensor) -> Tensor:
        return torch.bucketize(value.contiguous(), self.x[1:-1])

    def steadied(self) -> Curve:
        """Go on beyond each end with the slope of the outer tenth. The last piece's is chance."""
        near, far = [0, -1], [len(self.x) // 10, -1 - len(self.x) // 10]
        (x0, x1), (y0, y1) = ((2 * axis[near] - axis[far]).split(1) for axis in (self.x, self.y))
        return Curve(torch.cat([x0, self.x, x1]), torch.cat([y0, self.y, y1]))

    @property
    def inverse(self) -> Curve:
        return Curve(self.y, self.x)


@dataclass(frozen=True)
class Shape:
    """How a standard normal score becomes a value: ``link(loc + scale * noise(score))``."""

    noise: Curve
    link: Curve | None
    low: float
    high: float
    whole: bool


class Shaped(dist.TorchDistribution):
    """Noise of any shape around ``loc``, that keeps to its data's bounds and whole numbers."""

    arg_constraints: ClassVar = {"loc": constraints.real}

    def __init__(self, loc: Tensor, form: Shape, scale: Tensor | float = 1.0) -> None:
        self.loc, self.form, self.scale = loc, form, scale
        super().__init__(loc.shape)

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> Shaped:
        return Shaped(self.loc.expand(batch_shape), self.form, self.scale)

    @property
    def support(self) -> constraints.Constraint:
        low, high = self.form.low, self.form.high
        if self.form.whole:
            return constraints.integer_interval(low, high)
        return constraints.interval(low, high) if low > -math.inf else constraints.real

    @property
    def mean(self) -> Tensor:
        if self.form.link or self.form.whole or self.form.low > -math.inf:
            raise NotImplementedError
        return self.loc

    def from_score(self, score: Tensor) -> Tensor:
        value = self.loc + self.scale * self.form.noise(score)
        value = self.form.link(value) if self.form.link else value
        return (value.round() if self.form.whole else value).clamp(self.form.low, self.form.high)

    def _latent(self, value: Tensor) -> Tensor:
        value = self.form.link.inverse(value) if self.form.link else value
        return (value - self.loc) / self.scale

    def score_range(self, value: Tensor) -> tuple[Tensor, Tensor]:
        """Return the least and greatest score that give ``value``."""
        half = 0.5 * self.form.whole
        below, above = (self.form.noise.inverse(self._latent(value + d)) for d in (-half, half))
        below = torch.where(value <= self.form.low, -math.inf, below)
        return below, torch.where(value >= self.form.high, math.inf, above)

    def icdf(self, value: Tensor) -> Tensor:
        return self.from_score(normal_quantile(value))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.from_score(torch.randn(self.shape(sample_shape), dtype=torch.float64))

    def log_prob(self, value: Tensor) -> Tensor:
        below, above = self.score_range(value)
        slope = self.form.noise.inverse.slope(self._latent(value)) / self.scale
        slope = slope * self.form.link.inverse.slope(value) if self.form.link else slope
        density = slope.log() - below.square() / 2 - math.log(2 * math.pi) / 2
        # Work in the lower tail, where the normal distribution function keeps its precision.
        near, far = torch.minimum(above, -below), torch.minimum(below, -above)
        near, far = torch.special.log_ndtr(near), torch.special.log_ndtr(far)
        return torch.where(below == above, density, near + (-(far - near).expm1()).log())


class Numbered(dist.TorchDistribution):
    """A choice among a few numbers."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    support = constraints.real

    def __init__(self, logits: Tensor, values: Tensor) -> None:
        self.logits, self.values = logits, values
        super().__init__(logits.shape[:-1])

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> Numbered:
        return Numbered(self.logits.expand(*batch_shape, -1), self.values)

    @property
    def probs(self) -> Tensor:
        return self.logits.softmax(-1)

    @property
    def mean(self) -> Tensor:
        return (self.probs * self.values).sum(-1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.values[(self.probs.cumsum(-1)[..., :-1] < value[..., None]).sum(-1)]

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(torch.rand(self.shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.probs * (self.values == value[..., None])).sum(-1).log()


def from_score(d: Distribution, score: Tensor) -> Tensor:
    """Return the value of a fitted mechanism's distribution at a standard normal score."""
    if isinstance(d, dist.Normal | dist.Delta):
        return d.mean + getattr(d, "scale", 0.0) * score
    if isinstance(d, Shaped):
        return d.from_score(score)
    # A Bernoulli draw is 1 for low uniforms, but here values must rise with the score.
    rising = -score if isinstance(d, dist.Bernoulli) else score
    return samplers.draw(d, lambda _: normal_cdf(rising))


def score_range(d: Distribution, value: Tensor) -> tuple[Tensor, Tensor]:
    """Return the least and greatest score that give ``value``; equal if it is continuous."""
    if isinstance(d, dist.Normal | dist.Delta):
        score = (value - d.mean) / getattr(d, "scale", math.inf)
        return score, score
    if isinstance(d, Shaped):
        return d.score_range(value)
    below, above = (_below(d, value, step).clamp(_TAIL, 1 - _TAIL) for step in (0, 1))
    return normal_quantile(below), normal_quantile(above)


@from_numpy
def _poisson_below(count: Array, rate: Array) -> Array:
    return np.where(count > 0, special.gammaincc(count, rate), 0)


@from_numpy
def _negative_binomial_below(count: Array, size: Array, p: Array) -> Array:
    return np.where(count > 0, special.betainc(size, count, 1 - p), 0)


def _below(d: dist.TorchDistribution, value: Tensor, inclusive: int) -> Tensor:
    """Return the chance of a discrete value under ``value``, or also equal to it."""
    if isinstance(d, dist.Poisson):
        return _poisson_below(value + inclusive, d.rate)
    if isinstance(d, dist.NegativeBinomial):
        return _negative_binomial_below(value + inclusive, d.total_count, d.probs)
    probs = torch.stack([1 - d.probs, d.probs], -1) if isinstance(d, dist.Bernoulli) else d.probs
    if isinstance(d, Numbered):
        value = (d.values == value[..., None]).long().argmax(-1)
    return (probs * (torch.arange(probs.shape[-1]) < (value + inclusive)[..., None])).sum(-1)
