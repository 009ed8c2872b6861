"""Moving Gaussians towards rare events, by the cross-entropy method (Rubinstein, 1997)."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ppshap.proposal import log_ratio

_DRAWS, _LEAST_DRAWS, _MOST_DRAWS = 2**13, 2**9, 2**11  # in a round, and for one event
_BEST_SHARE = 1 / 8
_SOME, _ENOUGH = 8, 32  # draws in which the event happens
_ROUNDS = 12
_DEEPEST = 7.0  # in standard deviations: an event of probability 1e-12
_WINDOW_STD, _LEAST_STD = 0.15, 0.85  # only an event with two ends is as narrow as the first
_CLEAR = 4.0  # standard errors, for one dimension among many to stand out


class Gaussian(NamedTuple):
    """Over the normal scores of all the noise."""

    means: Tensor
    stds: Tensor


class Found(NamedTuple):
    """Where an event happens.

    Attributes:
        share: Of the draws there, those in which it does.
        companions: Which events happen with it, and hardly anywhere else.
    """

    gaussian: Gaussian
    share: float
    companions: Tensor


def search(
    margins: Callable[[Tensor, Tensor], Tensor],
    events: Tensor,
    matter: Tensor,
    start: Gaussian,
    generator: torch.Generator,
) -> dict[int, Found]:
    """Return, by position, where each of ``events`` happens, unless it is out of reach.

    Args:
        margins: Maps scores ``(searches, draws, dimensions)``, and the searches' positions in
            ``events``, to ``(searches, draws, all events)``.
        matter: The dimensions that each of ``events`` depends on, ``(events, dimensions)``.
    """
    active, found = dict.fromkeys(range(len(events)), start), {}
    for _ in range(_ROUNDS):
        count = min(max(_DRAWS // len(active), _LEAST_DRAWS), _MOST_DRAWS)
        means, stds = (torch.stack(part)[:, None] for part in zip(*active.values(), strict=True))
        z = means + stds * torch.randn(len(active), count, len(start.means), generator=generator)
        results = margins(z, torch.tensor(list(active)))
        for (i, gaussian), scores, reached in zip(list(active.items()), z, results, strict=True):
            logs = -log_ratio(scores, gaussian.means[None], gaussian.stds[None])[:, 0]
            best, arrived = _best(margin := reached[:, events[i]])
            if best.any():
                active[i] = _fitted(scores[best], logs[best], matter[i])
            if (margin > 0).sum() >= _SOME:  # which stands, unless the search does better
                found[i] = _found(active[i], reached > 0, int(events[i]), logs.softmax(0))
            if arrived or not best.any() or active[i].means.norm() > _DEEPEST:
                del active[i]
        if not active:
            break
    return found


def _found(gaussian: Gaussian, happened: Tensor, event: int, weights: Tensor) -> Found:
    (means, stds), hits, chances = gaussian, happened[:, event], weights @ happened.double()
    companions = happened[hits].all(0) & (chances <= 2 * chances[event])
    # Cover the whole of a one-sided event: the few draws far into it would weigh too much.
    stds = torch.where(stds < _WINDOW_STD, stds, stds.clamp(min=_LEAST_STD))
    return Found(Gaussian(means, stds), float(hits.double().mean()), companions)


def _best(margins: Tensor) -> tuple[Tensor, bool]:
    """Return the draws nearest to the event, and whether it happens in enough of them."""
    if (margins > 0).sum() >= _ENOUGH:
        return margins > 0, True
    return margins > margins.kthvalue(int(len(margins) * (1 - _BEST_SHARE))).values, False


def _fitted(z: Tensor, log_weights: Tensor, matter: Tensor) -> Gaussian:
    """Return a Gaussian for weighted draws, which is standard where they show nothing."""
    weights = log_weights.softmax(0).clamp(max=len(z) ** -0.5 / 2)  # or a few draws would decide
    weights /= weights.sum()
    noise = weights.square().sum()  # the variance of a mean that is truly zero
    means = weights @ z
    stds = (weights @ (z - means).square() / (1 - noise).clamp(min=0.1)).sqrt()
    reshaped = stds.log().abs() > _CLEAR * (noise / 2).sqrt()
    clear = matter & (reshaped | (means.abs() > _CLEAR * noise.sqrt()))
    # A threshold on a long sum moves each term a little. James and Stein's factor keeps that.
    slight = matter & ~clear
    excess = means[slight].square().sum() - noise * (slight.sum() + 2 * (2 * slight.sum()).sqrt())
    factor = (excess / means[slight].square().sum()).nan_to_num().clamp(0, 1).sqrt()
    # Twice as wide as a narrow event, so that its edges get draws too.
    widened = torch.maximum(stds, (2 * stds).clamp(max=1))
    return Gaussian(
        torch.where(clear, means, slight * factor * means),
        torch.where(clear & (stds > 0), widened, 1.0),
    )
