"""Quantile functions that torch lacks, as elementwise torch functions."""

from collections.abc import Callable
from functools import wraps

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special
from torch import Tensor
from torch.overrides import wrap_torch_function

from ppshap.tapes.batching import elementwise

Array = NDArray[np.float64]


def from_numpy(function: Callable[..., Array]) -> Callable[..., Tensor]:
    """Make a NumPy function look to a tape like a single torch operation."""

    @wraps(function)
    def on_tensors(*tensors: Tensor) -> Tensor:
        broadcast = torch.broadcast_tensors(*tensors)
        with np.errstate(all="ignore"):
            result = function(*(t.double().flatten().numpy(force=True) for t in broadcast))
        shaped = torch.tensor(result).view(broadcast[0].shape)
        return shaped.to(broadcast[0].device, torch.get_default_dtype())

    return elementwise(wrap_torch_function(lambda *tensors: tensors)(on_tensors))


@elementwise
@wrap_torch_function(lambda u: (u,))
def normal_quantile(u: Tensor) -> Tensor:
    return (2 * u - 1).erfinv() * 2**0.5


def normal_cdf(z: Tensor) -> Tensor:
    """Invert `normal_quantile`, stopping short of 0 and 1."""
    return (torch.erfc(-z / 2**0.5) / 2).clamp(2.0**-53, 1 - 2.0**-53)


@from_numpy
def gamma_quantile(u: Array, concentration: Array) -> Array:
    return np.maximum(special.gammaincinv(concentration, u), np.finfo(np.float64).tiny)


@from_numpy
def beta_quantile(u: Array, alpha: Array, beta: Array) -> Array:
    limits = np.finfo(np.float64)
    return special.betaincinv(alpha, beta, u).clip(limits.tiny, 1 - limits.epsneg)


@from_numpy
def student_quantile(u: Array, df: Array) -> Array:
    return special.stdtrit(df, u)


@from_numpy
def poisson_quantile(u: Array, rate: Array) -> Array:
    guess = _skewed_normal_quantile(u, rate, rate, 1.0)
    return _least_count(u, guess, lambda k, at: special.pdtr(k, rate[at]))


@from_numpy
def binomial_quantile(u: Array, n: Array, p: Array) -> Array:
    def cdf(k: Array, at: NDArray[np.intp]) -> Array:
        return np.where(k < n[at], special.betainc(n[at] - k, k + 1, 1 - p[at]), 1.0)

    guess = _skewed_normal_quantile(u, n * p, n * p * (1 - p), 1 - 2 * p)
    return _least_count(u, np.minimum(guess, n), cdf)


@from_numpy
def negative_binomial_quantile(u: Array, n: Array, p: Array) -> Array:
    mean = n * p / (1 - p)
    guess = _skewed_normal_quantile(u, mean, mean / (1 - p), (1 + p) / (1 - p))
    return _least_count(u, guess, lambda k, at: special.betainc(n[at], k + 1, 1 - p[at]))


def _skewed_normal_quantile(u: Array, mean: Array, variance: Array, skew: Array | float) -> Array:
    """Guess a count by Cornish-Fisher; ``skew`` is the third cumulant over the second."""
    z = special.ndtri(u)
    return np.maximum(np.rint(mean + np.sqrt(variance) * z + skew * (z * z - 1) / 6), 0)


def _least_count(u: Array, guess: Array, cdf: Callable[[Array, NDArray[np.intp]], Array]) -> Array:
    """Return the least count whose cdf reaches ``u``, galloping out from a guess.

    A good guess costs two cdf values, a fifth of the time of SciPy's own quantile functions.
    """
    below, above = np.full_like(u, -1.0), np.where(guess < 2.0**52, np.inf, guess)
    probe, stride = guess.copy(), 1.0
    while len(at := np.flatnonzero((above - below > 1) & (probe < 2.0**52))):
        short = cdf(probe[at], at) < u[at]
        below[at[short]], above[at[~short]] = probe[at[short]], probe[at[~short]]
        middle = np.floor((below[at] + above[at]) / 2)
        up, down = np.minimum(probe[at] + stride, middle), np.maximum(probe[at] - stride, middle)
        probe[at], stride = np.where(short, up, down), 2 * stride
    return above
