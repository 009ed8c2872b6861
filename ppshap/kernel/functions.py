"""Torch's elementwise functions on vectors, to within a few roundings.

Each transcendental one is reduced to a short interval, and there interpolated by a polynomial.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numpy.polynomial import Polynomial, chebyshev
from numpy.typing import NDArray
from scipy import special

from ppshap.kernel.vectors import Operand, Vector

type _Curve = Callable[[NDArray[np.float64]], NDArray[np.float64]]
_LN2 = math.log(2)
_LN2_REST, _PI_REST = 2.3190468138462996e-17, math.sin(math.pi)  # what float64 rounds away
_ERFINV_SHIFT = 12  # with which one polynomial needs the fewest terms
_ERFINV_ENDS = (1 / (_ERFINV_SHIFT + 52 * _LN2), 1 / _ERFINV_SHIFT)


@cache
def _coefficients(curve: _Curve, low: float, high: float, terms: int) -> list[float]:
    """Return them by powers of the distance from the middle."""
    middle, radius = (high + low) / 2, (high - low) / 2
    series = chebyshev.chebinterpolate(lambda t: curve(middle + radius * t), terms - 1)
    return (chebyshev.cheb2poly(series) / radius ** np.arange(terms)).tolist()


def _polynomial(x: Vector, curve: _Curve, ends: tuple[float, float], *terms: int) -> Vector:
    """Return ``curve(x)``, from so many terms in float32 and in float64."""
    coefficients = _coefficients(curve, *ends, terms[x.is_double])
    return horner(x - sum(ends) / 2 if sum(ends) else x, coefficients)


def horner(x: Vector, coefficients: Sequence[Operand]) -> Vector:
    total = x.number(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _series(term: Callable[[int], float]) -> _Curve:
    """A power series keeps the precision that a difference of closed forms would lose."""
    return Polynomial([term(k) for k in range(24)]).__call__


_EXP = _series(lambda k: 1 / math.factorial(k + 2))  # (exp(r) - 1 - r) / r^2
_SIN = _series(lambda k: (-1) ** (k + 1) / math.factorial(2 * k + 3))  # (sin(r) - r) / r^3, of r^2
_ATANH = _series(lambda k: 1 / (2 * k + 3))  # (atanh(s) - s) / s^3, of s^2


def _layout(x: Vector) -> tuple[int, int]:
    """Return the bits of the mantissa, and the bias of the exponent."""
    return (52, 1023) if x.is_double else (23, 127)


def _nearest(x: Vector) -> tuple[Vector, Vector]:
    """Return the nearest whole number, and bits that end in it plus the exponent's bias."""
    mantissa, bias = _layout(x)
    shifted = x + (shift := 1.5 * 2.0**mantissa + bias)
    return shifted - shift, shifted.reinterpreted()


def _less_multiple(x: Vector, count: Vector, unit: float, rest: float) -> Vector:
    """Return ``x - count * (unit + rest)``, of which nothing is lost as it cancels."""
    rounded = unit if x.is_double else float(np.float32(unit))
    return count.intrinsic("fma", -rounded, x) - count * (unit - rounded + rest)


def _power_of_two(bits: Vector) -> Vector:
    return (bits << _layout(bits)[0]).reinterpreted()


def _reduced_exp(x: Vector) -> tuple[Vector, Vector, Vector]:
    """Return ``exp(x) / 2^k - 1``, and `_nearest`'s two forms of ``k``."""
    k, bits = _nearest(x * (1 / _LN2))
    r = _less_multiple(x, k, _LN2, _LN2_REST)
    return r + r * r * _polynomial(r, _EXP, (-_LN2 / 2, _LN2 / 2), 5, 11), k, bits


def exp(x: Vector) -> Vector:
    limit = 1.3 * _LN2 * _layout(x)[1]  # past both overflow and underflow
    excess, k, _ = _reduced_exp(x.clamp(-limit, limit))
    half, bits = _nearest(k * 0.5)
    first, second = _power_of_two(bits), _power_of_two(_nearest(k - half)[1])
    return (excess * first + first) * second


def _moderate_expm1(x: Vector) -> Vector:
    excess, _, bits = _reduced_exp(x)
    return excess * (scale := _power_of_two(bits)) + (scale - 1)


def expm1(x: Vector) -> Vector:
    half = _moderate_expm1((x * 0.5).clamp(-40, _LN2 * (_layout(x)[1] - 1)))
    return half * (half + 2)


def tanh(x: Vector) -> Vector:
    e = _moderate_expm1((x + x).clamp(-40, 40))
    return e / (e + 2)


def log(x: Vector) -> Vector:
    mantissa, bias = _layout(x)
    is_tiny = x < 2.0 ** (1 - bias)
    normal = is_tiny.where(x * 2.0**mantissa, x)
    exponent = (normal * 2**0.5).reinterpreted() >> mantissa
    k = exponent.apply("or", x.number(2.0**mantissa).reinterpreted()).reinterpreted()
    k = k - (2.0**mantissa + bias) - is_tiny.where(mantissa, 0)
    shift = exponent.apply("sub", bias) << mantissa
    m = normal.reinterpreted().apply("sub", shift).reinterpreted()
    s = (m - 1) / (m + 1)
    curve = s + s * (s * s) * _polynomial(s * s, _ATANH, (0, 0.03), 3, 8)
    special_value = x.eq(0).where(-math.inf, (x < 0).where(math.nan, x))
    return ((x > 0) & (x < math.inf)).where(k * _LN2 + (curve + curve), special_value)


def log1p(x: Vector) -> Vector:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    return rounded.log() + lost.isnan().where(0, lost)


def asinh(x: Vector) -> Vector:
    size, inverse = x.abs(), 1 / x.abs()
    is_huge = size > 2.0**60  # where doubling it may overflow
    excess = size / (inverse + (inverse * inverse + 1).sqrt())  # sqrt(1 + x^2) - 1
    return (is_huge.where(size, size + excess).log1p() + is_huge.where(_LN2, 0)).copysign(x)


def _sine(x: Vector, phase: float) -> Vector:
    """Return ``sin(x + phase * pi)``."""
    k, bits = _nearest(x * (1 / math.pi) + phase if phase else x * (1 / math.pi))
    r = _less_multiple(x, k - phase if phase else k, math.pi, _PI_REST)
    value = r + r * (r * r) * _polynomial(r * r, _SIN, (0, math.pi**2 / 4), 4, 9)
    is_even = bits << (x.assembly.bits - 1)  # as a sign bit; the bias is odd
    return -value.clamp(-1, 1).reinterpreted().apply("xor", is_even).reinterpreted()


def _erfinv_over_x(t: NDArray[np.float64]) -> NDArray[np.float64]:
    gap = np.exp(_ERFINV_SHIFT - 1 / t)  # 1 - x^2
    x = np.sqrt(1 - gap)
    return special.erfcinv(gap / (1 + x)) / x


def erfinv(x: Vector) -> Vector:
    t = 1 / (_ERFINV_SHIFT - ((1 - x) * (1 + x)).log())
    curve = _polynomial(t, _erfinv_over_x, _ERFINV_ENDS, 16, 32)
    return x * x.abs().eq(1).where(math.inf, curve)


def power(x: Vector, y: Vector) -> Vector:
    size = (y.eq(0) | x.abs().eq(1)).where(1, (y * x.abs().log()).exp())
    is_whole, is_odd = y.eq(y.floor()), (y * 0.5).ne((y * 0.5).floor())
    negative = (x < 0) & (x > -math.inf)
    return is_whole.where(is_odd.where(size.copysign(x), size), negative.where(math.nan, size))


def softplus(x: Vector, beta: Operand = 1, threshold: Operand = 20) -> Vector:
    return (x * beta > threshold).where(x, (x * beta).exp().log1p() / beta)


def logaddexp(a: Vector, b: Vector) -> Vector:
    return a.maximum(b) + a.eq(b).where(_LN2, (-(a - b).abs()).exp().log1p())


def _intrinsic(name: str) -> Callable[..., Vector]:
    return lambda x, *others: x.intrinsic(name, *others)


# These round as torch does, to the last bit.
EXACT: dict[str, Callable[..., Vector]] = {
    "add": lambda a, b: a.apply("fadd", b),
    "sub": lambda a, b: a.apply("fsub", b),
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "neg": operator.neg,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    **{name: getattr(operator, name) for name in ("ge", "gt", "le", "lt")},
    "eq": lambda a, b: a.compare("oeq", b),
    "ne": lambda a, b: a.compare("une", b),
    "isnan": lambda x: x.ne(x),
    "isfinite": lambda x: x.abs() < math.inf,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_xor": lambda a, b: a.logic("xor", b),
    "logical_not": operator.invert,
    "where": Vector.where,
    "copy": lambda x: x,
    **{name: _intrinsic(name) for name in ("ceil", "copysign", "floor", "sqrt", "trunc")},
    **{name: _intrinsic(name) for name in ("maximum", "minimum")},
    "abs": _intrinsic("fabs"),
    "round": lambda x: x.intrinsic("roundeven"),
    "between": lambda x, low, high: x.maximum(low).minimum(high),
    "clamp": lambda x, low, high: x.clamp_min(low).clamp_max(high),
    "clamp_min": lambda x, low: (x < low).where(low, x),
    "clamp_max": lambda x, high: (x > high).where(high, x),
    "relu": lambda x: x.clamp_min(0),
    "leaky_relu": lambda x, negative_slope=0.01: (x > 0).where(x, x * negative_slope),
    "sign": lambda x: (x > 0) - (x < 0),
}
APPROXIMATE: dict[str, Callable[..., Vector]] = {
    "add": operator.add,
    "sub": operator.sub,
    **{f.__name__: f for f in (asinh, erfinv, exp, expm1, log, log1p, logaddexp, softplus, tanh)},
    "pow": power,
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 0.5),
    "tan": lambda x: x.sin() / x.cos(),
    "log2": lambda x: x.log() * (1 / _LN2),
    "log10": lambda x: x.log() * (1 / math.log(10)),
    "rsqrt": lambda x: 1 / x.sqrt(),
    "sigmoid": lambda x: 1 / (1 + (-x).exp()),
    "logsigmoid": lambda x: x.clamp_max(0) - (-x.abs()).exp().log1p(),
    "logit": lambda x: (x / (1 - x)).log(),
    "silu": lambda x: x / (1 + (-x).exp()),
    "elu": lambda x, alpha=1.0: (x > 0).where(x, x.expm1() * alpha),
    "xlogy": lambda x, y: (x.eq(0) & ~y.isnan()).where(0, x * y.log()),
}
Vector.methods |= EXACT | APPROXIMATE
# These take an instruction or two, so that reading and writing their values would cost more.
CHEAP = frozenset([*EXACT.values(), APPROXIMATE["add"], APPROXIMATE["sub"]])
