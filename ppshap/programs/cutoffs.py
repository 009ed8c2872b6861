"""Rows that lie on one of a model's cut-offs, once float32's rounding is allowed for.

In float32, 0.1 is a little above the float64 0.1. A row with one of them, and a model that compares
it with the other, mean the same number, so the model is shown its own.
"""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ppshap.tapes.elementwise import TESTS
from ppshap.tapes.memory import address
from ppshap.tapes.tape import Slot, Tape

_LARGEST_TABLE = 4096  # larger constants are data or weights, not cut-offs

type Ties = Mapping[float, float]  # values of a feature, and the constant that each means


def is_rounded(values: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Say which are float32 fractions that only approximate the decimals they print as."""
    single = _single(values)
    rounded = (single == values) & (values != values.round())
    rounded[rounded] = single[rounded].astype(str).astype(np.float64) != values[rounded]
    return rounded


def as_numbers(constants: Iterable[object]) -> NDArray[np.float64]:
    """Return the distinct floats in some numbers, arrays and tensors, with either sign."""
    parts = [np.zeros(0)]
    for constant in constants:
        if isinstance(constant, Tensor) and constant.is_floating_point():
            if constant.numel() <= _LARGEST_TABLE and address(constant):
                parts.append(np.array(constant.detach().flatten().tolist()))
        elif isinstance(constant, float | np.floating | np.ndarray):
            array = np.ravel(constant)
            parts += [array] if array.dtype.kind == "f" and len(array) <= _LARGEST_TABLE else []
    numbers = np.concatenate(parts)
    return np.unique([numbers, -numbers])


def has_near(column: Tensor, constants: NDArray[np.float64]) -> bool:
    """Say whether any value is near a constant, in a way that rounding may account for."""
    values = column.double().numpy().ravel()
    near = constants[np.isin(_single(constants), _single(values))]
    return bool(len(near) and is_rounded(np.append(near, values)).any())


def find_ties(name: str, column: Tensor, candidates: Iterable[NDArray[np.float64]]) -> Ties:
    """Return the values that differ from a constant only by that rounding.

    Args:
        candidates: Groups of constants. A value is held against the first that has any near it.
            The very first are those that it is compared with.
    """
    values, ties = np.unique(column.double().numpy()), {}
    for rank, constants in enumerate(candidates):
        is_near = np.isin(_single(values), _single(constants))
        for value in values[is_near]:
            near = constants[_single(constants) == _single(value)]
            rounded = is_rounded(np.append(near, value))
            if rank == 0 and len(near) > 1 and rounded.any():
                raise ValueError(
                    f"{name!r} is {value:g}, and the model compares it with that number both in "
                    "float32 and in float64, which differ. Make both of them the same dtype."
                )
            if value not in near and len(meant := near[rounded[:-1] | rounded[-1]]):
                ties[float(value)] = float(meant[0])
        values = values[~is_near]
    return ties


def constants_met(tape: Tape, slot: Slot, drawn: Collection[Slot]) -> list[NDArray[np.float64]]:
    """Return the constants that a value is compared with, and then all that it meets or comes from.

    Args:
        drawn: The values of sites that have noise of their own, past which no tie survives.
    """
    reached, compared = {slot}, set[Slot]()
    for later, step in enumerate(tape.steps[slot:], slot):
        if later not in drawn and not reached.isdisjoint(step.inputs):
            reached.add(later)
            compared.update(step.inputs if step.op in TESTS else ())
    met = tape.reads(reached) | tape.upstream([slot], set(drawn) - {slot, *tape.steps[slot].inputs})
    return [as_numbers(map(tape.constants.get, slots)) for slots in (compared, met)]


def _single(values: NDArray[np.floating] | np.floating) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        return np.asarray(values, np.float32)


def as_meant(value: Tensor, ties: Ties) -> Tensor:
    for given, meant in ties.items():
        value = torch.where(value == given, meant, value)
    return value
