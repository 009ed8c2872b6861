"""Gaussian conditional values: time x squared error beside shapiq's imputer, on one thread.

Both explain the same nonlinear function on the same Gaussian. The function is quadratic, so each
coalition's worth has a closed form, and the truth comes from that.
"""

import time
import warnings

import numpy as np
import pandas as pd
import shapiq
import torch
from shapiq.imputer import GaussianImputer
from threadpoolctl import threadpool_limits

import ppshap
from models.networks import linear_rows

ROWS, PEER_ROWS = 20, 4


def problem(n, rng):
    """Return a model, rows that have exactly its mean and covariance, and a quadratic's matrix."""
    edges = [(i, j) for j in range(n) for i in rng.choice(j, min(j, 2), replace=False).tolist()]
    weights = rng.uniform(0.3, 0.7, len(edges)) * rng.choice([-1, 1], len(edges))
    model = ppshap.LinearSEM(dict(zip(edges, weights, strict=True)), dict.fromkeys(range(n), 1.0))
    matrix = model.matrices([str(i) for i in range(n)])[0].numpy()
    noise = rng.normal(size=(2000, n))
    noise -= noise.mean(0)
    noise = noise @ np.linalg.inv(np.linalg.cholesky(np.cov(noise.T))).T
    return model, noise @ np.linalg.inv(np.eye(n) - matrix).T, rng.normal(size=(n, n)) / n


def true_values(covariance, quadratic, rows, rng, orderings=20_000):
    """Average the closed form's gains over orderings and their reverses."""
    n, values = len(covariance), np.zeros_like(rows)
    symmetric = (quadratic + quadratic.T) / 2
    for _ in range(orderings):
        forward = rng.permutation(n)
        for order in (forward, forward[::-1]):
            factor = np.linalg.cholesky(covariance[np.ix_(order, order)])
            z = np.linalg.solve(factor, rows[:, order].T).T
            form = factor.T @ symmetric[np.ix_(order, order)] @ factor
            curved = np.diag(form) * (z**2 - 1) + 2 * z * (z @ np.triu(form, 1))
            values[:, order] += z * factor.sum(0) + curved
    return values / (2 * orderings)


def measure(n, seed):
    rng = np.random.default_rng(seed)
    model, data, quadratic = problem(n, rng)
    names = [str(i) for i in range(n)]
    rows = linear_rows(model, ROWS, seed)[names].to_numpy()
    truth = true_values(np.cov(data.T), quadratic, rows, rng)

    def function(x):
        x = np.asarray(x)
        return x.sum(1) + np.einsum("ij,ij->i", x @ quadratic, x)

    def peer_cost(split, count):
        approximator, options, budget, draws = split
        start, errors = time.perf_counter(), []
        for row, true in zip(rows[:count], truth, strict=False):
            state = int(rng.integers(2**31))
            imputer = GaussianImputer(function, data, row, sample_size=draws, random_state=state)
            found = approximator(n=n, random_state=state, **options).approximate(budget, imputer)
            errors.append([found[(j,)] for j in range(n)] - true)
        return (time.perf_counter() - start) / count * np.square(errors).sum(1).mean()

    methods = [(shapiq.KernelSHAP, {"pairing_trick": True}), (shapiq.SVARM, {})]
    splits = [(*m, min(2**n, 2048), draws) for m in methods for draws in (100, 300, 1000, 3000)]
    best = min(splits, key=lambda split: peer_cost(split, PEER_ROWS))
    theirs = peer_cost(best, ROWS)

    start = time.perf_counter()
    table = pd.DataFrame(rows, columns=names)
    e = ppshap.explain(model, table, target=function, payoff="observational", progress=False)
    seconds = time.perf_counter() - start
    ours = seconds / ROWS * np.square(e.values - truth).sum(1).mean()
    peer = f"{best[0].__name__}, {best[3]} draws"
    return {
        "features": n,
        "seed": seed,
        "best peer": peer,
        "seconds": seconds,
        "ratio": theirs / ours,
    }


def main():
    warnings.filterwarnings("ignore", module="shapiq")
    torch.set_num_threads(1)
    with threadpool_limits(1):
        table = pd.DataFrame([measure(n, seed) for n in (8, 20) for seed in (1, 2, 3)])
    print(table.to_string(index=False, float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
