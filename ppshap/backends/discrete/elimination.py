"""Exact sums over discrete networks, for many pieces of evidence at once."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import networkx as nx
import torch
from torch import Tensor


class Factor(NamedTuple):
    """A table with one axis for each variable, in ascending order, then one for the cases."""

    variables: tuple[int, ...]
    table: Tensor


def elimination_order(factors: Sequence[Factor], kept: int) -> tuple[list[int], int]:
    """Return a cheap order in which to sum out all variables but one, and its largest table."""
    graph, sizes = nx.Graph(), dict[int, int]()
    for variables, table in factors:
        graph.add_nodes_from(variables)
        graph.add_edges_from(combinations(variables, 2))
        sizes.update(zip(variables, table.shape, strict=False))
    order, largest = [], 1

    def cost(variable: int) -> int:
        return math.prod(sizes[other] for other in [variable, *graph[variable]])

    while len(graph) > 1:
        order.append(variable := min((v for v in graph if v != kept), key=cost))
        largest = max(largest, cost(variable))
        graph.add_edges_from(combinations(graph[variable], 2))
        graph.remove_node(variable)
    return order, largest


def eliminate(factors: Sequence[Factor], order: Sequence[int]) -> Tensor:
    """Return the product of ``factors`` summed over ``order``, up to a constant for each case."""
    for variable in order:
        variables, table = _product([f for f in factors if variable in f.variables])
        table = table.sum(variables.index(variable))
        # Long products of probabilities would underflow.
        scale = table.reshape(-1, table.shape[-1]).abs().amax(0)
        others = tuple(v for v in variables if v != variable)
        message = Factor(others, table / (scale + (scale == 0)))
        factors = [*(f for f in factors if variable not in f.variables), message]
    return _product(factors).table


def _product(factors: Sequence[Factor]) -> Factor:
    variables = tuple(sorted({variable for factor in factors for variable in factor.variables}))
    product = torch.ones((), dtype=torch.float64)
    for scope, table in sorted(factors, key=lambda factor: factor.table.numel()):
        product = product * table[tuple(slice(None) if v in scope else None for v in variables)]
    return Factor(variables, product)
