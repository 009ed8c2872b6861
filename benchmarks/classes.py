"""A class of over a million DAGs on 30 nodes, fitted linearly and explained to 1% on 20 rows."""

import time

import networkx as nx
import numpy as np

import ppshap
from models.networks import linear_rows


def chordal_dag(nodes, width, rng):
    """Return a DAG with no colliders: each node's parents are part of an earlier clique."""
    graph = nx.complete_graph(width, nx.DiGraph)
    graph.remove_edges_from([(a, b) for a, b in graph.edges if a > b])
    for node in range(width, nodes):
        anchor = int(rng.integers(node))
        clique = [anchor, *graph.pred[anchor]][: rng.integers(1, width)]
        graph.add_edges_from((parent, node) for parent in clique)
    return graph


def main():
    for seed, width in enumerate((7, 8, 10)):
        rng = np.random.default_rng(seed)
        graph = chordal_dag(30, width, rng)
        weights = {e: rng.uniform(0.3, 0.8) * rng.choice([-1, 1]) for e in graph.edges}
        data = linear_rows(ppshap.LinearSEM(weights, dict.fromkeys(graph, 1.0)), 5000)
        start = time.perf_counter()
        found = ppshap.equivalence_class(graph)
        e = ppshap.explain(ppshap.fit(found, data, mechanisms="linear"), data[:20], target=29)
        error = (np.linalg.norm(e.stderr, axis=1) / np.linalg.norm(e.values, axis=1)).max()
        seconds = time.perf_counter() - start
        print(f"{found.size:,} DAGs: {seconds:.1f} s, worst error {error:.2%}, {e.estimator}")


if __name__ == "__main__":
    main()
