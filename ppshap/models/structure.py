"""The graph of any model."""

from typing import Any

import networkx as nx

from ppshap.models.chain import ChainModel
from ppshap.models.informed import Informed
from ppshap.models.linear import LinearSEM
from ppshap.models.structural import StructuralModel
from ppshap.programs.isolation import isolated
from ppshap.programs.simulator import Simulator


def graph_of(model: Any) -> nx.DiGraph:
    if isinstance(model, Informed):
        graph = graph_of(model.model)
        return graph.subgraph(graph.nodes - model.posterior_samples.keys())
    # A subclass may run differently from what its mechanisms say.
    if type(model) in (LinearSEM, StructuralModel):
        return model.drawn
    if type(model) is ChainModel:
        return model.graph
    with isolated(seed=0):
        sites = dict.fromkeys(Simulator(model, {}, {}).statements, "site")
        if (graph := Simulator(model, sites, {}).graph) is None:
            raise ValueError(
                "The model's graph cannot be established, since it branches in Python or leaves "
                "torch. Pass a networkx DiGraph instead."
            )
    return graph
