"""Posteriors over graphs: their calibration, their error beside GES's one graph, and their speed.

``speed`` needs DoWhy, as `benchmarks.fitting` does. ``--sachs`` is that table, tab-separated.
"""

import argparse
import time
import warnings
from itertools import product

import numpy as np
import pandas as pd
import shapiq
import torch
from causallearn.search.ScoreBased.GES import ges
from threadpoolctl import threadpool_limits

import ppshap
from models.generate import random_dag, random_linear
from models.networks import gaussian_network, linear_rows


def problem(nodes, seed, last=True, rows=200):
    """Return a model with about three edges at each node, its table, five new rows and a target."""
    rng = np.random.default_rng([nodes, seed])
    model = random_linear(rng, random_dag(rng, nodes, min(0.5, 3 / (nodes - 1))))
    table = linear_rows(model, rows + 5, seed)[sorted(model.nodes)]
    return model, table[:rows], table[rows:], model.nodes[-1 if last else rng.integers(nodes)]


def calibration(nodes, last, problems):
    covered, truths, errors = [], [], []
    for seed in range(problems):
        model, table, rows, target = problem(nodes, seed, last)
        truth = ppshap.explain(model, rows, target=target).values
        e = ppshap.explain(ppshap.posterior(table), rows, target=target)
        pattern = ges(table.to_numpy(), node_names=list(table))
        (graph,) = ppshap.equivalence_class(pattern).sample(1, seed)
        single = ppshap.explain(ppshap.fit(graph, table, mechanisms="linear"), rows, target=target)
        lower, upper = e.interval(0.9)
        covered.append((lower <= truth) & (truth <= upper))
        truths.append(truth)
        errors.append([np.square(own.values - truth).sum() for own in (e, single)])
    covered, truths, (ours, theirs) = np.array(covered), np.array(truths), np.sum(errors, 0)
    print(
        f"{nodes} nodes, {'the last' if last else 'any'} as target: "
        f"90% intervals cover {covered.mean():.1%}, and "
        f"{covered[truths != 0].mean():.1%} of the {(truths != 0).mean():.0%} that are not zero. "
        f"Squared error over GES's: {ours / theirs:.2f}",
        flush=True,
    )


def timed(name, table, target):
    start = time.perf_counter()
    belief = ppshap.posterior(table, mechanisms="linear")
    middle = time.perf_counter()
    ppshap.explain(belief, table[:100], target=target)
    print(f"{name}: {middle - start:.2f} s, and {time.perf_counter() - middle:.2f} s to explain")
    return belief


def peer_seconds(graph, table, row, target):
    """Return the time to fit one graph with DoWhy, and to explain one row of it with shapiq."""
    from dowhy import gcm

    gcm.config.disable_progress_bars()
    start, model = time.perf_counter(), gcm.StructuralCausalModel(graph)
    for node in graph:
        line = gcm.AdditiveNoiseModel(gcm.ml.create_linear_regressor())
        model.set_causal_mechanism(node, line if graph.pred[node] else gcm.EmpiricalDistribution())
    gcm.fit(model, table)
    fitted = time.perf_counter()

    def worth(present):
        held = {name: lambda _, x=x: x for name, x in row[present].items()}
        return gcm.interventional_samples(model, held, num_samples_to_draw=100)[target].mean()

    def game(coalitions):
        return np.array([worth(present) for present in np.atleast_2d(coalitions)])

    shapiq.ExactComputer(game=game, n_players=len(row))("SV", 1)
    return fitted - start, time.perf_counter() - fitted


def speed(sachs):
    model, table, _, _ = problem(5, 1000)
    target = model.nodes[-1]
    belief = timed("5 variables", table, target)
    start = time.perf_counter()
    draws, _ = belief.draws(1000, seed=0)
    ppshap.explain(draws, table[:100], target=target)
    ours = (time.perf_counter() - start) * 1000 / len(draws)
    some = [
        peer_seconds(m.graph.copy(), table, table.iloc[0].drop(target), target)
        for m in draws.models[::100]
    ]
    graphs = len({name.candidate for name in draws.names})
    theirs = graphs * (np.median(some, 0) @ [1, 100])
    print(f"1,000 draws of {graphs} graphs, 100 rows: {ours:.3f} s against {theirs:.0f} s")
    if sachs:
        timed("Sachs", pd.read_csv(sachs, sep="\t"), "erk")
    model, table = gaussian_network("ecoli70", 1000)
    timed("ECOLI70", table, model.nodes[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["calibration", "speed"])
    parser.add_argument("--problems", type=int, default=150)
    parser.add_argument("--sachs")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    torch.set_num_threads(1)
    with threadpool_limits(1):
        if arguments.study == "speed":
            speed(arguments.sachs)
        else:
            for last, nodes in product((True, False), (5, 15)):
                calibration(nodes, last, arguments.problems)


if __name__ == "__main__":
    main()
