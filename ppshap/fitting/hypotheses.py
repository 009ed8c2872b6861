"""The causal stories that `fit` takes: DAGs, chain graphs and equivalence classes."""

import random
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from ppshap.errors import check_known, check_names, listing
from ppshap.fitting.fitter import Fitter
from ppshap.graphs.chain import ChainGraph
from ppshap.graphs.equivalence import EquivalenceClass, Parents, parents_in
from ppshap.graphs.knowledge import Knowledge
from ppshap.graphs.pattern import Pattern, causal_learn_graph
from ppshap.models.candidates import Offer
from ppshap.weights import by_name, probabilities

Hypothesis = Parents | ChainGraph | EquivalenceClass


@dataclass(frozen=True)
class Hypotheses:
    """What the user passed as graphs, by name. One that came alone has the name None."""

    named: Mapping[Hashable, Hypothesis]
    chances: np.ndarray
    hidden: set[str]

    @classmethod
    def read(cls, graphs: Any, table: pd.DataFrame, weights: Any, hidden: Any) -> Hypotheses:
        named: dict[Hashable, Any] = {None: graphs}
        if isinstance(graphs, list | tuple | Mapping) and causal_learn_graph(graphs) is None:
            named = dict(graphs) if isinstance(graphs, Mapping) else dict(enumerate(graphs))
        if not named:
            raise ValueError("There must be at least one graph.")
        read = {name: _read_hypothesis(graph, table) for name, graph in named.items()}
        hypotheses = {name: hypothesis for name, (hypothesis, _) in read.items()}
        declared = check_names(hidden, "hidden")
        nodes = dict.fromkeys(
            node for hypothesis in hypotheses.values() for node in _nodes_of(hypothesis)
        )
        for name in declared:
            check_known(name, nodes, "hidden node", "in the graph")
        marked = set().union(*(latent for _, latent in read.values()))
        columns = set(map(str, table.columns)).difference(declared)
        for hypothesis, latent in read.values():
            if mixed := sorted(
                columns.intersection(_nodes_of(hypothesis), marked.difference(latent))
            ):
                raise ValueError(
                    f"{listing(mixed)} is latent in some graphs and measured in others."
                )
            if isinstance(hypothesis, ChainGraph) and marked.union(declared) & set(
                _nodes_of(hypothesis)
            ):
                raise ValueError(
                    "A ChainGraph has no hidden nodes. Mark a component as confounded."
                )
        chances = probabilities(by_name(weights, graphs), list(hypotheses), "graph")
        return cls(hypotheses, chances, marked.union(declared))

    @property
    def single(self) -> bool:
        return None in self.named and not isinstance(self.named[None], EquivalenceClass)

    @property
    def _sizes(self) -> list[int]:
        return [s.size if isinstance(s, EquivalenceClass) else 1 for s in self.named.values()]

    @property
    def size(self) -> int:
        return sum(self._sizes)

    @property
    def concentration(self) -> float:
        return sum(c**2 * (1 / size) for c, size in zip(self.chances, self._sizes, strict=True))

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
        graphs = [
            hypothesis
            for hypothesis in self.named.values()
            if not isinstance(hypothesis, ChainGraph)
        ]
        return {
            n
            for n in self.leaves
            if all(isinstance(g, dict) and self.hidden.isdisjoint(g.get(n, ())) for g in graphs)
        }

    def members(self) -> Iterator[tuple[tuple[Hashable, ...], Any, float]]:
        """Yield each graph with its label and its chance. A class shares its weight equally."""
        parts = zip(self.named.items(), self._sizes, self.chances, strict=True)
        for (name, hypothesis), size, chance in parts:
            graphs = (
                hypothesis.parent_sets()
                if isinstance(hypothesis, EquivalenceClass)
                else [hypothesis]
            )
            for member, graph in enumerate(graphs):
                yield (name,) * (name is not None) + (member,) * (size > 1), graph, chance / size

    @staticmethod
    def name(label: tuple[Hashable, ...]) -> Hashable:
        return label[0] if len(label) == 1 else label or 0


def _read_hypothesis(graph: Any, table: pd.DataFrame) -> tuple[Hypothesis, list[str]]:
    """Return the story, and the nodes that it marks as latent."""
    numbered = [f"X{i + 1}" for i in range(table.shape[1])]
    if isinstance(graph, EquivalenceClass) and graph.nodes == numbered and "X1" not in table:
        raise ValueError(
            "The class has numbered nodes. Run causal-learn with node_names=list(table)."
        )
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


def _nodes_of(hypothesis: Hypothesis) -> list[str]:
    if isinstance(hypothesis, ChainGraph):
        return [node for component in hypothesis.components for node in component]
    return hypothesis.nodes if isinstance(hypothesis, EquivalenceClass) else list(hypothesis)


def _causes_in(hypothesis: Hypothesis) -> set[str]:
    if isinstance(hypothesis, ChainGraph):
        return set(_nodes_of(hypothesis)[: -1 if len(hypothesis.components[-1]) == 1 else None])
    return (
        hypothesis.causes
        if isinstance(hypothesis, EquivalenceClass)
        else set().union(*hypothesis.values())
    )


@dataclass(frozen=True)
class Population:
    """Draws models from more graphs than can be listed."""

    fitter: Fitter
    hypotheses: Sequence[Hypothesis]
    chances: np.ndarray
    bootstrap: int

    def __call__(self, seed: int, target: str | None) -> Iterator[Offer]:
        generator, cumulative = random.Random(seed), self.chances.cumsum().tolist()
        while True:
            (hypothesis,) = generator.choices(self.hypotheses, cum_weights=cumulative)
            graph = (
                hypothesis.draw(generator)
                if isinstance(hypothesis, EquivalenceClass)
                else hypothesis
            )
            if not isinstance(graph, ChainGraph):  # what is upstream depends on these edges too
                graph = self.fitter.dummies.joined(graph)
            resample = generator.randint(1, self.bootstrap) if self.bootstrap else 0
            key = id(graph) if isinstance(graph, ChainGraph) else _upstream(graph, target)
            parents = {} if isinstance(graph, ChainGraph) else graph
            yield (key, resample), parents, partial(self.fitter.model, graph, resample)


def _upstream(graph: Parents, target: str | None) -> frozenset[tuple[str, frozenset[str]]]:
    """Return the part of a graph that leads to ``target``, or all of it."""
    found, pending = {}, [target] if target and target in graph else list(graph)
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = graph[node]
            pending += graph[node]
    return frozenset(found.items())
