"""A tensor that stands where the model has a number of Python's, or an array of NumPy's."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from ppshap.tapes.batching import map_nested

_ARITHMETIC = ("add", "floordiv", "mod", "mul", "pow", "sub", "truediv")
_LOGIC = ("and", "or", "xor")
_COMPARISONS = ("eq", "ge", "gt", "le", "lt", "ne")


class NoTwin(Exception):
    """The code does what a twin in torch cannot be shown to do alike."""


class Number:
    """Unlike a tensor it never changes in place, and its truths add up to more than 1."""

    __array_ufunc__ = None  # so that an array defers to its operators
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __neg__(self) -> Number:
        return Number(-counted(self))

    def __abs__(self) -> Number:
        return Number(counted(self).abs())

    def __getitem__(self, index: object) -> Number:
        return Number(self.tensor[bare(index)])

    def __len__(self) -> int:
        return len(self.tensor)

    def __iter__(self) -> Iterator[Number]:
        return map(Number, self.tensor.unbind())

    def _leave(self, *_: object, **__: object) -> NoReturn:
        raise NoTwin

    __array__ = __bool__ = __float__ = __format__ = __index__ = __repr__ = _leave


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
        return torch.stack([counted(x).double() for x in value])
    if not isinstance(value, bool | int | float | np.generic | np.ndarray):
        raise NoTwin
    return torch.tensor(np.asarray(value))  # in which a float has 64 bits


def counted(value: object) -> Tensor:
    tensor = as_tensor(value)
    return tensor.long() if tensor.dtype == torch.bool else tensor


def _method(name: str, swapped: bool) -> Callable[[Number, object], object]:
    function = getattr(operator, f"__{name}__")

    def apply(self: Number, other: object) -> object:
        if isinstance(other, list | tuple):  # which a whole number would repeat
            raise NoTwin
        convert = counted if name in _ARITHMETIC else as_tensor
        pair = convert(self), other if isinstance(other, Tensor) else convert(other)
        if name in ("pow", "truediv"):
            pair = pair[0].double(), pair[1]
        result = function(*pair[:: -1 if swapped else 1])
        return result if isinstance(other, Tensor) else Number(result)

    return apply


for _name in (*_ARITHMETIC, *_LOGIC, *_COMPARISONS):
    setattr(Number, f"__{_name}__", _method(_name, swapped=False))
    if _name not in _COMPARISONS:
        setattr(Number, f"__r{_name}__", _method(_name, swapped=True))
