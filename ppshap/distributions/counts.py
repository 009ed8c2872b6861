"""Exact quantiles of Poisson, binomial and negative binomial counts, seldom by their slow cdfs.

The three are one family, in which ``skew``, the third cumulant over the second, is 1, below it and
above it. A Cornish-Fisher expansion settles most draws, and adding up the first masses most others.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from scipy import special
from torch import Tensor

from ppshap.distributions import quantiles
from ppshap.distributions.quantiles import Array, one_step, patched

_MASSES = 12  # added up before a search takes over
_MIN_RATIO = -4  # of the recursion's a; below it, rounding errors grow with each mass
_TINY_P = 1e-6  # below this, 1 - p loses too many of p's digits
_MAX_ERROR, _MIN_COUNT = 0.1, 3  # the expansion's error bound holds only within these
_ROUNDING = 1e-6  # how far from a half an expansion must be to round safely
_MAX_COUNT = 2.0**52  # beyond it, float64 cannot bisect whole numbers
type _Elementwise = Callable[..., Tensor]


@one_step
def poisson_quantile(u: Tensor, rate: Tensor) -> Tensor:
    return _quantile(special.pdtr, u, rate, u.new_ones(()), rate)


@one_step
def binomial_quantile(u: Tensor, n: Tensor, p: Tensor) -> Tensor:
    def cdf(k: Array, n: Array, p: Array) -> Array:
        return np.where(k < n, _beta_above(k + 1, n - k, p), 1.0)

    return _quantile(cdf, u, n * p, 1 - 2 * p, n, p)


@one_step
def negative_binomial_quantile(u: Tensor, n: Tensor, p: Tensor) -> Tensor:
    def cdf(k: Array, n: Array, p: Array) -> Array:
        return _beta_above(k + 1, n, p)

    return _quantile(cdf, u, n * p / (1 - p), (1 + p) / (1 - p), n, p)


def _beta_above(a: Array, b: Array, p: Array) -> Array:
    """The mirrored cdf is four times as fast, but 1 - p would round a tiny p away."""
    chances, tiny = special.betainc(b, a, 1 - p), p < _TINY_P
    chances[tiny] = special.betaincc(a[tiny], b[tiny], p[tiny])
    return chances


def _quantile(
    cdf: Callable[..., Array], u: Tensor, mean: Tensor, skew: Tensor, *parameters: Tensor
) -> Tensor:
    def search(u: Array, guess: Array, *parameters: Array) -> Array:
        return _least_count(u, guess, lambda k, at: cdf(k, *(x[at] for x in parameters)))

    z, variance = quantiles.normal_quantile(u), (mean * (1 + skew) / 2).abs()  # means may be -0.0
    spread, squared = variance.sqrt(), z * z
    second = (skew.square() * (z * (squared - 7) / 144)).sub_(z * (squared - 1) / 48)
    smooth = mean.addcmul(spread, z).addcmul_(skew, (squared - 1) / 6).addcdiv_(second, spread)
    guess = smooth.round()
    # Twice the expansion's next term, which bounds its error wherever this leaves any room.
    error = (skew.clamp(min=1) ** 3 / variance) * (1 / 20 + squared / 40 + squared**2 / 80)
    rounds_safely = smooth.sub_(guess).abs_().add_(error) < 0.5 - _ROUNDING
    sure = rounds_safely & (error < _MAX_ERROR) & (guess >= _MIN_COUNT)
    guess = torch.where(error < 1, guess, mean.round()).clamp_(min=0).abs_()
    slowly = quantiles.from_numpy(search)
    if guess.numel() > quantiles.FEW:
        slowly = partial(_from_zero, slowly)
        parameters = (mean, skew, *parameters)
    return patched(guess, ~sure, slowly, u, guess, *parameters)


def _from_zero(
    search: _Elementwise, u: Tensor, guess: Tensor, mean: Tensor, skew: Tensor, *rest: Tensor
) -> Tensor:
    """Add up the first masses, each of which is (a + b / k) times the one before."""
    a = (skew - 1) / (skew + 1)
    first = mean * (1 - a)
    mass = torch.where(a == 0, -first, first * (-a).log1p() / a).exp()
    left, count, b = u - mass, torch.zeros_like(u), first - a
    for k in range(1, _MASSES):
        if left.amax() <= 0:
            break
        count += left.sign().clamp_(min=0)
        left -= mass.mul_(a.add(b, alpha=1 / k))
    return patched(count, ~((left <= 0) & (a > _MIN_RATIO)), search, u, guess, *rest)


def _least_count(u: Array, guess: Array, cdf: Callable[[Array, np.ndarray], Array]) -> Array:
    """Return the least count whose cdf reaches ``u``, galloping out from a guess.

    A good guess costs two cdf values, a fifth of the time of SciPy's own quantile functions.
    """
    below, above = np.full_like(u, -1.0), np.where(guess < _MAX_COUNT, np.inf, guess)
    probe, stride = guess.copy(), 1.0
    while len(at := np.flatnonzero((above - below > 1) & (probe < _MAX_COUNT))):
        short = cdf(probe[at], at) < u[at]
        below[at[short]], above[at[~short]] = probe[at[short]], probe[at[~short]]
        middle = np.floor((below[at] + above[at]) / 2)
        up, down = np.minimum(probe[at] + stride, middle), np.maximum(probe[at] - stride, middle)
        probe[at], stride = np.where(short, up, down), 2 * stride
    return above
