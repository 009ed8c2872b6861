"""Fitted chain graphs, whose components are Gaussian copulas given the components before them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import networkx as nx
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from ppshap.graphs.acyclic import Parents, digraph, parents_in
from ppshap.models.distributions import from_score
from ppshap.models.linear import LinearSEM
from ppshap.models.mechanisms import STANDARD_NORMAL, Columns, Equation, Mechanism
from ppshap.models.structural import report


class Component(NamedTuple):
    """Members with their mechanisms, and the correlation of their normal scores."""

    mechanisms: Mapping[str, Mechanism]
    correlation: Tensor
    confounded: bool

    @property
    def noise_name(self) -> str:
        return f"noise of {', '.join(self.mechanisms)}"


@dataclass(frozen=True, eq=False, repr=False)
class ChainModel:
    """A Pyro program of the natural distribution.

    No acyclic program can make mutually interacting nodes respond to each other, so ``poutine.do``
    treats every component as confounded. `ppshap.explain` follows the chain graph.
    """

    components: Sequence[Component]
    columns: Columns

    @property
    def mechanisms(self) -> dict[str, Mechanism]:
        return {n: c.mechanisms[n] for c in self.components for n in c.mechanisms}

    @cached_property
    def graph(self) -> nx.DiGraph:
        """A DAG with the same independences, in which each component has a hidden cause."""
        members = ((n, m, c.noise_name) for c in self.components for n, m in c.mechanisms.items())
        return digraph([], ((p, node) for node, m, noise in members for p in (*m.parents, noise)))

    @property
    def drawn(self) -> nx.DiGraph:
        return self.graph

    @property
    def parents(self) -> Parents:
        return parents_in(self.graph)

    def causes(self, node: str) -> set[str]:
        """Return the nodes that can affect ``node``."""
        mechanisms, _, confounded = next(c for c in self.components if node in c.mechanisms)
        return {*mechanisms[node].parents, *(() if confounded else mechanisms)}

    def __call__(self) -> dict[str, Tensor]:
        values: dict[str, Tensor] = {}
        for component in self.components:
            normal = dist.MultivariateNormal(component.correlation[0] * 0, component.correlation)
            scores = pyro.sample(component.noise_name, normal).unbind(-1)
            for (node, mechanism), score in zip(component.mechanisms.items(), scores, strict=True):
                value = from_score(mechanism.distribution(values), score)
                values[node] = pyro.deterministic(node, value, event_dim=0)
        return values

    def with_sink(self, node: str, equation: Equation) -> ChainModel:
        last = Component({node: equation}, torch.ones(1, 1, dtype=torch.float64), True)
        return ChainModel([*self.components, last], self.columns)

    def as_linear(self) -> LinearSEM | None:
        """Return the same program as a `LinearSEM`, if every mechanism is linear-Gaussian."""
        equations: dict[str, Equation] = {}
        for component in self.components:
            factor = torch.linalg.cholesky(component.correlation).tolist()
            sources = tuple(f"{component.noise_name} ({i})" for i in range(len(factor)))
            equations |= dict.fromkeys(sources, STANDARD_NORMAL)
            for (node, fitted), shares in zip(component.mechanisms.items(), factor, strict=True):
                if not isinstance(fitted, Equation) or fitted.levels:
                    return None
                weights = fitted.weights + tuple(fitted.std * share for share in shares)
                equations[node] = Equation(fitted.parents + sources, weights, fitted.intercept, 0.0)
        return LinearSEM.of(equations, self.columns)

    def __repr__(self) -> str:
        parts = (f"{list(c.mechanisms)}{' confounded' * c.confounded}" for c in self.components)
        return f"ChainModel({' -> '.join(parts)})\n{report(self.mechanisms, self.columns)}"
