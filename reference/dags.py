"""Posteriors over DAGs straight from their definitions. Nothing here uses ppshap's own logic."""

from functools import cache
from itertools import combinations, product

import numpy as np
from scipy import special, stats


@cache
def all_dags(count):
    """Return every DAG as an adjacency matrix, ``(graphs, causes, effects)``."""
    first, second = np.array(list(combinations(range(count), 2))).T
    states = np.array(list(product(range(3), repeat=len(first))))
    graphs = np.zeros((len(states), count, count), int)
    graphs[:, first, second], graphs[:, second, first] = states == 1, states == 2
    return graphs[~np.linalg.matrix_power(graphs, count).any((1, 2))]


def gaussian_family(scores, node, parents):
    """Return BGe's local score, as the Student density of a conjugate regression."""
    x, rows, freedom = scores[:, list(parents)], len(scores), len(parents) + 3
    shape = (np.eye(rows) + 1 + 2 * x @ x.T) * 0.5 / freedom
    return stats.multivariate_t(shape=shape, df=freedom).logpdf(scores[:, node])


def standardised(table):
    return ((table - table.mean()) / table.std()).to_numpy()


def enumerated_edges(local, count, odds=0.0):
    """Return the edge probabilities, given ``local(node, parents)``."""
    graphs, local = all_dags(count), cache(local)
    scores = [sum(local(j, tuple(np.flatnonzero(g[:, j]))) for j in range(count)) for g in graphs]
    return np.tensordot(special.softmax(scores + odds * graphs.sum((1, 2))), graphs, 1)


def programmed_edges(weights):
    """Return the edge probabilities by Robinson's recursion over sinks (Tian and He, 2009).

    Args:
        weights: The log weight of each node's parents, by bit mask, ``(nodes, 2^nodes)``.
    """
    count, sets = len(weights), np.arange(weights.shape[1])
    has = (sets >> np.arange(count)[:, None]) % 2 > 0
    # One problem without conditions, then one for each edge that must be present.
    weights = np.exp(weights.astype(np.longdouble) - weights.max(1, keepdims=True)) * ~has
    within = np.repeat(weights[..., None], 1 + count**2, -1)
    for position, (cause, effect) in enumerate(product(range(count), repeat=2), 1):
        within[effect, ~has[cause], position] = 0
    for bit in range(count):
        within[:, has[bit]] += within[:, ~has[bit]]
    total = np.zeros_like(within[0])
    total[0] = 1
    for placed in sets:
        terms, sinks = -total[placed][None], np.array([0])
        for node in np.flatnonzero(~has[:, placed]):
            terms = np.vstack([terms, -terms * within[node, placed]])
            sinks = np.append(sinks, sinks | 1 << node)
        total[placed | sinks[1:]] += terms[1:]
    return (total[-1, 1:] / total[-1, 0]).reshape(count, count).astype(float)
