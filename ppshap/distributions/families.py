"""What a distribution says of itself: its mean, support, density and allowed parameters."""

from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch import distributions as core
from torch.distributions import constraints
from torch.overrides import wrap_torch_function

from ppshap.distributions.samplers import draws_as, is_known
from ppshap.tapes.batching import elementwise

# Where a distribution keeps the others that it is built from.
_PARTS = ("base_dist", "_dirichlet", "_categorical", "_component_distribution", "_gamma", "_beta")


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
        return d.mean if is_known(d) else None
    except NotImplementedError:
        return None


def support(d: Any) -> Any:
    """Return the constraint on each event of ``d``, or None if it states none."""
    try:
        constraint = d.support
    except AttributeError, NotImplementedError:
        return None
    while isinstance(constraint, constraints.independent):
        constraint = constraint.base_constraint
    return None if constraints.is_dependent(constraint) else constraint


def is_bounded(d: Any) -> bool:
    constraint = support(d)
    two_sided = hasattr(constraint, "lower_bound") and hasattr(constraint, "upper_bound")
    unit_range = (constraints.boolean, constraints.simplex, constraints.one_hot)
    return two_sided or constraint in unit_range


def probabilities(d: Any) -> Tensor | None:
    """Return the chances of 0, 1, 2 and so on, if ``d`` is one number with a last value."""
    d = unwrap(d)
    if not getattr(d, "has_enumerate_support", False) or d.batch_shape or d.event_shape:
        return None
    # Their log_prob clamps a probability of zero, and so hides that a value is impossible.
    if draws_as(d, core.Bernoulli):
        return torch.stack([1 - d.probs, d.probs])
    if draws_as(d, core.Categorical):
        return d.probs
    if isinstance(d, core.Binomial):
        return _binomial_log_mass(d, d.enumerate_support()).exp()
    return None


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
    if draws_as(d, core.Normal):
        return _total(d.log_prob(value))
    possible = inside(d, value).all()
    return torch.where(
        possible, _total(_log_prob(d, torch.where(possible, value, natural))), -torch.inf
    )


def _log_prob(d: Any, value: Tensor) -> Tensor:
    by_probs = vars(d).get("_param") is vars(d).get("probs", ())
    if draws_as(d, core.Categorical):
        return d.probs.gather(-1, value[..., None]).log()
    if draws_as(d, core.Bernoulli) and by_probs:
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
    if is_known(d):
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
