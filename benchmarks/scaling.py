"""Workers on a model that cannot be batched, and threads or a GPU on one that can."""

import argparse
import time
import warnings

import numpy as np
import torch

import ppshap
from models.generate import unbatchable
from models.workloads import Simulator


def timed(model, rows, **options):
    start = time.perf_counter()
    e = ppshap.explain(model, rows, target="y", progress=False, **options)
    return e, time.perf_counter() - start


def workers(counts):
    """Each time includes starting the workers."""
    warnings.simplefilter("ignore", ppshap.SlowModelWarning)
    torch.set_num_threads(1)
    simulator = Simulator(5, 201)
    model, rows = unbatchable(simulator.model), simulator.table(4, 0)
    alone, serial = timed(model, rows, tolerance=0.025)
    for count in counts:
        e, seconds = timed(model, rows, tolerance=0.025, n_jobs=count)
        same = np.array_equal(e.values, alone.values)
        print(
            f"{count} workers: {seconds:.1f} s against {serial:.1f} s, "
            f"{serial / seconds:.2f}x; same: {same}",
            flush=True,
        )


def threads(counts):
    for features, rows in ((50, 1000), (20, 100), (50, 1)):
        simulator, results = Simulator(features, 301), []
        for count in counts:
            torch.set_num_threads(count)
            seconds = min(timed(simulator.model, simulator.table(rows, 0))[1] for _ in range(2))
            results.append(f"{count} threads {seconds:.2f} s")
        print(f"{features} features, {rows} rows: {', '.join(results)}", flush=True)


def gpu(seeds):
    timed(Simulator(20, 0).model, Simulator(20, 0).table(100, 0), device="cuda")  # starts CUDA
    for seed in seeds:
        simulator = Simulator(50, seed)
        rows = simulator.table(1000, seed)
        e, seconds = timed(simulator.model, rows, device="cuda")
        cpu, _ = timed(simulator.model, rows[:8], random_state=1)
        gap = np.linalg.norm(e.values[:8] - cpu.values) / np.linalg.norm(
            np.hypot(e.stderr[:8], cpu.stderr)
        )
        print(
            f"seed {seed}: {seconds:.2f} s, {e.num_samples.mean():,.0f} draws a row, "
            f"{torch.cuda.max_memory_allocated() / 2**30:.1f} GiB; {gap:.2f} errors from the CPU",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["workers", "threads", "gpu"])
    parser.add_argument("numbers", type=int, nargs="+", help="counts, or seeds for a GPU")
    arguments = parser.parse_args()
    {"workers": workers, "threads": threads, "gpu": gpu}[arguments.study](arguments.numbers)


if __name__ == "__main__":
    main()
