"""Simulators of other shapes than `workloads` has: dense, deep, wide, skewed, discrete, costly.

Each stands beside a floor: plain batched runs of the model in torch, with no handler, one for each
player and draw. That is what permutation sampling by hand would spend on as many draws.
"""

import argparse
import time
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from sklearn.ensemble import HistGradientBoostingRegressor

import ppshap
from models.epidemic import epidemic
from models.networks import discrete_network, discrete_program
from models.workloads import Simulator, measured_loop, predators


def dense(n=20):
    weights = np.random.default_rng(0).normal(size=(n + 1, n)).tolist()

    def model():
        values = []
        for j, name in enumerate([*(f"x{i}" for i in range(n)), "y"]):
            s = sum((w * v for w, v in zip(weights[j], values, strict=False)), torch.tensor(0.0))
            values.append(pyro.sample(name, dist.Normal(2 * torch.tanh(s / (j + 1) ** 0.5), 0.5)))

    return model


def time_loop(steps=200):
    """A logistic population, with five features and every step hidden."""
    rate, room, harvest, start, shock = (
        pyro.sample(f"x{i}", dist.Normal(0.0, 1.0)) for i in range(5)
    )
    size = 1 + 0.1 * start
    for step in range(steps):
        growth = (0.05 + 0.01 * rate) * (1 - size / (0.2 * room).exp()) - 0.005 * harvest
        noise = pyro.sample(f"noise{step}", dist.Normal(0.0, 0.01))
        size = size * (growth + noise * (0.2 * shock).exp()).exp()
    pyro.deterministic("y", size)


def family(make, n=12):
    def model():
        values = [torch.tensor(1.0)] * 2
        for name in [*(f"x{i}" for i in range(n)), "y"]:
            values.append(pyro.sample(name, make(1 + (values[-1] + values[-2] / 2).log1p())))

    return model


def boosted(simulator):
    table = simulator.table(5000, 0)
    return HistGradientBoostingRegressor(random_state=0).fit(table.drop(columns="y"), table.y)


SHAPES = {
    "dense, 20 features": lambda: (dense(), "y"),
    "200 hidden steps": lambda: (time_loop, "y"),
    "200 measured steps": lambda: (measured_loop, "y"),
    "1,000 steps of RK4": lambda: (predators, "y"),
    "Gamma": lambda: (family(lambda s: dist.Gamma(2 * s, 2.0)), "y"),
    "Beta": lambda: (family(lambda s: dist.Beta(s**3, 3.0)), "y"),
    "Poisson": lambda: (family(lambda s: dist.Poisson(2 * s)), "y"),
    "epidemic": lambda: (epidemic, "total_cases"),
    "ALARM": lambda: (discrete_program(discrete_network("alarm")), "BP"),
    "500 features": lambda: (Simulator(500, 7).model, "y"),
    "boosted trees": lambda: (Simulator(10, 7).model, boosted(Simulator(10, 7))),
}


def natural_runs(model, count):
    with pyro.validation_enabled(False), pyro.plate("runs", count):
        sites = pyro.poutine.trace(model).get_trace().nodes
    kept = {name: site["value"] for name, site in sites.items() if site["type"] == "sample"}
    hidden = ("noise", "cases_", "caution")
    return pd.DataFrame({k: v.numpy() for k, v in kept.items() if not k.startswith(hidden)})


@contextmanager
def stopwatch():
    start = time.perf_counter()
    yield lambda: time.perf_counter() - start


def measure(name, count, tolerance):
    (model, target), runs = SHAPES[name](), 2**15
    pyro.set_rng_seed(0)
    with stopwatch() as elapsed:
        table = natural_runs(model, runs)
        if not isinstance(target, str):
            target.predict(table.drop(columns="y"))
        per_run = elapsed() / runs
    explain = partial(ppshap.explain, target=target, tolerance=tolerance, progress=False)
    with stopwatch() as elapsed:
        e = explain(model, table[:count])
        seconds = elapsed()
    floor = per_run * e.num_samples.sum() * (len(e.feature_names) + 1)
    return (
        f"{name}: {seconds:.2f} s, {e.num_samples.mean():,.0f} draws a row, {floor / seconds:.1f}x"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES))
    parser.add_argument("--rows", type=int, default=20)
    parser.add_argument("--tolerance", type=float, default=0.01)
    options = parser.parse_args()
    torch.set_num_threads(1)
    for name in options.shapes:
        print(measure(name, options.rows, options.tolerance), flush=True)


if __name__ == "__main__":
    main()
