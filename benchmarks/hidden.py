"""Nonlinear fits around a hidden variable, and the time of a linear sweep, on one thread."""

import time
from functools import partial

import networkx as nx
import numpy as np
import torch
from threadpoolctl import threadpool_limits

import ppshap
from models import confounded
from models.generate import random_dag, random_linear
from models.networks import linear_rows


def recover(name, system, edges):
    """Compare with the truth, and with the graph that simply leaves the hidden node out."""
    graph, results = nx.DiGraph(edges), []
    for seed in range(11, 19):
        table, start = confounded.measure(system, 20_000, seed), time.perf_counter()
        model = ppshap.fit(graph, table, hidden=["u"])
        seconds, blind = time.perf_counter() - start, graph.subgraph("xmy")
        truth, *found = (
            ppshap.explain(own, table[:20], target="y", progress=False).values
            for own in (system, model, ppshap.fit(blind, table))
        )
        results.append(
            [seconds, *np.linalg.norm(found - truth, axis=(1, 2)) / np.linalg.norm(truth)]
        )
    low, high = np.min(results, 0), np.max(results, 0)
    print(
        f"{name}: {high[0]:.1f} s at most; error {low[1]:.1%} to {high[1]:.1%}; "
        f"ignoring u, {low[2]:.0%} to {high[2]:.0%}",
        flush=True,
    )


def sweep():
    rng = np.random.default_rng(11)
    model = random_linear(rng, graph := random_dag(rng, 21, 0.25))
    table, target = linear_rows(model, 1000), max(graph, key=lambda n: len(nx.ancestors(graph, n)))
    options = {
        "between": (min(graph.pred[target]), target),
        "correlations": np.linspace(-0.8, 0.8, 41),
    }
    start = time.perf_counter()
    ppshap.sensitivity(graph, table, table, target=target, mechanisms="linear", **options)
    print(f"41 points, 20 features, 1,000 rows: {time.perf_counter() - start:.2f} s")


def main():
    torch.set_num_threads(1)
    with threadpool_limits(1):
        sweep()
        for system, edges in confounded.GRAPHS.items():
            recover(system.__name__, system, edges)
        tight = partial(confounded.front_door, 1.5)
        recover("front_door, tight", tight, confounded.GRAPHS[confounded.front_door])


if __name__ == "__main__":
    main()
