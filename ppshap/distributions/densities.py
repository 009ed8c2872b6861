"""Scoring a value under a distribution, in ways that a tape can record."""

from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch import distributions as core
from torch.distributions import ComposeTransform

from ppshap.distributions.families import binomial_log_mass, has_mass, support, unwrap
from ppshap.distributions.samplers import draws_as

# How far, relatively, a few roundings can move a number.
_FLOAT32_DRIFT, _FLOAT64_DRIFT = 3e-7, 1e-14


def mixed_measures(name: str) -> ValueError:
    return ValueError(
        f"{name!r} has a density in some runs and single values with positive probability in "
        "others, which cannot be compared when conditioning on it. For exact zeros, use "
        "ZeroInflatedDistribution."
    )


def same_value(a: Tensor, b: Tensor, rounded: bool = False) -> Tensor:
    """Compare values of a discrete site, which arithmetic on fractions may have moved.

    Args:
        rounded: Whether some of that arithmetic was in float32.
    """
    if not b.is_floating_point():
        return a == b
    near = (a - b).abs() <= _FLOAT64_DRIFT * b.abs()
    if rounded:  # two float32 numbers that differ are distinct levels, however close
        between = ~(_is_float32(a) & _is_float32(b))
        near = near | (((a - b).abs() <= _FLOAT32_DRIFT * b.abs()) & between)
    return (a == b) | (near & (b != b.round()))


def _is_float32(x: Tensor) -> Tensor:
    return (x.double().frexp().mantissa * 2**24).frac() == 0


def mask_of(d: Any, outer: Tensor | bool | None) -> Tensor | bool:
    """Return which elements of ``unwrap(d)`` count, by its own masks and an ``outer`` one."""
    masks = [] if outer is None else [(outer, d)]
    while isinstance(d, core.Independent | dist.MaskedDistribution):
        masks += [(d._mask, d)] if isinstance(d, dist.MaskedDistribution) else []
        d = d.base_dist
    total: Tensor | bool = True
    for mask, wrapper in masks:
        if mask is False:
            return False
        total = total if mask is True else _by_element(mask, wrapper, d) & total
    return total


def _by_element(weight: Any, wrapper: Any, inner: Any) -> Any:
    """Align what is given for each event of ``wrapper`` with the batch of ``inner``."""
    extra = len(getattr(wrapper, "event_shape", ())) - len(getattr(inner, "event_shape", ()))
    return weight[(..., *[None] * extra)] if isinstance(weight, Tensor) else weight


def inside(d: Any, value: Tensor) -> Tensor:
    """Say, for each event, whether ``d`` can take ``value``."""
    d = unwrap(d)
    if isinstance(d, dist.ZeroInflatedDistribution):
        return inside(d.base_dist, value) | (value == 0)
    if _is_rescaled_count(d):
        image = ComposeTransform(d.transforms)(count := _count_behind(d, value))
        return same_value(value, image, rounded=True).all() & inside(d.base_dist, count).all()
    constraint = support(d)
    allowed = constraint.check(value) if constraint else torch.tensor(True)
    # A shifted or scaled distribution claims the whole line.
    if isinstance(d, core.TransformedDistribution) and all(t.bijective for t in d.transforms):
        return allowed.all() & inside(d.base_dist, ComposeTransform(d.transforms).inv(value)).all()
    return allowed


def log_density(
    d: Any, value: Tensor, natural: Tensor, mask: Tensor | bool | None, scale: Tensor | float
) -> Tensor:
    """Return the log density at ``value``, which is minus infinity if ``d`` cannot take it.

    Args:
        natural: A draw from ``d``, since ``log_prob`` outside the support may raise or be finite.
        mask, scale: As Pyro's handlers give them.
    """
    inner, counted = unwrap(d), mask_of(d, mask)
    if counted is False:
        return natural.new_zeros((), dtype=torch.float64)
    if counted is not True:
        value = torch.where(counted[(..., *[None] * len(inner.event_shape))], value, natural)
    possible = None if draws_as(inner, core.Normal) else inside(inner, value).all()
    logs = _log_prob(inner, value if possible is None else torch.where(possible, value, natural))
    if isinstance(scale, Tensor) or scale != 1:
        logs = logs * _by_element(scale, d, inner)
    logs = logs if counted is True else torch.where(counted, logs, 0.0)
    total = logs.sum() if logs.dim() else logs
    return total if possible is None else torch.where(possible, total, -torch.inf)


def _log_prob(d: Any, value: Tensor) -> Tensor:
    by_probs = vars(d).get("_param") is vars(d).get("probs", ())
    if draws_as(d, core.Categorical):
        return d.probs.gather(-1, value.long()[..., None])[..., 0].log()
    if draws_as(d, core.Bernoulli) and by_probs:
        return torch.where(value > 0, d.probs, 1 - d.probs).log()
    if isinstance(d, core.Binomial) and by_probs:
        return binomial_log_mass(d, value)
    if isinstance(d, dist.ZeroInflatedDistribution) and not has_mass(d.base_dist):
        # Against a probability, any density counts for nothing.
        elsewhere = d.base_dist.log_prob(torch.where(value == 0, d.base_dist.mean, value))
        return torch.where(value == 0, d.gate.log(), (-d.gate).log1p() + elsewhere)
    if _is_rescaled_count(d):  # torch would divide a probability by the Jacobian
        logs = _log_prob(unwrap(d.base_dist), _count_behind(d, value))
        return logs.reshape(*d.batch_shape, -1).sum(-1)
    return d.log_prob(value)


def _is_rescaled_count(d: Any) -> bool:
    return isinstance(d, core.TransformedDistribution) and has_mass(d)


def _count_behind(d: Any, value: Tensor) -> Tensor:
    if not all(transform.bijective for transform in d.transforms):
        raise ValueError(f"{d} merges discrete values, so their probabilities are not known.")
    value = ComposeTransform(d.transforms).inv(value)
    return value if _is_rescaled_count(unwrap(d.base_dist)) else value.round()
