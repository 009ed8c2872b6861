"""A call that cannot be rewritten, as one slow step on a tape that is otherwise batched."""

import pickle
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ppshap.distributions.quantiles import from_numpy
from ppshap.obstacles import users_line
from ppshap.rewriting.freezing import Freezer
from ppshap.rewriting.numbers import NoTwin, Number, as_tensor, is_sampled, leaves, widest
from ppshap.tapes.batching import map_nested
from ppshap.tapes.opaque import as_one_step

_NUMBERS = (Tensor, bool, int, float, np.generic, np.ndarray)


def by_ufunc(ufunc: np.ufunc, *args: object) -> Tensor | Number:
    """Such as SciPy's special functions, which take batches as they are."""
    if ufunc.signature or (ufunc.nin, ufunc.nout) != (len(args), 1):
        raise NoTwin
    result = from_numpy(lambda *x: ufunc(*x).astype(float))(*map(as_tensor, args))
    return result if any(isinstance(x, Tensor) for x in args) else Number(result)


@dataclass(frozen=True)
class _Slot:
    """Where an argument or a result lies among the numbers of one draw, and what it is."""

    start: int
    shape: torch.Size
    dtype: torch.dtype = field(compare=False)
    kind: type | None = field(compare=False)

    def read(self, flat: Tensor) -> Tensor:
        return flat[self.start : self.start + self.shape.numel()].reshape(self.shape)

    def plain(self, flat: Tensor) -> object:
        value = self.read(flat).to(self.dtype, copy=True)
        if self.kind is Tensor:
            return value
        return self.kind(value) if self.kind else value.numpy()[()]


def _packed(nested: object, kinds: tuple[type, ...]) -> tuple[Any, Tensor]:
    parts: list[Tensor] = [torch.zeros(0, dtype=torch.float64)]

    def pack(x: object) -> object:
        if not isinstance(x, kinds):
            return x
        tensor, start = as_tensor(x), sum(map(len, parts))
        parts.append(tensor.double().flatten())
        return _Slot(start, tensor.shape, tensor.dtype, Tensor if x is tensor else widest(x))

    return map_nested(pack, nested), torch.cat(parts)


def _in_order(nested: Any) -> Any:
    """Sort every dict, whose order may differ from run to run."""
    if isinstance(nested, dict):
        return {key: _in_order(nested[key]) for key in sorted(nested, key=repr)}
    return type(nested)(map(_in_order, nested)) if type(nested) in (list, tuple) else nested


class _Looped:
    """Calls a function once for each distinct draw of its arguments."""

    def __init__(self, function: Callable[..., Any], arguments: Any) -> None:
        self.__name__, self._line = getattr(function, "__name__", "call"), users_line()
        self._function, self._arguments = function, arguments
        self.results: Any = None

    def __call__(self, batch: Tensor) -> Tensor:
        distinct, which = batch.flatten(0, 1).double().cpu().unique(dim=0, return_inverse=True)
        before = _generators()
        results = [self._once(flat) for flat in distinct]
        if _generators() != before:
            raise self._refusal("is random")
        return torch.stack(results)[which].unflatten(0, batch.shape[:2]).to(batch.device)

    def _once(self, flat: Tensor) -> Tensor:
        def unpack(x: object) -> object:
            if not isinstance(x, _Slot):
                return x.copy() if isinstance(x, np.ndarray) else x
            return x.plain(flat)

        args, kwargs = given = map_nested(unpack, self._arguments)
        before = _packed(given, _NUMBERS)[1]
        results, numbers = _packed(_in_order(self._function(*args, **kwargs)), _NUMBERS)
        self.results = self.results or results
        if results != self.results:
            raise self._refusal("has another form of result")
        if _packed(given, _NUMBERS)[1].numpy().tobytes() != before.numpy().tobytes():
            raise self._refusal("changes its arguments")
        return numbers

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"In some runs {self.__name__} {reason}, so it cannot be a step of its own. Wrap it in "
            f"ppshap.external, or write it in torch. See {self._line}."
        )


def _generators() -> object:
    return pickle.dumps((torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()))


def as_step(
    function: Callable[..., Any], arguments: tuple, original: Callable[[FunctionType], FunctionType]
) -> Any:
    """Call it on ``(args, kwargs)``. ``original`` undoes the rewriting of a function."""
    frozen = Freezer(original)
    slots, flat = _packed(
        map_nested(lambda x: x if is_sampled(x) else frozen(x), arguments), (Tensor, Number)
    )
    numbers = as_one_step(looped := _Looped(frozen(function), slots), flat)
    if not all(isinstance(x, _Slot) for x in leaves(looped.results)):
        raise NoTwin
    return map_nested(
        lambda x: (torch.clone if x.kind is Tensor else Number)(x.read(numbers)), looped.results
    )
