"""Quantile functions that torch lacks, as elementwise torch functions."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special
from torch import Tensor
from torch.overrides import wrap_torch_function

from ppshap.kernel.formulas import Formula
from ppshap.kernel.machine import Operation
from ppshap.obstacles import inside_step
from ppshap.tapes.elementwise import elementwise
from ppshap.tapes.precision import to_working_precision

Array = NDArray[np.floating]


def from_numpy(function: Callable[..., Array]) -> Callable[..., Tensor]:
    """Make a function of flat float64 arrays look to a tape like one elementwise operation."""

    @wraps(function)
    def on_tensors(*tensors: Tensor) -> Tensor:
        with torch._C._DisableTorchDispatch(), inside_step.set(True), np.errstate(all="ignore"):
            broadcast = torch.broadcast_tensors(*(x.detach().double() for x in tensors))
            array = function(*(x.flatten().numpy(force=True) for x in broadcast))
            result = torch.tensor(array, device=tensors[0].device).view(broadcast[0].shape)
        return to_working_precision(result)

    return elementwise(wrap_torch_function(lambda *tensors: tensors)(on_tensors))


def on_vectors(*prepared: Operation) -> Callable[[Operation], Callable[..., Tensor]]:
    """Do the same for a quantile on the kernel's vectors. See `Formula`."""

    def declare(operation: Operation) -> Callable[..., Tensor]:
        formula = Formula(operation, (inspect.unwrap(normal_quantile), *prepared))
        function = from_numpy(wraps(operation)(lambda *arrays: formula(*arrays)))
        vars(function)["formula"] = formula
        return function

    return declare


def _on_either(operation: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Do the same for a function that serves tensors and vectors as it stands."""
    function = elementwise(wrap_torch_function(lambda *u: u)(operation))
    vars(function)["formula"] = Formula(operation)
    return function


@_on_either
def normal_quantile(u: Tensor) -> Tensor:
    return (2 * u - 1).erfinv() * 2**0.5


@_on_either
def laplace_quantile(u: Tensor) -> Tensor:
    return (2 * u.minimum(1 - u)).log().copysign(u - 0.5)


def normal_cdf(z: Tensor) -> Tensor:
    """Invert `normal_quantile`, stopping short of 0 and 1."""
    return (torch.erfc(-z / 2**0.5) / 2).clamp(2.0**-53, 1 - 2.0**-53)


@from_numpy
def student_quantile(u: Array, df: Array) -> Array:
    return special.stdtrit(df, u)
