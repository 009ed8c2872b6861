"""Taking both sides of a branch on a sampled value, and then merging them.

That equals one side only if a side changes nothing but local names, so all else raises `NoTwin`.
"""

import operator
import sys
from collections.abc import Callable, Collection, Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyro
import torch
from torch import Tensor

from ppshap.rewriting.aliases import Aliases
from ppshap.rewriting.merging import merged
from ppshap.rewriting.numbers import NoTwin, Number, as_tensor, bare, is_sampled, leaves

type _Scope = MutableMapping[str, Any]
_DEEPEST = 32  # branches within branches, as in a recursion that no tensor can end
_OPERATORS = {"Div": "truediv", "Mult": "mul", "BitAnd": "and", "BitOr": "or", "BitXor": "xor"}


class Branches:
    """Rewritten code calls these methods.

    Attributes:
        conditions: What holds of the sides that are running, outermost first.
    """

    def start(self) -> None:
        self.conditions: list[Tensor] = []
        self.aliases, self._snapshots = Aliases(), list[dict[str, Any]]()

    def sides(self, test: object, *names: str) -> Iterator[bool]:
        """Return the sides of an ``if`` to take, which assign to these names."""
        if not is_sampled(test):
            return iter([bool(test)])
        return self._both_sides(_truth(test), sys._getframe(1).f_locals, names)

    def _both_sides(
        self, condition: Tensor, scope: _Scope, names: Collection[str]
    ) -> Iterator[bool]:
        for side in (True, False):
            self._snapshots.append({name: scope[name] for name in names if name in scope})
            if not side:
                scope.update(self._snapshots.pop(-2))
            with self._where(condition if side else ~condition):
                yield side
        for name, first in self._snapshots.pop().items():
            scope[name] = merged(condition, first, scope[name], self.aliases)

    def either(
        self, test: object, first: Callable[[], object], second: Callable[[], object]
    ) -> object:
        if not is_sampled(test):
            return first() if test else second()
        with self._where(condition := _truth(test)):
            a = first()
        with self._where(~condition):
            return merged(condition, a, second(), self.aliases)

    def both(self, test: object, second: Callable[[], object]) -> object:
        return self.either(test, second, lambda: test)

    def any(self, test: object, second: Callable[[], object]) -> object:
        return self.either(test, lambda: test, second)

    def negation(self, test: object) -> object:
        return Number(~_truth(test)) if is_sampled(test) else not test

    def known(self, test: object) -> object:
        """Return a test that only one side can be taken of, as that of a ``while``."""
        if is_sampled(test):
            raise NoTwin
        return test

    def effect(self) -> None:
        if self.conditions:
            raise NoTwin

    def item(self, container: Any, index: Any) -> object:
        if not is_sampled(index) or is_sampled(container):
            return container[bare(index)]
        if not isinstance(container, list | tuple | np.ndarray) or as_tensor(index).dim():
            raise NoTwin
        item = as_tensor(container)[as_tensor(index).long()[None]][0]
        tensors = [x for x in leaves(container) if isinstance(x, Tensor)]
        return self.aliases.joined(item, *tensors) if tensors else Number(item)

    def updated(self, name: str, kind: str, other: object) -> object:
        """Return the result of such as ``name += other``."""
        scope = sys._getframe(1).f_locals
        update = getattr(operator, f"__i{_OPERATORS.get(kind, kind.lower())}__")
        if not isinstance(scope[name], Tensor):
            if isinstance(scope[name], Number) and scope[name].tensor.dim():
                raise NoTwin
            if not isinstance(scope[name], Number | np.generic | int | float | str | tuple):
                self.effect()
            return update(scope[name], other)
        if not (self.conditions or scope[name] in self.aliases):
            return update(scope[name], bare(other))
        # If nothing else refers to the tensor, a copy can take its place unnoticed.
        others, copy = self.aliases.of(scope[name]), scope[name].clone()
        for names in (*self._snapshots, scope):
            if names.get(name) is scope[name]:
                names[name] = copy
        if any(reference() is not None for reference in others):
            raise NoTwin
        return update(copy.clone(), bare(other))

    @contextmanager
    def _where(self, condition: Tensor) -> Iterator[None]:
        if len(self.conditions) == _DEEPEST:
            raise NoTwin
        self.conditions.append(condition)
        try:
            with pyro.validation_enabled(False):  # a side that is not taken may be invalid
                yield
        finally:
            self.conditions.pop()


def _truth(test: object) -> Tensor:
    truth = as_tensor(test).reshape(())
    return truth.clone() if truth.dtype == torch.bool else truth != 0
