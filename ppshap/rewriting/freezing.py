"""Copying a function with all that it can read, so that it can be called again after the run."""

import copy
from collections.abc import Callable, Collection, Iterator
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ppshap.obstacles import is_users, package
from ppshap.purity.bytecode import DRAWING, names_in
from ppshap.purity.calls import home, unless_repeatable
from ppshap.rewriting.numbers import NoTwin
from ppshap.tapes.batching import map_nested

_FIXED = (type(None), bool, int, float, str, range, np.generic)


class Freezer:
    """Raises `NoTwin` at a tensor, which may be sampled, and at whatever might draw by chance.

    It goes by the names in the code, since trial runs may miss the side that does.

    Args:
        original: Undoes the rewriting of a function.
    """

    def __init__(self, original: Callable[[FunctionType], FunctionType]) -> None:
        self._original, self._copies = original, dict[int, Any]()

    def __call__(self, value: Any, names: Collection[str] = ()) -> Any:
        return map_nested(lambda x: self._frozen(x, names), value)

    def _frozen(self, value: Any, names: Collection[str]) -> Any:
        if isinstance(value, _FIXED) or id(value) in self._copies:
            return self._copies.get(id(value), value)
        if isinstance(value, np.ndarray):
            return value.copy()
        if isinstance(value, ModuleType):
            return self._module(value, names)
        if isinstance(value, FunctionType) and is_users(value.__module__):
            return self._function(value)
        if isinstance(value, MethodType) and is_users(value.__module__):
            return MethodType(self(value.__func__), self(value.__self__))
        if isinstance(value, type) and is_users(value.__module__):
            return self._class(value)
        if is_users(type(value).__module__) and hasattr(value, "__dict__"):
            self._class(type(value))
            frozen = self._copies[id(value)] = copy.copy(value)
            vars(frozen).update(self(vars(value)))
            return frozen
        if _may_draw(value) or not _holds_no_tensor(value):
            raise NoTwin
        return value

    def _function(self, function: FunctionType) -> FunctionType:
        f = self._original(function)
        names = set(names_in(f.__code__))
        if names & DRAWING:
            raise NoTwin
        scope, cells = dict(f.__globals__), tuple(CellType() for _ in f.__code__.co_freevars)
        frozen = self._copies[id(function)] = FunctionType(
            f.__code__, scope, f.__name__, None, cells
        )
        scope |= {name: self(scope[name], names) for name in names & scope.keys()}
        for cell, old in zip(cells, f.__closure__ or (), strict=True):
            cell.cell_contents = self(old.cell_contents, names)
        frozen.__defaults__, frozen.__kwdefaults__ = self((f.__defaults__, f.__kwdefaults__))
        return frozen

    def _class(self, cls: type) -> type:
        """A class is looked through, but not copied."""
        self._copies[id(cls)] = cls
        for base in (base for base in cls.__mro__ if is_users(base.__module__)):
            self([x for name, x in vars(base).items() if _is_written_method(name, x)])
        return cls

    def _module(self, module: ModuleType, names: Collection[str]) -> ModuleType:
        for x in (vars(module)[name] for name in vars(module).keys() & names):
            if not isinstance(x, ModuleType):
                self(x, names)
            elif x.__name__.startswith(f"{module.__name__}."):
                self._module(x, names)
        return module


def _is_written_method(name: str, member: object) -> bool:
    return isinstance(member, FunctionType) and (name == "__call__" or not name.startswith("__"))


def _may_draw(value: object) -> bool:
    is_unknown = callable(value) and bool(unless_repeatable(value))
    is_random = home(value).startswith(("numpy.random", "pyro"))
    return is_unknown or is_random or isinstance(value, Iterator)


def _holds_no_tensor(value: object) -> bool:
    owner = getattr(value, "__self__", value)
    is_code = isinstance(owner, FunctionType | ModuleType | type | None)
    return is_code or package(home(owner)) in ("numpy", "scipy")
