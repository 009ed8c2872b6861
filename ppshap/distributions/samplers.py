"""Each family of distributions as a function of uniform noise, so that runs can share noise."""

from collections.abc import Callable
from functools import cache
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch import distributions as core
from torch.distributions import ComposeTransform
from torch.nn.functional import one_hot

from ppshap.distributions import counts, quantiles
from ppshap.distributions.gamma import log_gamma_quantile

Uniform = Callable[[torch.Size], Tensor]  # fresh noise of a given shape at every call
Sampler = Callable[[Any, Uniform], Tensor]
_TINY, _NEARLY_ONE = 2.0**-1022, 1 - 2.0**-53


def draw(d: Any, uniform: Uniform) -> Tensor:
    """Draw from ``d`` using only ``uniform``, or by its own sampler if its family is unknown."""
    sampler = _sampler(d.__class__)
    if sampler:
        return sampler(d, uniform)
    return torch.as_tensor(d() if callable(d) else d.sample())


def is_known(d: Any) -> bool:
    """Say whether ``d`` can be drawn from uniform noise."""
    return _sampler(d.__class__) is not None


def draws_as(d: Any, family: type) -> bool:
    """Say whether ``d`` is of ``family``, and not of a subclass that draws in its own way."""
    return _sampler(d.__class__) is _SAMPLERS[family]


@cache
def _sampler(family: type) -> Sampler | None:
    for base in family.__mro__:
        if base in _SAMPLERS:
            return _SAMPLERS[base]
        methods = vars(base)
        # Pyro's thin wrappers of torch's families draw from the same distributions.
        if ("sample" in methods or "rsample" in methods) and base.__module__ != dist.torch.__name__:
            return _by_icdf if "icdf" in methods and base is not core.Distribution else None
    return None


def _by_icdf(d: Any, uniform: Uniform) -> Tensor:
    return d.icdf(uniform(d.batch_shape + d.event_shape))


def _expanded(d: Any, uniform: Uniform) -> Tensor:
    return draw(d.base_dist, uniform) if d.base_dist.batch_shape == d.batch_shape else d()


def _categorical(d: Any, uniform: Uniform) -> Tensor:
    return (d.probs.cumsum(-1)[..., :-1] < uniform(d.batch_shape)[..., None]).sum(-1)


def _dirichlet(d: Any, uniform: Uniform) -> Tensor:
    logs = log_gamma_quantile(uniform(d.concentration.shape), d.concentration)
    return logs.softmax(-1).clamp(_TINY, _NEARLY_ONE)


def _beta(d: Any, uniform: Uniform) -> Tensor:
    shapes = d.concentration1, d.concentration0
    first, second = (log_gamma_quantile(uniform(d.batch_shape), shape) for shape in shapes)
    return (first - second).sigmoid().clamp(_TINY, _NEARLY_ONE)


def _gamma(d: Any, uniform: Uniform) -> Tensor:
    logs = log_gamma_quantile(uniform(d.batch_shape), d.concentration)
    return (logs.exp() / d.rate).clamp(min=_TINY)


def _multinomial(d: Any, uniform: Uniform) -> Tensor:
    left, parts = torch.tensor(float(d.total_count)), []
    remaining = d.probs.flip(-1).cumsum(-1).flip(-1)
    for share in (d.probs / remaining).nan_to_num().unbind(-1):
        parts.append(counts.binomial_quantile(uniform(d.batch_shape), left, share))
        left = left - parts[-1]
    return torch.stack(parts, -1)


def _multivariate_normal(d: Any, uniform: Uniform) -> Tensor:
    z = quantiles.normal_quantile(uniform(d.batch_shape + d.event_shape))
    return d.loc + (d.scale_tril * z[..., None, :]).sum(-1)


def _mixture(d: Any, uniform: Uniform) -> Tensor:
    components = draw(d.component_distribution, uniform)
    axis = len(d.batch_shape)
    choice = draw(d.mixture_distribution.expand(d.batch_shape), uniform)
    index = choice.reshape(d.batch_shape + (1,) * (1 + len(d.event_shape)))
    return components.gather(axis, index.expand((*d.batch_shape, 1, *d.event_shape))).squeeze(axis)


def _quantile(function: Callable[..., Tensor], *parameters: str) -> Sampler:
    return lambda d, uniform: function(uniform(d.batch_shape), *(getattr(d, p) for p in parameters))


def _scaled(standard: Sampler) -> Sampler:
    return lambda d, uniform: d.loc + d.scale * standard(d, uniform)


_SAMPLERS: dict[type, Sampler] = {
    core.Normal: _scaled(_quantile(quantiles.normal_quantile)),
    core.Laplace: _scaled(_quantile(quantiles.laplace_quantile)),
    core.Bernoulli: _quantile(lambda u, p: (u < p).double(), "probs"),
    core.Geometric: _quantile(lambda u, p: (u.log() / (-p).log1p()).floor(), "probs"),
    core.Poisson: _quantile(counts.poisson_quantile, "rate"),
    core.Binomial: _quantile(counts.binomial_quantile, "total_count", "probs"),
    core.NegativeBinomial: _quantile(counts.negative_binomial_quantile, "total_count", "probs"),
    core.Beta: _beta,
    core.Gamma: _gamma,
    core.StudentT: _scaled(_quantile(quantiles.student_quantile, "df")),
    core.Categorical: _categorical,
    core.OneHotCategorical: lambda d, u: one_hot(_categorical(d, u), d.event_shape[0]).double(),
    core.Dirichlet: _dirichlet,
    core.Multinomial: _multinomial,
    core.MultivariateNormal: _multivariate_normal,
    core.LowRankMultivariateNormal: _multivariate_normal,
    core.MixtureSameFamily: _mixture,
    core.TransformedDistribution: lambda d, u: ComposeTransform(d.transforms)(draw(d.base_dist, u)),
    core.Independent: lambda d, u: draw(d.base_dist, u),
    dist.MaskedDistribution: lambda d, u: draw(d.base_dist, u),
    dist.torch_distribution.ExpandedDistribution: _expanded,
    dist.Delta: lambda d, u: d.v.expand(d.shape()),
    dist.Unit: lambda d, u: torch.empty(d.shape()),
    dist.GammaPoisson: lambda d, u: counts.poisson_quantile(u(d.batch_shape), draw(d._gamma, u)),
    dist.BetaBinomial: lambda d, u: counts.binomial_quantile(
        u(d.batch_shape), d.total_count, draw(d._beta, u)
    ),
    dist.ZeroInflatedDistribution: lambda d, u: torch.where(
        u(d.batch_shape) < d.gate, 0.0, draw(d.base_dist, u)
    ),
}
