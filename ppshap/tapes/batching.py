"""Turning any call on one draw into the same call on ``(rows, draws)`` of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ppshap.tapes.precision import to_working_precision

# These take the axis to work on next, and so also run on batches if it counts from the end.
_ALONG_AN_AXIS = frozenset(
    "all amax amin any cat cumsum flip log_softmax logsumexp mean prod softmax stack sum".split()  # noqa: SIM905
)


def map_nested(function: Callable[[Any], Any], nested: Any) -> Any:
    """Apply ``function`` to everything inside the containers that torch's arguments come in."""
    if type(nested) in (tuple, list):
        return type(nested)([map_nested(function, item) for item in nested])
    if isinstance(nested, dict):
        return {key: map_nested(function, item) for key, item in nested.items()}
    if isinstance(nested, slice):
        return slice(*map_nested(function, (nested.start, nested.stop, nested.step)))
    return function(nested)


def tensors_in(nested: object) -> Iterator[Tensor]:
    found: list[object] = []
    map_nested(found.append, nested)
    return (item for item in found if isinstance(item, Tensor))


def with_rank(value: Tensor, rank: int) -> Tensor:
    """Insert axes after ``(rows, draws)``, where broadcasting one draw would have put them."""
    return value[(slice(None), slice(None), *[None] * (rank + 2 - value.dim()))]


@dataclass(frozen=True)
class Placeholder:
    """Marks where one of a step's inputs stood among a call's arguments."""

    position: int


@dataclass(frozen=True)
class Vectorised:
    """A recorded call, replayed under ``vmap``. If it wrote to its first argument, on a copy.

    Attributes:
        batched: Which inputs lead with ``(rows, draws)``. The others are constants.
    """

    function: Callable[..., Any]
    batched: tuple[bool, ...]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    writes: bool

    def __call__(self, *inputs: Tensor) -> Any:
        batches = [value for value, batched in zip(inputs, self.batched, strict=True) if batched]
        lead = [max(value.shape[axis] for value in batches) for axis in (0, 1)]
        flat = [
            value.expand(*lead, *value.shape[2:]).flatten(0, 1).contiguous() if batched else value
            for value, batched in zip(inputs, self.batched, strict=True)
        ]
        # Torch lets a scalar stand for a last axis, where a batch would give its own.
        has_axis = flat[0].dim() > 1 or self.function.__name__ in ("bucketize", "stack")
        if self._ignores_leading_axes and has_axis:
            result = self.once(*flat)
        else:
            axes = tuple(0 if batched else None for batched in self.batched)
            result = torch.vmap(self.once, axes)(*flat)
        return map_nested(lambda value: to_working_precision(value).unflatten(0, lead), result)

    @cached_property
    def _ignores_leading_axes(self) -> bool:
        """Spot the commonest such calls, since ``vmap`` costs 0.1 ms each time."""
        name = self.function.__name__
        if self.writes or self.kwargs or len(self.args) < 2:
            return False
        if name in ("linear", "bucketize"):
            return not any(self.batched[1:])
        _, axis, *rest = self.args
        from_end = name in _ALONG_AN_AXIS and type(axis) is int and axis < 0 and not rest
        return from_end and all(self.batched)

    def once(self, *inputs: Tensor) -> Any:
        def fill(item: object) -> object:
            if isinstance(item, Placeholder):
                return to_working_precision(inputs[item.position])
            return item

        args, kwargs = map_nested(fill, (self.args, self.kwargs))
        if self.writes:
            written = args[0].clone()
            self.function(written, *args[1:], **kwargs)
            return written
        result = self.function(*args, **kwargs)
        return tuple(result) if isinstance(result, tuple | list) else result
