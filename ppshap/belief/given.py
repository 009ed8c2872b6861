"""The evidence for each of some given graphs, hidden nodes included."""

import math
from collections.abc import Callable
from functools import cache
from itertools import islice

import numpy as np

from ppshap.belief.discrete import TableScore
from ppshap.belief.gaussian import GaussianScore
from ppshap.belief.score import Score
from ppshap.belief.ties import tied_evidence
from ppshap.fitting.correlated import CorrelatedSystem
from ppshap.fitting.sample import Sample
from ppshap.graphs.equivalence import Parents, parents_in
from ppshap.graphs.listed import GraphList
from ppshap.graphs.projection import Projection

_ORDERS = 24


def log_evidences(
    graphs: GraphList, score: Score, tables: TableScore, log_prior: np.ndarray
) -> np.ndarray:
    columns = score.sample.columns

    @cache
    def local(node: str, parents: frozenset[str]) -> float:
        if all(columns[name].is_discrete for name in (node, *parents)):
            tables.check_size(node, sorted(parents))
        return score(score.position[node], [score.mask(parents)])[0]

    if projections := _projections(graphs, score):
        numeric = not any(column.is_discrete for column in columns.values())
        if isinstance(score, GaussianScore) and numeric:
            return np.array([_bic(graph, score.sample) for graph in projections])
        graphs = GraphList.of(_best_factorisation(graph, local) for graph in projections)
    log_evidence = graphs.members @ np.array([local(*family) for family in graphs.families])
    return tied_evidence(graphs, log_evidence, log_prior, score)


def measured_families(graphs: GraphList, score: Score) -> list[tuple[int, int]]:
    blankets = [family for g in _projections(graphs, score) for family in g.pillows().items()]
    families = blankets or graphs.families
    return [(score.position[node], score.mask(parents)) for node, parents in families]


def among_measured(graphs: GraphList, score: Score) -> GraphList:
    """Return the graphs as a prior sees them, with an edge for each path through hidden nodes."""
    projections = _projections(graphs, score)
    return GraphList.of(parents_in(g.directed) for g in projections) if projections else graphs


def _projections(graphs: GraphList, score: Score) -> list[Projection]:
    """Return nothing unless some graph has a hidden node."""
    hidden = set(graphs.nodes).difference(score.nodes)
    return [Projection.of(graphs[i], score.position) for i in range(len(graphs)) if hidden]


def _bic(graph: Projection, sample: Sample) -> float:
    """Graphs that allow the same covariances have the same maximum and dimension, and so tie."""
    likelihood = sum(
        CorrelatedSystem({node: graph.parents(node) for node in district}, sample.moments)
        .best(list(graph.confounded.edges(district)))
        .log_likelihood
        for district in graph.districts
    )
    return len(sample) * likelihood - graph.linear_dimension() * math.log(len(sample)) / 2


def _best_factorisation(
    graph: Projection, local: Callable[[str, frozenset[str]], float]
) -> Parents:
    """A hidden cause can give its effects any dependence, in whichever order suits it."""
    dags = islice(graph.all_pillows(), _ORDERS)
    return max(dags, key=lambda dag: sum(local(*family) for family in dag.items()))
