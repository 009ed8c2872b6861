"""Requests past each limit. Run as a script, it tries them all under a cap on memory."""

import json
import resource
import signal
import sys
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch

import ppshap
from ppshap import Knowledge, LinearSEM, explain, fit, markov_blanket, plots, posterior

MEMORY, SECONDS = 2**31, 10


def table(rows, columns):
    return pd.DataFrame(np.random.default_rng(0).normal(size=(rows, columns)))


def categories(levels, columns):
    return (table(2000, columns).rank().astype(int) % levels).astype(str)


def summed(columns):
    data = table(1000, columns)
    return data.assign(y=data.cumsum(axis=1)[columns - 1] + table(1000, 99)[98])


def on_graph(graph, target=0, features=None, **options):
    model = LinearSEM(dict.fromkeys(graph.edges, 0.1), dict.fromkeys(graph, 1.0))
    return explain(model, dict.fromkeys(features or graph, 1.0), target=target, **options)


def wide(size):
    def program():
        u = pyro.sample("u", dist.Normal(torch.zeros(size), 1.0).to_event(1))
        x = pyro.sample("0", dist.Normal(u.tanh().sum(), 1.0))
        pyro.sample("1", dist.Normal(x + u[0], 1.0))

    return program


def sweep(rows, **options):
    return ppshap.sensitivity(PAIR, table(50, 2), rows, target=1, between=(0, 1), **options)


def read(text):
    (path := Path("graph.txt")).write_text(text)
    return ppshap.read_graph(path)


def orders(count):
    rng = np.random.default_rng(0)
    return [nx.path_graph(rng.permutation(count).tolist(), nx.DiGraph) for _ in range(2)]


PAIR = nx.DiGraph([(0, 1)])
CHAIN = partial(nx.path_graph, create_using=nx.DiGraph)
STAR = nx.star_graph(40).to_directed().edge_subgraph((i, 0) for i in range(1, 41))
SPOUSES = nx.DiGraph([(0, 1), *((i, 1) for i in range(2, 19)), (99, 2)])
PARENTS = nx.DiGraph([(1, 0), (2, 0)])
SEM = LinearSEM({(0, 1): 1.0}, {0: 1.0, 1: 1.0})
TANGLE = nx.DiGraph([*((i, 0) for i in range(1, 21)), *((i + 20, i) for i in range(1, 21))])

# Each request, and the limit that its error must state.
REQUESTS = {
    "linear nodes": ("10,000", lambda: on_graph(CHAIN(10_001), 10_000, [0])),
    "sparsest": ("262,144", lambda: on_graph(TANGLE, orderings="sparsest")),
    "consistent": (
        "233,016",
        lambda: on_graph(STAR, orderings=ppshap.consistent_orderings([STAR, *orders(41)])),
    ),
    "spouses": ("16", lambda: on_graph(SPOUSES, orderings="markov_blanket")),
    "particles": ("300", lambda: explain(wide(301), {0: 1.0}, target=1, payoff="observational")),
    "coalitions": ("1,048,576", lambda: ppshap.shapley(len, range(21))),
    "categories": ("200", lambda: fit(PAIR, categories(201, 2))),
    "tested categories": ("100", lambda: markov_blanket(categories(101, 2), 0)),
    "class": ("2,000", lambda: ppshap.consistent_orderings(nx.complete_graph(7))),
    "knowledge": (
        "20,000",
        lambda: ppshap.equivalence_class(nx.complete_graph(30), Knowledge(forbidden=[(0, 1)])),
    ),
    "bootstrap": ("10,000", lambda: fit(PAIR, table(50, 2), bootstrap=10_001)),
    "columns": ("100", lambda: posterior(table(200, 101))),
    "graphs": ("100,000", lambda: posterior(table(50, 9), nx.complete_graph(9))),
    "hidden graphs": ("5,000", lambda: posterior(table(50, 6), nx.complete_graph(7), hidden=[6])),
    "cells": ("262,144", lambda: posterior(categories(65, 3), PARENTS)),
    "indicators": ("4,000", lambda: posterior(categories(190, 22).assign(x=table(2000, 1)))),
    "programs": ("1,000", lambda: posterior(table(50, 2), [SEM] * 1001)),
    "parameters": ("50", lambda: posterior(table(50, 2), [wide(51)], parameters=["u"])),
    "hidden sites": ("20", lambda: posterior(table(50, 2), [wide(21)], hidden=["u"])),
    "correlations": ("1001", lambda: sweep({0: 1.0}, correlations=np.linspace(0, 0.5, 1002))),
    "sweep": ("268,435,456", lambda: sweep(table(2_000_000, 1))),
    "values": ("268,435,456", lambda: explain(posterior(table(50, 4)), table(10**6, 4), target=0)),
    "draws": (
        "268,435,456",
        lambda: explain(
            wide(1), table(10**5, 1), target=1, posterior_samples={"u": torch.zeros(4000, 1)}
        ),
    ),
    "tested columns": ("2,000", lambda: markov_blanket(table(50, 2001), 0)),
    "members": ("30", lambda: markov_blanket(summed(31), "y")),
    "averaged nodes": ("200", lambda: ppshap.average_graph(CHAIN(201))),
    "averaged columns": ("30", lambda: ppshap.average_graph(table(200, 31))),
    "sample": ("1,000,000", lambda: ppshap.equivalence_class(PAIR).sample(10**9)),
    "drawn nodes": ("200", lambda: plots.graph(on_graph(CHAIN(201)))),
    "drawn edges": ("1,000", lambda: plots.graph(on_graph(nx.transitive_closure_dag(CHAIN(46))))),
    "bytes": ("2,000,000", lambda: read("a -> b\n" * 300_000)),
    "lines": ("100,000", lambda: read("a -> b\n" * 100_001)),
    "edges": (
        "100,000",
        lambda: read(" -> ".join(f"{{{' '.join(f'{x}{i}' for i in range(9999))}}}" for x in "ab")),
    ),
}


def _give_up(*_):
    raise TimeoutError


def _outcome(request):
    signal.setitimer(signal.ITIMER_PROF, SECONDS)  # of this process's own, however busy others are
    try:
        return repr(request())
    except Exception as error:
        return str(error) if isinstance(error, ValueError) else type(error).__name__
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    signal.signal(signal.SIGPROF, _give_up)
    json.dump({name: _outcome(request) for name, (_, request) in REQUESTS.items()}, sys.stdout)
