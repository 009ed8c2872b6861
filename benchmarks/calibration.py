"""How often 95% error bars cover the truth, stopping rule included, on each path that samples.

Every problem is new, and its truth is exact. A value that is exactly zero, with no error, is not
counted. Problems alternate between a tolerance of 0.05 and the default, unless the path is slow.
"""

import argparse
import time
import warnings
from functools import partial
from itertools import permutations
from unittest.mock import patch

import networkx as nx
import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LinearRegression

import ppshap
from models.generate import random_dag, random_linear
from models.networks import linear_rows
from models.problems import KINDS, Ridge, Thresholds
from ppshap.backends.looped import Looped
from ppshap.backends.recorded.replayed import Replayed
from reference import definitions

explain = partial(ppshap.explain, progress=False)


def program(kind, seed, payoff="interventional", order=None, predict=False, **options):
    problem = Thresholds(kind, seed)
    names, worth = problem.features, partial(problem.worth, payoff)
    if order == "blocks":
        options["orderings"] = blocks = [names[::2], names[1::2]]
        orders = [a + b for a in permutations(blocks[0]) for b in permutations(blocks[1])]
    elif order == "distal":
        options["orderings"] = order
        problem.graph.add_node("h")
        orders = definitions.causal_orderings([problem.graph], names)
    truth = (
        definitions.over_orderings(worth, names, orders)
        if order
        else definitions.shapley(worth, names)
    )
    target = problem.predictor if predict else "y"
    return explain(problem.model, problem.row, target=target, payoff=payoff, **options), truth


def looped(*arguments, **options):
    """The orderings and the stopping rule of a model that cannot be batched, on a batched one."""
    limit = patch.object(Replayed, "max_samples", Looped.max_samples)
    with limit, patch("ppshap.indices.orderings.Orderings.blocks", None):
        return program(*arguments, **options)


def background(kind, seed, **options):
    problem, count = Thresholds(kind, seed), 20_000
    torch.manual_seed(seed)
    table = pd.DataFrame(problem.rng.normal(size=(count, 4)), columns=problem.order)
    table["h"] = problem.h.sample((count,)).double().numpy()

    def worth(coalition):
        return problem.predictor(table.assign(**{n: problem.row[n] for n in coalition})).mean()

    with patch("ppshap.estimators.summation.Summation.table", None):
        options |= {"target": problem.predictor, "payoff": "marginal"}
        e = explain(ppshap.Background(table), problem.row, **options)
    return e, definitions.shapley(worth, problem.features)


def linear_problem(seed, nodes, density=0.5):
    rng = np.random.default_rng(seed)
    model = random_linear(rng, random_dag(rng, nodes, density))
    return rng, model, linear_rows(model, 1, seed).iloc[0]


def gaussian(kind, seed, **options):
    rng, model, row = linear_problem(seed, 5)
    ridge = Ridge(kind, *definitions.gaussian_moments(model), rng)
    e = explain(model, row, target=ridge, payoff="observational", **options)
    return e, definitions.shapley(partial(ridge.worth, row), list(row.index))


def exact_payoffs(kind, seed, **options):
    _, model, row = linear_problem(seed, 7)
    target, row = row.index[-1], row.iloc[:-1]
    with patch("ppshap.estimators.summation.Summation.table", None):
        e = explain(model, row, target=target, payoff="observational", **options)
    return e, definitions.shapley(definitions.gaussian_worth(model, row, target), list(row.index))


def chain_graph(kind, seed, **options):
    """A linear function that ppshap cannot tell for one, against the closed form."""
    rng, model, row = linear_problem(seed, 5)
    table, names = linear_rows(model, 200, seed), list(row.index)
    graph = ppshap.ChainGraph([names[:2], names[2:]], [seed % 4 > 1, seed % 8 > 3])
    fitted = ppshap.fit(graph, table, mechanisms="linear")
    f = LinearRegression().fit(table, table @ rng.normal(size=5))
    e = explain(fitted, row, target=lambda x: f.predict(x), **options)
    return e, explain(fitted, row, target=f).values[0]


def drawn_graphs(kind, seed, **options):
    _, model, row = linear_problem(seed, 5, 1)
    fit = partial(
        ppshap.fit, nx.complete_graph(row.index), linear_rows(model, 200), mechanisms="linear"
    )
    with patch("ppshap.api.fit.MAX_LISTED", 1):
        e = explain(fit(), row, target=row.index[-1], **options)
    return e, explain(fit(), row, target=row.index[-1]).values[0]


def posterior_draws(kind, seed, **options):
    """The truth has 16 times the draws. The variance that it adds is allowed for."""
    _, model, row = linear_problem(seed, 4, 0.7)
    belief = ppshap.posterior(linear_rows(model, 100, seed), mechanisms="linear")
    e = explain(belief, row, target=row.index[-1], **options)
    models = belief.draws(16 * belief.cheap_draws, seed + 10**6)[0]
    truth = explain(models, row, target=row.index[-1]).values[0]
    return e, e.values[0] + (truth - e.values[0]) / (17 / 16) ** 0.5


PATHS = {
    "flips": (program, KINDS),
    "marginal": (partial(program, payoff="marginal"), KINDS),
    "blocks": (partial(program, order="blocks"), KINDS),
    "causal orderings": (partial(program, order="distal"), KINDS),
    "predictor": (partial(program, predict=True), KINDS),
    "background": (background, KINDS),
    "Gaussian conditioning": (gaussian, KINDS),
    "orderings of exact payoffs": (exact_payoffs, ["linear"]),
    "chain graph": (chain_graph, ["linear"]),
    "drawn graphs": (drawn_graphs, ["linear"]),
    "posterior draws": (posterior_draws, ["linear"]),
    "sequential Monte Carlo": (partial(program, payoff="observational"), KINDS),
    "one draw at a time": (looped, KINDS),
}
SLOW = {"sequential Monte Carlo": 0.05, "one draw at a time": 0.1}


def coverage(path, kind, seeds):
    errors, refused, warned = [], 0, 0
    for seed in seeds:
        tolerance = SLOW.get(path, 0.05 if seed % 2 else 0.01)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ppshap.ToleranceWarning)
            try:
                e, truth = PATHS[path][0](kind, seed, tolerance=tolerance, random_state=seed)
            except ValueError:
                refused += 1
                continue
        warned += any(own.category is ppshap.ToleranceWarning for own in caught)
        gaps, rounding = abs(e.values[0] - truth), 1e-6 * abs(truth).max()
        errors += list((gaps / (e.stderr[0] + rounding))[gaps + e.stderr[0] > rounding])
    return (
        f"{np.mean(np.less_equal(errors, 1.96)):.1%} of {len(errors)} bars cover, "
        f"worst {max(errors):.1f} errors, {warned} warned, {refused} refused"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", default=list(PATHS))
    parser.add_argument("--seeds", type=int, nargs=2, default=[1000, 1300])
    parser.add_argument("--kinds", nargs="+", default=[*KINDS, "linear"])
    options = parser.parse_args()
    torch.set_num_threads(1)
    for path in options.paths:
        for kind in (kind for kind in PATHS[path][1] if kind in options.kinds):
            start, result = time.perf_counter(), coverage(path, kind, range(*options.seeds))
            print(f"{path}, {kind}: {result}, {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
