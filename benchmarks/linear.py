"""Exact values of large linear models, and of the gene network ECOLI70."""

import time

import numpy as np
import pandas as pd
import torch

import ppshap
from models.networks import gaussian_network


def random_model(nodes, parents_of, rng):
    coefficients = {}
    for node in range(1, nodes):
        parents = parents_of(node)
        weights = rng.uniform(0.5, 1, len(parents)) * rng.choice([-1, 1], len(parents))
        weights /= np.sqrt(len(parents))
        coefficients |= {(int(p), node): w for p, w in zip(parents, weights, strict=True)}
    # Every node is an ancestor of the target, so that none is skipped.
    coefficients |= {(node, nodes): rng.normal() for node in range(nodes)}
    return ppshap.LinearSEM(coefficients, dict.fromkeys(range(nodes + 1), 1.0))


def timed(model, rows, target):
    start = time.perf_counter()
    explanation = ppshap.explain(model, rows, target=target)
    return explanation, time.perf_counter() - start


def ecoli_error(model, row, target, explanation, rng, orderings=20_000):
    """Return the largest gap from permutation sampling in NumPy, in its standard errors."""
    features = list(row.index)
    arrival = dict(zip(features, rng.random((45, orderings)).argsort(0), strict=True))
    weights = model.coefficients
    steps, means = np.arange(46)[:, None], {}
    for node in model.nodes:
        terms = (weights[parent, node] * means[parent] for parent in model.graph.pred[node])
        mean = model.intercepts[node] + sum(terms)
        means[node] = mean if node == target else np.where(arrival[node] < steps, row[node], mean)
    gains = np.diff(np.broadcast_to(means[target], (46, orderings)), axis=0)
    gains = np.take_along_axis(gains, np.stack(list(arrival.values())), 0)
    error = gains.std(1) / orderings**0.5 + 1e-12
    return (abs(gains.mean(1) - explanation.values[0]) / error).max()


def main():
    rng = np.random.default_rng(0)
    shapes = {
        "3 random parents": lambda node: rng.choice(node, min(node, 3), replace=False),
        "30 random parents": lambda node: rng.choice(node, min(node, 30), replace=False),
        "one chain": lambda node: [node - 1],
    }
    rows = pd.DataFrame(rng.normal(size=(1000, 1000)))
    print(f"1,000 nodes by 1,000 rows, {torch.get_num_threads()} threads")
    for name, parents_of in shapes.items():
        print(f"  {name}: {timed(random_model(1000, parents_of, rng), rows, 1000)[1]:.2f} s")

    model, rows = gaussian_network("ecoli70", 1000)
    runs = {target: timed(model, rows, target) for target in model.nodes}
    seconds = np.mean([seconds for _, seconds in runs.values()])
    gap = max(ecoli_error(model, rows.iloc[0].drop(t), t, e, rng) for t, (e, _) in runs.items())
    print(f"ECOLI70, 45 features by 1,000 rows: {seconds * 1000:.0f} ms per target")
    print(f"  largest gap from sampled orderings, over all 46 targets: {gap:.1f} standard errors")


if __name__ == "__main__":
    main()
