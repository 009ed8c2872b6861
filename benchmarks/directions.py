"""How often ``mechanisms="auto"`` is sure of an edge's direction, and how often wrongly."""

import argparse
from itertools import product

import networkx as nx
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import ppshap
from models.generate import random_dag

SURE = 0.95

# Each takes the standardised sum of a node's parents, Gaussian noise and a generator.
MECHANISMS = {
    "added noise": {
        "saturating": lambda s, e, rng: np.tanh(1.5 * s) + e / 2,
        "square": lambda s, e, rng: s * s + e,
        "uniform": lambda s, e, rng: s + rng.uniform(-1.7, 1.7, len(s)),
        "exponential": lambda s, e, rng: s + rng.exponential(size=len(s)),
    },
    "varying spread": {
        "fan": lambda s, e, rng: s + np.exp(s.clip(-4, 4) / 2) * e,
        "bow tie": lambda s, e, rng: s + (0.3 + abs(s)) * e,
        "slight bow tie": lambda s, e, rng: s + (1 + abs(s) / 2) * e,
        "random slope": lambda s, e, rng: (1 + s) * rng.normal(1, 0.7, len(s)) + 0.3 * e,
    },
    "neither": {
        "count": lambda s, e, rng: rng.poisson((30 + 5 * s).clip(1)),
        "log count": lambda s, e, rng: rng.poisson(np.exp(3 + 0.3 * s.clip(-4, 4))),
        "clipped": lambda s, e, rng: (s + e).clip(0),
        "excess zeros": lambda s, e, rng: (rng.random(len(s)) < 0.7) * (6 + s + e),
        "gamma": lambda s, e, rng: rng.gamma(5, (3 + s).clip(0.1)),
        "squashed": lambda s, e, rng: np.tanh(s + 0.7 * e),
        "share": lambda s, e, rng: rng.beta(4 + 3 * np.tanh(s), 4 - 3 * np.tanh(s)),
    },
}


def simulate(graph, mechanisms, rows, rng):
    table = {}
    for node in nx.topological_sort(graph):
        parents = [rng.choice([-1, 1]) * table[p] / table[p].std() for p in graph.pred[node]]
        total = sum(parents) if parents else rng.normal(size=rows)
        mechanism = mechanisms[rng.integers(len(mechanisms))]
        table[node] = mechanism((total - total.mean()) / total.std(), rng.normal(size=rows), rng)
    return pd.DataFrame(table)[sorted(graph)]


def measure(family, nodes, rows, seeds):
    counts = np.zeros(4)
    for seed in seeds:
        rng = np.random.default_rng([seed, nodes, rows])
        graph = random_dag(rng, nodes, min(1, 2 / (nodes - 1)))
        table = simulate(graph, list(MECHANISMS[family].values()), rows, rng)
        truth = nx.to_numpy_array(graph, list(table)) > 0
        found = ppshap.posterior(table).edge_probabilities.loc[list(table), list(table)].to_numpy()
        right, wrong = (found[truth] > SURE).sum(), (found[truth.T] > SURE).sum()
        absent = ((found + found.T)[~truth & ~truth.T] > SURE).sum() / 2
        counts += [truth.sum(), right, wrong, absent]
    edges, right, wrong, absent = counts
    return (
        f"of {edges:.0f} edges, sure and right {right / edges:.1%}, "
        f"sure and reversed {wrong / edges:.1%}; sure of {absent:.0f} that do not exist"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=1000)
    first = parser.parse_args().first_seed
    with threadpool_limits(1):
        for (nodes, count), rows, family in product(((2, 200), (6, 20)), (300, 3000), MECHANISMS):
            result = measure(family, nodes, rows, range(first, first + count))
            print(f"{nodes} nodes, {rows} rows, {family}: {result}", flush=True)


if __name__ == "__main__":
    main()
