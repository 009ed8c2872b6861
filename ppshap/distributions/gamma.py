"""The Gamma quantile as a polynomial in the shape, since SciPy takes 400 ns for each.

With s = 1 / sqrt(shape) and z the normal quantile, log(x / shape) / s is smooth in both. The part
in z is worked out once for each draw, and all the rows share it.
"""

from functools import cache, partial

import numpy as np
from numpy.polynomial import chebyshev, polynomial
from scipy import special

from ppshap.distributions.quantiles import on_vectors
from ppshap.kernel.functions import horner
from ppshap.kernel.special import by_scipy
from ppshap.kernel.vectors import Vector

# Within these, the polynomial is good to 1e-7 of the distribution's spread.
_MAX_Z, _MIN_SHAPE = 3.5, 0.25
_Z_TERMS, _S_TERMS = 32, 24
_TINY = 1e-100  # below it, the cdf's leading term is exact, and its log cannot underflow


def _coefficient(power: int, z: Vector) -> Vector:
    return horner(z * (1 / _MAX_Z), _coefficients()[power])


@on_vectors(*(partial(_coefficient, power) for power in range(_S_TERMS)))
def log_gamma_quantile(u: Vector, shape: Vector, z: Vector, *coefficients: Vector) -> Vector:
    """Return the log, in which the draws of a tiny shape can still be compared."""
    s = shape.rsqrt()
    smooth = shape.log() + s * horner(2 * _MIN_SHAPE**0.5 * s - 1, coefficients)

    def exactly(_: Vector, at: Vector, logs: Vector) -> tuple[Vector, Vector]:
        x = by_scipy("gammaincinv", at, shape, u)
        leading = (u.log() + by_scipy("gammaln", at & (x < _TINY), shape + 1)) / shape
        return at & ~at, at.where((x < _TINY).where(leading, x.log()), logs)

    return u.assembly.repeat([(z.abs() > _MAX_Z) | (shape < _MIN_SHAPE), smooth], exactly)[1]


@cache
def _coefficients() -> list[list[float]]:
    """Return them by powers of the scaled s, and of the scaled z."""
    x, z = chebyshev.chebpts1(_S_TERMS), chebyshev.chebpts1(_Z_TERMS)
    s = (x[:, None] + 1) / (2 * _MIN_SHAPE**0.5)
    values = np.log(special.gammaincinv(s**-2, special.ndtr(_MAX_Z * z)) * s**2) / s
    by_z = chebyshev.chebfit(z, values.T, _Z_TERMS - 1).T
    return [chebyshev.cheb2poly(c).tolist() for c in polynomial.polyfit(x, by_z, _S_TERMS - 1)]
