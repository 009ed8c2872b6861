"""Exact values, by visiting every coalition that has weight."""

import torch
from torch import Tensor

from ppshap.estimators.estimate import Estimate
from ppshap.orderings.stages import Table
from ppshap.payoffs.payoff import Exact


def enumerate_values(payoff: Exact, table: Table, rows: Tensor) -> Estimate:
    base = payoff.exactly(table.coalitions[:, :1], rows[:1])[0, 0]
    values = base.new_zeros(len(rows), len(table.weights), len(base))
    full = torch.zeros_like(values[:, 0])
    width = min(payoff.batch_draws, table.weights.shape[1])
    for coalitions, weights in zip(*(part.split(width, 1) for part in table), strict=True):
        for part in torch.arange(len(rows)).split(max(1, payoff.batch // width)):
            worth = payoff.exactly(coalitions, rows[part])
            values[part] += torch.einsum("pc,rco->rpo", weights, worth - base)
            full[part] = worth[:, -1]
    return Estimate.exact(values, base, full)
