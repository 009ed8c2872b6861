"""Holding graphs against a table: their prior, the choice of score, and their weights."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd
from scipy import special

from ppshap.belief.families import Families
from ppshap.belief.flexible import FlexibleScore
from ppshap.belief.given import Given
from ppshap.belief.parameters import Parameters, conjugate_scores
from ppshap.belief.posterior import Posterior
from ppshap.belief.score import Score
from ppshap.belief.search import MAX_NODES, Belief, Effort, search
from ppshap.errors import check_edge, check_limit, listing
from ppshap.fitting.hypotheses import Hypotheses
from ppshap.fitting.tables import FitOptions, as_sample
from ppshap.graphs.acyclic import causal_order, digraph
from ppshap.graphs.knowledge import Knowledge


def weigh_graphs(
    hypotheses: Hypotheses | None,
    data: pd.DataFrame,
    knowledge: Knowledge,
    edge_prior: object,
    options: FitOptions,
    effort: Effort,
) -> Posterior:
    """Return the posterior over the hypotheses, or without them over all DAGs on the columns."""
    if hypotheses:
        nodes, leaves, given = hypotheses.nodes, hypotheses.leaves, Given(hypotheses)
    else:
        nodes, given = [str(label) for label in data.columns], None
        check_limit("The table", len(nodes), "columns", MAX_NODES)
        leaves = {a for a in nodes if not any(knowledge.allows(a, b) for b in nodes if b != a)}
    knowledge.check_in(nodes)
    causal_order(digraph(nodes, knowledge.required))

    sample = as_sample(data, nodes, options.linear)
    if constant := [node for node in nodes if node not in sample.varying]:
        raise ValueError(f"{listing(constant)} is constant, so it says nothing of graphs. Drop it.")
    if sample.one_hots:
        raise sample.one_hots[0].refusal("posterior would weigh each as a variable of its own")
    gaussian, tables = conjugate_scores(sample)
    score: Score = gaussian or tables
    if gaussian and not options.linear:
        flexible = FlexibleScore(gaussian, tables)
        if flexible.finds_departure(given.families(gaussian) if given else []):
            score = flexible
    plain = score is gaussian and options.mechanisms == "auto" and not options.predictors
    if plain and all(column.kind == "continuous" for column in sample.columns.values()):
        options = replace(options, mechanisms="linear")
    posteriors = Parameters(options.fitter(data, nodes, set(), leaves))

    odds = _log_odds(edge_prior, nodes, 0.5 if given else min(0.5, 2 / max(1, len(nodes) - 1)))
    if given is None:
        return Posterior(search(Families(score, knowledge, odds), effort), posteriors)
    log_prior = given.log_prior(knowledge, pd.DataFrame(odds, nodes, nodes))
    log_evidence = given.log_evidence(score, tables, log_prior)
    weights = special.softmax(log_evidence + log_prior)[None]
    belief = Belief(given.graphs, weights, "marginal likelihood", given.names, log_evidence)
    return Posterior(belief, posteriors)


def _log_odds(edge_prior: object, nodes: Sequence[str], default: float) -> np.ndarray:
    """Return the prior log odds of each edge, ``(causes, effects)``."""
    by_edge = edge_prior if isinstance(edge_prior, Mapping) else {}
    overall = default if edge_prior is None or edge_prior is by_edge else edge_prior
    for chance in (overall, *by_edge.values()):
        if not isinstance(chance, Real) or not 0 < float(chance) < 1:
            raise ValueError(
                f"edge_prior must be between 0 and 1, not {chance!r}. For an edge that is "
                "certain either way, use Knowledge(required=..., forbidden=...)."
            )
    chances = np.full((len(nodes), len(nodes)), overall, np.float64)
    for edge, chance in by_edge.items():
        cause, effect = check_edge(edge, nodes, "edge_prior", "among the variables")
        chances[nodes.index(cause), nodes.index(effect)] = chance
    return special.logit(chances)
