"""Rival causal hypotheses, each with a weight."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ppshap.errors import prefixed, wrong_type
from ppshap.graphs.acyclic import Parents, parents_in
from ppshap.graphs.listed import GraphList
from ppshap.models.background import Background
from ppshap.models.model import Candidate, graph_of
from ppshap.printing import Printed
from ppshap.weights import Weights, by_name, by_position, probabilities

LazyCandidate = tuple[Hashable, Parents, Callable[[], Candidate]]  # key, graph and builder
_LIKELY = 0.05  # less probable edges are not printed
_PREVIEW, _EDGE_DRAWS = 8, 10_000  # models to look at, and graphs for the edges' probabilities
Stream = Callable[[int, str | None], Iterator[LazyCandidate]]


class Draw(NamedTuple):
    """The name of one draw of a candidate's parameters."""

    candidate: Hashable
    draw: int

    def __repr__(self) -> str:
        return repr(tuple(self))


class Candidates(Printed):
    """Models to average over: Ancestor Shapley values (Definition 4.1 and Remark D.1).

    Args:
        models: Pyro programs, in a list or by name.
        weights: The belief in each model, in order or by name; uniform by default.

    Attributes:
        models: The programs, in order.
        names: Their names, or their positions if they have none.
        weights: The weights, scaled to sum to 1.
    """

    def __init__(
        self, models: Iterable[Candidate] | Mapping[Hashable, Candidate], weights: Weights = None
    ) -> None:
        if not isinstance(models, Iterable):
            raise TypeError(f"Candidates takes a list or a mapping of models, not {models!r}.")
        if not (named := by_position(models)):
            raise ValueError("Candidates needs at least one model.")
        for name, model in named.items():
            if not callable(model) and not isinstance(model, Background):
                raise wrong_type(f"Candidate {name!r} must be a Pyro program", model)
        self.names, self.models = list(named), list(named.values())
        self.weights = probabilities(by_name(weights, models), self.names, "candidate")

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def effective_size(self) -> float:
        """The number of equally weighted models that would be as concentrated."""
        return float(1 / np.square(self.weights).sum())

    @cached_property
    def structures(self) -> GraphList:
        return GraphList.of(parents_in(graph_of(model)) for model in self.models)

    @property
    def nodes(self) -> list[str]:
        return self.structures.nodes

    @property
    def edge_probabilities(self) -> pd.DataFrame:
        """The weight of the models that have each edge. Rows are causes, and columns effects."""
        return self._by_edge(self.weights @ self.structures.edges[1])

    def _by_edge(self, values: NDArray[np.float64]) -> pd.DataFrame:
        nodes, edges = pd.Index(self.nodes), self.structures.edges[0]
        table = np.zeros((len(nodes), len(nodes)))
        causes, effects = (nodes.get_indexer([edge[end] for edge in edges]) for end in (0, 1))
        table[causes, effects] = values.clip(max=1)
        return pd.DataFrame(table, nodes.rename("cause"), nodes.rename("effect"))

    def _parts(self) -> tuple[str, pd.DataFrame, str]:
        table = pd.DataFrame({"weight": self.weights}, pd.Index(self.names, tupleize_cols=False))
        return f"Candidates of {len(self)} models", table, ""

    def _likely_edges(self) -> pd.DataFrame:
        shares = self.edge_probabilities.stack().sort_values(ascending=False, kind="stable")
        return shares[shares >= _LIKELY].to_frame("probability")


class DrawnCandidates(Candidates):
    """More models than can be listed. `ppshap.explain` draws as many as its tolerance needs.

    Args:
        stream: Maps a seed to endless draws, each by its weight. Given a node too, draws share a
            key if they agree on its ancestors.
        size: How many graphs there are.
        concentration: The sum of their squared weights.
    """

    def __init__(self, stream: Stream, size: int, concentration: float) -> None:
        # A sample to look at, which also finds faults early.
        super().__init__([build() for *_, build in islice(stream(0, None), _PREVIEW)])
        self.stream, self.size, self._concentration = stream, size, concentration

    @property
    def effective_size(self) -> float:
        return 1 / self._concentration

    @cached_property
    def structures(self) -> GraphList:
        return GraphList.of(graph for _, graph, _ in islice(self.stream(0, None), _EDGE_DRAWS))

    @property
    def edge_probabilities(self) -> pd.DataFrame:
        """From 10,000 draws, so to a standard error of 0.005."""
        return self._by_edge(self.structures.edges[1].mean(0))

    def _parts(self) -> tuple[str, pd.DataFrame, str]:
        return f"Candidates drawn from {self.size:,} graphs", self._likely_edges(), ""


def for_each[A, B](named: Mapping[Hashable, A], function: Callable[[A], B]) -> dict[Hashable, B]:
    """Apply ``function`` once to each distinct candidate, naming the candidate in any error."""
    results = {}
    for name, candidate in named.items():
        if id(candidate) not in results:
            with nullcontext() if name is None else prefixed(f"In candidate {name!r}:"):
                results[id(candidate)] = function(candidate)
    return {name: results[id(candidate)] for name, candidate in named.items()}
