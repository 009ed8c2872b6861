"""Simulators whose runs are few: the error against shap's and shapiq's, and what error bars cover.

    python -m benchmarks.costly [--seeds 6] [--first 1000] [names]
    python -m benchmarks.costly --solvers

Every method gets 2,000 runs for 4 rows, and each seed has new rows. The peers get the same luck for
all coalitions and, for each simulator, the best in hindsight of their estimators and of the ways to
spend the runs. That is shown twice: with an optimised Latin hypercube for a background, which
neither library offers, and with random draws. ``--solvers`` times models that call ODE solvers.
"""

import argparse
import math
import time
import warnings
from functools import partial
from inspect import signature

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from scipy.stats import qmc

import ppshap
from models import engineering, outbreak

RUNS, ROWS = 2000, 4


class SameLuck:
    """Stands in for ``rng``, so that all coalitions, along the first axis, share their noise."""

    def __init__(self, seed):
        self.seed = seed

    def normal(self, size):
        return np.random.default_rng(self.seed).normal(size=(size[0], 1, *size[2:]))


def quantiles(function, u):
    distributions = engineering.INPUTS[function].values()
    return np.column_stack([d.ppf(x) for d, x in zip(distributions, u.T, strict=True)])


def worths(function, row, background, seed, coalitions):
    """Return the mean over ``background`` for each of ``(coalitions, players)``."""
    inputs = np.where(
        np.atleast_2d(coalitions).T[..., None], row[:, None, None], background.T[:, None]
    )
    luck = [SameLuck(seed)] if "rng" in signature(function).parameters else []
    return function(*inputs, *luck).mean(1)


def truth(function, rows, seed):
    """Visit every coalition, on far more Sobol points than any method could afford."""
    players = rows.shape[1]
    power = {engineering.epidemic: 13, engineering.river: 12}.get(function, 22 - players)
    background = quantiles(function, qmc.Sobol(players, rng=seed).random_base2(power))
    coalitions = (np.arange(2**players)[:, None] >> np.arange(players) & 1).astype(bool)
    sizes = coalitions.sum(1, keepdims=True)
    chances = np.array([1 / (players * math.comb(players - 1, k)) for k in range(players)] + [0])
    weights = np.where(coalitions, chances[sizes - 1], -chances[sizes])
    parts = np.array_split(coalitions, max(1, len(coalitions) * len(background) // 2**14))
    parts = [part for part in parts if len(part)]
    games = [partial(worths, function, row, background, seed) for row in rows]
    return np.array([np.concatenate([*map(game, parts)]) @ weights for game in games])


def by_shap(kind, players, budget, game, seed):
    import shap

    absent, present = np.zeros((1, players)), np.ones((1, players))
    np.random.seed(seed)
    if kind == "permutation":
        explainer = shap.PermutationExplainer(game, absent, seed=seed)
        return explainer(present, max_evals=budget, silent=True).values[0]
    explainer = shap.KernelExplainer(game, absent)
    return explainer.shap_values(present, nsamples=budget - 2, l1_reg=False, silent=True)[0]


def by_shapiq(kind, players, budget, game, seed):
    import shapiq

    pairing = {} if kind == "PermutationSamplingSV" else {"pairing_trick": True}
    found = getattr(shapiq, kind)(n=players, random_state=seed, **pairing).approximate(budget, game)
    return np.array([found[(player,)] for player in range(players)])


def setups(players):
    """Yield a library, an estimator, a design, how many games to average, and their points."""
    per_row, walk = RUNS // ROWS, 2 * players + 2
    estimators = [(by_shap, "kernel"), (by_shapiq, "KernelSHAP")]
    for points in {8, max(1, per_row // 2**players), per_row // (2 * walk), per_row // walk}:
        yield from ((*estimator, "hypercube", 1, points) for estimator in estimators)
    # A new ordering for every point is not how either library is used, but is often the best.
    for design in ("hypercube", "random"):
        yield by_shap, "permutation", design, per_row // walk, 1
        yield by_shapiq, "PermutationSamplingSV", design, per_row // (players + 1), 1
        yield by_shap, "kernel", design, 1, per_row // (walk - 2)


def peers(function, rows, seed):
    players, found = rows.shape[1], {}
    for library, kind, design, games, points in setups(players):
        u = np.random.default_rng([seed, 1]).random((games * points, players))
        if design == "hypercube":
            cube = qmc.LatinHypercube(players, scramble=False, optimization="random-cd", rng=seed)
            u = cube.random(games * points)
        backgrounds = list(enumerate(np.split(quantiles(function, u), games)))
        estimate = partial(library, kind, players, RUNS // ROWS // (games * points))
        values = [
            [
                estimate(partial(worths, function, row, x, [seed, i]), seed + i)
                for i, x in backgrounds
            ]
            for row in rows
        ]
        name = f"{library.__name__[3:]}'s {kind} on {games} x {points} {design} points"
        found[name] = np.mean(values, 1)
    return found


def ours(function, rows, seed):
    inputs = engineering.INPUTS[function]
    model = ppshap.BlackBox(
        function, inputs, vectorized="rng" not in signature(function).parameters
    )
    settings = {"max_runs": RUNS, "tolerance": 0.0005, "random_state": seed, "progress": False}
    return ppshap.explain(model, pd.DataFrame(rows, columns=[*inputs]), target="output", **settings)


def compare(function, seeds, peer_seeds):
    """Print the squared errors, as shares of the values' own squares, on the first seeds."""
    squares, covered, runs, players = {}, [], [], len(engineering.INPUTS[function])
    for turn, seed in enumerate(seeds):
        rows = quantiles(function, np.random.default_rng(seed).random((ROWS, players)))
        exact, e = truth(function, rows, seed), ours(function, rows, seed)
        covered.append(abs(e.values - exact) <= 1.96 * e.stderr)
        runs.append(e.runs)
        if turn < peer_seeds:
            for name, values in ({"ppshap": e.values} | peers(function, rows, seed)).items():
                error = np.square(values - exact).sum() / np.square(exact).sum()
                squares.setdefault(name, []).append(error)
    means = pd.DataFrame(squares).mean()
    own = means.pop("ppshap")
    print(
        f"{function.__name__}, {players} inputs: error {own**0.5:.3%} in "
        f"{np.mean(runs):,.0f} runs, covering {np.mean(covered):.1%}"
    )
    for name in (means.idxmin(), means.filter(like="random").idxmin()):
        print(
            f"  {means[name] ** 0.5:.2%}, {means[name] / own:,.1f} times the square, by {name}",
            flush=True,
        )


def sampled_inputs():
    families = {
        "contact": dist.Gamma(25.0, 50.0),
        "recovery": dist.Uniform(0.1, 0.2),
        "incubation": dist.LogNormal(math.log(4), 0.25),
        "immune": dist.Beta(4.0, 16.0),
        "caution": dist.Uniform(0.0, 10.0),
    }
    return [pyro.sample(name, family) for name, family in families.items()]


def torch_peak(contact, recovery, incubation, immune, caution):
    """`outbreak.peak` by torchdiffeq, for one run or for a batch."""
    from torchdiffeq import odeint

    inputs = contact, recovery, incubation, immune, caution
    contact, recovery, incubation, immune, caution = (
        torch.as_tensor(x, dtype=torch.float64) for x in inputs
    )

    def rates(day, state):
        infections = contact * state[0] * state[2] / (1 + caution * state[2])
        onsets = state[1] / incubation
        return torch.stack([-infections, infections - onsets, onsets - recovery * state[2]])

    start = torch.stack([0.99 - immune, 0 * immune, 0.01 + 0 * immune])
    days = torch.arange(outbreak.DAYS, dtype=torch.float64)
    return 1000 * odeint(rates, start, days, rtol=1e-5, atol=1e-6)[:, 2].amax(0)


def time_solvers(names, plain):
    """With ``plain``, the model calls the solver itself, as it had to before `external`."""
    row = {"contact": 0.65, "recovery": 0.12, "incubation": 3.0, "immune": 0.1, "caution": 4.0}
    solvers = {"solve_ivp": outbreak.peak, "torchdiffeq": torch_peak}
    for name in names or solvers:
        solver = solvers[name] if plain else ppshap.external(solvers[name])

        def model(solver=solver, takes_floats=plain and name == "solve_ivp"):
            inputs = [float(x) if takes_floats else x for x in sampled_inputs()]
            pyro.deterministic("peak", torch.as_tensor(solver(*inputs)))

        start, cpu = time.perf_counter(), time.process_time()
        e = ppshap.explain(model, row, target="peak", progress=False)
        seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
        print(f"{name}: {seconds:.2f} s, {cpu:.2f} s of CPU\n{e}")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*")
    parser.add_argument("--first", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--peer-seeds", type=int, default=20)
    parser.add_argument("--solvers", action="store_true")
    parser.add_argument("--plain", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.solvers:
        return time_solvers(options.names, options.plain)
    for function in engineering.INPUTS:
        if function.__name__ in options.names or not options.names:
            seeds = range(options.first, options.first + options.seeds)
            compare(function, seeds, options.peer_seeds)


if __name__ == "__main__":
    main()
