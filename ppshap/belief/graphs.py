"""Holding graphs against a table: their prior, the choice of score, and their weights."""

from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ppshap.belief.families import Families
from ppshap.belief.flexible import FlexibleScore
from ppshap.belief.given import among_measured, log_evidences, measured_families
from ppshap.belief.parameters import Parameters, conjugate_scores
from ppshap.belief.posterior import Posterior
from ppshap.belief.score import Score
from ppshap.belief.search import MAX_NODES, Belief, search
from ppshap.errors import check_known, listing
from ppshap.fitting.hypotheses import Hypotheses
from ppshap.fitting.tables import Mechanisms, as_sample, make_fitter
from ppshap.graphs.acyclic import causal_order
from ppshap.graphs.chain import ChainGraph
from ppshap.graphs.equivalence import Parents, as_dag
from ppshap.graphs.knowledge import Knowledge
from ppshap.graphs.listed import GraphList

MAX_GIVEN, MAX_GIVEN_HIDDEN = 100_000, 5000  # with hidden nodes, each graph is a fit


def weigh_graphs(
    hypotheses: Hypotheses | None,
    data: pd.DataFrame,
    knowledge: Knowledge,
    edge_prior: object,
    mechanisms: Mechanisms,
    predictors: Mapping[Hashable, object] | None,
    tolerance: float,
    max_sweeps: int,
    seed: int,
) -> Posterior:
    """Return the posterior over the hypotheses, or without them over all DAGs on the columns."""
    if hypotheses:
        nodes, leaves, given = hypotheses.nodes, hypotheses.leaves, _listed(hypotheses)
    else:
        nodes, given = [str(label) for label in data.columns], None
        if len(nodes) > MAX_NODES:
            raise ValueError(f"The table has {len(nodes)} columns; the limit is {MAX_NODES}.")
        leaves = {a for a in nodes if not any(knowledge.allows(a, b) for b in nodes if b != a)}
    knowledge.check_in(nodes)
    causal_order(as_dag({n: frozenset(a for a, b in knowledge.required if b == n) for n in nodes}))

    linear = mechanisms == "linear"
    sample = as_sample(data, nodes, linear)
    if constant := [node for node in nodes if node not in sample.varying]:
        raise ValueError(f"{listing(constant)} is constant, so it says nothing of graphs. Drop it.")
    if sample.one_hots:
        raise sample.one_hots[0].refusal("posterior would weigh each as a variable of its own")
    gaussian, tables = conjugate_scores(sample)
    score: Score = gaussian or tables
    if gaussian and not linear:
        flexible = FlexibleScore(gaussian, tables)
        if flexible.finds_departure(measured_families(given[1], gaussian) if given else []):
            score = flexible
    if score is gaussian and mechanisms == "auto" and not predictors:
        linear = all(column.kind == "continuous" for column in sample.columns.values())
    fitter = make_fitter(data, nodes, (), leaves, linear, mechanisms, predictors, seed)
    posteriors = Parameters(fitter)

    odds = _log_odds(edge_prior, nodes, 0.5 if given else min(0.5, 2 / max(1, len(nodes) - 1)))
    if given is None:
        belief = search(Families(score, knowledge, odds), nodes, tolerance, max_sweeps, seed)
        return Posterior(belief, posteriors)
    names, graphs, prior = given
    seen = among_measured(graphs, score)
    log_prior = _log_prior(seen, prior, knowledge, pd.DataFrame(odds, nodes, nodes))
    log_evidence = log_evidences(graphs, score, tables, log_prior)
    belief = Belief(graphs, special.softmax(log_evidence + log_prior)[None], "marginal likelihood")
    return Posterior(belief, posteriors, names, log_evidence)


def _listed(hypotheses: Hypotheses) -> tuple[list[Hashable], GraphList, np.ndarray]:
    """Return each DAG's name, parents and prior. A node that a graph leaves out has no edges."""
    if hypotheses.size > (most := MAX_GIVEN_HIDDEN if hypotheses.hidden else MAX_GIVEN):
        raise ValueError(
            f"The candidates are {hypotheses.size:,} graphs, and the limit is {most:,}. Direct "
            "more edges; or leave them out to weigh all DAGs, and pass your knowledge."
        )
    labels, graphs, chances = zip(*hypotheses.members(), strict=True)
    if any(isinstance(graph, ChainGraph) for graph in graphs):
        raise TypeError("Data cannot tell chain graphs apart. Give fit your own weights for them.")
    empty: Parents = dict.fromkeys(hypotheses.nodes, frozenset())
    names = [hypotheses.name(label) for label in labels]
    return names, GraphList.of(empty | graph for graph in graphs), np.array(chances)


def _log_odds(edge_prior: object, nodes: Sequence[str], default: float) -> np.ndarray:
    """Return the prior log odds of each edge, ``(causes, effects)``."""
    by_edge = edge_prior if isinstance(edge_prior, Mapping) else {}
    overall: Any = default if edge_prior is None or edge_prior is by_edge else edge_prior
    for chance in (overall, *by_edge.values()):
        if not isinstance(chance, Real) or not 0 < float(chance) < 1:
            raise ValueError(
                f"edge_prior must be between 0 and 1, not {chance!r}. For an edge that is "
                "certain either way, use Knowledge(required=..., forbidden=...)."
            )
    chances = np.full((len(nodes), len(nodes)), float(overall))
    for edge, chance in by_edge.items():
        if not isinstance(edge, tuple) or len(edge) != 2:
            raise TypeError(f"edge_prior needs (cause, effect) keys, but has {edge!r}.")
        for node in map(str, edge):
            check_known(node, nodes, "node in edge_prior,", "among the variables")
        chances[nodes.index(str(edge[0])), nodes.index(str(edge[1]))] = chance
    return special.logit(chances)


def _log_prior(
    graphs: GraphList, chances: np.ndarray, knowledge: Knowledge, odds: pd.DataFrame
) -> np.ndarray:
    edges, present = graphs.edges
    required = present @ [edge in knowledge.required for edge in edges]
    banned = present @ [not knowledge.allows(*edge) for edge in edges]
    allowed = (required == len(set(knowledge.required))) & (banned == 0) & (chances > 0)
    if not allowed.any():
        raise ValueError("The knowledge rules out every candidate.")
    log_prior = np.log(chances, out=np.full(len(chances), -np.inf), where=allowed)
    return log_prior + present @ [odds.at[edge] for edge in edges]
