"""Taking both sides of a branch on a sampled value, and then merging them.

That equals one side only if a side changes nothing but local names, so all else raises `NoTwin`.
"""

import operator
import sys
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

import numpy as np
import pyro
import torch
from torch import Tensor

from ppshap.rewriting.aliases import Aliases
from ppshap.rewriting.merging import merged
from ppshap.rewriting.numbers import NoTwin, Number, as_tensor, bare, is_sampled, leaves, widest
from ppshap.tapes.batching import map_nested

type _Turn = tuple[bool | None, dict[str, Any]]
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
        self._released: list[weakref.ref[Tensor]] = []

    def sides(self, test: object, *names: str) -> Iterator[_Turn]:
        """Yield each side of an ``if`` to take, after giving some of its names these values."""
        if not is_sampled(test):
            return iter([(bool(test), {})])
        return self._both_sides(_truth(test), sys._getframe(1).f_locals, names)

    def _both_sides(
        self, condition: Tensor, scope: Mapping[str, Any], names: Collection[str]
    ) -> Iterator[_Turn]:
        for side in (True, False):
            self._snapshots.append({name: scope[name] for name in names if name in scope})
            with self._where(condition if side else ~condition):
                yield side, {} if side else self._snapshots.pop(-2)
        yield (
            None,
            {
                k: merged(condition, x, scope[k], self.aliases)
                for k, x in self._snapshots.pop().items()
            },
        )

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
        return Number(~_truth(test), bool) if is_sampled(test) else not test

    def known(self, test: object) -> object:
        """Return a test that only one side can be taken of, as that of a ``while``."""
        if any(map(is_sampled, leaves(test))):
            raise NoTwin
        return test

    def effect(self) -> None:
        if self.conditions:
            raise NoTwin

    def compared(self, value: object) -> object:
        """Return an operand of ``is``, which can tell a stand-in from what it stands for."""
        if isinstance(value, Number) or (isinstance(value, Tensor) and value in self.aliases):
            raise NoTwin
        return value

    def iterated(self, value: object) -> object:
        """Return what a loop or a call gets, either of which may use up an iterator."""
        if isinstance(value, Iterator):
            self.effect()
        return value

    def item(self, container: Any, index: Any) -> object:
        if not any(map(is_sampled, leaves(index))):
            return container[index]
        index = map_nested(self._position, index)
        if is_sampled(container):
            return container[index]
        if (
            not (isinstance(container, list | tuple | np.ndarray) and is_sampled(index))
            or index.dim()
        ):
            raise NoTwin
        item = as_tensor(container)[index.long()[None]][0]
        if tensors := [x for x in leaves(container) if isinstance(x, Tensor)]:
            return self.aliases.joined(item, *tensors)
        return Number(item, None if item.dim() else widest(*leaves(container), 0))

    def _position(self, index: object) -> object:
        """A side that is not taken may have any index, so it gets the first."""
        if isinstance(index, Number) and index.kind is not bool:
            index = index.tensor if index.tensor.dtype == torch.bool else index.tensor.long()
        if isinstance(index, Tensor) and index.dtype != torch.bool and self.conditions:
            return index.where(self.path, 0)
        return bare(index)

    @property
    def path(self) -> Tensor:
        """Whether a plain run would be here."""
        return reduce(torch.logical_and, self.conditions)

    def released(self, name: str, value: object) -> object:
        """Return a copy for a variable that is about to change, if the twin needs it as it is."""
        if not (isinstance(value, Tensor) and (self.conditions or value in self.aliases)):
            return value
        self._released, copy = self.aliases.of(value), value.clone()
        for snapshot in self._snapshots:
            if snapshot.get(name) is value:
                snapshot[name] = copy
        return copy

    def updater(self, old: object, kind: str) -> Callable[[object], object]:
        """Return such as ``old += ...``. A copy may serve only if nothing else had the tensor."""
        update = getattr(operator, f"__i{_OPERATORS.get(kind, kind.lower())}__")
        others, self._released = self._released, []
        if any(x() is not None for x in others) or (isinstance(old, Number) and old.tensor.dim()):
            raise NoTwin
        if isinstance(old, Tensor):
            return lambda other: update(old.clone() if others else old, bare(other))
        if not isinstance(old, Number | np.generic | int | float | str | tuple):
            self.effect()
        return partial(update, old)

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
