"""Torch's equivalents of the functions of Python, math and NumPy."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ppshap.rewriting.numbers import NoTwin, Number, as_tensor, counted, leaves, widest

type Function = Callable[..., Any]
# Under these names math and NumPy have the functions that torch has.
_SHARED = """
    acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc exp expm1 floor fmod
    hypot isfinite isnan lgamma log log10 log1p log2 logaddexp maximum minimum pow reciprocal sign
    sin sinh sqrt square tan tanh trunc
    """.split()  # noqa: SIM905


def _floats(function: Function, *args: object) -> Tensor:
    return function(*map(counted, args))


def _scalar(value: object) -> Tensor:
    return counted(value).reshape(())  # which fails, as Python would, on a longer tensor


def _of_math(function: Function, *args: object) -> Number:
    result = _floats(function, *map(_scalar, args))
    return Number(result, bool if result.dtype == torch.bool else float)


def _of_numpy(function: Function, *args: object) -> Tensor | Number:
    """Given a tensor, a ufunc hands its result back as one."""
    result = _floats(function, *args)
    return result if any(isinstance(x, Tensor) for x in args) else Number(result)


def _log(x: object, base: object = None) -> Number:
    logs = [_of_math(torch.log, value) for value in (x, base)[: 1 + (base is not None)]]
    return reduce(lambda a, b: Number(a.tensor / b.tensor, float), logs)


def _whole(function: Function, x: object) -> Number:
    return Number(function(_scalar(x)), int)


def _clip(x: object, low: object, high: object) -> object:
    for function, bound in ((torch.maximum, low), (torch.minimum, high)):
        x = x if bound is None else _of_numpy(function, x, bound)
    return x


def _where(condition: object, a: object, b: object) -> Number:
    return Number(torch.where(as_tensor(condition) != 0, as_tensor(a), as_tensor(b)))


def _reduction(function: Function, x: object) -> Number:
    return Number(function(counted(x)))


def _tensor(function: Function, data: object, **options: Any) -> Tensor:
    """Build a tensor from a list of sampled values, as torch does by reading each."""
    if any(widest(x) is int for x in leaves(data) if isinstance(x, Number)):
        raise NoTwin  # it would be a tensor of integers
    if not isinstance(data, list | tuple):
        return function(as_tensor(data), **options)
    if not all(as_tensor(x).is_floating_point() or isinstance(x, int) for x in leaves(data)):
        raise NoTwin
    return as_tensor(data).to(options.get("dtype") or torch.get_default_dtype())


def _item(x: Tensor) -> Number:
    kind = bool if x.dtype == torch.bool else float if x.is_floating_point() else int
    return Number(x.reshape(()).clone(), kind)


EQUIVALENTS: dict[object, Function] = {
    **{getattr(math, x): partial(_of_math, getattr(torch, x)) for x in _SHARED if hasattr(math, x)},
    **{getattr(np, x): partial(_of_numpy, getattr(torch, x)) for x in _SHARED if hasattr(np, x)},
    **{getattr(math, x): partial(_whole, getattr(torch, x)) for x in ("ceil", "floor", "trunc")},
    **{
        getattr(np, x): partial(_reduction, getattr(torch, x))
        for x in ("max", "mean", "min", "prod", "sum")
    },
    math.log: _log,
    math.fabs: partial(_of_math, torch.abs),
    np.abs: partial(_of_numpy, torch.abs),
    np.clip: _clip,
    np.where: _where,
    np.array: lambda x: Number(as_tensor(x).clone()),
    np.dot: lambda a, b: Number(_floats(torch.matmul, a, b)),
    float: partial(_of_math, torch.clone),
    int: partial(_whole, torch.trunc),
    round: partial(_whole, torch.round),
    bool: lambda x: Number(_scalar(x) != 0, bool),
    Tensor.item: _item,
    torch.tensor: partial(_tensor, torch.clone),
    torch.as_tensor: partial(_tensor, torch.as_tensor),
}
