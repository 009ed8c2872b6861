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
from torch.overrides import wrap_torch_function

from ppshap.programs import counts, quantiles
from ppshap.programs.gamma import log_gamma_quantile
from ppshap.tapes.batching import elementwise

Uniform = Callable[[torch.Size], Tensor]  # fresh noise of a given shape at every call
Sampler = Callable[[Any, Uniform], Tensor]
_TINY, _NEARLY_ONE = 2.0**-1022, 1 - 2.0**-53


def draw(d: Any, uniform: Uniform) -> Tensor:
    """Draw from ``d`` using only ``uniform``, or by its own sampler if its family is unknown."""
    sampler = _sampler(d.__class__)
    if sampler:
        return sampler(d, uniform)
    return torch.as_tensor(d() if callable(d) else d.sample())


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


def support(d: Any) -> Any:
    """Return the constraint on each event of ``d``, or None if it states none."""
    try:
        constraint = d.support
    except (AttributeError, NotImplementedError):
        return None
    while isinstance(constraint, constraints.independent):
        constraint = constraint.base_constraint
    return None if constraints.is_dependent(constraint) else constraint


def is_bounded(d: Any) -> bool:
    constraint = support(d)
    two_sided = hasattr(constraint, "lower_bound") and hasattr(constraint, "upper_bound")
    return two_sided or constraint in (
        constraints.boolean,
        constraints.simplex,
        constraints.one_hot,
    )


def probabilities(d: Any) -> Tensor | None:
    """Return the chances of 0, 1, 2 and so on, if ``d`` is one number with a last value."""
    d = unwrap(d)
    if not getattr(d, "has_enumerate_support", False) or d.batch_shape or d.event_shape:
        return None
    # Their log_prob clamps a probability of zero, and so hides that a value is impossible.
    if _sampler(d.__class__) is _SAMPLERS[core.Bernoulli]:
        return torch.stack([1 - d.probs, d.probs])
    if _sampler(d.__class__) is _categorical:
        return d.probs
    return (
        _binomial_log_mass(d, d.enumerate_support()).exp() if isinstance(d, core.Binomial) else None
    )


def _binomial_log_mass(d: Any, value: Tensor) -> Tensor:
    n, p = d.total_count, d.probs
    ways = (n + 1).lgamma() - (value + 1).lgamma() - (n - value + 1).lgamma()
    return ways + value.xlogy(p) + (n - value).xlogy(1 - p)


def has_mass(d: Any) -> bool:
    """Say whether ``log_prob`` is the log of a probability, and not of a density."""
    return isinstance(unwrap(d), dist.Delta) or bool((own := support(d)) and own.is_discrete)


def mixed_measures(name: str) -> ValueError:
    return ValueError(
        f"{name!r} has a density in some runs and single values with positive probability in "
        "others, which cannot be compared when conditioning on it. For exact zeros, use "
        "ZeroInflatedDistribution."
    )


def same_value(a: Tensor, b: Tensor) -> Tensor:
    """Compare values of a discrete site, which arithmetic on fractions may have rounded."""
    if not b.is_floating_point():
        return a == b
    return (a == b) | (((a - b).abs() <= 3e-7 * b.abs()) & (b != b.round()))


def inside(d: Any, value: Tensor) -> Tensor:
    """Say, for each event, whether ``d`` can take ``value``."""
    d = unwrap(d)
    constraint = support(d)
    allowed = constraint.check(value) if constraint else torch.tensor(True)
    if isinstance(d, dist.ZeroInflatedDistribution):
        return allowed | (value == 0)
    # A shifted or scaled distribution claims the whole line.
    if isinstance(d, core.TransformedDistribution) and all(t.bijective for t in d.transforms):
        for transform in reversed(d.transforms):
            value = transform.inv(value)
        return allowed.all() & inside(d.base_dist, value).all()
    return allowed


def log_density(d: Any, value: Tensor, natural: Tensor) -> Tensor:
    """Return the log density at ``value``, which is minus infinity if ``d`` cannot take it.

    Args:
        natural: A draw from ``d``, since ``log_prob`` outside the support may raise or be finite.
    """
    d = unwrap(d)
    if isinstance(d, dist.Delta):
        return same_value(value, natural).all().double().log()
    if _sampler(d.__class__) is _SAMPLERS[core.Normal]:
        return _total(d.log_prob(value))
    possible = inside(d, value).all()
    return torch.where(
        possible, _total(_log_prob(d, torch.where(possible, value, natural))), -torch.inf
    )


def _log_prob(d: Any, value: Tensor) -> Tensor:
    by_probs = vars(d).get("_param") is vars(d).get("probs", ())
    if _sampler(d.__class__) is _categorical:
        return d.probs.gather(-1, value[..., None]).log()
    if _sampler(d.__class__) is _SAMPLERS[core.Bernoulli] and by_probs:
        return torch.where(value > 0, d.probs, 1 - d.probs).log()
    if isinstance(d, core.Binomial) and by_probs:
        return _binomial_log_mass(d, value)
    if isinstance(d, dist.ZeroInflatedDistribution) and not has_mass(d.base_dist):
        # Against a probability, any density counts for nothing.
        elsewhere = d.base_dist.log_prob(torch.where(value == 0, d.base_dist.mean, value))
        return torch.where(value == 0, d.gate.log(), (-d.gate).log1p() + elsewhere)
    return d.log_prob(value)


def _total(values: Tensor) -> Tensor:
    return values.sum() if values.dim() else values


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
                check = _not_nan if constraint is constraints.real else constraint.check
                checks.append(check(vars(d)[name]))
    return checks


@elementwise
@wrap_torch_function(lambda values: (values,))
def _not_nan(values: Tensor) -> Tensor:
    """Return ``values == values``, in a broadcastable form that is far quicker if all are true."""
    if values.numel() and not values.amax().isnan():
        return torch.ones([1] * values.dim(), dtype=torch.bool, device=values.device)
    return values == values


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
    logs = log_gamma_quantile(uniform(d.concentration.shape), d.concentration)
    return logs.softmax(-1).clamp(_TINY, _NEARLY_ONE)


def _beta(d: Any, uniform: Uniform) -> Tensor:
    first, second = (
        log_gamma_quantile(uniform(d.batch_shape), own)
        for own in (d.concentration1, d.concentration0)
    )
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


_SAMPLERS: dict[type, Sampler] = {
    core.Normal: _quantile(
        lambda u, loc, scale: loc + scale * quantiles.normal_quantile(u), "loc", "scale"
    ),
    core.Bernoulli: _quantile(lambda u, p: (u < p).double(), "probs"),
    core.Geometric: _quantile(lambda u, p: (u.log() / (-p).log1p()).floor(), "probs"),
    core.Poisson: _quantile(counts.poisson_quantile, "rate"),
    core.Binomial: _quantile(counts.binomial_quantile, "total_count", "probs"),
    core.NegativeBinomial: _quantile(counts.negative_binomial_quantile, "total_count", "probs"),
    core.Beta: _beta,
    core.Gamma: _gamma,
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
    dist.GammaPoisson: lambda d, u: counts.poisson_quantile(u(d.batch_shape), draw(d._gamma, u)),
    dist.BetaBinomial: lambda d, u: counts.binomial_quantile(
        u(d.batch_shape), d.total_count, draw(d._beta, u)
    ),
    dist.ZeroInflatedDistribution: lambda d, u: torch.where(
        u(d.batch_shape) < d.gate, 0.0, draw(d.base_dist, u)
    ),
}
