"""Quantile functions that torch lacks, as elementwise torch functions."""

from collections.abc import Callable
from functools import wraps

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special
from torch import Tensor
from torch.overrides import wrap_torch_function

from ppshap.obstacles import inside_step
from ppshap.tapes.elementwise import elementwise
from ppshap.tapes.precision import to_working_precision, working_precision

Array = NDArray[np.float64]
FEW = 512  # up to this many numbers, one call to SciPy is the quickest


def one_step(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Make an elementwise function in float64 look to a tape like a single torch operation."""

    @wraps(function)
    def on_tensors(*tensors: Tensor) -> Tensor:
        with working_precision(), inside_step.set(True), torch._C._DisableTorchDispatch():
            result = function(*(x.detach().double() for x in tensors))
        return to_working_precision(result)

    vars(on_tensors)["cost"] = 100
    return elementwise(wrap_torch_function(lambda *tensors: tensors)(on_tensors))


def from_numpy(function: Callable[..., Array]) -> Callable[..., Tensor]:
    """Do the same for a function of flat arrays."""

    @wraps(function)
    def on_tensors(*tensors: Tensor) -> Tensor:
        broadcast = torch.broadcast_tensors(*tensors)
        with np.errstate(all="ignore"):
            result = function(*(x.flatten().numpy(force=True) for x in broadcast))
        return torch.tensor(result, device=tensors[0].device).view(broadcast[0].shape)

    return one_step(on_tensors)


@elementwise
@wrap_torch_function(lambda u: (u,))
def normal_quantile(u: Tensor) -> Tensor:
    return (2 * u - 1).erfinv() * 2**0.5


@elementwise
@wrap_torch_function(lambda u: (u,))
def laplace_quantile(u: Tensor) -> Tensor:
    return (2 * u.minimum(1 - u)).log().copysign(u - 0.5)


def normal_cdf(z: Tensor) -> Tensor:
    """Invert `normal_quantile`, stopping short of 0 and 1."""
    return (torch.erfc(-z / 2**0.5) / 2).clamp(2.0**-53, 1 - 2.0**-53)


@from_numpy
def student_quantile(u: Array, df: Array) -> Array:
    return special.stdtrit(df, u)


def patched(
    values: Tensor, wrong: Tensor, function: Callable[..., Tensor], *inputs: Tensor
) -> Tensor:
    """Return ``values``, with a slower elementwise ``function`` of ``inputs`` where ``wrong``."""
    at = wrong.expand_as(values).flatten().nonzero()[:, 0]
    if not len(at):
        return values
    spread = [x.expand_as(values) for x in inputs]
    # Taking from a broadcast tensor is slow, and worth it only for a few.
    many = 8 * len(at) > values.numel()
    slow = function(*(x.flatten().index_select(0, at) if many else x.take(at) for x in spread))
    return values.contiguous().put_(at, slow.to(values.dtype))
