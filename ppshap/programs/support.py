"""Checking that the values to be held are ones that their sites can take."""

import copy
import math
from collections.abc import Callable, Sequence

import pandas as pd
import torch
from pyro.distributions import Distribution, ZeroInflatedDistribution
from torch import Tensor
from torch.distributions.constraints import Constraint

from ppshap.distributions import families
from ppshap.errors import listing

# Maps a row to the site's distribution in further runs, some at that row.
type _OtherRuns = Callable[[int], Sequence[Distribution]]


def cast(name: str, column: Tensor, natural: Tensor, d: Distribution, index: pd.Index) -> Tensor:
    """Return ``column`` with the dtype and shape of the site, ``(rows, *shape)``."""
    if column.shape[1:] != natural.shape:
        # One number may stand for a whole plate, but not for a vector-valued event.
        if column.dim() > 1 or len(getattr(families.unwrap(d), "event_shape", ())):
            raise ValueError(
                f"A value of {name!r} has shape {tuple(column.shape[1:])}, "
                f"but the site has shape {tuple(natural.shape)}."
            )
        column = column.view(-1, *[1] * natural.dim()).expand(-1, *natural.shape)
    held = column if natural.is_floating_point() else column.to(natural.dtype)
    kind = "true or false" if natural.dtype == torch.bool else "a whole number"
    _require(held.double() == column, f"{name!r} must be {kind}, but is not", index)
    return held


def check_support(
    name: str, held: Tensor, d: Distribution, other_runs: _OtherRuns, index: pd.Index
) -> None:
    """Raise if a row is outside the site's support, apart from bounds that its parents move."""
    support, inner = families.support(d), families.unwrap(d)
    if isinstance(inner, ZeroInflatedDistribution) and not families.has_mass(inner):
        held = torch.where(held == 0, inner.base_dist.mean, held)  # its support leaves out zero
    if support is None or (inside := _by_row(_inside(support, held))).all():
        return
    others = [families.support(other) for other in other_runs(int(inside.int().argmin()))]
    if any(type(other) is not type(support) for other in others):
        return
    support = copy.copy(support)
    for bound, unbounded in (("lower_bound", -math.inf), ("upper_bound", math.inf)):
        values = [torch.as_tensor(getattr(s, bound, 0)) for s in [support, *others]]
        if any(not torch.equal(value, values[0]) for value in values):
            setattr(support, bound, unbounded)
    _require(_inside(support, held), f"{name!r} is outside its site's support, {support},", index)


def _inside(support: Constraint, values: Tensor) -> Tensor:
    # A float32 bound of 0.1 is a little above the float64 value 0.1.
    rounded = values if support.is_discrete else values.float()
    return support.check(values) | support.check(rounded)


def _by_row(allowed: Tensor) -> Tensor:
    return allowed.reshape(len(allowed), -1).all(1)


def _require(allowed: Tensor, complaint: str, index: pd.Index) -> None:
    if not (inside := _by_row(allowed)).all():
        raise ValueError(f"{complaint} in {index.name} {listing(index[~inside.numpy()])}.")
