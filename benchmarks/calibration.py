"""How often 95% error bars cover the truth, stopping rule included, on nonlinear simulators.

The truth is permutation sampling on the NumPy twin, with its own error counted in.
"""

import numpy as np
import pandas as pd

import ppshap
from benchmarks.workloads import Simulator


def twin_values(simulator, row, batches, rng, draws=8192):
    """Return values and standard errors by permutation sampling on the NumPy twin."""
    means = []
    for _ in range(batches):
        noise, arrival = simulator.noise(draws, rng), rng.random((simulator.n, draws)).argsort(0)
        worth = [simulator.simulate(arrival < k, row, noise) for k in range(simulator.n + 1)]
        means.append(np.take_along_axis(np.diff(worth, axis=0), arrival, 0).mean(1))
    return np.mean(means, 0), np.std(means, 0, ddof=1) / batches**0.5


def coverage(features, simulators, tolerance, repeats):
    rng, covered = np.random.default_rng(0), []
    for seed in range(200, 200 + simulators):
        simulator = Simulator(features, seed)
        rows = pd.DataFrame(simulator.rows(1, seed), columns=simulator.features)
        truth, truth_error = twin_values(simulator, rows.to_numpy()[0], 150, rng)
        for repeat in range(repeats):
            e = ppshap.explain(
                simulator.model,
                rows,
                target="y",
                tolerance=tolerance,
                random_state=seed * 100 + repeat,
            )
            covered += list(abs(e.values[0] - truth) <= 1.96 * np.hypot(e.stderr[0], truth_error))
    return np.mean(covered), len(covered)


def main():
    for features, simulators in ((4, 40), (8, 20), (20, 6)):
        for tolerance in (0.01, 0.05):
            share, count = coverage(features, simulators, tolerance, repeats=8)
            print(f"{features} features, tolerance {tolerance}: {share:.1%} of {count} bars cover")


if __name__ == "__main__":
    main()
