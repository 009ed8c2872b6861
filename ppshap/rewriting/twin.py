"""A model's twin, and what becomes of each call that it makes."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial, reduce
from operator import gt, lt
from types import BuiltinMethodType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np
import pyro
import torch
from torch import Tensor
from torch.nn import Module

from ppshap.obstacles import is_users, package
from ppshap.purity.calls import home, unless_repeatable
from ppshap.rewriting.branches import Branches
from ppshap.rewriting.functions import EQUIVALENTS
from ppshap.rewriting.merging import made_harmless
from ppshap.rewriting.numbers import NoTwin, Number, bare, is_sampled, leaves
from ppshap.rewriting.source import Source
from ppshap.rewriting.steps import as_step, by_ufunc

_WITHOUT_EFFECTS = (abs, bool, enumerate, float, int, len, pow, range, round, sum, tuple, zip)
_ASKING_FOR_TYPES = (isinstance, type, torch.is_tensor, np.isscalar)


class Again(Exception):
    """A function has turned out to need a step of its own, so the twin must start over."""


class Twin(Branches):
    """A Pyro program with the model's sites, and no branch on a sampled value.

    Args:
        explained: The sites that every run must reach.

    Attributes:
        slow: The functions that are called as they are, one draw at a time.
    """

    def __init__(self, model: Callable[[], object], explained: Collection[str]) -> None:
        self._model, self._explained, self._source = model, explained, Source(self)
        self.slow, self._sites = set[CodeType](), 0

    def __call__(self) -> None:
        self.start()
        self.call(self._model)
        self.aliases.check_unchanged()

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(function, partial):
            inner = vars(partial)["func"].__get__(function)  # Pyro's subclass hides it
            return self.call(inner, *function.args, *args, **function.keywords | kwargs)
        if isinstance(function, MethodType) and is_users(function.__func__.__module__):
            return self.call(function.__func__, function.__self__, *args, **kwargs)
        if isinstance(function, FunctionType) and is_users(function.__module__):
            return self._users(function, args, kwargs)
        if is_users(type(function).__module__) and (method := _users_call(function)):
            return self.call(method, *args, **kwargs)
        if isinstance(getattr(function, "__self__", None), Number):
            return function(*args, **kwargs)
        if unless_repeatable(function):
            raise NoTwin
        if function in (pyro.sample, pyro.deterministic):
            return self._site(function, *bare(args), **bare(kwargs))
        if function in (max, min) and not kwargs:
            values = args if len(args) > 1 else args[0]
            return reduce(partial(self._better, gt if function is max else lt), values)
        if isinstance(owner := getattr(function, "__self__", None), Tensor):
            function, args = getattr(Tensor, function.__name__), (owner, *args)
        return self._library(function, args, kwargs)

    def _better(self, beats: Callable[[Any, Any], object], best: object, x: object) -> object:
        return self.either(beats(x, best), lambda: x, lambda: best)

    def _users(self, function: FunctionType, args: tuple, kwargs: dict[str, Any]) -> Any:
        code, sites, may_be_slow = function.__code__, self._sites, not self.conditions
        has_sampled = any(map(is_sampled, leaves((args, kwargs))))
        if code in self.slow and has_sampled:
            return self._step(function, args, kwargs)
        try:
            if not (twin := self._source.twin(function)):
                self.effect()
            return (twin or function)(*args, **kwargs)
        except Again:
            raise
        except Exception:
            if not (may_be_slow and has_sampled and sites == self._sites):
                raise
            self.slow.add(code)
            raise Again from None

    def _step(self, function: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        self.effect()  # on a side that is not taken it might never return
        self.slow.add(getattr(function, "__code__", self._step.__code__))
        return as_step(function, (args, kwargs), self._source.original)

    def _site(
        self, statement: Callable[..., Tensor], name: str, *args: Any, **kwargs: Any
    ) -> Tensor:
        """A site that only some runs reach can be in all, if it is hidden and unobserved."""
        self._sites += 1
        if self.conditions and (name in self._explained or kwargs or len(args) != 1):
            raise NoTwin
        if statement is pyro.deterministic:
            return statement(name, *args, **kwargs)
        if self.conditions:
            args = (made_harmless(args[0], self.path),)
        return statement(name, *args, **kwargs).clone()  # which only the model refers to

    def _library(self, function: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        values, library = leaves((args, kwargs)), package(home(function))
        if any(map(is_sampled, values)):
            if function in _ASKING_FOR_TYPES and not _is_surely_a_tensor(args[0], self):
                raise NoTwin
            with suppress(KeyError, TypeError):  # as for arguments that the equivalent lacks
                return EQUIVALENTS[function](*args, **kwargs)
            if isinstance(function, np.ufunc) and not kwargs:
                return by_ufunc(function, *args)
            if library in ("math", "numpy", "scipy") or function is round:
                return self._step(function, args, kwargs)
        if library not in ("ppshap", "pyro", "torch"):
            if not _has_no_effect(function, kwargs):
                self.effect()
            return function(*args, **kwargs)
        if not (library == "torch" or home(function).startswith("pyro.distributions")):
            self.effect()
            # A handler around a model gets that as an argument.
            args = tuple(partial(self.call, x) if _is_a_model(function, x) else x for x in args)
        tensors = [x for x in bare(values) if isinstance(x, Tensor)]
        versions = [x._version for x in tensors]
        result = function(*bare(args), **bare(kwargs))
        if function is Tensor.detach:  # another name for the same numbers, though no view
            self.aliases.joined(result, *tensors)
        if versions != [x._version for x in tensors] or _runs_users_code(function):
            self.effect()
        return result


def _users_call(instance: object) -> Callable[..., Any] | None:
    """Return the method of the user's that calling ``instance`` comes down to."""
    if not isinstance(instance, Module):
        method = getattr(instance, "__call__", None)  # noqa: B004
    else:
        has_hooks = instance._forward_hooks or instance._forward_pre_hooks
        is_plain = type(instance).__call__ is Module.__call__ and not has_hooks
        method = instance.forward if is_plain else None
    return method if isinstance(method, MethodType) and is_users(method.__module__) else None


def _is_surely_a_tensor(value: object, twin: Twin) -> bool:
    return isinstance(value, Tensor) and value not in twin.aliases


def _is_a_model(function: object, argument: object) -> bool:
    return getattr(function, "__name__", "") == "_context_wrap" and isinstance(
        argument, FunctionType | MethodType | partial
    )


def _runs_users_code(function: object) -> bool:
    return isinstance(function, Module) and any(
        is_users(type(x).__module__) for x in function.modules()
    )


def _has_no_effect(function: Any, kwargs: dict[str, Any]) -> bool:
    if isinstance(function, BuiltinMethodType) and isinstance(function.__self__, dict):
        return function.__name__ == "get"
    is_numerical = home(function) == "math" or (isinstance(function, np.ufunc) and not kwargs)
    return is_numerical or function in (*_WITHOUT_EFFECTS, *_ASKING_FOR_TYPES)
