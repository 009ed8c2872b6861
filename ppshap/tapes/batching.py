"""Turning an operation on one draw into the same operation on ``(rows, draws)`` of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from ppshap.tapes.precision import to_working_precision

F = TypeVar("F", bound=Callable[..., Any])

# These broadcast, so they run on batches as they are. All others go through the slower `vmap`.
_ELEMENTWISE_NAMES = frozenset(
    """
    abs acos acosh add addcdiv addcmul and asin asinh atan atan2 atanh bitwise_and bitwise_not
    bitwise_or ceil clamp clamp_max clamp_min clip cos cosh digamma div elu eq erf erfc erfinv exp
    expm1 floor floor_divide floordiv fmod ge gelu gt hypot invert isfinite isnan le leaky_relu lerp
    lgamma log log10 log1p log2 log_sigmoid logaddexp logical_and logical_not logical_or logit lt
    maximum minimum mod mul nan_to_num ne neg or pow rdiv reciprocal relu remainder round rpow rsqrt
    rsub sigmoid sign silu sin sinh softplus sqrt square sub tan tanh true_divide xlogy xor
    """.split()  # noqa: SIM905
)


def elementwise(function: F) -> F:
    """Declare that ``function`` acts on each element of its broadcast arguments alone."""
    vars(function)["is_elementwise"] = True
    return function


def is_elementwise(function: Callable[..., Any], arguments: int) -> bool:
    name = function.__name__.strip("_")
    if name == "where":
        return arguments == 3
    return name in _ELEMENTWISE_NAMES or hasattr(function, "is_elementwise")


def map_nested(function: Callable[[Any], Any], nested: Any) -> Any:
    """Apply ``function`` to everything inside the containers that torch's arguments come in."""
    if type(nested) in (tuple, list):
        return type(nested)(map_nested(function, item) for item in nested)
    if isinstance(nested, dict):
        return {key: map_nested(function, item) for key, item in nested.items()}
    if isinstance(nested, slice):
        return slice(*map_nested(function, (nested.start, nested.stop, nested.step)))
    return function(nested)


def with_rank(value: Tensor, rank: int) -> Tensor:
    """Insert axes after ``(rows, draws)``, where broadcasting one draw would have put them."""
    return value[(slice(None), slice(None), *[None] * (rank + 2 - value.dim()))]


def with_shape(value: Tensor, shape: torch.Size) -> Tensor:
    return with_rank(value, len(shape)).expand(*value.shape[:2], *shape)


@dataclass(frozen=True)
class Placeholder:
    """Marks where a varying tensor stood among a call's arguments."""

    position: int


@dataclass(frozen=True)
class Vectorised:
    """A recorded call, replayed under ``vmap``. If it wrote to its first argument, on a copy."""

    function: Callable[..., Any]
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    writes: bool = False
    cost = 4

    def __call__(self, *inputs: Tensor) -> Any:
        lead = [max(value.shape[axis] for value in inputs) for axis in (0, 1)]
        flat = [value.expand(*lead, *value.shape[2:]).flatten(0, 1) for value in inputs]
        result = torch.vmap(self._once)(*flat)
        return map_nested(lambda value: to_working_precision(value).unflatten(0, lead), result)

    def _once(self, *inputs: Tensor) -> Any:
        def fill(item: Any) -> Any:
            value = inputs[item.position] if isinstance(item, Placeholder) else item
            return to_working_precision(value)

        args, kwargs = map_nested(fill, self.arguments)
        if self.writes:
            written = args[0].clone()
            self.function(written, *args[1:], **kwargs)
            return written
        result = self.function(*args, **kwargs)
        return tuple(result) if isinstance(result, tuple | list) else result
