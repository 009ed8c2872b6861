"""How far the sampler is from the bare arithmetic of its method, on one thread.

The floor runs each mechanism once for a draw, and once more for each flip that changes it. Every
operation, even a tanh, is priced as one float32 addition in the cache. It pays nothing for noise,
for finding those flips, or for adding up the results.
"""

import time
import timeit

import numpy as np
import torch

from benchmarks.simulators import explain
from models.workloads import Simulator

IN_CACHE = 2**15


def addition_seconds():
    a, b = torch.randn(2, IN_CACHE)
    return min(timeit.repeat(lambda: a.add_(b), number=100, repeat=20)) / (100 * IN_CACHE)


def operations(simulator):
    """Count each mechanism's, with a product and a sum as one, and one for adding its noise."""
    return [
        1 + (len(parents) + (2, 3, 4)[shape] + 2 * (len(parents) > 1) if parents else 0)
        for parents, shape in zip(simulator.parents, simulator.shape, strict=True)
    ]


def runs_per_draw(simulator, draws=2000):
    """Return how often each mechanism must run for one coalition and all its flips."""
    rng, n = np.random.default_rng(0), simulator.n
    free = rng.random((n + 1, draws, 1)) > rng.random((draws, 1))
    free[-1] = True
    changed, runs = np.zeros((n + 1, draws, n), bool), []
    for j, parents in enumerate(simulator.parents):
        changed[j] = changed[parents].any(0) & free[j]
        runs.append(1 + changed[j].sum(1).mean())
        changed[j] |= np.arange(n) == j
    return runs


def main():
    torch.set_num_threads(1)
    for n in (8, 20, 50):
        times = []
        for seed in range(151, 155):
            simulator, start = Simulator(n, seed), time.perf_counter()
            draws = explain(simulator, simulator.rows(100, seed)).num_samples.sum()
            ours = (time.perf_counter() - start) / draws
            count = np.dot(operations(simulator), runs_per_draw(simulator))
            times.append([ours, count * addition_seconds()])
        ours, floor = 1e9 * np.exp(np.log(times).mean(0))
        print(f"{n} features: {ours:.0f} ns a draw, against {floor:.0f}: {ours / floor:.1f}x")


if __name__ == "__main__":
    main()
