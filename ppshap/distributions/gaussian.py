"""Normal scores that are known only to lie in intervals, as those of discrete values are."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.special import ndtr, ndtri

_SWEEPS = 12  # of Gibbs sampling, to forget where it started
_OPEN_UNIT = 1e-300, 1 - 1e-16  # keeps a normal quantile finite
_LEAST_VARIANCE = 1e-12  # left by the others; below it, rounding would show in the values


def determined(correlation: Tensor) -> int | None:
    """Return a member that is constant, or all but determined by the others, if there is one."""
    factor, failure = torch.linalg.cholesky_ex(correlation.nan_to_num())
    pivots = factor.diagonal()[: int(failure) - 1 if failure else None]
    first = [*(pivots.square() < _LEAST_VARIANCE).nonzero()[:, 0].tolist(), len(pivots)][0]
    if first < len(correlation):
        return first
    # Members are conditioned on in every order, and each is tightest when it comes last.
    loose = torch.cholesky_inverse(factor).diagonal() < 1 / _LEAST_VARIANCE
    return None if loose.all() else int((~loose).nonzero()[-1])


def among_held(correlation: Tensor, held: Tensor) -> Tensor:
    """Return a correlation matrix for each of ``(draws, members)``, with only the held ones joined.

    The others get the identity's entries, so that every coalition's matrix has the same size.
    """
    return correlation * (held[:, :, None] & held[:, None]) + (~held).diag_embed()


def truncated_normal(
    mean: Tensor, std: Tensor | float, low: Tensor, high: Tensor, u: Tensor
) -> Tensor:
    a, b = (low - mean) / std, (high - mean) / std
    # The lower tail is where the distribution function keeps its precision.
    sign = torch.where(a > 0, -1.0, 1.0)
    score = sign * ndtri(torch.lerp(ndtr(sign * a), ndtr(sign * b), u).clamp(*_OPEN_UNIT))
    return (mean + std * score).clamp(low, high)


def draw_within(
    precision: Tensor, low: Tensor, high: Tensor, uniform: Callable[[int], Tensor]
) -> Tensor:
    """Draw scores ``(..., members)`` between ``low`` and ``high``, by Gibbs sampling.

    Args:
        precision: Of the scores, ``(..., members, members)``.
        uniform: Maps a sweep to its noise, which broadcasts against the scores.
    """
    (loose,) = (low < high).flatten(0, -2).any(0).nonzero(as_tuple=True)
    scores = torch.zeros_like(low).clamp(low, high)
    for sweep in range(_SWEEPS if len(loose) > 1 else 1):  # one loose score is drawn exactly
        u = uniform(sweep)
        for j in loose.tolist():
            diagonal, bounds = precision[..., j, j], (low[..., j], high[..., j])
            mean = scores[..., j] - (precision[..., j, :] * scores).sum(-1) / diagonal
            scores[..., j] = truncated_normal(mean, diagonal.rsqrt(), *bounds, u[..., j])
    return scores
