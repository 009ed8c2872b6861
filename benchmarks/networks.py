"""Public networks from the bnlearn repository, as pgmpy ships them."""

import json
from importlib.resources import files

import numpy as np
import pandas as pd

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
