"""Shapley values straight from their definitions. Nothing here uses ppshap's own logic."""

from functools import cache
from itertools import combinations, permutations
from math import comb

import networkx as nx
import numpy as np
import pandas as pd
import pyro
import torch
from pyro import poutine


def subsets(items):
    return [frozenset(s) for k in range(len(items) + 1) for s in combinations(items, k)]


def shapley(worth, players):
    """Return the values of ``worth(frozenset)``, with players along the first axis."""
    table, n = {s: np.asarray(worth(s), float) for s in subsets(players)}, len(players)
    return np.array(
        [
            sum((table[s | {p}] - table[s]) / comb(n - 1, len(s)) for s in table if p not in s) / n
            for p in players
        ]
    )


def over_orderings(worth, players, orderings):
    """Algorithm 3, for ``{ordering: weight}`` or for equally likely orderings."""
    weights = orderings if isinstance(orderings, dict) else dict.fromkeys(orderings, 1)
    worth, values = cache(worth), dict.fromkeys(players, 0.0)
    for ordering, weight in weights.items():
        for k, player in enumerate(ordering):
            gain = worth(frozenset(ordering[: k + 1])) - worth(frozenset(ordering[:k]))
            values[player] = values[player] + weight * gain
    return np.array(list(values.values())) / sum(weights.values())


def sparsest_orderings(graph, target, features, start=()):
    """Return the orderings that begin with ``start`` and have the fewest dependent arrivals."""

    @cache
    def dependent(node, given):
        return not nx.is_d_separator(graph, {node}, {target}, set(given))

    counts = {
        ordering: sum(dependent(node, frozenset(ordering[:k])) for k, node in enumerate(ordering))
        for ordering in permutations(features)
        if set(ordering[: len(start)]) == set(start)
    }
    fewest = min(counts.values())
    return [ordering for ordering, count in counts.items() if count == fewest]


def blanket_orderings(graph, target, features):
    return sparsest_orderings(graph, target, features, list(nx.all_neighbors(graph, target)))


def causal_orderings(graphs, features):
    """Return the orderings in which, by some graph, no feature precedes an ancestor."""
    ancestors = [{node: nx.ancestors(graph, node) for node in features} for graph in graphs]
    return [
        o
        for o in permutations(features)
        if any(all(above[n].isdisjoint(o[k:]) for k, n in enumerate(o)) for above in ancestors)
    ]


def gaussian_moments(model):
    """Return a linear model's means and covariance, as a Series and a DataFrame."""
    nodes = list(model.noise_std)
    weights = pd.DataFrame(0.0, nodes, nodes)
    for (cause, effect), weight in model.coefficients.items():
        weights.loc[effect, cause] = weight
    total = np.linalg.inv(np.eye(len(nodes)) - weights)
    loadings = total * list(model.noise_std.values())
    means = total @ [model.intercepts[node] for node in nodes]
    return pd.Series(means, nodes), pd.DataFrame(loadings @ loadings.T, nodes, nodes)


def gaussian_worth(model, row, target):
    """Return the function E[target | coalition]."""
    means, covariance = gaussian_moments(model)
    index, sigma = {node: i for i, node in enumerate(means.index)}, covariance.to_numpy()

    def worth(coalition):
        given, gaps = [index[n] for n in coalition], [row[n] - means[n] for n in coalition]
        slopes = np.linalg.solve(sigma[np.ix_(given, given)], sigma[given, index[target]])
        return means[target] + slopes @ gaps

    return worth


def run_under_do(model, row, coalition, target):
    """Return the target's value in one run under stock ``poutine.do``."""
    held = {name: torch.as_tensor(row[name], dtype=torch.float64) for name in coalition}
    trace = poutine.trace(poutine.do(model, data=held)).get_trace()
    return trace.nodes[target]["value"].detach().double().numpy()


def do_shapley(model, row, target, draws=40_000, vectorised=True):
    """Return do-Shapley values and their standard errors, by a loop over all coalitions."""

    def worth(coalition):
        pyro.set_rng_seed(7)  # the same draws for each coalition
        if not vectorised:
            return [run_under_do(model, row, coalition, target) for _ in range(draws)]
        with pyro.plate("draws", draws):
            return np.broadcast_to(run_under_do(model, row, coalition, target), draws)

    gains = shapley(worth, list(row))
    return gains.mean(1), gains.std(1) / draws**0.5


def noise_free(model):
    """Return ``model`` with each site at its mean. A linear model keeps its expectations."""

    class AtMean(poutine.messenger.Messenger):
        def _pyro_sample(self, msg):
            msg["value"] = msg["fn"].mean

    return AtMean()(model)


def linear_do_worth(model, row, target):
    def worth(coalition):
        with poutine.trace() as tracer:
            held = {name: torch.tensor(row[name], dtype=torch.float64) for name in coalition}
            noise_free(poutine.do(model, data=held))()
        return float(tracer.trace.nodes[target]["value"])

    return worth
