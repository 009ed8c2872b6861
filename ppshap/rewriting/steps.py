"""A call that cannot be rewritten, as one slow step on a tape that is otherwise batched."""

import pickle
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ppshap.distributions.quantiles import from_numpy
from ppshap.obstacles import is_users, package, users_line
from ppshap.purity.calls import home, unless_repeatable
from ppshap.rewriting.numbers import NoTwin, Number, as_tensor, is_sampled, leaves
from ppshap.rewriting.source import nested
from ppshap.tapes.batching import map_nested
from ppshap.tapes.opaque import as_one_step

_DATA = (type(None), bool, int, float, str, range, type, np.generic, np.ndarray)
_DRAWING = frozenset(["bernoulli", "normal", "rand", "randint", "randn", "random", "rvs", "sample"])
_NUMBERS = (Tensor, bool, int, float, np.generic, np.ndarray)


def by_ufunc(ufunc: np.ufunc, *args: object) -> Tensor | Number:
    """Such as SciPy's special functions, which take batches as they are."""
    if ufunc.signature or (ufunc.nin, ufunc.nout) != (len(args), 1):
        raise NoTwin
    result = from_numpy(lambda *x: ufunc(*x).astype(float))(*map(as_tensor, args))
    return result if any(isinstance(x, Tensor) for x in args) else Number(result)


def _frozen(value: Any, original: Callable[[FunctionType], FunctionType], depth: int = 4) -> Any:
    """Return a copy to keep for later calls. No sampled value may be hidden in it."""
    if isinstance(value, FunctionType) and is_users(value.__module__) and depth:
        _check_reach(f := original(value), set())
        parts = [x.cell_contents for x in f.__closure__ or ()], f.__defaults__, f.__kwdefaults__
        cells, defaults, named = map_nested(
            partial(_frozen, original=original, depth=depth - 1), parts
        )
        closure = tuple(map(CellType, cells))
        return FunctionType(f.__code__, f.__globals__, f.__name__, defaults, closure, named)
    if isinstance(value, _DATA):
        return value.copy() if isinstance(value, np.ndarray) else value
    owner = getattr(value, "__self__", value)
    if _may_draw(value) or not (
        isinstance(owner, ModuleType) or package(home(owner)) in ("numpy", "scipy")
    ):
        raise NoTwin
    return value


def _check_reach(function: FunctionType, seen: set[int]) -> None:
    """Look through all that it names, since trial runs may miss a side that draws by chance."""
    names = {name for code in nested(function.__code__) for name in code.co_names}
    pending = [function.__globals__[name] for name in names & function.__globals__.keys()]
    if not _DRAWING.isdisjoint(names):
        raise NoTwin
    modules = set[int]()  # which another function may read by other names
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        if isinstance(value, ModuleType):
            if id(value) not in modules:
                pending += [vars(value)[name] for name in names & vars(value).keys()]
            modules.add(id(value))
            continue
        seen.add(id(value))
        if isinstance(value, FunctionType) and is_users(value.__module__):
            _check_reach(value, seen)
        elif _may_draw(value):
            raise NoTwin


def _may_draw(value: object) -> bool:
    is_unknown = callable(value) and bool(unless_repeatable(value))
    return (
        is_unknown
        or isinstance(value, Iterator)
        or home(value).startswith(("numpy.random", "pyro"))
    )


@dataclass(frozen=True)
class _Slot:
    """Where an argument or a result lies among the numbers of one draw."""

    start: int
    like: Tensor
    is_tensor: bool

    def read(self, flat: Tensor) -> Tensor:
        return flat[self.start : self.start + self.like.numel()].reshape(self.like.shape)


def _packed(nested: object, kinds: tuple[type, ...]) -> tuple[Any, Tensor]:
    parts: list[Tensor] = [torch.zeros(0, dtype=torch.float64)]

    def pack(x: object) -> object:
        if not isinstance(x, kinds):
            return x
        slot = _Slot(
            sum(map(len, parts)), torch.empty_like(tensor := as_tensor(x)), isinstance(x, Tensor)
        )
        parts.append(tensor.double().flatten())
        return slot

    return map_nested(pack, nested), torch.cat(parts)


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
        if len({len(x) for x in results}) > 1 or _generators() != before:
            raise self._refusal("is random, or changes the size of its result")
        return torch.stack(results)[which].unflatten(0, batch.shape[:2]).to(batch.device)

    def _once(self, flat: Tensor) -> Tensor:
        def unpack(x: object) -> object:
            if not isinstance(x, _Slot):
                return x.copy() if isinstance(x, np.ndarray) else x
            value = x.read(flat).to(x.like.dtype, copy=True)
            return value if x.is_tensor else value.numpy() if value.dim() else value.item()

        args, kwargs = given = map_nested(unpack, self._arguments)
        before = _packed(given, _NUMBERS)[1]
        self.results, numbers = _packed(self._function(*args, **kwargs), _NUMBERS)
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
    frozen = partial(_frozen, original=original)
    slots, flat = _packed(
        map_nested(lambda x: x if is_sampled(x) else frozen(x), arguments), (Tensor, Number)
    )
    numbers = as_one_step(looped := _Looped(frozen(function), slots), flat)
    if not all(isinstance(x, _Slot) for x in leaves(looped.results)):
        raise NoTwin
    return map_nested(
        lambda x: x.read(numbers) if x.is_tensor else Number(x.read(numbers)), looped.results
    )
