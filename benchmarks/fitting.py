"""Values from mechanisms fitted to 10,000 rows of a simulator, beside DoWhy's, on one thread.

DoWhy is not among the pinned tools, since it needs an older SciPy; install it to run this. Its
fitted mechanisms are evaluated by permutation sampling, whose own variance is subtracted.
"""

import time
import warnings

import networkx as nx
import numpy as np
import pandas as pd
import torch
from dowhy import gcm
from threadpoolctl import threadpool_limits

import ppshap
from models.workloads import Simulator

ROWS, DRAWS = 20, 2000


def dowhy_values(model, row, rng):
    """Return do-Shapley values under DoWhy's mechanisms, and their variances."""
    count = len(row)
    arrival = rng.random((count, DRAWS)).argsort(0)
    steps, values = np.arange(count + 1)[:, None], {}
    for node in nx.topological_sort(model.graph):
        mechanism = model.causal_mechanism(node)
        if parents := sorted(model.graph.pred[node]):
            inputs = np.stack([values[parent].ravel() for parent in parents], 1)
            natural = mechanism.prediction_model.predict(inputs).reshape(count + 1, DRAWS)
            natural = natural + (node != "y") * mechanism.draw_noise_samples(DRAWS).ravel()
        else:
            natural = mechanism.draw_samples(DRAWS).ravel()
        held = node != "y" and arrival[row.index.get_loc(node)] < steps
        values[node] = np.where(held, row.get(node, 0.0), natural)
    gains = np.take_along_axis(np.diff(values["y"], axis=0), arrival, 0)
    return gains.mean(1), gains.var(1) / DRAWS


def measure(seed):
    simulator, rng = Simulator(8, seed), np.random.default_rng(seed)
    data, graph = simulator.table(10_000, seed), simulator.graph()
    rows = simulator.table(ROWS, seed + 1).drop(columns="y")
    truth = ppshap.explain(
        simulator.model, rows, target="y", tolerance=0.003, progress=False
    ).values

    start = time.perf_counter()
    model = ppshap.fit(graph, data)
    result = {"seed": seed, "ppshap s": time.perf_counter() - start}
    ours = ppshap.explain(model, rows, target="y", progress=False).values
    result["ppshap error"] = np.linalg.norm(ours - truth) / np.linalg.norm(truth)

    peer, start = gcm.StructuralCausalModel(graph), time.perf_counter()
    gcm.auto.assign_causal_mechanisms(peer, data)
    gcm.fit(peer, data)
    result["DoWhy s"] = time.perf_counter() - start
    theirs, noise = zip(*(dowhy_values(peer, row, rng) for _, row in rows.iterrows()), strict=True)
    squared = np.square(theirs - truth).sum() - np.sum(noise)
    return result | {"DoWhy error": squared**0.5 / np.linalg.norm(truth)}


def main():
    warnings.simplefilter("ignore")
    gcm.config.disable_progress_bars()
    gcm.config.set_default_n_jobs(1)
    torch.set_num_threads(1)
    with threadpool_limits(1):
        table = pd.DataFrame([measure(seed) for seed in range(301, 309)])
    print(table.to_string(index=False, float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
