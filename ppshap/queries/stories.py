"""The causal stories that `fit` takes: DAGs, chain graphs and equivalence classes."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from ppshap.errors import listing
from ppshap.fitting.fitter import Fitter
from ppshap.graphs.chain import ChainGraph
from ppshap.graphs.equivalence import EquivalenceClass, Parents
from ppshap.graphs.knowledge import Knowledge
from ppshap.graphs.pattern import Pattern
from ppshap.models.candidates import Draw

Story = Parents | ChainGraph | EquivalenceClass


def read_story(graph: Any, table: pd.DataFrame) -> Story:
    numbered = [f"X{i + 1}" for i in range(table.shape[1])]
    if isinstance(graph, EquivalenceClass) and graph.nodes == numbered and "X1" not in table:
        raise ValueError(
            "The class has numbered nodes. Run causal-learn with node_names=list(table)."
        )
    if isinstance(graph, ChainGraph | EquivalenceClass):
        return graph
    if isinstance(graph, str) or hasattr(graph, "read_text"):
        raise TypeError(f"fit takes a graph. To read a file, pass read_graph({str(graph)!r}).")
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
    if pattern.latent:
        raise ValueError(
            f"The graph marks {listing(pattern.latent)} as latent, but fit needs every node "
            "measured. Write the model as a Pyro program, with those as hidden sites."
        )
    if pattern.edges["undirected"] or pattern.edges["bidirected"]:
        return EquivalenceClass(pattern, Knowledge())
    dag = pattern.directed_part()
    return {node: frozenset(dag.pred[node]) for node in dag}


def nodes_of(story: Story) -> list[str]:
    if isinstance(story, ChainGraph):
        return [node for component in story.components for node in component]
    return story.nodes if isinstance(story, EquivalenceClass) else list(story)


def is_childless(story: Story, node: str) -> bool:
    if isinstance(story, ChainGraph):
        return story.components[-1] == [node]
    if isinstance(story, EquivalenceClass):
        return not story.may_cause(node)
    return all(node not in parents for parents in story.values())


@dataclass(frozen=True)
class Population:
    """Draws models from more graphs than can be listed."""

    fitter: Fitter
    stories: Sequence[Story]
    chances: np.ndarray
    bootstrap: int

    def __call__(self, seed: int, target: str | None) -> Iterator[Draw]:
        generator, cumulative = random.Random(seed), self.chances.cumsum().tolist()
        while True:
            (story,) = generator.choices(self.stories, cum_weights=cumulative)
            graph = story.draw(generator) if isinstance(story, EquivalenceClass) else story
            resample = generator.randint(1, self.bootstrap) if self.bootstrap else 0
            key = id(graph) if isinstance(graph, ChainGraph) else _upstream(graph, target)
            yield (key, resample), partial(self.fitter.model, graph, resample)


def _upstream(graph: Parents, target: str | None) -> frozenset[tuple[str, frozenset[str]]]:
    """Return the part of a graph that leads to ``target``, or all of it."""
    found, pending = {}, [target] if target and target in graph else list(graph)
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = graph[node]
            pending += graph[node]
    return frozenset(found.items())
