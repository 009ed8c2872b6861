"""A reservoir written in ordinary Python, beside the same in torch."""

import argparse
import math
import time
import warnings

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch

import ppshap

MONTHS, FEATURES = 12, ["rain", "heat", "demand", "capacity"]


def inputs():
    rain, heat = (pyro.sample(name, dist.Normal(0.0, 1.0)) for name in ("rain", "heat"))
    demand = pyro.sample("demand", dist.Normal(1 + 0.2 * heat, 0.1))
    return rain, heat, demand, pyro.sample("capacity", dist.Uniform(2.0, 4.0))


def release(level, demand):
    if level < 0.5 * demand:
        return 0.5 * level
    return min(demand, level)


def in_python():
    rain, heat, demand, capacity = inputs()
    level, shortage = 1.5, 0.0
    for month in range(MONTHS):
        weather = pyro.sample(f"weather{month}", dist.Normal(0.3 * rain, 0.3))
        level = level + np.exp(weather)
        if level > capacity:
            level = capacity
        if heat > 0 and 4 <= month < 9:
            level = level * math.exp(-0.1 * heat)
        supplied = release(level, demand)
        level, shortage = level - supplied, shortage + max(demand - supplied, 0)
    pyro.sample("y", dist.Normal(np.sqrt(1 + shortage), 0.1))


def in_torch():
    rain, heat, demand, capacity = inputs()
    level, shortage = 1.5, 0.0
    for month in range(MONTHS):
        weather = pyro.sample(f"weather{month}", dist.Normal(0.3 * rain, 0.3))
        level = torch.minimum(level + weather.exp(), capacity)
        if 4 <= month < 9:
            level = level * (-0.1 * heat.relu()).exp()
        supplied = torch.where(level < 0.5 * demand, 0.5 * level, torch.minimum(demand, level))
        level, shortage = level - supplied, shortage + (demand - supplied).relu()
    pyro.sample("y", dist.Normal((1 + shortage).sqrt(), 0.1))


def timed(model, rows):
    start = time.process_time()
    return ppshap.explain(model, rows, target="y", progress=False), time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 20, 500])
    warnings.filterwarnings("ignore", "__array_wrap__")
    warnings.simplefilter("error", ppshap.SlowModelWarning)
    torch.set_num_threads(1)
    for count in parser.parse_args().rows:
        pyro.set_rng_seed(count)
        with pyro.plate("rows", count):
            rows = pd.DataFrame(torch.stack(inputs(), 1).numpy(), columns=FEATURES)
        (a, python), (b, twin) = (
            min((timed(model, rows) for _ in range(3)), key=lambda x: x[1])
            for model in (in_python, in_torch)
        )
        gap = np.linalg.norm(a.values - b.values) / np.linalg.norm(np.hypot(a.stderr, b.stderr))
        print(
            f"{count} rows: {python:.2f} s against {twin:.2f} s, {python / twin:.1f}x; "
            f"{gap:.1f} errors apart",
            flush=True,
        )


if __name__ == "__main__":
    main()
