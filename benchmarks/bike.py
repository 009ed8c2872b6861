"""Heskes et al.'s chain graph on bike rentals, with XGBoost, beside shapiq, on one thread.

Pass the table: the UCI bike sharing data (Fanaee-T, 2013) as shapr prepares it, with the columns
below and ``cnt``. shapiq gets the same payoff, written in NumPy, at its best number of draws.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
import shapiq
import torch
import xgboost
from threadpoolctl import threadpool_limits

import ppshap

COMPONENTS = [["trend"], ["cosyear", "sinyear"], ["temp", "atemp", "windspeed", "hum"]]
CONFOUNDED = [False, True, False]
FEATURES = [name for component in COMPONENTS for name in component]


def numpy_game(table, predict, row, draws, shared, rng):
    """Return the Gaussian chain graph's payoff of a coalition matrix."""
    mean, sigma, row = table.mean(0), np.cov(table.T), row - table.mean(0)
    ends = np.cumsum([len(component) for component in COMPONENTS])

    def features(coalition, noise):
        x = np.tile(row, (draws, 1))
        for start, end, confounded in zip([0, *ends], ends, CONFOUNDED, strict=False):
            members = np.arange(start, end)
            free = members[~coalition[members]]
            given = np.r_[:start, members[coalition[members] & (not confounded)]].astype(int)
            slopes = np.linalg.solve(sigma[np.ix_(given, given)], sigma[np.ix_(given, free)])
            spread = np.linalg.cholesky(
                sigma[np.ix_(free, free)] - sigma[np.ix_(free, given)] @ slopes
            )
            x[:, free] = x[:, given] @ slopes + noise[:, free] @ spread.T
        return x + mean

    def payoff(coalitions):
        noise = rng.normal(size=(1 if shared else len(coalitions), draws, len(row)))
        x = [features(c, noise[i % len(noise)]) for i, c in enumerate(np.asarray(coalitions, bool))]
        return predict(np.concatenate(x)).reshape(len(x), -1).mean(1, dtype=float)

    return payoff


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    data = pd.read_csv(parser.parse_args().table)
    warnings.filterwarnings("ignore", module="shapiq")
    torch.set_num_threads(1)
    booster = xgboost.XGBRegressor(n_estimators=100, max_depth=4, n_jobs=1).fit(
        data[FEATURES], data.cnt
    )
    rows, rng = data[FEATURES].sample(100, random_state=0), np.random.default_rng(0)

    def ours(**options):
        start = time.perf_counter()
        model = ppshap.fit(ppshap.ChainGraph(COMPONENTS, CONFOUNDED), data, mechanisms="linear")
        values = ppshap.explain(model, rows, target=booster, progress=False, **options).values
        return time.perf_counter() - start, values

    def theirs(count, draws, shared):
        start, values = time.perf_counter(), []
        for row in rows.to_numpy()[:count]:
            predict = booster.get_booster().inplace_predict
            game = numpy_game(data[FEATURES].to_numpy(), predict, row, draws, shared, rng)
            found = shapiq.KernelSHAP(n=len(row)).approximate(2 ** len(row), game)
            values.append([found[(j,)] for j in range(len(row))])
        return time.perf_counter() - start, np.array(values)

    with threadpool_limits(1):
        runs = [ours(random_state=seed) for seed in range(3)]
        truth = np.mean([values for _, values in runs], 0)
        own_error = np.var([values for _, values in runs], axis=0, ddof=1).sum(1).mean()

        def cost(count, *split):
            seconds, values = theirs(count, *split)
            squared = np.square(values - truth[:count]).sum(1).mean() - own_error / len(runs)
            return seconds * squared, seconds, squared

        best = min(((d, s) for d in (250, 1000) for s in (True, False)), key=lambda x: cost(12, *x))
        peer_cost, peer_seconds, peer_error = cost(100, *best)
    seconds, size = np.mean([seconds for seconds, _ in runs]), np.square(truth).sum(1).mean()
    print(f"ppshap: {seconds:.1f} s, error {(own_error / size) ** 0.5:.2%}")
    print(f"shapiq {best}: {peer_seconds:.1f} s, error {(peer_error / size) ** 0.5:.2%}")
    print(f"ratio of time x squared error: {peer_cost / (seconds * own_error):.1f}")


if __name__ == "__main__":
    main()
