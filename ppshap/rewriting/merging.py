"""One value from what two sides of a branch have made."""

import inspect
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from ppshap.obstacles import is_users
from ppshap.rewriting.aliases import Aliases
from ppshap.rewriting.numbers import NoTwin, Number, as_tensor, is_sampled, widest

_NUMBERS = (Tensor, Number, bool, int, float, np.generic, np.ndarray)


def merged(condition: Tensor, a: Any, b: Any, aliases: Aliases) -> Any:
    """Return ``a`` where the condition holds, and else ``b``."""
    if a is b or (type(a) is type(b) and type(a) in (bool, int, float, str) and a == b):
        return a
    if isinstance(a, _NUMBERS) and isinstance(b, _NUMBERS):
        first, second = as_tensor(a), as_tensor(b)
        if first.shape != second.shape or np.ndarray in (type(a), type(b)):
            raise NoTwin
        result = torch.where(condition, first, second)
        tensors = [x for x in (a, b) if isinstance(x, Tensor)]
        if not tensors:
            return Number(result, widest(a, b))
        if len(tensors) == 1 and result.dtype == torch.bool:  # it adds up as either kind
            return Number(result)
        if any(_sort(x) != _sort(result) for x in tensors):
            raise NoTwin
        return aliases.joined(result, a, b)
    if type(a) is type(b) is tuple and len(a) == len(b):
        return tuple(merged(condition, *pair, aliases) for pair in zip(a, b, strict=True))
    if type(a) is type(b) and isinstance(a, Distribution):
        return _rebuilt(a, condition, _parameters(b))
    raise NoTwin


def _sort(x: Tensor) -> tuple[bool, bool]:
    return x.dtype == torch.bool, x.is_floating_point()


def made_harmless(d: object, condition: Tensor) -> Distribution:
    """Give a site that only some runs reach allowed parameters in the others."""
    if not isinstance(d, Distribution):
        raise NoTwin
    return _rebuilt(
        d, condition, {k: 1 if k in ("high", "total_count") else 0.5 for k in _parameters(d)}
    )


def _rebuilt(d: Distribution, condition: Tensor, others: dict[str, Any]) -> Distribution:
    if (mine := _parameters(d)).keys() != others.keys():
        raise NoTwin
    if any(is_sampled(x) and x.shape != mine[k].shape for k, x in others.items()):
        raise NoTwin
    family: Any = type(d)
    return family(**{k: torch.where(condition, x, others[k]) for k, x in mine.items()})


def _parameters(d: Distribution) -> dict[str, Tensor]:
    """Return the arguments of a library's family that has nothing but tensors for them."""
    names = inspect.signature(type(d).__init__).parameters.keys() - {
        "self",
        "validate_args",
        "is_sparse",
    }
    if {"logits", "probs"} <= names:
        names.remove("logits" if "probs" in vars(d) else "probs")
    found = {name: getattr(d, name, None) for name in names}
    if is_users(type(d).__module__) or not all(isinstance(x, Tensor) for x in found.values()):
        raise NoTwin
    return found  # type: ignore[return-value]
