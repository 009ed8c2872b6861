"""Rows that lie on one of a model's cut-offs, once float32's rounding is allowed for.

In float32, 0.1 is a little above the float64 0.1. A row with one of them, and a model that compares
it with the other, mean the same number, so the model is shown its own.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_LARGEST_TABLE = 4096  # larger constants are data or weights, not cut-offs

type Ties = tuple[Tensor, Tensor]  # sorted values of a feature, and the constant that each means


def is_rounded(values: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Say which are float32 fractions that only approximate the decimals they print as."""
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    rounded = (single == values) & (values != values.round())
    rounded[rounded] = single[rounded].astype(str).astype(np.float64) != values[rounded]
    return rounded


def as_numbers(constants: Iterable[object]) -> NDArray[np.float64]:
    """Return the distinct floats in some numbers, arrays and tensors."""
    parts = [np.zeros(0)]
    for constant in constants:
        if isinstance(constant, Tensor) and constant.is_floating_point():
            if constant.numel() <= _LARGEST_TABLE and constant.layout == torch.strided:
                parts.append(np.array(constant.detach().flatten().tolist()))
        elif isinstance(constant, float | np.floating | np.ndarray):
            array = np.ravel(constant)
            parts += [array] if array.dtype.kind == "f" and len(array) <= _LARGEST_TABLE else []
    return np.unique(np.concatenate(parts))


def find_ties(held: Mapping[str, Tensor], constants: NDArray[np.float64]) -> dict[str, Ties]:
    """Return, by feature, the values that differ from a constant only by that rounding."""
    ties = {}
    with np.errstate(over="ignore"):
        keys = constants.astype(np.float32)
        for name, column in held.items():
            values = np.unique(column.double().numpy())
            values = values[np.isin(values.astype(np.float32), keys)]
            pairs = [
                (value, meant)
                for value in values[~np.isin(values, constants[is_rounded(constants)])]
                for meant in _meant(value, constants[keys == np.float32(value)])
            ]
            if pairs:
                sources, targets = torch.tensor(pairs, dtype=torch.float64).T.contiguous()
                ties[name] = sources, targets
    return ties


def _meant(value: float, near: NDArray[np.float64]) -> NDArray[np.float64]:
    rounded = is_rounded(np.append(near, value))
    return near[rounded[:-1] | rounded[-1]][:1]


def as_meant(value: Tensor, ties: Ties | None) -> Tensor:
    for source, target in zip(*(part.tolist() for part in ties or ()), strict=True):
        value = torch.where(value == source, target, value)
    return value
