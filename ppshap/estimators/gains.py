"""Unbiased draws of what each player adds, with a fresh coalition for every draw of noise."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from ppshap.estimators.game import Game
from ppshap.noise import REPLICATES, Noise
from ppshap.orderings.stages import Table
from ppshap.payoffs.payoff import Flippable, Pointwise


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


def draw_gains(
    game: Game,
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
    payoff = game.payoff
    if game.table is not None and isinstance(payoff, Pointwise):
        return _reduce(_visit(payoff, game.table, rows, noise, *ends), counted)
    if not (game.orderings.uniform and isinstance(payoff, Flippable)):
        return _reduce(_walk(game, rows, noise, *ends), counted)
    if rough:
        with suppress(ValueError, RuntimeError):
            gains = _reduce(_flip(payoff, rows, noise, torch.float32), counted)
            if gains.sums.isfinite().all():
                return gains
    return _reduce(_flip(payoff, rows, noise, torch.float64), counted)


def float32_suffices(game: Game, rows: Tensor, noise: Noise) -> Tensor:
    """Return the rows in which flips may run in float32, at twice the speed."""
    payoff = game.payoff
    with suppress(ValueError, RuntimeError):
        if game.orderings.uniform and isinstance(payoff, Flippable):
            coalitions = _coalitions(len(payoff.relevant), noise)[0]
            return payoff.float32_suffices(coalitions, rows, noise)
    return torch.zeros(len(rows), dtype=torch.bool)


def by_replicate(draws: Tensor) -> Tensor:
    """Sum ``(..., draws, outputs)`` to ``(..., replicates, outputs)``."""
    return draws.unflatten(-2, (-1, REPLICATES)).sum(-3)


def _reduce(gains: Iterable[Tensor], counted: Tensor) -> Gains:
    """Take in each player's ``(rows, draws, outputs)`` while it is still in the CPU's cache."""
    sums, squares, counts = [], None, {}
    for player, (gain, count) in enumerate(zip(gains, counted.tolist(), strict=True)):
        sums.append(by_replicate(gain))
        squares = gain.square() if squares is None else squares.addcmul_(gain, gain)
        if count:
            counts[player] = gain.sign().abs_().amax(-1).sum(-1).long()
    assert squares is not None
    differences = squares.new_zeros(len(sums), len(squares), dtype=torch.int64)
    for player, count in counts.items():
        differences[player] = count
    return Gains(torch.stack(sums).double(), squares.sum(-1).sqrt_(), differences)


def _flip(payoff: Flippable, rows: Tensor, noise: Noise, dtype: torch.dtype) -> Iterator[Tensor]:
    """Flip each player in or out. Given a uniform share held, the others are its predecessors."""
    relevant = payoff.relevant.tolist()
    coalitions, weights = _coalitions(len(relevant), noise.on(payoff.device))
    draws = payoff.flips(coalitions, rows, noise, dtype)
    here = next(draws).expand(len(rows), noise.draws, -1)
    signs = torch.where(coalitions, -weights, weights)[..., None].to(dtype)
    for matters, sign in zip(relevant, signs, strict=True):
        yield (next(draws) - here).mul_(sign) if matters else torch.zeros_like(here)


def _coalitions(players: int, noise: Noise) -> tuple[Tensor, Tensor]:
    """Return a coalition for each draw, and weights that make the share held count as uniform."""
    # Among many players, the long paths that small coalitions leave open are most of the noise.
    u, power = noise.uniform("share held", 1), 1.3 if players > 12 else 1.0
    coalitions = noise.uniform("arrivals", players) < u**power
    return coalitions.T.contiguous(), power * u[:, 0] ** (power - 1)


def _walk(game: Game, rows: Tensor, noise: Noise, base: Tensor, full: Tensor) -> Tensor:
    """Add the players one by one, in a fresh order for each draw."""
    payoff, draws = game.payoff, torch.arange(noise.draws)
    gains = base.new_zeros(len(payoff.relevant), noise.draws, len(rows), base.shape[-1])
    (players,) = payoff.relevant.nonzero(as_tuple=True)
    if len(players):
        order = players[game.orderings.sample(noise)[players].argsort(0)]
        worth = chain([payoff.start(base, rows, noise)], payoff.along(order, rows, noise), [full])
        for newcomers, (before, after) in zip(order, pairwise(worth), strict=True):
            gains[newcomers, draws] = (after - before).transpose(0, 1)
    gains[~game.adding] = 0
    return gains.transpose(1, 2)


def _visit(
    payoff: Pointwise, table: Table, rows: Tensor, noise: Noise, base: Tensor, full: Tensor
) -> Tensor:
    """Draw every coalition's worth, and weigh them."""
    gains = table.weights[:, -1, None, None, None] * (full - base)
    for coalition, weights in zip(*(part.T[1:-1] for part in table), strict=True):
        worth = payoff.worth(coalition[:, None].expand(-1, noise.draws), rows, noise)
        gains = gains + weights[:, None, None, None] * (worth - base)
    return gains
