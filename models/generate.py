"""Graphs from text, and seeded random models."""

import networkx as nx
import numpy as np
import pyro
import pyro.distributions as dist
import torch

from ppshap import LinearSEM


def dag(text):
    """Return the graph "a>b b>c"."""
    return nx.DiGraph([edge.split(">") for edge in text.split()])


def random_dag(rng, nodes, density=0.5):
    names = [f"v{i}" for i in rng.permutation(nodes)]
    graph = nx.DiGraph()
    graph.add_nodes_from(names)
    graph.add_edges_from(
        (a, b) for j, b in enumerate(names) for a in names[:j] if rng.random() < density
    )
    return graph


def random_linear(rng, graph):
    return LinearSEM(
        {edge: rng.uniform(0.4, 1.2) * rng.choice([-1, 1]) for edge in graph.edges},
        {node: rng.uniform(0.5, 1.2) for node in sorted(graph)},
        {node: rng.normal() for node in graph},
    )


def as_program(model):
    """Hide a model's class, so that it is treated as any other Pyro program."""
    return lambda: model()


def unbatchable(model):
    """Return the same model, with a loop of random length in front."""

    def branching():
        for _ in range(int(pyro.sample("coin", dist.Bernoulli(0.5)))):
            pass
        model()

    return branching


_FAMILIES = [
    lambda s: dist.Normal(torch.sin(s) + s, 0.5),
    lambda s: dist.Laplace(torch.tanh(s), 0.3),
    lambda s: dist.Bernoulli(logits=s),
    lambda s: dist.Poisson(2 * torch.sigmoid(s)),
    lambda s: dist.Gamma(2.0, 1 + torch.sigmoid(s)),
    lambda s: dist.Beta(1 + torch.sigmoid(s), 2.0),
]


def random_program(rng, graph):
    """Return a nonlinear program with continuous, binary and count sites."""
    families = {node: _FAMILIES[rng.integers(len(_FAMILIES))] for node in graph}
    weights = {edge: rng.uniform(0.5, 1.5) * rng.choice([-1, 1]) for edge in graph.edges}

    def program():
        values = {}
        for node in nx.topological_sort(graph):
            terms = [weights[parent, node] * values[parent] for parent in graph.pred[node]]
            total = sum(terms, torch.tensor(0.2))
            if len(terms) > 1:
                total = total + torch.tanh(terms[0] * terms[1])
            values[node] = pyro.sample(node, families[node](total))
        return values

    return program


def natural_row(program, names, seed):
    pyro.set_rng_seed(seed)
    values = program()
    return {name: float(values[name]) for name in names}


def random_question(seed, nodes):
    """Return a generator, a graph, a target late in it, and features that leave some hidden."""
    rng = np.random.default_rng(seed)
    graph = random_dag(rng, nodes)
    target = list(graph)[rng.integers(nodes - 2, nodes)]
    others = [node for node in sorted(graph) if node != target]
    return rng, graph, target, [str(n) for n in rng.permutation(others)[seed % 2 :]]
