"""Cheaper steps for elementwise arithmetic on floats, which is most of what simulators compute.

Such steps are bound by memory, so each pass saved, by fusing or by writing in place, counts.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ppshap.tapes.tape import Slot, Step, Tape, identity

# Torch leaves these to a library that is 2 to 13 times slower on some processors.
_QUICKER_IN_NUMPY = frozenset(["cos", "exp", "log", "sin", "sqrt", "tanh"])


def float_step(
    tape: Tape, function: Callable[..., Any], operands: tuple[Slot, ...], options: dict[str, Any]
) -> Step:
    """Return the step for an elementwise ``function`` from floats to floats."""
    name = function.__name__
    if name in ("add", "mul") and len(operands) == 2 and not options:
        return _sum(tape, *operands) if name == "add" else _product(tape, *operands)
    if name in _QUICKER_IN_NUMPY and len(operands) == 1 and not options:
        quick = partial(_by_numpy, function, getattr(np, name))
        return Step(quick, operands, {0: partial(quick, in_place=True)})
    in_place = getattr(Tensor, f"{name}_", None)
    overwriting = {0: partial(in_place, **options)} if in_place and "inplace" not in options else {}
    return Step(partial(function, **options) if options else function, operands, overwriting)


def _product(tape: Tape, a: Slot, b: Slot) -> Step:
    if _number(tape, a) is not None:
        a, b = b, a
    if _number(tape, b) == 1:
        return Step(identity, (a,))
    return Step(torch.mul, (a, _wrapped(tape, b)), {0: Tensor.mul_, 1: lambda x, y: y.mul_(x)})


def _sum(tape: Tape, a: Slot, b: Slot) -> Step:
    for term, other in ((b, a), (a, b)):
        step = tape.steps[term]
        if _number(tape, other) == 0:
            return step if step.function is torch.mul else Step(identity, (term,))
    for term, other in ((b, a), (a, b)):
        if tape.steps[term].function is torch.mul:
            weight, factors = _factors(tape, term)
            inputs = (_wrapped(tape, other), *factors)
            if len(factors) == 1:
                add, add_ = (partial(f, alpha=weight) for f in (torch.add, Tensor.add_))
            else:
                add, add_ = (partial(f, value=weight) for f in (torch.addcmul, Tensor.addcmul_))
            return Step(add, inputs, {0: add_}, adds=True)
    inputs = _wrapped(tape, a), _wrapped(tape, b)
    return Step(torch.add, inputs, {0: Tensor.add_, 1: lambda x, y: y.add_(x)}, adds=True)


def _factors(tape: Tape, product: Slot) -> tuple[float, list[Slot]]:
    """Return a product as a number times one or two tensors."""
    a, b = tape.steps[product].inputs
    if (weight := _number(tape, b)) is not None:
        return weight, [a]
    if tape.steps[a].function is torch.mul:
        inner, scale = tape.steps[a].inputs
        if (weight := _number(tape, scale)) is not None:
            return weight, [inner, b]
    return 1.0, [a, b]


def _number(tape: Tape, slot: Slot) -> float | None:
    value = tape.constants.get(slot)
    if isinstance(value, int | float) or (isinstance(value, Tensor) and not value.dim()):
        return float(value)
    return None


def _wrapped(tape: Tape, slot: Slot) -> Slot:
    """Return a number as a tensor, which torch would otherwise make at every call."""
    number = _number(tape, slot)
    return slot if number is None else tape.add_constant(torch.tensor(number, dtype=torch.float64))


def _by_numpy(function: Any, ufunc: np.ufunc, x: Tensor, in_place: bool = False) -> Tensor:
    if x.is_cuda or x.requires_grad:
        return function(x)
    result = x if in_place else torch.empty_like(x)
    with np.errstate(all="ignore"):
        ufunc(x.numpy(), out=result.numpy())
    return result
