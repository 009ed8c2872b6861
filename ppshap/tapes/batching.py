"""Turning an operation on one draw into the same operation on ``(rows, draws)`` of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ppshap.tapes.precision import to_working_precision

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


# These take the axis to work on next, and so also run on batches if it counts from the end.
_ALONG_AN_AXIS = frozenset(
    """
    all amax amin any cat cumsum flip log_softmax logsumexp mean prod softmax stack sum unsqueeze
    """.split()  # noqa: SIM905
)


def elementwise[F: Callable[..., Any]](function: F) -> F:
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
        direct = self._ignores_leading_axes and not (flat[0].dim() == 1 and self._needs_an_axis)
        result = (self._once if direct else torch.vmap(self._once))(*flat)
        return map_nested(lambda value: to_working_precision(value).unflatten(0, lead), result)

    @cached_property
    def _ignores_leading_axes(self) -> bool:
        """Spot the commonest such calls, since ``vmap`` costs 0.1 ms each time."""
        name, (args, kwargs) = self.function.__name__, self.arguments
        if self.writes or kwargs or len(args) < 2:
            return False
        first, second, *rest = args
        varies = [isinstance(item, Placeholder) for item in args]
        if name in ("linear", "bucketize"):
            return varies[0] and not any(varies[1:])
        if name == "__getitem__" and varies[0]:
            index = second if isinstance(second, tuple) else (second,)
            plain = all(own is None or type(own) is int for own in index[1:])
            return plain and any(own is ... for own in index[:1])
        parts = first if isinstance(first, list | tuple) else [first]
        from_end = name in _ALONG_AN_AXIS and type(second) is int and second < 0 and not rest
        return from_end and all(isinstance(part, Placeholder) for part in parts)

    @property
    def _needs_an_axis(self) -> bool:
        """Torch lets a scalar stand for a last axis, where a batch would give its own."""
        return self.function.__name__ not in ("bucketize", "stack", "unsqueeze", "__getitem__")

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
