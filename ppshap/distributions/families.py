"""What a distribution says of itself: its mean, support and allowed parameters."""

from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch import distributions as core
from torch.distributions import constraints

from ppshap.distributions.samplers import draws_as, is_known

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
    if not is_known(d):  # a subclass with its own sampler may inherit a mean that is not true
        return None
    if count := classes(d):
        chances = _class_probabilities(d)
        return chances if chances is None or count != 2 else chances[..., 1]
    if isinstance(d, core.MixtureSameFamily) and not is_known(unwrap(d.component_distribution)):
        return None
    try:
        return d.mean
    except NotImplementedError:
        return None


def classes(d: Any) -> int:
    """Return how many classes ``d`` chooses among; 0 if its values are quantities."""
    d = unwrap(d)
    if isinstance(d, core.MixtureSameFamily):
        return classes(d.component_distribution)
    if isinstance(d, dist.MaskedMixture):
        return classes(d.component0)
    return d.param_shape[-1] if isinstance(d, core.Categorical) else 0


def _class_probabilities(d: Any) -> Tensor | None:
    if not isinstance(d, core.MixtureSameFamily):
        return d.probs if draws_as(d, core.Categorical) else None
    parts = _class_probabilities(unwrap(d.component_distribution))
    if parts is None:
        return None
    weights = d.mixture_distribution.probs[(..., *[None] * (1 + len(d.event_shape)))]
    return (weights * parts).sum(len(d.batch_shape))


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
        return binomial_log_mass(d, d.enumerate_support()).exp()
    return None


def binomial_log_mass(d: Any, value: Tensor) -> Tensor:
    n, p = d.total_count, d.probs
    ways = (n + 1).lgamma() - (value + 1).lgamma() - (n - value + 1).lgamma()
    return ways + value.xlogy(p) + (n - value).xlogy(1 - p)


def has_mass(d: Any) -> bool:
    """Say whether ``d`` gives its values probabilities, and not a density."""
    d = unwrap(d)
    if isinstance(d, core.TransformedDistribution):
        return has_mass(d.base_dist)
    return isinstance(d, dist.Delta) or bool((values := support(d)) and values.is_discrete)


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
                checks.append(constraint.check(vars(d)[name]))
    return checks
