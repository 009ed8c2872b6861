"""Unbiased draws of what each player adds, with a fresh coalition for every draw of noise."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

import torch
from torch import Tensor

from ppshap.estimators.summation import Summation
from ppshap.games.game import Flippable, Flips, Gains, Pointwise, arrived
from ppshap.indices.index import Table
from ppshap.noise import REPLICATES, Noise

ByPlayer = Iterable[tuple[int, Tensor]]


def draw_gains(
    summation: Summation,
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
    game = summation.game
    few, mixing = game.spanning(rows)
    if mixing is not None:
        gains = _reduce(by_player(summation, few, noise, game.ends(few, noise)), noise, counted)
        return Gains(
            torch.einsum("rb,pbko->prko", mixing, gains.sums),
            gains.squares.amax(0).expand(len(rows), -1),
            gains.differences.amax(1, keepdim=True).expand(-1, len(rows)),
            (mixing.square() @ gains.ranges.square()).sqrt(),
        )
    if rough and isinstance(game, Flippable):
        with suppress(ValueError, RuntimeError):
            quick = _at_once(summation, rows, noise, counted, torch.float32)
            gains = quick or _reduce(_rough(summation, game, rows, noise), noise, counted)
            if gains.sums.sum().isfinite():
                return gains
    quick = _at_once(summation, rows, noise, counted, torch.float64)
    return quick or _reduce(by_player(summation, rows, noise, ends), noise, counted)


def _at_once(
    summation: Summation, rows: Tensor, noise: Noise, counted: Tensor, dtype: torch.dtype
) -> Gains | None:
    """Let the game flip the players and add up their gains by itself, if it can."""
    game, total = summation.game, None
    if isinstance(game, Flippable) and summation.index.blocks and summation.table is None:
        for flips in _flips(game, summation.index.blocks, noise):
            if not (gains := game.gains(flips, rows, noise, dtype, bool(counted.any()))):
                return None
            total = Gains(*map(torch.add, total, gains, strict=True)) if total else gains
    return total


def by_player(
    summation: Summation, rows: Tensor, noise: Noise, ends: tuple[Tensor, Tensor]
) -> ByPlayer:
    """Yield each player with its gains, ``(rows, draws, outputs)``."""
    game = summation.game
    if summation.table is not None and isinstance(game, Pointwise):
        return enumerate(_visit(game, summation.table, rows, noise, *ends))
    if summation.index.blocks and isinstance(game, Flippable):
        return _flip(game, summation.index.blocks, rows, noise, torch.float64)
    return _walk(summation, rows, noise, *ends)


def weighted(draws: Tensor, weights: Tensor | None) -> Tensor:
    """Weigh ``(..., draws, outputs)``."""
    return draws if weights is None else draws * weights.to(draws)[:, None]


def float32_suffices(summation: Summation, rows: Tensor, noise: Noise) -> Tensor:
    """Return the rows that may run in float32, at twice the speed."""
    game = summation.game
    with suppress(ValueError, RuntimeError):
        if isinstance(game, Flippable):
            players = len(game.relevant)
            return game.float32_suffices(_coalitions(players, players, noise)[0], rows, noise)
    return torch.zeros(len(rows), dtype=torch.bool)


def by_replicate(draws: Tensor) -> Tensor:
    """Sum ``(..., draws, outputs)`` to ``(..., replicates, outputs)``."""
    return draws.unflatten(-2, (-1, REPLICATES)).sum(-3)


def extent(draws: Tensor) -> Tensor:
    """Return the range of ``(..., draws, outputs)``."""
    return draws.amax(-2) - draws.amin(-2)


def _reduce(gains: ByPlayer, noise: Noise, counted: Tensor) -> Gains:
    """Take in each player's ``(rows, draws, outputs)`` while it is still in the CPU's cache."""
    sums, squares, counts, counting = {}, None, {}, counted.tolist()
    for player, draws in gains:
        sums[player] = by_replicate(gain := weighted(draws, noise.weights))
        squares = draws.square() if squares is None else squares.addcmul_(draws, draws)
        if counting[player]:
            counts[player] = gain.sign().abs_().amax(-1).sum(-1).long(), extent(gain)
    assert squares is not None
    differences = squares.new_zeros(len(sums), len(squares), dtype=torch.int64)
    in_order = torch.stack([sums[player] for player in range(len(sums))]).double()
    ranges = torch.zeros_like(in_order[:, :, 0])
    for player, counted_in in counts.items():
        differences[player], ranges[player] = counted_in
    return Gains(in_order, squares.sum(-1), differences, ranges)


def _rough(summation: Summation, game: Flippable, rows: Tensor, noise: Noise) -> ByPlayer:
    if summation.index.blocks:
        return _flip(game, summation.index.blocks, rows, noise, torch.float32)
    # The ends are drawn afresh, or rounding would pass for a gain.
    order = _order(summation, noise)
    coalitions = arrived(order, len(game.relevant))
    worths = (game.worth(held, rows, noise, torch.float32) for held in coalitions)
    return _steps(summation, order, (worth.expand(len(rows), -1, -1) for worth in worths))


def _flips(game: Flippable, blocks: list[list[int]], noise: Noise) -> Iterator[Flips]:
    """Yield each block's flips. Given a uniform share held, the others precede the player."""
    relevant = game.relevant.tolist()
    earlier = torch.zeros(len(relevant), 1, dtype=torch.bool, device=game.device)
    for block in blocks:
        drawn, scales = _coalitions(len(relevant), len(block), noise.on(game.device))
        coalitions = earlier.repeat(1, noise.draws)
        coalitions[block], earlier[block] = drawn[block], True
        yield Flips(coalitions, [player for player in block if relevant[player]], scales)


def _flip(
    game: Flippable, blocks: list[list[int]], rows: Tensor, noise: Noise, dtype: torch.dtype
) -> ByPlayer:
    for block, flips in zip(blocks, _flips(game, blocks, noise), strict=True):
        draws, scales = game.flipped(flips, rows, noise, dtype), flips.scales.to(dtype)
        here = next(draws).expand(len(rows), noise.draws, -1)
        signs = torch.where(flips.coalitions, -scales, scales)[..., None]
        for player in block:
            matters = game.relevant[player]
            yield player, (next(draws) - here).mul_(signs[player]) if matters else 0 * here


def _coalitions(players: int, contending: int, noise: Noise) -> tuple[Tensor, Tensor]:
    """Return a coalition for each draw, and weights that make the share held count as uniform."""
    # Among many players, the long paths that small coalitions leave open are most of the noise.
    u, power = noise.uniform("share held", 1), 1.3 if contending > 12 else 1.0
    coalitions = noise.uniform("arrivals", players) < u**power
    return coalitions.T.contiguous(), power * u[:, 0] ** (power - 1)


def _walk(summation: Summation, rows: Tensor, noise: Noise, base: Tensor, full: Tensor) -> ByPlayer:
    """Add the players one by one, in a fresh order for each draw."""
    game, order = summation.game, _order(summation, noise)
    first = game.start(base, rows, noise).expand(len(rows), -1, -1)
    between = game.along(order, rows, noise) if len(order) else ()
    return _steps(summation, order, chain([first], between, [full]))


def _order(summation: Summation, noise: Noise) -> Tensor:
    (players,) = summation.game.relevant.nonzero(as_tuple=True)
    return players[summation.index.sample(noise)[players].T.argsort(1).T]


def _steps(summation: Summation, order: Tensor, worths: Iterator[Tensor]) -> ByPlayer:
    """Give each step in worth to the player that arrived."""
    count, before = order.shape[1], next(worths)
    gains = before.new_zeros(len(summation.adding) * count, len(before), before.shape[-1])
    places = (order * count + torch.arange(count)).to(gains.device)
    for place, after in zip(places, worths, strict=False):
        gains.index_copy_(
            0, place, (after - before).transpose(0, 1).expand(count, len(gains[0]), -1)
        )
        before = after
    for player, adds in enumerate(summation.adding.tolist()):
        added = gains[player * count : (player + 1) * count].transpose(0, 1)
        yield player, added if adds else added.zero_()


def _visit(
    game: Pointwise, table: Table, rows: Tensor, noise: Noise, base: Tensor, full: Tensor
) -> Tensor:
    """Draw every coalition's worth, and weigh them."""
    gains = table.weights[:, -1, None, None, None] * (full - base)
    for coalition, weights in zip(*(part.T[1:-1] for part in table), strict=True):
        worth = game.worth(coalition[:, None].expand(-1, noise.draws), rows, noise)
        gains = gains + weights[:, None, None, None] * (worth - base)
    return gains
