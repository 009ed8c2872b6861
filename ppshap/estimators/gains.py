"""Unbiased draws of what each player adds, with a fresh coalition for every draw of noise."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

from ppshap.estimators.estimate import norm
from ppshap.noise import REPLICATES, Noise
from ppshap.payoffs.payoff import Flippable, Payoff


class Gains(NamedTuple):
    """What one batch of draws comes to.

    Attributes:
        sums: ``(players, rows, replicates, outputs)``.
        sizes: The norm of each draw's gains, ``(rows, draws)``.
        differences: How many gains were not zero, ``(players, rows)``.
    """

    sums: Tensor
    sizes: Tensor
    differences: Tensor


def noise_sizes(payoff: Payoff) -> dict[Hashable, int]:
    return {"share held": 1, "arrivals": len(payoff.relevant), **payoff.noise_sizes}


def draw_gains(
    payoff: Payoff,
    rows: Tensor,
    noise: Noise,
    ends: tuple[Tensor, Tensor],
    counted: Tensor,
    rough: bool,
) -> Gains:
    """Draw one batch, in float32 if ``rough`` and that works.

    Args:
        ends: Draws for the empty and the full coalition.
        counted: The players whose non-zero gains are to be counted.
    """
    if not isinstance(payoff, Flippable):
        return _reduce(_walk(payoff, rows, noise, *ends), counted)
    if rough:
        with suppress(ValueError, RuntimeError):
            return _reduce(_flip(payoff, rows, noise, torch.float32), counted)
    return _reduce(_flip(payoff, rows, noise, torch.float64), counted)


def float32_suffices(payoff: Payoff, rows: Tensor, noise: Noise) -> Tensor:
    """Return the rows in which float32, at twice the speed, adds a bias far below their error."""
    with suppress(ValueError, RuntimeError):
        if isinstance(payoff, Flippable):
            rough, fine = (
                _reduce(_flip(payoff, rows, noise, dtype), torch.zeros_like(payoff.relevant))
                for dtype in (torch.float32, torch.float64)
            )
            bias = norm((rough.sums - fine.sums).mean(2), 0)
            in_range = rough.sizes.sum(1).double().isclose(fine.sizes.sum(1), rtol=0.01, atol=0)
            return in_range & (bias <= 2e-5 * norm(fine.sums.std(2), 0)).all(-1)
    return torch.zeros(len(rows), dtype=torch.bool)


def by_replicate(draws: Tensor) -> Tensor:
    """Sum ``(..., draws, outputs)`` to ``(..., replicates, outputs)``."""
    return draws.unflatten(-2, (-1, REPLICATES)).sum(-3)


def _reduce(gains: Iterable[Tensor], counted: Tensor) -> Gains:
    """Take in each player's ``(rows, draws, outputs)`` while it is still in the CPU's cache."""
    sums, differences, squares = [], [], torch.zeros(())
    for gain, count in zip(gains, counted.tolist(), strict=True):
        sums.append(by_replicate(gain))
        squares = torch.addcmul(squares, gain, gain)
        differences.append(gain.any(-1).sum(-1) if count else torch.zeros(len(gain)).long())
    return Gains(torch.stack(sums).double(), squares.sum(-1).sqrt(), torch.stack(differences))


def _flip(payoff: Flippable, rows: Tensor, noise: Noise, dtype: torch.dtype) -> Iterator[Tensor]:
    """Flip each player in or out. Given a uniform share held, the others are its predecessors."""
    relevant = payoff.relevant.tolist()
    coalitions = (noise.uniform("arrivals", len(relevant)) < noise.uniform("share held", 1)).T
    draws = payoff.flips(coalitions.contiguous(), rows, noise, dtype)
    here = next(draws).expand(len(rows), noise.draws, -1)
    signs = 1 - 2 * coalitions[..., None].to(dtype).contiguous()
    for matters, sign in zip(relevant, signs, strict=True):
        yield (next(draws) - here).mul_(sign) if matters else torch.zeros_like(here)


def _walk(payoff: Payoff, rows: Tensor, noise: Noise, base: Tensor, full: Tensor) -> Tensor:
    """Add the players one by one, in a fresh order for each draw."""
    orderings = noise.uniform("arrivals", len(payoff.relevant)).T.argsort(0)
    gains = base.new_zeros(len(orderings), len(rows), noise.draws, base.shape[-1])
    coalitions, draws = torch.zeros_like(orderings, dtype=torch.bool), torch.arange(noise.draws)
    before = base
    for step, newcomers in enumerate(orderings, 1):
        coalitions[newcomers, draws] = True
        after = full if step == len(orderings) else payoff.worth(coalitions, rows, noise)
        gains[newcomers, :, draws] = (after - before).expand_as(gains[0]).transpose(0, 1)
        before = after
    return gains
