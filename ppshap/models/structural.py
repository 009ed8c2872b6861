"""Pyro programs with one mechanism for each node."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any, Self

import networkx as nx
import pandas as pd
import pyro
from torch import Tensor

from ppshap.graphs.acyclic import causal_order, digraph
from ppshap.models.mechanisms import Columns, Mechanism

LATENT_FIT = "ppshap latent fit"  # marks the sites, so that they are known inside another program


class StructuralModel:
    """Samples each node given its parents. Print it to see how well each was fitted.

    Attributes:
        mechanisms: Each node's mechanism.
        columns: Each node's column, if the model was fitted.
        latent_fit: How it was fitted around hidden nodes, if it was. Then only the effects that the
            data identify mean anything.
    """

    mechanisms: Mapping[str, Mechanism]
    columns: Columns
    latent_fit: Any = None  # a `LatentFit`, which belongs to a later layer

    @classmethod
    def of(cls, mechanisms: Mapping[str, Mechanism], columns: Columns, fit: Any = None) -> Self:
        model = cls.__new__(cls)
        model.mechanisms, model.columns, model.latent_fit = mechanisms, columns, fit
        return model

    @property
    def parents(self) -> Mapping[str, Collection[str]]:
        """Each node's parents in the graph as it was drawn."""
        if self.latent_fit:
            return self.latent_fit.graph
        return {node: mechanism.parents for node, mechanism in self.mechanisms.items()}

    @property
    def drawn(self) -> nx.DiGraph:
        """The graph with its hidden nodes as they were drawn, not as they were fitted."""
        return self.latent_fit.drawn if self.latent_fit else self.graph

    @cached_property
    def graph(self) -> nx.DiGraph:
        edges = ((p, n) for n in self.mechanisms for p in self.mechanisms[n].parents)
        return nx.freeze(digraph(self.mechanisms, edges))

    @cached_property
    def nodes(self) -> tuple[str, ...]:
        """The nodes, with every cause before its effects."""
        return tuple(causal_order(self.graph))

    def __call__(self) -> dict[str, Tensor]:
        values: dict[str, Tensor] = {}
        for node in self.nodes:
            distribution = self.mechanisms[node].distribution(values)
            values[node] = pyro.sample(node, distribution, infer={LATENT_FIT: self.latent_fit})
        return values

    def __repr__(self) -> str:
        title = f"{type(self).__name__}({len(self.drawn)} nodes, {len(self.drawn.edges)} edges)"
        return f"{title}\n{report(self.mechanisms, self.columns)}" if self.columns else title


def natural(node: str) -> str:
    """Return the name of the site that has what ``node`` would be, were it not held."""
    return f"natural {node}"


def report(mechanisms: Mapping[str, Mechanism], columns: Columns) -> str:
    rows = {}
    for node in filter(columns.__contains__, mechanisms):
        fitted = mechanisms.get(natural(node), mechanisms[node])
        rows[node] = (columns[node].kind, len(fitted.parents), fitted.description, fitted.score)
    headings = ["type", "parents", "mechanism", "held-out R²"]
    table = pd.DataFrame.from_dict(rows, "index", columns=headings)
    return table.astype({"held-out R²": float}).to_string(float_format="{:.3f}".format, na_rep="-")
