"""Time x squared error on random nonlinear simulators, beside shap and shapiq, on one thread.

ppshap is timed for a whole `explain` call, in two ways: with the same number of draws for every
row, as the peers are run; and by default, when rows with small values get more draws, which a
pooled squared error does not reward. Each peer gets the NumPy twin, and its best split of
coalitions and draws. Peers explain row by row, so their cost per row is measured on 24 of them.
"""

import argparse
import logging
import time
import warnings

import numpy as np
import pandas as pd
import shap
import shapiq
import torch
from threadpoolctl import threadpool_limits
from tqdm import tqdm

import ppshap
from models.workloads import Simulator

PEER_ROWS = 24
DRAWS = 2**15  # about what the default takes on average


def game(simulator, row, draws, shared, rng):
    """Return the payoff of a coalition matrix. Each call has fresh noise, shared or not within."""

    def payoff(coalitions):
        forced = np.atleast_2d(np.asarray(coalitions, dtype=bool))
        noise = simulator.noise(draws, rng)[:, None]
        means = []
        # Pieces that fit the cache are the fastest.
        for piece in np.array_split(forced, -(-len(forced) * draws // 2**14)):
            if not shared:
                noise = simulator.noise(len(piece) * draws, rng).reshape(simulator.n, -1, draws)
            means.append(simulator.simulate(piece.T[..., None], row, noise).mean(-1))
        return np.concatenate(means)

    return payoff


def shap_permutation(payoff, n, budget, seed):
    explainer = shap.PermutationExplainer(payoff, np.zeros((1, n)), seed=seed)
    return explainer(np.ones((1, n)), max_evals=budget, batch_size=budget, silent=True).values[0]


def shapiq_method(approximator, **options):
    def run(payoff, n, budget, seed):
        values = approximator(n=n, random_state=seed, **options).approximate(budget, payoff)
        return np.array([values[(j,)] for j in range(n)])

    return run


PEERS = {
    "shap Permutation": shap_permutation,
    "shapiq KernelSHAP": shapiq_method(shapiq.KernelSHAP),
    "shapiq KernelSHAP, paired": shapiq_method(shapiq.KernelSHAP, pairing_trick=True),
    "shapiq SVARM": shapiq_method(shapiq.SVARM),
}


def splits(name, n):
    """Yield (coalitions, draws per coalition, whether they share noise) to try."""
    if name.startswith("shap "):
        yield from ((2**18 // draws, draws, True) for draws in (8, 16, 64, 256))
        return
    for budget in {min(budget, 2**n) for budget in (256, 1024, 4096)}:
        for simulations in (2**18, 2**20) if budget == 2**n else (2**19,):
            yield from ((budget, simulations // budget, shared) for shared in (True, False))


def peer_cost(simulator, name, split, rows, truth, rng, doubt=0.0):
    """Return a peer's seconds per row x squared error per row, less ``truth``'s own ``doubt``."""
    budget, draws, shared = split
    start = time.process_time()
    values = [
        PEERS[name](game(simulator, row, draws, shared, rng), simulator.n, budget, seed)
        for row, seed in zip(rows, rng.integers(2**31, size=len(rows)).tolist(), strict=True)
    ]
    seconds = (time.process_time() - start) / len(rows)
    return seconds * (np.square(values - truth) - doubt).sum(1).mean()


def best_peer(simulator, rows, truth, rng):
    """Try every peer and split on one row, then the four best on more."""
    choices = [(name, split) for name in PEERS for split in splits(name, simulator.n)]
    for name in PEERS:  # warm up
        peer_cost(simulator, name, (4 * simulator.n, 4, True), rows[:1], truth[:1], rng)
    for count, kept in ((1, 4), (6, 1)):
        costs = {c: peer_cost(simulator, *c, rows[:count], truth[:count], rng) for c in choices}
        choices = sorted(costs, key=costs.get)[:kept]
    return choices[0]


def own_cost(simulator, rows, repeats, **options):
    """Return seconds per call, and seconds per row x variance per row over independent seeds."""
    start = time.process_time()
    values = [
        explain(simulator, rows, random_state=seed, **options).values for seed in range(repeats)
    ]
    seconds = (time.process_time() - start) / repeats
    return seconds, seconds / len(rows) * np.var(values, axis=0, ddof=1).sum(1).mean()


def explain(simulator, rows, **options):
    table = pd.DataFrame(rows, columns=simulator.features)
    return ppshap.explain(simulator.model, table, target="y", progress=False, **options)


def twin_values(simulator, row, batches, rng, draws=8192):
    """Return values and standard errors by permutation sampling on the NumPy twin."""
    means = []
    for _ in range(batches):
        noise, arrival = simulator.noise(draws, rng), rng.random((simulator.n, draws)).argsort(0)
        worth = [simulator.simulate(arrival < k, row, noise) for k in range(simulator.n + 1)]
        means.append(np.take_along_axis(np.diff(worth, axis=0), arrival, 0).mean(1))
    return np.mean(means, 0), np.std(means, 0, ddof=1) / batches**0.5


def check_unbiased(simulator, row, reference):
    """Hold the reference values against permutation sampling on the NumPy twin."""
    values, error = twin_values(simulator, row, 40, np.random.default_rng(1), draws=1024)
    if (abs(values - reference.values[0]) > 5 * np.hypot(error, reference.stderr[0])).any():
        raise AssertionError("ppshap disagrees with the NumPy twin")


def measure(n, seed):
    simulator, rng = Simulator(n, seed), np.random.default_rng(seed)
    rows = simulator.rows(1000, seed)
    reference = explain(simulator, rows[:PEER_ROWS], tolerance=0.002, random_state=1000)
    check_unbiased(simulator, rows[0], reference)
    peer = best_peer(simulator, rows, reference.values, rng)
    result = {"features": n, "seed": seed, "best peer": peer[0], "split": peer[1]}
    for count, repeats in ((4, 8), (100, 6), (1000, 3)):
        # Measured afresh, since the least of many noisy costs is too low.
        same = np.arange(PEER_ROWS) % count
        truth, doubt = reference.values[same], reference.stderr[same] ** 2
        theirs = peer_cost(simulator, *peer, rows[same], truth, rng, doubt)
        seconds, default = own_cost(simulator, rows[:count], repeats)
        _, equal = own_cost(simulator, rows[:count], repeats, tolerance=1e-9, max_samples=DRAWS)
        result |= {
            f"s/{count}": seconds,
            f"default ratio/{count}": theirs / default,
            f"equal ratio/{count}": theirs / equal,
        }
    at_one_percent = 1e-4 * np.square(reference.values).sum(1).mean()
    return result | {"peer s/row to 1%": theirs / at_one_percent}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", type=int, nargs="+", default=[8, 20, 50])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(171, 175))
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="shap")
    warnings.simplefilter("ignore", ppshap.ToleranceWarning)
    logging.disable(logging.INFO)
    torch.set_num_threads(1)
    with threadpool_limits(1):
        cases = [(n, seed) for n in options.features for seed in options.seeds]
        table = pd.DataFrame([measure(*case) for case in tqdm(cases, disable=None)])
    print(table.to_string(index=False, float_format="{:.4g}".format))
    ratios = np.log(table.set_index("features").filter(like="ratio")).groupby("features").mean()
    print("\nGeometric means\n", np.exp(ratios).round())


if __name__ == "__main__":
    main()
