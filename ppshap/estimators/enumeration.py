"""Exact values, by visiting every coalition that has weight."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from ppshap.estimators.estimate import Estimate
from ppshap.estimators.game import Game, probes
from ppshap.orderings.stages import Table
from ppshap.payoffs.payoff import Exact
from ppshap.programs.workers import Workers


def enumerate_games(games: Sequence[Game], rows: Tensor, n_jobs: int | None) -> list[Estimate]:
    parts = [rows.split(cast(Exact, game.payoff).task_rows) for game in games]
    tasks = [(i, part) for i, own in enumerate(parts) for part in own]
    results = iter(list(Workers(games, probes, n_jobs).map(_enumerate_part, tasks)))
    by_game = [zip(*(next(results).parts() for _ in own), strict=True) for own in parts]
    return [Estimate(*(torch.cat(field, 2) for field in fields)) for fields in by_game]


def _enumerate_part(games: Sequence[Game], task: tuple[int, Tensor]) -> Estimate:
    game = games[task[0]]
    return enumerate_values(cast(Exact, game.payoff), cast(Table, game.table), task[1])


def enumerate_values(payoff: Exact, table: Table, rows: Tensor) -> Estimate:
    base = payoff.exactly(table.coalitions[:, :1], rows[:1])[0, 0]
    rows, mixing = payoff.spanning(rows)
    values = base.new_zeros(len(rows), len(table.weights), len(base))
    full = torch.zeros_like(values[:, 0])
    width = min(payoff.batch_draws, table.weights.shape[1])
    for coalitions, weights in zip(*(part.split(width, 1) for part in table), strict=True):
        for part in torch.arange(len(rows)).split(max(1, payoff.batch // width)):
            worth = payoff.exactly(coalitions, rows[part])
            values[part] += torch.einsum("pc,rco->rpo", weights, worth - base)
            full[part] = worth[:, -1]
    if mixing is not None:
        values, full = torch.tensordot(mixing, values, 1), base + mixing @ (full - base)
    return Estimate.exact(values, base, full)
