"""Linear structural equation models with Gaussian noise."""

import math
from collections.abc import Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import networkx as nx
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from ppshap.errors import check_known
from ppshap.graphs.acyclic import causal_order

MAX_NODES = 10_000  # in one question; a matrix of them takes 800 MB


class LinearSEM:
    """The Pyro program ``node = intercept + sum(weight * cause) + noise_std * Normal(0, 1)``.

    Its Shapley values are exact. Nodes are named by ``str(node)``.

    Args:
        coefficients: ``{(cause, effect): weight}``.
        noise_std: ``{node: standard deviation}`` for every node. Zero makes a node deterministic.
        intercepts: ``{node: value}``; zero where left out.
    """

    def __init__(
        self,
        coefficients: Mapping[tuple[Hashable, Hashable], float],
        noise_std: Mapping[Hashable, float],
        intercepts: Mapping[Hashable, float] | None = None,
    ) -> None:
        graph = nx.DiGraph()
        for node, std in noise_std.items():
            if str(node) in graph:
                raise ValueError(f"noise_std has two nodes that are both named {str(node)!r}.")
            graph.add_node(str(node), std=_finite(std, f"noise_std[{node!r}]"), intercept=0.0)
            if std < 0:
                raise ValueError(f"noise_std[{node!r}] is {std}, but cannot be negative.")
        for node, value in ({} if intercepts is None else intercepts).items():
            check_known(str(node), graph, "node", "in noise_std, which needs every node")
            graph.nodes[str(node)]["intercept"] = _finite(value, f"intercepts[{node!r}]")
        for edge, weight in coefficients.items():
            if not isinstance(edge, tuple) or len(edge) != 2:
                raise TypeError(f"coefficients needs (cause, effect) keys, but has {edge!r}.")
            for node in edge:
                check_known(str(node), graph, "node", "in noise_std, which needs every node")
            if _finite(weight, f"coefficients[{edge!r}]"):
                graph.add_edge(*map(str, edge), weight=float(weight))
        self.nodes = tuple(causal_order(graph))
        self.graph = nx.freeze(graph)

    @property
    def coefficients(self) -> Mapping[tuple[str, str], float]:
        return MappingProxyType(nx.get_edge_attributes(self.graph, "weight"))

    @property
    def noise_std(self) -> Mapping[str, float]:
        return MappingProxyType(nx.get_node_attributes(self.graph, "std"))

    @property
    def intercepts(self) -> Mapping[str, float]:
        return MappingProxyType(nx.get_node_attributes(self.graph, "intercept"))

    def __call__(self) -> dict[str, Tensor]:
        values: dict[str, Tensor] = {}
        for node in self.nodes:
            attributes = self.graph.nodes[node]
            mean = torch.tensor(attributes["intercept"], dtype=torch.float64)
            for cause, edge in self.graph.pred[node].items():
                mean = mean + edge["weight"] * values[cause]
            std = attributes["std"]
            values[node] = pyro.sample(node, dist.Normal(mean, std) if std else dist.Delta(mean))
        return values

    def __repr__(self) -> str:
        return f"LinearSEM({len(self.nodes)} nodes, {self.graph.number_of_edges()} edges)"

    def matrices(self, nodes: Sequence[str]) -> tuple[Tensor, Tensor, Tensor]:
        """Return the weights ``(effects, causes)``, intercepts and noise among ``nodes``."""
        if len(nodes) > MAX_NODES:
            raise ValueError(
                f"This question involves {len(nodes):,} nodes; the limit is {MAX_NODES:,}."
            )
        weights = nx.to_numpy_array(self.graph, nodelist=nodes).T
        attributes = [self.graph.nodes[node] for node in nodes]
        vectors = [[node[key] for node in attributes] for key in ("intercept", "std")]
        intercepts, std = torch.tensor(vectors, dtype=torch.float64)
        return torch.from_numpy(weights).contiguous(), intercepts, std


def _finite(value: Any, name: str) -> float:
    try:
        finite = math.isfinite(value)
    except TypeError:
        raise TypeError(f"{name} must be a number, not {value!r}.") from None
    if not finite:
        raise ValueError(f"{name} must be finite, not {value!r}.")
    return float(value)
