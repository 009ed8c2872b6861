"""Linear structural equation models with Gaussian noise."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ppshap.errors import check_edge, check_known, check_limit
from ppshap.graphs.acyclic import causal_order
from ppshap.models.mechanisms import Columns, Equation, Mechanism
from ppshap.models.structural import StructuralModel

MAX_NODES = 10_000  # in one question; a matrix of them takes 800 MB


class LinearSEM(StructuralModel):
    """The Pyro program ``node = intercept + sum(weight * cause) + noise_std * Normal(0, 1)``.

    Its Shapley values are exact. Nodes are named by ``str(node)``.

    Args:
        coefficients: ``{(cause, effect): weight}``.
        noise_std: ``{node: standard deviation}`` for every node. Zero makes a node deterministic.
        intercepts: ``{node: value}``; zero where left out.
    """

    mechanisms: Mapping[str, Equation]

    def __init__(
        self,
        coefficients: Mapping[tuple[Hashable, Hashable], float],
        noise_std: Mapping[Hashable, float],
        intercepts: Mapping[Hashable, float] | None = None,
    ) -> None:
        stds: dict[str, float] = {}
        for node, std in noise_std.items():
            if str(node) in stds:
                raise ValueError(f"noise_std has two nodes that are both named {str(node)!r}.")
            stds[str(node)] = _finite(std, f"noise_std[{node!r}]")
            if std < 0:
                raise ValueError(f"noise_std[{node!r}] is {std}, but cannot be negative.")
        place = "in noise_std, which needs every node"
        offsets = dict.fromkeys(stds, 0.0)
        for node, value in ({} if intercepts is None else intercepts).items():
            check_known(str(node), stds, "node", place)
            offsets[str(node)] = _finite(value, f"intercepts[{node!r}]")
        causes: dict[str, dict[str, float]] = {node: {} for node in stds}
        for edge, weight in coefficients.items():
            cause, effect = check_edge(edge, stds, "coefficients", place)
            if _finite(weight, f"coefficients[{edge!r}]"):
                causes[effect][cause] = float(weight)
        self.columns = {}
        self.mechanisms = {
            node: Equation(tuple(weights), tuple(weights.values()), offsets[node], stds[node])
            for node, weights in causes.items()
        }
        causal_order(self.graph)

    @property
    def coefficients(self) -> dict[tuple[str, str], float]:
        return {
            (parent, node): weight
            for node, equation in self.mechanisms.items()
            for parent, weight in zip(equation.parents, equation.weights, strict=True)
        }

    @property
    def noise_std(self) -> dict[str, float]:
        return {node: equation.std for node, equation in self.mechanisms.items()}

    @property
    def intercepts(self) -> dict[str, float]:
        return {node: equation.intercept for node, equation in self.mechanisms.items()}

    @property
    def is_gaussian(self) -> bool:
        """False if it was fitted with two-valued causes. Then only its means are linear."""
        return not any(equation.levels for equation in self.mechanisms.values())

    def with_sink(self, node: str, equation: Equation) -> LinearSEM:
        return LinearSEM.of({**self.mechanisms, node: equation}, {})

    def matrices(self, nodes: Sequence[str]) -> tuple[Tensor, Tensor, Tensor]:
        """Return the weights ``(effects, causes)``, intercepts and noise of an ancestral set."""
        weights, intercepts, std = stacked_matrices([self], nodes)
        return weights[0], intercepts[0], std[0]


def assembled(
    mechanisms: Mapping[str, Mechanism], columns: Columns, fit: Any = None
) -> StructuralModel:
    """Return the model with these mechanisms; a `LinearSEM` if they are all equations."""
    linear = set(map(type, mechanisms.values())) == {Equation}
    return (LinearSEM if linear else StructuralModel).of(mechanisms, columns, fit)


def stacked_matrices(models: Sequence[LinearSEM], nodes: Sequence[str]) -> tuple[Tensor, ...]:
    """Return `LinearSEM.matrices` of each model. Equations that they share are laid out once."""
    check_limit("This question", len(nodes), "nodes", MAX_NODES)
    position = {node: i for i, node in enumerate(nodes)}
    equations = [model.mechanisms[node] for model in models for node in nodes]
    _, first, which = np.unique(list(map(id, equations)), return_index=True, return_inverse=True)
    table = np.zeros((len(first), len(nodes) + 2))
    for row, equation in zip(table, map(equations.__getitem__, first), strict=True):
        row[[position[parent] for parent in equation.parents]] = equation.weights
        row[-2:] = equation.intercept, equation.std
    stack = torch.from_numpy(table[which]).view(len(models), len(nodes), len(nodes) + 2)
    return stack[..., :-2].contiguous(), stack[..., -2], stack[..., -1]


def _finite(value: float, name: str) -> float:
    try:
        finite = math.isfinite(value)
    except TypeError:
        raise TypeError(f"{name} must be a number, not {value!r}.") from None
    if not finite:
        raise ValueError(f"{name} must be finite, not {value!r}.")
    return float(value)
