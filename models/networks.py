"""Public networks from the bnlearn repository, as pgmpy ships them."""

import gzip
import json
from importlib.resources import files

import networkx as nx
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from pgmpy.readwrite import BIFReader

from ppshap import LinearSEM

FOLDER = files("pgmpy") / "utils" / "example_models"


def gaussian_network(name, count, seed=0):
    """Return a linear-Gaussian network, and ``count`` rows drawn from it."""
    nodes = json.loads((FOLDER / f"{name}.json").read_text())["cpds"]
    model = LinearSEM(
        {(p, n): cpd["coefficients"][p][0] for n, cpd in nodes.items() for p in cpd["parents"]},
        {n: cpd["variance"][0] ** 0.5 for n, cpd in nodes.items()},
        {n: cpd["coefficients"]["(Intercept)"][0] for n, cpd in nodes.items()},
    )
    return model, linear_rows(model, count, seed)


def linear_rows(model, count, seed=0):
    weights, intercepts, std = (part.numpy() for part in model.matrices(model.nodes))
    noise = intercepts + std * np.random.default_rng(seed).normal(size=(count, len(std)))
    return pd.DataFrame(np.linalg.solve(np.eye(len(std)) - weights, noise.T).T, columns=model.nodes)


def discrete_network(name):
    """Return a discrete network as a pgmpy model."""
    text = gzip.decompress((FOLDER / f"{name}.bif.gz").read_bytes()).decode()
    return BIFReader(string=text).get_model()


def discrete_program(network):
    """Return the network as a Pyro program, whose values are positions among the states."""
    cpds = [network.get_cpds(node) for node in nx.topological_sort(network)]
    tables = [torch.tensor(cpd.values).movedim(0, -1) for cpd in cpds]

    def program():
        values = {}
        for cpd, table in zip(cpds, tables, strict=True):
            node, *parents = cpd.variables
            probabilities = table[tuple(values[parent] for parent in parents)]
            values[node] = pyro.sample(node, dist.Categorical(probabilities))
        return values

    return program


def discrete_rows(network, count, seed=0):
    pyro.set_rng_seed(seed)
    with pyro.plate("rows", count):
        return pd.DataFrame({k: v.numpy() for k, v in discrete_program(network)().items()})
