"""Time loops: an epidemic beside shap on a hand-batched twin, and 1,000 steps of RK4."""

import argparse
import time
import warnings
from functools import partial

import numpy as np
import pyro
import shap
import torch
from scipy.special import expit

import ppshap
from benchmarks.shapes import natural_runs
from models.epidemic import POPULATION, WEEKS, epidemic
from models.workloads import predators

FEATURES = ["density", "vaccinated", "masked", "contacts", "imported"]
PEER_RUNS = 2**17  # for each row


def twin(row, draws, rng, coalitions):
    """Return the mean cases under each coalition. They share the noise that NumPy lets them."""
    held = dict(zip(FEATURES, np.asarray(coalitions, bool).T[..., None], strict=True))

    def site(name, natural):
        return np.where(held[name], row[name], natural)

    def share(mean):
        return rng.beta(30 * mean, 30 * (1 - mean))

    caution = rng.normal(size=draws)
    density = site("density", rng.lognormal(0, 0.25, draws))
    vaccinated = site("vaccinated", share(expit(0.6 * caution - 0.8)))
    masked = site("masked", share(expit(0.8 * caution + density - 1.5)))
    usual = rng.gamma(25, size=draws) / (2.5 * np.exp(0.15 * caution))
    transmission = 0.25 * site("contacts", usual * density) * (1 - 0.5 * masked)
    infectious = site("imported", rng.poisson(8 * density))
    susceptible = at_risk = np.round(POPULATION * (1 - 0.9 * vaccinated)).astype(int)
    for _ in range(WEEKS):
        infectious = rng.binomial(susceptible, -np.expm1(-transmission * infectious / POPULATION))
        susceptible = susceptible - infectious
    return (at_risk - susceptible).mean(1)


def by_shap(kind, draws, row, rng):
    payoff, n = partial(twin, row, draws, rng), len(FEATURES)
    explainer = kind(payoff, np.zeros((1, n)))
    return explainer(np.ones((1, n)), max_evals=PEER_RUNS // draws, silent=True).values[0]


def cost(truth, call):
    """Return seconds, and seconds times squared error, less that of the truth itself."""
    start, values = time.process_time(), call()
    seconds = time.process_time() - start
    return seconds, seconds * (np.square(values - truth.values) - truth.stderr**2).sum()


def epidemics(seed, count):
    rows, rng = natural_runs(epidemic, count)[FEATURES], np.random.default_rng(seed)
    explain = partial(ppshap.explain, epidemic, rows, target="total_cases", progress=False)
    truth, theirs = explain(tolerance=0.0015, random_state=1000), {}
    splits = [(shap.PermutationExplainer, draws) for draws in (64, 512)]
    for kind, draws in [*splits, (shap.ExactExplainer, PEER_RUNS // 2 ** len(FEATURES))]:
        each = partial(by_shap, kind, draws)
        each(rows.iloc[0], rng)  # warms up
        _, theirs[kind.__name__, draws] = cost(
            truth, lambda each=each: [each(row, rng) for _, row in rows.iterrows()]
        )
    runs = [cost(truth, lambda i=i: explain(random_state=i).values) for i in range(8)]
    (seconds, ours), best = np.mean(runs, 0), min(theirs, key=theirs.get)
    return f"{seconds:.2f} s, {theirs[best] / ours:.1f}x the best peer, {best}"


def runge_kutta(count):
    rows, start = natural_runs(predators, count), time.process_time()
    ppshap.explain(predators, rows, target="y", progress=False)
    return f"{time.process_time() - start:.1f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=401)
    parser.add_argument("--rows", type=int, nargs="+", default=[4, 20, 100])
    options = parser.parse_args()
    warnings.simplefilter("ignore", ppshap.ToleranceWarning)
    torch.set_num_threads(1)
    for count in options.rows:
        pyro.set_rng_seed(options.seed)
        print(f"Epidemic, {count} rows: {epidemics(options.seed, count)}", flush=True)
        print(f"RK4, {count} rows: {runge_kutta(count)}", flush=True)


if __name__ == "__main__":
    main()
