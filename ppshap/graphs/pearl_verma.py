"""Section 2: the graph that one ordering of the variables gives, and the average over all."""

from collections.abc import Sequence
from itertools import combinations, compress

import networkx as nx
import numpy as np
from scipy import special

from ppshap.graphs.independence import Array
from ppshap.graphs.separation import Dependence, Mask
from ppshap.subsets import all_subsets

_MAX_DRAWS = 2**13  # sets of predecessors, for a standard error below 0.006
_ROUNDING = 1e-9  # what may be left of the weight of an edge that never appears


def ordering_graph(dependence: Dependence, ordering: Sequence[str]) -> nx.DiGraph:
    graph = nx.empty_graph(ordering, nx.DiGraph)
    for i, node in enumerate(ordering):
        needed = dependence.connected(node, ordering[:i], np.ones((1, i), bool))[0]
        graph.add_edges_from((parent, node) for parent in compress(ordering, needed))
    return graph


def edge_frequencies(dependence: Dependence, target: str | None, seed: int) -> nx.Graph:
    """Return how often each edge appears over all orderings, with ``target`` last if given.

    An edge depends on an ordering only through a set of predecessors, so sets are counted instead.
    """
    names = dependence.variables
    absent, variance = np.zeros((2, len(names), len(names)))
    rng = np.random.default_rng(seed)
    for i, node in enumerate(names):
        if target in (None, node):
            others = [j for j in range(len(names)) if j != i]
            given, weights, sampled = _predecessors(len(others), dependence.max_subsets, rng)
            missing = ~dependence.connected(node, [names[j] for j in others], given)
            share = weights @ (missing if target else missing & given)
            absent[i, others] = share
            variance[i, others] = sampled * share * (1 - share) / len(given)
    graph = nx.empty_graph(names)
    for i, j in combinations(range(len(names)), 2):
        weight = 1 - absent[i, j] - absent[j, i]
        if target in (None, names[i], names[j]) and weight > _ROUNDING:
            stderr = (variance[i, j] + variance[j, i]) ** 0.5
            graph.add_edge(names[i], names[j], weight=float(weight), stderr=float(stderr))
    return graph


def _predecessors(count: int, limit: int, rng: np.random.Generator) -> tuple[Mask, Array, bool]:
    """Return the sets that may precede a node, their chances, and whether they are a sample."""
    if 2**count > limit:
        draws = min(limit, _MAX_DRAWS)
        return rng.random((draws, count)) < rng.random((draws, 1)), np.full(draws, 1 / draws), True
    sets = all_subsets(count)
    return sets, 1 / ((count + 1) * special.comb(count, sets.sum(1))), False
