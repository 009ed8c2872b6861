"""Unbiased draws of what each player adds, with a fresh coalition for every draw of noise."""

from collections.abc import Hashable
from typing import NamedTuple

import torch
from torch import Tensor

from ppshap.noise import Noise
from ppshap.payoffs.payoff import Flippable, Payoff


class Gains(NamedTuple):
    """One batch of draws. ``players`` is ``(players, rows, draws, outputs)``."""

    players: Tensor
    base: Tensor
    full: Tensor


def noise_sizes(payoff: Payoff) -> dict[Hashable, int]:
    return {"share held": 1, "arrivals": len(payoff.relevant), **payoff.noise_sizes}


def draw_gains(payoff: Payoff, rows: Tensor, noise: Noise) -> Gains:
    base, full = payoff.ends(rows, noise)
    arrivals = noise.uniform("arrivals", len(payoff.relevant)).T
    gains = base.new_zeros(len(arrivals), len(rows), noise.draws, base.shape[-1])
    if isinstance(payoff, Flippable):
        _flip(payoff, arrivals < noise.uniform("share held", 1).T, rows, noise, gains)
    else:
        _walk(payoff, arrivals.argsort(0), rows, noise, gains, base, full)
    return Gains(gains, base, full)


def _flip(payoff: Flippable, coalitions: Tensor, rows: Tensor, noise: Noise, gains: Tensor) -> None:
    """Flip each player in or out. Given a uniform share held, the others are its predecessors."""
    draws = payoff.flips(coalitions, rows, noise)
    here = next(draws).expand_as(gains[0])
    signs = 1 - 2 * coalitions[..., None].to(gains.dtype)
    for player, there in zip(payoff.relevant.nonzero()[:, 0].tolist(), draws, strict=True):
        torch.sub(there, here, out=gains[player]).mul_(signs[player])


def _walk(
    payoff: Payoff,
    orderings: Tensor,
    rows: Tensor,
    noise: Noise,
    gains: Tensor,
    base: Tensor,
    full: Tensor,
) -> None:
    """Add the players one by one, in the order that each column of ``orderings`` gives."""
    coalitions, draws = torch.zeros_like(orderings, dtype=torch.bool), torch.arange(noise.draws)
    before = base
    for step, newcomers in enumerate(orderings, 1):
        coalitions[newcomers, draws] = True
        after = full if step == len(orderings) else payoff.worth(coalitions, rows, noise)
        gains[newcomers, :, draws] = (after - before).expand_as(gains[0]).transpose(0, 1)
        before = after
