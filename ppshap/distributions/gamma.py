"""The Gamma quantile as a polynomial in the shape, since SciPy takes 400 ns for each.

With s = 1 / sqrt(shape) and z the normal quantile, log(x / shape) / s is smooth in both. The part
in z is worked out once for each draw, and all the rows share it.
"""

from functools import cache

import numpy as np
import torch
from numpy.polynomial import chebyshev, polynomial
from scipy import special
from torch import Tensor

from ppshap.distributions import quantiles
from ppshap.distributions.quantiles import Array, from_numpy, one_step, patched

# Within these, the polynomial is good to 1e-7 of the distribution's spread.
_MAX_Z, _MIN_SHAPE = 3.5, 0.25
_Z_TERMS, _S_TERMS = 32, 24
_TINY = 1e-100  # below it, the cdf's leading term is exact, and its log cannot underflow


@one_step
def log_gamma_quantile(u: Tensor, shape: Tensor) -> Tensor:
    """Return the log, in which the draws of a tiny shape can still be compared."""
    if torch.broadcast_tensors(u, shape)[0].numel() <= quantiles.FEW:
        return _exactly(u, shape)
    z, s = quantiles.normal_quantile(u) / _MAX_Z, shape.rsqrt()
    basis = [torch.ones_like(z), z]
    while len(basis) < _Z_TERMS:
        basis.append(torch.addcmul(-basis[-2], basis[-1], z, value=2))
    *lower, result = torch.tensordot(_coefficients().to(z.device), torch.stack(basis), 1)
    x = 2 * _MIN_SHAPE**0.5 * s - 1
    for coefficient in reversed(lower):
        result = torch.addcmul(coefficient, result, x)
    outside = (z.abs() > 1) | (shape < _MIN_SHAPE)
    return patched(shape.log().addcmul(result, s), outside, _exactly, u, shape)


@from_numpy
def _exactly(u: Array, shape: Array) -> Array:
    x = special.gammaincinv(shape, u)
    return np.where(x < _TINY, (np.log(u) + special.gammaln(shape + 1)) / shape, np.log(x))


@cache
def _coefficients() -> Tensor:
    """Return them by powers of the scaled s, and Chebyshev polynomials of the scaled z."""
    x, z = chebyshev.chebpts1(_S_TERMS), chebyshev.chebpts1(_Z_TERMS)
    s = (x[:, None] + 1) / (2 * _MIN_SHAPE**0.5)
    values = np.log(special.gammaincinv(s**-2, special.ndtr(_MAX_Z * z)) * s**2) / s
    by_z = chebyshev.chebfit(z, values.T, _Z_TERMS - 1).T
    return torch.tensor(polynomial.polyfit(x, by_z, _S_TERMS - 1))
