"""A tensor that stands where the model has a number of Python's, or an array of NumPy's."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from ppshap.tapes.batching import map_nested

_ARITHMETIC = ("add", "floordiv", "matmul", "mod", "mul", "pow", "sub", "truediv")
_LOGIC = ("and", "or", "xor")
_COMPARISONS = ("eq", "ge", "gt", "le", "lt", "ne")
_KINDS: list[type | None] = [bool, int, float]
_WHOLE = 2.0**53


class NoTwin(Exception):
    """The code does what a twin in torch cannot be shown to do alike."""


class Number:
    """Unlike a tensor it never changes in place. It holds truths, or else float64.

    Attributes:
        kind: Its type in Python, or None if that is NumPy's or depends on the run.
    """

    __array_ufunc__ = None  # so that an array defers to its operators
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, tensor: Tensor, kind: type | None = None) -> None:
        # Python's integers never overflow, and floats are the nearer to that.
        self.tensor, self.kind = tensor if tensor.dtype == torch.bool else tensor.double(), kind

    def __neg__(self) -> Number:
        return Number(-counted(self), widest(self, 0))

    def __abs__(self) -> Number:
        return Number(counted(self).abs(), widest(self, 0))

    def __getitem__(self, index: object) -> Number:
        return Number(self.tensor[bare(index)])

    def __len__(self) -> int:
        return len(self.tensor)

    def __iter__(self) -> Iterator[Number]:
        return map(Number, self.tensor.unbind())

    def sum(self) -> Number:
        return Number(counted(self).sum())

    def _leave(self, *_: object, **__: object) -> NoReturn:
        raise NoTwin

    __array__ = __bool__ = __float__ = __format__ = __index__ = __repr__ = _leave


def widest(*values: object) -> type | None:
    """Return the type that arithmetic on these would have, if they are all Python's."""
    kinds = [x.kind if isinstance(x, Number) else type(x) for x in values]
    return max(kinds, key=_KINDS.index) if all(kind in _KINDS for kind in kinds) else None


def is_sampled(value: object) -> bool:
    """Say whether it may differ between runs. A twin cannot tell a constant tensor from others."""
    return isinstance(value, Tensor | Number)


def leaves(nested: object) -> list[Any]:
    found: list[Any] = []
    map_nested(found.append, nested)
    return found


def bare(nested: Any) -> Any:
    return map_nested(lambda x: x.tensor if isinstance(x, Number) else x, nested)


def as_tensor(value: object) -> Tensor:
    if is_sampled(value):
        return bare(value)
    if isinstance(value, list | tuple):
        return torch.stack([counted(x) for x in value])
    if not isinstance(value, bool | int | float | np.generic | np.ndarray):
        raise NoTwin
    return torch.tensor(np.asarray(value))  # in which a float has 64 bits


def counted(value: object) -> Tensor:
    return as_tensor(value).double()


def _method(name: str, swapped: bool) -> Callable[[Number, object], object]:
    function = getattr(operator, f"__{name}__")

    def apply(self: Number, other: object) -> object:
        if isinstance(other, list | tuple):  # which a whole number would repeat
            raise NoTwin
        a, b = map(as_tensor, (other, self) if swapped else (self, other))
        kind = widest(self, other)
        if name in _ARITHMETIC:
            # Python adds truths as numbers, where NumPy and torch take either of them.
            if a.dtype == b.dtype == torch.bool and not kind:
                raise NoTwin
            a, b = a.double(), b.double()
            kind = widest(self, other, 0.0 if name in ("pow", "truediv") else 0)
        if name == "mod":  # the last digits of a large integer are lost
            a = a.where(a.abs() <= _WHOLE, torch.nan)
        result = function(a, b)
        if name in _COMPARISONS:
            kind = kind and bool
        return result if isinstance(other, Tensor) else Number(result, kind)

    return apply


for _name in (*_ARITHMETIC, *_LOGIC, *_COMPARISONS):
    setattr(Number, f"__{_name}__", _method(_name, swapped=False))
    if _name not in _COMPARISONS:
        setattr(Number, f"__r{_name}__", _method(_name, swapped=True))
