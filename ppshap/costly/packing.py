"""A function's arguments and results, as the flat vectors that are stored and emulated."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ppshap.costly.identity import digest_of
from ppshap.tapes.batching import map_nested


class Coded(NamedTuple):
    """An argument that the model has as a position among ``labels``, and the function as such."""

    position: Tensor
    labels: Sequence[object]


@dataclass(frozen=True)
class _Part:
    """Where a tensor stood among the arguments."""

    start: int
    shape: tuple[int, ...]
    dtype: str
    labels: Sequence[object] | None

    def of(self, x: np.ndarray) -> Any:
        numbers = x[..., self.start : self.start + math.prod(self.shape)]
        value = numbers.reshape(x.shape[:-1] + self.shape).astype(self.dtype)
        if self.labels is not None:
            return np.array(self.labels, dtype=object)[value.astype(int)]
        return value if value.ndim else value.item()


class Arguments:
    """Those of one call, with their tensors taken out. The rest are the same in every run.

    Attributes:
        digest: Tells apart calls whose vectors mean different things.
    """

    def __init__(self, nested: tuple[tuple[Any, ...], dict[str, Any]]) -> None:
        self._nested, self.digest = nested, digest_of(nested)

    def of(self, x: np.ndarray) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the arguments for one vector, or for ``(runs, numbers)``."""
        return map_nested(lambda a: a.of(x) if isinstance(a, _Part) else a, self._nested)

    def named(self, function: Callable[..., Any], x: np.ndarray) -> dict[str, Any]:
        args, kwargs = self.of(x)
        names = [*parameters(function), *(f"argument {i + 1}" for i in range(len(args)))]
        if any(p.kind is p.VAR_POSITIONAL for p in parameters(function).values()):
            names = names[len(parameters(function)) :]
        return dict(zip(names, args, strict=False)) | kwargs


def pack(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Arguments, list[Tensor]]:
    """Return a call's constant part, and the flat float64 pieces of its vector."""
    pieces: list[Tensor] = []

    def take(item: Any) -> object:
        tensor, labels = item if isinstance(item, Coded) else (item, None)
        if not isinstance(tensor, Tensor):
            return item
        whole = "bool" if tensor.dtype == torch.bool else "int64"
        dtype = "float64" if tensor.is_floating_point() else whole
        part = _Part(sum(map(len, pieces)), tuple(tensor.shape), dtype, labels)
        pieces.append(tensor.double().reshape(-1))
        return part

    return Arguments(map_nested(take, (args, kwargs))), pieces


def parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # some compiled functions do not say
        return {}


class Layout(NamedTuple):
    """What a result is: one "array", or a "tuple" or "mapping" of them with these keys."""

    kind: str
    keys: tuple[str | int, ...]
    shapes: tuple[tuple[int, ...], ...]

    def of(self, y: Tensor) -> Any:
        """Return a flat result in the form that the function gave it."""
        ends = [0, *accumulate(map(math.prod, self.shapes))]
        parts = [y[a:b].reshape(s) for a, b, s in zip(ends, ends[1:], self.shapes, strict=False)]
        if self.kind == "mapping":
            return dict(zip(self.keys, parts, strict=True))
        return tuple(parts) if self.kind == "tuple" else parts[0]

    def __str__(self) -> str:
        shapes = dict(zip(self.keys, self.shapes, strict=True))
        return f"shape {self.shapes[0]}" if self.kind == "array" else f"the shapes {shapes}"


def flattened(result: object, runs: int | None) -> tuple[Layout, np.ndarray]:
    """Return a result as ``(runs, numbers)``. Only a vectorized function's has ``runs``."""
    if isinstance(result, Mapping):
        kind, parts = "mapping", {k if type(k) is int else str(k): v for k, v in result.items()}
        parts = {key: parts[key] for key in sorted(parts, key=str)}  # the order may vary by run
    elif isinstance(result, tuple):
        kind, parts = "tuple", dict(enumerate(result))
    else:
        kind, parts = "array", {0: result}
    arrays = [_numbers(part) for part in parts.values()] or [_numbers(None)]
    if runs is None:
        arrays = [array[None] for array in arrays]
    elif wrong := [array.shape for array in arrays if array.shape[:1] != (runs,)]:
        raise ValueError(
            f"With vectorized=True a result needs a leading axis of {runs} runs, but it has shape "
            f"{wrong[0]}"
        )
    layout = Layout(kind, tuple(parts), tuple(array.shape[1:] for array in arrays))
    return layout, np.hstack([array.reshape(len(array), -1) for array in arrays])


def _numbers(part: object) -> np.ndarray:
    array = part.numpy(force=True) if isinstance(part, Tensor) else np.asanyarray(part)
    if array.dtype.kind not in "biuf":
        raise TypeError(
            "It must return a number, an array, or a mapping or tuple of those, but gave "
            f"{part!r:.60}"
        )
    return np.asarray(np.ma.filled(array.astype(np.float64), np.nan))
