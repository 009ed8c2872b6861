"""The four systems of Biparva and Materassi (2024), with the candidate graphs of each.

Every system is linear and Gaussian. Each candidate has its own parameters, chosen so that all
candidates give the same distribution of what is measured.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch

from ppshap import LinearSEM


def chain():
    """Section 6: X1 -> X2 -> X3."""
    x1 = pyro.sample("X1", dist.Normal(0.0, 1.0))
    x2 = pyro.sample("X2", dist.Normal(0.98 * x1, 0.2))
    pyro.sample("X3", dist.Normal(0.707 * x2, 0.707))


CHAIN = LinearSEM({("X1", "X2"): 0.98, ("X2", "X3"): 0.707}, {"X1": 1.0, "X2": 0.2, "X3": 0.707})
CHAIN_ROW = {"X1": 0.57, "X2": 0.55}
CHAIN_GRAPHS = {
    "A": {"X2": ["X1"], "X3": ["X2"]},
    "B": {"X1": ["X2"], "X3": ["X2"]},
    "C": {"X1": ["X2"], "X2": ["X3"]},
}

# Appendix C. The target is X9; X4 and X5 are its spouses, and X1 is outside its blanket.
BLANKET = LinearSEM(
    {
        ("X1", "X2"): 0.707,
        ("X3", "X5"): 0.707,
        ("X4", "X6"): 0.57,
        ("X9", "X6"): 0.57,
        ("X5", "X7"): 0.57,
        ("X9", "X7"): 0.57,
        ("X9", "X8"): 0.707,
        ("X2", "X9"): 0.57,
        ("X3", "X9"): 0.57,
    },
    {f"X{i}": std for i, std in enumerate([1, 0.707, 1, 1, 0.707, 0.57, 0.57, 0.707, 0.57], 1)},
)
BLANKET_ROW = {
    f"X{i}": x for i, x in enumerate([1.804, 1.124, 0.336, -1.877, 0.498, -0.938, 0.171, -0.997], 1)
}

# Appendix D.2. The target is X4.
_ROOT_HALF = 0.5**0.5
DIAMOND = LinearSEM(
    {("X1", "X2"): _ROOT_HALF, ("X1", "X3"): _ROOT_HALF, ("X2", "X4"): 0.5, ("X3", "X4"): 0.5},
    {"X1": 1.0, "X2": _ROOT_HALF, "X3": _ROOT_HALF, "X4": 0.5},
)
DIAMOND_GRAPHS = {
    "X1 first": {"X2": ["X1"], "X3": ["X1"], "X4": ["X2", "X3"]},
    "X2 first": {"X1": ["X2"], "X3": ["X1"], "X4": ["X2", "X3"]},
    "X3 first": {"X1": ["X3"], "X2": ["X1"], "X4": ["X2", "X3"]},
}

# Appendix D.3. The target is X3, and U is not measured.
UNMEASURED = LinearSEM(
    {("U", "X1"): 0.707, ("X1", "X2"): 0.707, ("U", "X3"): 0.5, ("X2", "X3"): 0.5},
    {"U": 1.0, "X1": 0.707, "X2": 0.707, "X3": 0.5},
)
UNMEASURED_ROW = {"X1": 1.213, "X2": 1.229}
UNMEASURED_GRAPHS = {
    "confounder": {"X1": ["U"], "X2": ["X1"], "X3": ["U", "X2"]},
    "mediator": {"U": ["X1"], "X2": ["X1"], "X3": ["U", "X2"]},
}


def covariance(system: LinearSEM) -> pd.DataFrame:
    weights, _, std = system.matrices(system.nodes)
    loadings = torch.linalg.solve(torch.eye(len(std)) - weights, std.diag()).numpy()
    return pd.DataFrame(loadings @ loadings.T, system.nodes, system.nodes)


def redrawn(system: LinearSEM, parents: Mapping[str, Sequence[str]]) -> LinearSEM:
    """Return the model with these parents that has the distribution of ``system``."""
    sigma, coefficients, noise_std = covariance(system), {}, {}
    for node in system.nodes:
        causes = list(parents.get(node, []))
        slopes = np.linalg.solve(sigma.loc[causes, causes], sigma.loc[causes, node])
        coefficients |= {(c, node): slope for c, slope in zip(causes, slopes, strict=True)}
        noise_std[node] = (sigma.loc[node, node] - slopes @ sigma.loc[causes, node]) ** 0.5
    return LinearSEM(coefficients, noise_std)


def candidates(system: LinearSEM, graphs: Mapping[str, Mapping]) -> dict[str, LinearSEM]:
    return {name: redrawn(system, parents) for name, parents in graphs.items()}
