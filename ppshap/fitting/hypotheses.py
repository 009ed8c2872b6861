"""The causal hypotheses that `fit` takes: DAGs, chain graphs and equivalence classes."""

import random
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import cast

import networkx as nx
import numpy as np
import pandas as pd

from ppshap.errors import check_among, check_names, listing
from ppshap.fitting.fitter import Fitter
from ppshap.graphs.acyclic import Parents, parents_in
from ppshap.graphs.chain import ChainGraph
from ppshap.graphs.equivalence import EquivalenceClass
from ppshap.graphs.knowledge import Knowledge
from ppshap.graphs.pattern import Pattern, causal_learn_graph
from ppshap.models.candidates import LazyCandidate
from ppshap.weights import Weights, by_name, by_position, probabilities

Hypothesis = Parents | ChainGraph | EquivalenceClass
_Member = tuple[Hashable, Parents | ChainGraph, int, float]  # name, graph, resample and chance


@dataclass(frozen=True)
class Hypotheses:
    """What the user passed as graphs, by name. One that came alone has the name None."""

    named: Mapping[Hashable, Hypothesis]
    chances: np.ndarray
    hidden: set[str]

    @classmethod
    def read(
        cls, graphs: object, table: pd.DataFrame, weights: Weights, hidden: Iterable[Hashable]
    ) -> Hypotheses:
        several = isinstance(graphs, list | tuple | Mapping) and causal_learn_graph(graphs) is None
        named = by_position(cast(Iterable[object], graphs)) if several else {None: graphs}
        if not named:
            raise ValueError("There must be at least one graph.")
        read = {name: _read_hypothesis(graph, table) for name, graph in named.items()}
        hypotheses = {name: hypothesis for name, (hypothesis, _) in read.items()}
        declared = check_names(hidden, "hidden")
        nodes = dict.fromkeys(node for graph in hypotheses.values() for node in _nodes_of(graph))
        check_among(declared, nodes, "hidden node", "in the graph")
        marked = set().union(*(latent for _, latent in read.values()))
        columns = set(map(str, table.columns)).difference(declared)
        for hypothesis, latent in read.values():
            members = set(_nodes_of(hypothesis))
            if mixed := listing(sorted(columns & members & marked.difference(latent))):
                raise ValueError(f"{mixed} is latent in some graphs and measured in others.")
            if isinstance(hypothesis, ChainGraph) and marked.union(declared) & members:
                raise ValueError("A ChainGraph has no hidden nodes. Mark a component confounded.")
        chances = probabilities(by_name(weights, graphs), list(hypotheses), "graph")
        return cls(hypotheses, chances, marked.union(declared))

    @property
    def single(self) -> bool:
        return None in self.named and not isinstance(self.named[None], EquivalenceClass)

    @property
    def size(self) -> int:
        return sum(map(_size_of, self.named.values()))

    @property
    def concentration(self) -> float:
        return float(self.chances**2 @ [1 / _size_of(given) for given in self.named.values()])

    @cached_property
    def nodes(self) -> list[str]:
        """The measured nodes."""
        nodes = (node for hypothesis in self.named.values() for node in _nodes_of(hypothesis))
        return [node for node in dict.fromkeys(nodes) if node not in self.hidden]

    @property
    def leaves(self) -> set[str]:
        """The nodes that cause nothing in any hypothesis."""
        return set(self.nodes).difference(*map(_causes_in, self.named.values()))

    @property
    def sinks(self) -> set[str]:
        """The leaves that have no hidden parent either."""
        if not self.hidden:
            return self.leaves
        graphs = [graph for graph in self.named.values() if not isinstance(graph, ChainGraph)]
        dags = [graph for graph in graphs if isinstance(graph, dict)]
        if len(dags) < len(graphs):  # in a class, any node may have one
            return set()
        return {n for n in self.leaves if all(self.hidden.isdisjoint(g.get(n, ())) for g in dags)}

    def members(self, bootstrap: int) -> Iterator[_Member]:
        """Yield each model to fit. A class shares its weight equally."""
        for (name, given), chance in zip(self.named.items(), self.chances, strict=True):
            graphs = given.parent_sets() if isinstance(given, EquivalenceClass) else [given]
            size, resamples = _size_of(given), range(1, bootstrap + 1) or [0]
            for (member, graph), resample in product(enumerate(graphs), resamples):
                parts = name, member if size > 1 else None, resample - 1 if resample else None
                label = tuple(part for part in parts if part is not None)
                yield label[0] if len(label) == 1 else label or 0, graph, resample, chance / size

    def stream(
        self, fitter: Fitter, bootstrap: int, seed: int, target: str | None
    ) -> Iterator[LazyCandidate]:
        """Draw models without end, for when there are more graphs than can be listed."""
        generator, cumulative = random.Random(seed), self.chances.cumsum().tolist()
        hypotheses = list(self.named.values())
        while True:
            (given,) = generator.choices(hypotheses, cum_weights=cumulative)
            graph = given.draw(generator) if isinstance(given, EquivalenceClass) else given
            resample = generator.randint(1, bootstrap) if bootstrap else 0
            if isinstance(graph, ChainGraph):
                yield (id(graph), resample), {}, partial(fitter.model, graph, resample)
            else:
                dag = fitter.dummies.joined(graph)  # what is upstream depends on these edges too
                yield (_upstream(dag, target), resample), dag, partial(fitter.model, dag, resample)


def _read_hypothesis(graph: object, table: pd.DataFrame) -> tuple[Hypothesis, list[str]]:
    """Return the hypothesis, and the nodes that it marks as latent."""
    numbered = [f"X{i + 1}" for i in range(table.shape[1])]
    if isinstance(graph, EquivalenceClass) and graph.nodes == numbered and "X1" not in table:
        raise ValueError("The class has numbered nodes. Give causal-learn node_names=list(table).")
    if isinstance(graph, ChainGraph | EquivalenceClass):
        return graph, getattr(graph, "latent", [])
    if isinstance(graph, str) or hasattr(graph, "read_text"):
        raise TypeError(f"Expected a graph. To read a file, pass read_graph({str(graph)!r}).")
    pattern = Pattern.of(graph)
    # Unless it is given names, causal-learn numbers the columns.
    names = list(map(str, table.columns))
    if not isinstance(graph, nx.Graph) and list(pattern.nodes) == numbered != names:
        if set(numbered) & set(names):
            raise ValueError(
                "causal-learn's X1, X2, ... could be the table's columns by name or by position. "
                "Run it with node_names=list(table)."
            )
        renamed = nx.relabel_nodes(pattern.to_networkx(), dict(zip(numbered, names, strict=True)))
        pattern = Pattern.of(renamed)
    if pattern.edges["undirected"]:
        return EquivalenceClass(pattern, Knowledge()), list(pattern.latent)
    dag = pattern.with_hidden_causes()
    return parents_in(dag), [node for node, latent in dag.nodes("latent") if latent]


def _size_of(hypothesis: Hypothesis) -> int:
    return hypothesis.size if isinstance(hypothesis, EquivalenceClass) else 1


def _nodes_of(hypothesis: Hypothesis) -> list[str]:
    if isinstance(hypothesis, ChainGraph):
        return [node for component in hypothesis.components for node in component]
    return hypothesis.nodes if isinstance(hypothesis, EquivalenceClass) else list(hypothesis)


def _causes_in(hypothesis: Hypothesis) -> set[str]:
    if isinstance(hypothesis, ChainGraph):
        return set(_nodes_of(hypothesis)[: -1 if len(hypothesis.components[-1]) == 1 else None])
    if isinstance(hypothesis, EquivalenceClass):
        return hypothesis.causes
    return set().union(*hypothesis.values())


def _upstream(graph: Parents, target: str | None) -> frozenset[tuple[str, frozenset[str]]]:
    """Return the part of a graph that leads to ``target``, or all of it."""
    found, pending = {}, [target] if target and target in graph else list(graph)
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = graph[node]
            pending += graph[node]
    return frozenset(found.items())
