"""Exact quantiles of Poisson, binomial and negative binomial counts, seldom by their slow cdfs.

The three are one family, in which ``skew``, the third cumulant over the second, is 1, below it and
above it. A Cornish-Fisher expansion settles most draws, and adding up the first masses most others.
"""

import math
from collections.abc import Callable
from functools import partial

from ppshap.distributions.quantiles import on_vectors
from ppshap.kernel.special import by_scipy
from ppshap.kernel.vectors import Vector

_MASSES = 128  # added up in about the time that a search takes
_MIN_RATIO = -4  # of the recursion's a; below it, rounding errors grow with each mass
_TINY_P = 1e-6  # below this, 1 - p loses too many of p's digits
_MAX_ERROR, _MIN_COUNT = 0.1, 3  # the expansion's error bound holds only within these
_ROUNDING = 1e-6  # how far from a half an expansion must be to round safely
_MAX_COUNT = 2.0**52  # beyond it, float64 cannot bisect whole numbers
type _Cdf = Callable[[Vector, Vector], Vector]  # of the lanes that are wanted, and their counts


@on_vectors()
def poisson_quantile(u: Vector, rate: Vector, z: Vector) -> Vector:
    return _quantile(lambda at, k: by_scipy("pdtr", at, k, rate), u, z, rate, u.number(1))


@on_vectors()
def binomial_quantile(u: Vector, n: Vector, p: Vector, z: Vector) -> Vector:
    def cdf(at: Vector, k: Vector) -> Vector:
        return (k < n).where(_beta_above(at & (k < n), k + 1, n - k, p), 1)

    return _quantile(cdf, u, z, n * p, 1 - 2 * p)


@on_vectors()
def negative_binomial_quantile(u: Vector, n: Vector, p: Vector, z: Vector) -> Vector:
    def cdf(at: Vector, k: Vector) -> Vector:
        return _beta_above(at, k + 1, n, p)

    return _quantile(cdf, u, z, n * p / (1 - p), (1 + p) / (1 - p))


def _beta_above(at: Vector, a: Vector, b: Vector, p: Vector) -> Vector:
    """The mirrored cdf is four times as fast, but 1 - p would round a tiny p away."""
    tiny = p < _TINY_P
    mirrored = by_scipy("betainc", at & ~tiny, b, a, 1 - p)
    return tiny.where(by_scipy("betaincc", at & tiny, a, b, p), mirrored)


def _quantile(cdf: _Cdf, u: Vector, z: Vector, mean: Vector, skew: Vector) -> Vector:
    variance, squared = (mean * (1 + skew) * 0.5).abs(), z * z  # means may be -0.0
    spread = variance.sqrt()
    narrowness = 1 / spread
    second = z * (skew * skew * (squared - 7) * (1 / 144) - (squared - 1) * (1 / 48))
    smooth = mean + spread * z + skew * (squared - 1) * (1 / 6) + second * narrowness
    guess, size = smooth.round(), skew.clamp_min(1)
    # Twice the expansion's next term, which bounds its error wherever this leaves any room.
    error = size * (size * narrowness).square() * (1 / 20 + squared * (1 / 40 + squared * (1 / 80)))
    rounds_safely = (smooth - guess).abs() + error < 0.5 - _ROUNDING
    sure = rounds_safely & (error < _MAX_ERROR) & (guess >= _MIN_COUNT)
    guess = (error < 1).where(guess, mean.round()).clamp_min(0).abs()

    def settle(_: Vector, unsure: Vector, guess: Vector) -> tuple[Vector, Vector]:
        added, count = _from_zero(unsure & (guess < _MASSES), u, mean, skew)
        return unsure & ~unsure, added.where(count, _least_count(cdf, unsure & ~added, u, guess))

    return u.assembly.repeat([~sure & mean.ne(0) & (guess < _MAX_COUNT), guess], settle)[1]


def _from_zero(wanted: Vector, u: Vector, mean: Vector, skew: Vector) -> tuple[Vector, Vector]:
    """Add up masses, each (a + b / k) times the last. Return where that sufficed, and counts."""
    a = (skew - 1) / (skew + 1)
    wanted, first = wanted & (a > _MIN_RATIO), mean * (1 - a)
    mass = a.eq(0).where(-first, first * (-a).log1p() / a).exp()
    left, b = wanted.where(u - mass, 0), first - a

    def add(k: Vector, short: Vector, left: Vector, mass: Vector, count: Vector) -> list[Vector]:
        mass = mass * (a + b * (1 / k))
        count, left = (left > 0).where(k, count), (left > 0).where(left - mass, left)
        return [(left > 0) & (k < 2 * _MASSES), left, mass, count]

    _, left, _, count = u.assembly.repeat([left > 0, left, mass, u.number(0)], add)
    return wanted & (left <= 0), count


def _least_count(cdf: _Cdf, wanted: Vector, u: Vector, guess: Vector) -> Vector:
    """Return the least count whose cdf reaches ``u``, galloping out from a guess."""
    state = [wanted, u.number(-1), wanted.where(math.inf, guess), guess, u.number(1)]
    return u.assembly.repeat(state, partial(_gallop, cdf, u))[2]


def _gallop(cdf: _Cdf, u: Vector, _: Vector, *state: Vector) -> list[Vector]:
    at, below, above, probe, stride = state
    short = cdf(at, probe) < u
    below, above = (at & short).where(probe, below), (at & ~short).where(probe, above)
    middle = ((below + above) * 0.5).floor()
    probe = short.where((probe + stride).clamp_max(middle), (probe - stride).clamp_min(middle))
    return [at & (above - below > 1) & (probe < _MAX_COUNT), below, above, probe, stride * 2]
