"""Every public call on a small input, a large one, and ten times that in one direction.

The floor is a peer, or the least that the job could cost, on the large input.
"""

import argparse
import io
import subprocess
import sys
import tempfile
import time
import warnings
from functools import cache, partial
from pathlib import Path

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import shapiq
import torch
from causallearn.search.ScoreBased.GES import ges
from pgmpy.inference import VariableElimination
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from threadpoolctl import threadpool_limits

import ppshap
from models.networks import discrete_network, discrete_program, discrete_rows, linear_rows
from models.workloads import Simulator
from ppshap import plots

explain = partial(ppshap.explain, progress=False)
CASES = {}


def case(small, large, *larger):
    """Register a function from a size to the call, with its floor's name and call if any."""

    def register(function):
        CASES[function.__name__.replace("_", " ")] = function, (small, large, *larger)
        return function

    return register


@cache
def linear(features, rows=1000):
    simulator = Simulator(features, 77)
    names = [*simulator.features, "y"]
    weights = {
        (names[parent], names[child]): weight
        for child, own in enumerate(zip(simulator.parents, simulator.weights, strict=True))
        for parent, weight in zip(*own, strict=True)
    }
    model = ppshap.LinearSEM(weights, dict.fromkeys(names, 1.0))
    return model, linear_rows(model, rows)[names]


@cache
def nonlinear(features, rows=1000):
    simulator = Simulator(features, 78)
    return simulator, simulator.table(rows, 0)


def simulated(features, rows, **options):
    simulator, table = nonlinear(features)
    draws = int(explain(simulator.model, table[:2], target="y", **options).num_samples.mean())

    def floor():  # one batch, scaled
        noise, start = simulator.noise(8192, np.random.default_rng(0)), time.perf_counter()
        simulator.simulate(noise > 0, table.to_numpy()[0], noise)
        return (time.perf_counter() - start) * draws / 8192 * rows * features

    call = partial(explain, simulator.model, table[:rows], target="y", **options)
    return call, "NumPy runs by permutation", floor


@case((4, 1), (20, 20), (20, 200), (200, 20))
def interventional(features, rows):
    return simulated(features, rows)


@case((4, 1), (20, 20), (20, 200))
def marginal(features, rows):
    return simulated(features, rows, payoff="marginal")


@case((4, 1), (20, 20), (20, 200))
def distal(features, rows):
    return simulated(features, rows, orderings="distal")


@case((4, 1), (20, 20), (20, 200))
def blocks(features, rows):
    names = nonlinear(features)[0].features
    return simulated(features, rows, orderings=[names[::2], names[1::2]])


@case((3, 1), (6, 2), (6, 20))
def nonlinear_observational(features, rows):
    simulator, table = nonlinear(features)
    intervened = partial(explain, simulator.model, table[:rows], target="y")
    return partial(intervened, payoff="observational"), "intervening instead", intervened


def closed(features, rows, **options):
    model, table = linear(features, rows)
    floor = partial(np.linalg.solve, np.eye(features + 1) + 0.1, table.T)
    return partial(explain, model, table, target="y", **options), "one linear solve", floor


@case((4, 1), (100, 1000), (100, 10_000), (1000, 1000))
def linear_interventional(features, rows):
    return closed(features, rows)


@case((4, 1), (30, 100), (30, 1000), (300, 100))
def linear_observational(features, rows):
    return closed(features, rows, payoff="observational")


@case((4, 1), (30, 100), (30, 1000))
def linear_proximate(features, rows):
    return closed(features, rows, orderings="proximate")


@case((4, 1), (14, 100), (14, 1000))
def sparsest(features, rows):
    return closed(features, rows, payoff="observational", orderings="sparsest")


@case((4, 1), (30, 100), (30, 1000), (300, 100))
def blanket_orderings(features, rows):
    return closed(features, rows, payoff="observational", orderings="markov_blanket")


@case(("asia", 1), ("child", 5), ("child", 50))
def discrete_observational(name, rows):
    network = discrete_network(name)
    table = discrete_rows(network, rows)
    options = {"target": table.columns[-1], "payoff": "observational"}

    def floor():  # a few queries, scaled
        (target, *features), solver = table.columns[::-1], VariableElimination(network)
        evidence = {name: network.states[name][table[name][0]] for name in features[::2]}
        query = partial(solver.query, [target], evidence, show_progress=False)
        return seconds(lambda: [query() for _ in range(50)]) / 50 * rows * len(features)

    call = partial(explain, discrete_program(network), table, **options)
    return call, "one ordering a row in pgmpy", floor


def predicted(model, table, predictor, **options):
    """The floor is the time spent inside the predictor."""
    spent = [0.0]

    def timed(x):
        start, result = time.perf_counter(), predictor(x)
        spent[0] += time.perf_counter() - start
        return result

    rows = table.drop(columns="y")
    return partial(explain, model, rows, target=timed, **options), "the predictor", lambda: spent[0]


@cache
def trees(features):
    table = nonlinear(features)[1]
    return HistGradientBoostingRegressor(max_iter=30).fit(table.drop(columns="y"), table.y).predict


@case((4, 1), (10, 10), (10, 100))
def boosted_trees(features, rows):
    simulator, table = nonlinear(features)
    return predicted(simulator.model, table[:rows], trees(features))


@case((4, 1, 10), (10, 5, 100), (10, 50, 100), (10, 5, 1000))
def background(features, rows, references):
    table = nonlinear(features)[1]
    model = ppshap.Background(table.drop(columns="y")[:references])
    return predicted(model, table[:rows], trees(features), payoff="marginal")


@case((4, 1), (20, 10), (20, 100))
def torch_network(features, rows):
    simulator, table = nonlinear(features)
    torch.manual_seed(0)
    layers = torch.nn.Linear(features, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)
    options = {"target": (network := torch.nn.Sequential(*layers)), "features": simulator.features}
    call = partial(explain, simulator.model, table[:rows], **options)

    @torch.no_grad()
    def floor():  # a few batches, scaled
        inputs = torch.randn(4096, features)
        each = seconds(lambda: [network(inputs) for _ in range(50)]) / 50 / len(inputs)
        return float(each * call().num_samples.sum() * (features + 1))

    return call, "the network", floor


@case((2,), (10,), (100,))
def candidates(count):
    simulator, table = nonlinear(8)
    models = ppshap.Candidates([partial(simulator.model) for _ in range(count)])
    call = partial(explain, rows=table[:10], target="y")
    return partial(call, models), "each by itself", lambda: list(map(call, models.models))


def by_node(regressor, graph, table):
    for node, parents in graph.pred.items():
        parents and regressor().fit(table[list(parents)], table[node])


@case((4, 100), (50, 10_000), (50, 100_000), (500, 10_000))
def linear_fit(features, rows):
    model, table = linear(features, rows)
    floor = partial(by_node, LinearRegression, model.graph, table)
    return partial(ppshap.fit, model.graph, table, mechanisms="linear"), "scikit-learn", floor


@case((4, 200), (8, 2000), (8, 20_000), (80, 2000))
def automatic_fit(features, rows):
    simulator, table = nonlinear(features, rows)
    graph = simulator.graph()
    floor = partial(by_node, HistGradientBoostingRegressor, graph, table)
    return partial(ppshap.fit, graph, table), "boosted trees", floor


@case((4, 1), (8, 10), (8, 100))
def fitted_networks(features, rows):
    simulator, table = nonlinear(features)
    model, call = (
        ppshap.fit(simulator.graph(), table),
        partial(explain, rows=table[:rows], target="y"),
    )
    return partial(call, model), "the simulator", partial(call, simulator.model)


@case((3, 100), (11, 1000), (11, 10_000), (25, 1000))
def linear_posterior(features, rows):
    table = linear(features, rows)[1]

    def call():
        explain(ppshap.posterior(table, mechanisms="linear"), table[:10], target="y")

    return call, "one graph by GES", partial(ges, table.to_numpy())


@case((3, 200), (7, 500), (7, 5000))
def automatic_posterior(features, rows):
    table = nonlinear(features, rows)[1]
    return partial(ppshap.posterior, table), "one graph by GES", partial(ges, table.to_numpy())


@case((3, 1), (7, 2), (7, 20))
def nonlinear_posterior_explained(features, rows):
    table = nonlinear(features, 500)[1]
    belief, call = ppshap.posterior(table), partial(explain, rows=table[:rows], target="y")
    likeliest = partial(ppshap.fit, belief.graphs[0], table)
    return partial(call, belief), "one graph, fitted and explained", lambda: call(likeliest())


def swept(graph, table, rows, mechanisms="auto"):
    pair, fitted = (next(iter(graph.pred["y"])), "y"), partial(ppshap.fit, mechanisms=mechanisms)
    options = {"target": "y", "between": pair, "mechanisms": mechanisms, "progress": False}
    call = partial(ppshap.sensitivity, graph, table, table[:rows], **options)
    return call, "one scenario", lambda: explain(fitted(graph, table), table[:rows], target="y")


@case((4, 1), (20, 100), (20, 1000), (200, 100))
def linear_sensitivity(features, rows):
    model, table = linear(features)
    return swept(model.graph, table, rows, mechanisms="linear")


@case((3, 1), (6, 2), (6, 20))
def nonlinear_sensitivity(features, rows):
    simulator, table = nonlinear(features)
    return swept(simulator.graph(), table, rows)


@case((10, 1000), (50, 10_000), (50, 100_000), (500, 10_000))
def blanket_from_data(features, rows):
    table = linear(features, rows)[1]
    return partial(ppshap.markov_blanket, table, "x3"), "one correlation matrix", table.corr


@case((5,), (100,), (1000,))
def equivalence_class(features):
    graph = linear(features, 1)[0].graph
    return lambda: ppshap.equivalence_class(graph).size, "copying the graph", graph.copy


@case((5,), (1000,), (10_000,))
def read_graph(features):
    path = Path(tempfile.mkdtemp()) / "graph.dot"
    path.write_text(
        "digraph {\n" + "".join(f"x{i // 2} -> x{i};\n" for i in range(1, features)) + "}"
    )
    return partial(ppshap.read_graph, path), "pydot", partial(nx.nx_pydot.read_dot, path)


@case((3,), (12,), (16,))
def shapley(players):
    peer = partial(shapiq.ExactComputer(game=lambda held: held.sum(-1), n_players=players), "SV", 1)
    return partial(ppshap.shapley, len, range(players)), "shapiq", peer


def drawn(plot, features, rows):
    model, table = linear(features, rows)
    if plot is plots.sensitivity:
        e = swept(model.graph, linear(features)[1], rows, "linear")[0]()
    else:
        e = explain(ppshap.Candidates([model, model]), table, target="y")

    def save(draw):
        draw().figure.savefig(io.BytesIO())
        plt.close("all")

    return partial(save, partial(plot, e)), "an empty figure", partial(save, plt.axes)


for name in ("waterfall", "bar", "beeswarm", "models", "graph", "sensitivity"):
    one_row = name in ("waterfall", "sensitivity")
    sizes = (
        ((3, 1), (19, 1), (190, 1)) if one_row else ((3, 1), (19, 1000), (19, 10_000), (190, 1000))
    )
    CASES[f"plot {name}"] = partial(drawn, getattr(plots, name)), sizes


@case((), ())
def importing():
    def run(module):
        subprocess.run([sys.executable, "-c", f"import {module}"], check=True)

    return partial(run, "ppshap"), "Pyro and pandas", partial(run, "pyro, pandas")


def seconds(call):
    start, result = time.perf_counter(), call()
    return result if type(result) is float else time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    warnings.filterwarnings("ignore", module="pydot")
    torch.set_num_threads(1)
    explain(nonlinear(3)[0].model, pd.Series({"x0": 1.0}), target="y")
    for name in parser.parse_args().cases:
        build, sizes = CASES[name]
        print(name, end="", flush=True)
        for position, size in enumerate(sizes):
            call, *floor = build(*size)
            print(f" | {size}: {seconds(call):.3g} s", end="", flush=True)
            if floor and position == 1:
                print(f" ({floor[0]}: {seconds(floor[1]):.3g} s)", end="", flush=True)
        print()


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
