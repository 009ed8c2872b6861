"""Each family of distributions as a function of uniform noise, so that runs can share noise."""

from collections.abc import Callable
from functools import cache
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch import distributions as core
from torch.distributions import constraints
from torch.nn.functional import one_hot

from ppshap.programs import quantiles

Uniform = Callable[[torch.Size], Tensor]  # fresh noise of a given shape at every call
Sampler = Callable[[Any, Uniform], Tensor]


def draw(d: Any, uniform: Uniform) -> Tensor:
    """Draw from ``d`` using only ``uniform``, or by its own sampler if its family is unknown."""
    sampler = _sampler(d.__class__)
    return sampler(d, uniform) if sampler else torch.as_tensor(d())


def unwrap(d: Any) -> Any:
    """Strip the wrappers that change only how a distribution is scored."""
    while isinstance(d, core.Independent | dist.MaskedDistribution):
        d = d.base_dist
    return d


def expectation(d: Any) -> Tensor | None:
    """Return the mean, or None if it must be sampled. Classes have their probabilities."""
    d = unwrap(d)
    if isinstance(d, core.Categorical):
        return d.probs[..., 1] if d.param_shape[-1] == 2 else d.probs
    try:
        # A subclass with its own sampler may inherit a mean that is no longer true.
        return d.mean if _sampler(d.__class__) else None
    except NotImplementedError:
        return None


def validity(d: Any) -> list[Tensor]:
    """Return tensors that are all true if the parameters of ``d`` are allowed."""
    parts = [vars(d).get(name) for name in _PARTS]
    checks = [check for part in parts if part is not None for check in validity(part)]
    if isinstance(d, core.MultivariateNormal):
        # Torch's own check of a covariance branches on its values, so cannot be batched.
        return [d.loc == d.loc, d.scale_tril.diagonal(dim1=-2, dim2=-1) > 0]
    if _sampler(d.__class__):
        for name, constraint in d.arg_constraints.items():
            if name in vars(d) and not constraints.is_dependent(constraint):
                checks.append(constraint.check(vars(d)[name]))
    return checks


_PARTS = ("base_dist", "_dirichlet", "_categorical", "_component_distribution", "_gamma", "_beta")


@cache
def _sampler(family: type) -> Sampler | None:
    for base in family.__mro__:
        if base in _SAMPLERS:
            return _SAMPLERS[base]
        own = vars(base)
        # Pyro's thin wrappers of torch's families draw from the same distributions.
        if ("sample" in own or "rsample" in own) and base.__module__ != dist.torch.__name__:
            return _by_icdf if "icdf" in own and base is not core.Distribution else None
    return None


def _by_icdf(d: Any, uniform: Uniform) -> Tensor:
    return d.icdf(uniform(d.batch_shape + d.event_shape))


def _standard_normal(u: Tensor) -> Tensor:
    return (2 * u - 1).erfinv() * 2**0.5


def _transformed(d: Any, uniform: Uniform) -> Tensor:
    value = draw(d.base_dist, uniform)
    for transform in d.transforms:
        value = transform(value)
    return value


def _expanded(d: Any, uniform: Uniform) -> Tensor:
    if d.base_dist.batch_shape == d.batch_shape:
        return draw(d.base_dist, uniform)
    return d()


def _categorical(d: Any, uniform: Uniform) -> Tensor:
    return (d.probs.cumsum(-1)[..., :-1] < uniform(d.batch_shape)[..., None]).sum(-1)


def _dirichlet(d: Any, uniform: Uniform) -> Tensor:
    gammas = quantiles.gamma_quantile(uniform(d.concentration.shape), d.concentration)
    return gammas / gammas.sum(-1, keepdim=True)


def _multinomial(d: Any, uniform: Uniform) -> Tensor:
    left, counts = torch.tensor(float(d.total_count)), []
    remaining = d.probs.flip(-1).cumsum(-1).flip(-1)
    for share in (d.probs / remaining).nan_to_num().unbind(-1):
        counts.append(quantiles.binomial_quantile(uniform(d.batch_shape), left, share))
        left = left - counts[-1]
    return torch.stack(counts, -1)


def _multivariate_normal(d: Any, uniform: Uniform) -> Tensor:
    z = _standard_normal(uniform(d.batch_shape + d.event_shape))
    return d.loc + (d.scale_tril * z[..., None, :]).sum(-1)


def _mixture(d: Any, uniform: Uniform) -> Tensor:
    components = draw(d.component_distribution, uniform)
    axis = len(d.batch_shape)
    choice = draw(d.mixture_distribution.expand(d.batch_shape), uniform)
    index = choice.reshape(d.batch_shape + (1,) * (1 + len(d.event_shape)))
    return components.gather(axis, index.expand((*d.batch_shape, 1, *d.event_shape))).squeeze(axis)


def _quantile(function: Callable[..., Tensor], *parameters: str) -> Sampler:
    return lambda d, uniform: function(uniform(d.batch_shape), *(getattr(d, p) for p in parameters))


_SAMPLERS: dict[type, Sampler] = {
    core.Normal: _quantile(lambda u, loc, scale: loc + scale * _standard_normal(u), "loc", "scale"),
    core.Bernoulli: _quantile(lambda u, p: (u < p).double(), "probs"),
    core.Geometric: _quantile(lambda u, p: (u.log() / (-p).log1p()).floor(), "probs"),
    core.Poisson: _quantile(quantiles.poisson_quantile, "rate"),
    core.Binomial: _quantile(quantiles.binomial_quantile, "total_count", "probs"),
    core.NegativeBinomial: _quantile(quantiles.negative_binomial_quantile, "total_count", "probs"),
    core.Beta: _quantile(quantiles.beta_quantile, "concentration1", "concentration0"),
    core.Gamma: _quantile(
        lambda u, shape, rate: quantiles.gamma_quantile(u, shape) / rate, "concentration", "rate"
    ),
    core.StudentT: _quantile(
        lambda u, df, loc, scale: loc + scale * quantiles.student_quantile(u, df),
        *("df", "loc", "scale"),
    ),
    core.Categorical: _categorical,
    core.OneHotCategorical: lambda d, u: one_hot(_categorical(d, u), d.event_shape[0]).double(),
    core.Dirichlet: _dirichlet,
    core.Multinomial: _multinomial,
    core.MultivariateNormal: _multivariate_normal,
    core.LowRankMultivariateNormal: _multivariate_normal,
    core.MixtureSameFamily: _mixture,
    core.TransformedDistribution: _transformed,
    core.Independent: lambda d, u: draw(d.base_dist, u),
    dist.MaskedDistribution: lambda d, u: draw(d.base_dist, u),
    dist.torch_distribution.ExpandedDistribution: _expanded,
    dist.Delta: lambda d, u: d.v.expand(d.shape()),
    dist.Unit: lambda d, u: torch.empty(d.shape()),
    dist.GammaPoisson: lambda d, u: quantiles.poisson_quantile(u(d.batch_shape), draw(d._gamma, u)),
    dist.BetaBinomial: lambda d, u: quantiles.binomial_quantile(
        u(d.batch_shape), d.total_count, draw(d._beta, u)
    ),
    dist.ZeroInflatedDistribution: lambda d, u: torch.where(
        u(d.batch_shape) < d.gate, 0.0, draw(d.base_dist, u)
    ),
}
