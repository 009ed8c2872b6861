"""The prior and the evidence of each of some given graphs, hidden nodes included."""

import math
from functools import cache
from itertools import islice

import numpy as np
import pandas as pd

from ppshap.belief.discrete import TableScore
from ppshap.belief.gaussian import GaussianScore
from ppshap.belief.score import Score
from ppshap.belief.ties import tied_evidence
from ppshap.errors import check_limit
from ppshap.fitting.correlated import CorrelatedSystem
from ppshap.fitting.hypotheses import Hypotheses
from ppshap.fitting.sample import Sample
from ppshap.graphs.acyclic import Parents, parents_in
from ppshap.graphs.chain import ChainGraph
from ppshap.graphs.knowledge import Knowledge
from ppshap.graphs.listed import GraphList
from ppshap.graphs.projection import Projection

MAX_GIVEN, MAX_GIVEN_HIDDEN = 100_000, 5000  # with hidden nodes, each graph is a fit
_ORDERS = 24  # of the confounded nodes, among which the best is sought


class Given:
    """The DAGs that some hypotheses stand for. A node that a graph leaves out has no edges."""

    def __init__(self, hypotheses: Hypotheses) -> None:
        nodes, hidden = hypotheses.nodes, hypotheses.hidden
        most = MAX_GIVEN_HIDDEN if hidden else MAX_GIVEN
        remedy = "Direct more edges; or leave it out to weigh all DAGs, and pass your knowledge."
        check_limit("candidates", hypotheses.size, "graphs", most, remedy)
        self.names, dags, _, self._chances = zip(*hypotheses.members(0), strict=True)
        if any(isinstance(dag, ChainGraph) for dag in dags):
            raise TypeError("Data cannot tell chain graphs apart. Give fit your own weights.")
        empty: Parents = dict.fromkeys(nodes, frozenset())
        self.graphs = GraphList.of(empty | dag for dag in dags)
        self._projections = [Projection.of(empty | dag, empty) for dag in dags if hidden]

    def families(self, score: Score) -> list[tuple[int, int]]:
        """Return the families of measured nodes that the evidence depends on."""
        blankets = [family for graph in self._projections for family in graph.pillows().items()]
        families = blankets or self.graphs.families
        return [(score.position[node], score.mask(parents)) for node, parents in families]

    def log_prior(self, knowledge: Knowledge, odds: pd.DataFrame) -> np.ndarray:
        """A prior sees an edge in each path through hidden nodes."""
        measured = [parents_in(graph.directed) for graph in self._projections]
        edges, present = (GraphList.of(measured) if measured else self.graphs).edges
        required = present @ [edge in knowledge.required for edge in edges]
        banned = present @ [not knowledge.allows(*edge) for edge in edges]
        chances = np.array(self._chances)
        allowed = (required == len(set(knowledge.required))) & (banned == 0) & (chances > 0)
        if not allowed.any():
            raise ValueError("The knowledge rules out every candidate.")
        log_prior = np.log(chances, out=np.full(len(chances), -np.inf), where=allowed)
        return log_prior + present @ [odds.at[edge] for edge in edges]

    def log_evidence(self, score: Score, tables: TableScore, log_prior: np.ndarray) -> np.ndarray:
        graphs, columns = self.graphs, score.sample.columns

        @cache
        def local(node: str, parents: frozenset[str]) -> float:
            if all(columns[name].is_discrete for name in (node, *parents)):
                tables.check_size(node, sorted(parents))
            return score(score.position[node], [score.mask(parents)])[0]

        def best(graph: Projection) -> Parents:
            """A hidden cause can give its effects any dependence, in whichever order suits it."""
            dags = islice(graph.all_pillows(), _ORDERS)
            return max(dags, key=lambda dag: sum(local(*family) for family in dag.items()))

        if self._projections:
            numeric = not any(column.is_discrete for column in columns.values())
            if isinstance(score, GaussianScore) and numeric:
                return np.array([_bic(graph, score.sample) for graph in self._projections])
            graphs = GraphList.of(map(best, self._projections))
        log_evidence = graphs.members @ np.array([local(*family) for family in graphs.families])
        return tied_evidence(graphs, log_evidence, log_prior, score)


def _bic(graph: Projection, sample: Sample) -> float:
    """Graphs that allow the same covariances have the same maximum and dimension, and so tie."""
    likelihood = 0.0
    for district in graph.districts:
        system = CorrelatedSystem({node: graph.parents(node) for node in district}, sample.moments)
        likelihood += system.best(list(graph.confounded.edges(district))).log_likelihood
    return len(sample) * likelihood - graph.linear_dimension() * math.log(len(sample)) / 2
