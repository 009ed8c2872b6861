"""Importance sampling of noise: some draws are sent where a rare event is, and weighted down."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Tilt:
    """A Gaussian to draw the normal scores of some noise from, in place of the standard one.

    Attributes:
        scores: By name, the means and the standard deviations, ``(2, size)``.
        trials: How many draws it takes to see whether anything happens there.
        row: A row in which its event is rare, if one is known.
        is_guess: Whether it may lead where the model was never meant to go.
        is_blind: Whether it aims at tails as such, and so distorts how heavy they look.
    """

    scores: Mapping[Hashable, Tensor]
    trials: int
    row: int | None = None
    is_guess: bool = True
    is_blind: bool = False


class Tilted(NamedTuple):
    """Draws from a proposal, with each one's tilt, whether that is not blind, and its weight."""

    scores: Tensor
    components: Tensor
    true_tails: Tensor
    weights: Tensor


class Proposal:
    """A mixture of tilts. What is left of ``shares`` is plain noise, which bounds the weights."""

    def __init__(self, tilts: Sequence[Tilt], shares: Tensor) -> None:
        sizes: dict[Hashable, int] = {}
        for name, scores in (item for tilt in tilts for item in tilt.scores.items()):
            sizes[name] = max(sizes.get(name, 0), scores.shape[1])
        self.columns = lay_out(sizes)
        self._is_blind = torch.tensor([*(tilt.is_blind for tilt in tilts), False])
        self.shares = torch.cat([shares, (1 - shares.sum(0, keepdim=True)).clamp(min=0)]).double()
        self._means = torch.zeros(len(self.shares), sum(sizes.values()), dtype=torch.float64)
        self._stds = torch.ones_like(self._means)
        for i, tilt in enumerate(tilts):
            for name, scores in tilt.scores.items():
                at = slice(start := self.columns[name].start, start + scores.shape[1])
                self._means[i, at], self._stds[i, at] = scores

    def tilt(self, choice: Tensor, z: Tensor) -> Tilted:
        """Move standard normal ``(draws, columns)``, by the tilt that ``choice`` picks."""
        which = torch.searchsorted(self.shares.to(z).cumsum(0)[:-1], choice.contiguous())
        z = self._means.to(z)[which] + self._stds.to(z)[which] * z
        return Tilted(z, which, ~self._is_blind.to(z.device)[which], self.weights(z))

    def weights(self, z: Tensor) -> Tensor:
        logs = log_ratio(z, self._means.to(z), self._stds.to(z)) + self.shares.to(z).log()
        return (-logs.logsumexp(-1)).exp()


def log_ratio(z: Tensor, means: Tensor, stds: Tensor) -> Tensor:
    """Return each Gaussian's log density over the standard one's, ``(..., Gaussians)``."""
    precisions = stds**-2
    offsets = (means.square() * precisions / 2 + stds.log()).sum(1)
    return z.square() @ ((1 - precisions) / 2).T + z @ (means * precisions).T - offsets


def lay_out[Name](sizes: Mapping[Name, int]) -> dict[Name, slice]:
    """Return the columns that each name takes, side by side."""
    ends = accumulate(sizes.values())
    return {name: slice(end - n, end) for (name, n), end in zip(sizes.items(), ends, strict=True)}


def combined(tilts: Iterable[Tilt], trials: int) -> Tilt:
    """Return a tilt towards all these events at once."""
    scores: dict[Hashable, Tensor] = {}
    for name, new in (item for tilt in tilts for item in tilt.scores.items()):
        other = scores.get(name, new)
        scores[name] = torch.where(new[0].abs() > other[0].abs(), new, other)
    return Tilt(scores, trials)


# A draw far out in one tail shows its effect at once. Several tails coincide only now and then.
_TAIL_MEAN, _TAIL_STD, _TAIL_TRIALS = 4.0, 0.9, 24
_WIDE_STD, _WIDE_TRIALS = 2.2, 256
_MOST_TAILS, _MOST_WIDENED = 64, 12


def blind_tilts(sizes: Mapping[Hashable, int]) -> list[Tilt]:
    """Return tilts for code that shows no thresholds: each tail alone, and all of them widened.

    Args:
        sizes: The noise, the most influential first.
    """

    def everywhere(size: int, std: float) -> Tensor:
        return torch.tensor([[0.0], [std]], dtype=torch.float64).repeat(1, size)

    tilts = []
    for name, i in [(name, i) for name, size in sizes.items() for i in range(size)][:_MOST_TAILS]:
        for mean in (-_TAIL_MEAN, _TAIL_MEAN):
            scores = everywhere(sizes[name], 1.0)
            scores[0, i], scores[1, i] = mean, _TAIL_STD
            tilts.append(Tilt({name: scores}, _TAIL_TRIALS, is_blind=True))
    if 1 < sum(sizes.values()) <= _MOST_WIDENED:  # in more dimensions its weights would collapse
        tilts.append(
            Tilt(
                {k: everywhere(n, _WIDE_STD) for k, n in sizes.items()}, _WIDE_TRIALS, is_blind=True
            )
        )
    return tilts
