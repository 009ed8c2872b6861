"""Exact values, by visiting every coalition that has weight."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from ppshap.estimators.summation import Summation, probes
from ppshap.games.estimate import Estimate
from ppshap.games.game import Exact
from ppshap.indices.index import Table
from ppshap.programs.workers import Workers


def enumerate_all(
    summations: Sequence[Summation], rows: Tensor, n_jobs: int | None
) -> list[Estimate]:
    """Return each one's values. A game with a closed form needs no coalitions, nor workers."""
    listed = [summation for summation in summations if not summation.game.closed_form]
    parts = [rows.split(cast(Exact, summation.game).task_rows) for summation in listed]
    tasks = [(i, part) for i, some in enumerate(parts) for part in some]
    results = iter(list(Workers(listed, probes, n_jobs).map(_enumerate_part, tasks)))
    pieces = (zip(*(next(results).parts() for _ in some), strict=True) for some in parts)
    joined = (Estimate(*(torch.cat(field, 2) for field in fields)) for fields in pieces)
    return [solve(rows) if (solve := x.game.closed_form) else next(joined) for x in summations]


def _enumerate_part(summations: Sequence[Summation], task: tuple[int, Tensor]) -> Estimate:
    summation = summations[task[0]]
    return enumerate_values(cast(Exact, summation.game), cast(Table, summation.table), task[1])


def enumerate_values(game: Exact, table: Table, rows: Tensor) -> Estimate:
    base = game.exactly(table.coalitions[:, :1], rows[:1])[0, 0]
    rows, mixing = game.spanning(rows)
    values = base.new_zeros(len(rows), len(table.weights), len(base))
    full = torch.zeros_like(values[:, 0])
    width = min(game.batch_draws, table.weights.shape[1])
    for coalitions, weights in zip(*(part.split(width, 1) for part in table), strict=True):
        for part in torch.arange(len(rows)).split(max(1, game.batch // width)):
            worth = game.exactly(coalitions, rows[part])
            values[part] += torch.einsum("pc,rco->rpo", weights, worth - base)
            full[part] = worth[:, -1]
    if mixing is not None:
        values, full = torch.tensordot(mixing, values, 1), base + mixing @ (full - base)
    return Estimate.exact(values, base, full)
