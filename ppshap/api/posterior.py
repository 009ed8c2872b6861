"""Weighting causal stories by a table."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ppshap.belief.discrete import TableScore
from ppshap.belief.families import Families
from ppshap.belief.flexible import FlexibleScore
from ppshap.belief.gaussian import GaussianScore
from ppshap.belief.given import among_measured, log_evidences, measured_families
from ppshap.belief.parameters import Parameters
from ppshap.belief.posterior import Posterior
from ppshap.belief.score import Score
from ppshap.belief.search import MAX_NODES, Belief, search
from ppshap.belief.weighing import weigh_programs
from ppshap.errors import check_known, check_names, check_seed, listing
from ppshap.fitting.hypotheses import Hypotheses
from ppshap.fitting.sample import Sample
from ppshap.fitting.tables import as_sample, check_mechanisms, check_table, make_fitter
from ppshap.graphs.acyclic import causal_order
from ppshap.graphs.chain import ChainGraph
from ppshap.graphs.equivalence import Parents, as_dag
from ppshap.graphs.knowledge import Knowledge, check_knowledge
from ppshap.graphs.listed import GraphList
from ppshap.models.candidates import Candidates
from ppshap.programs.isolation import outside_inference_mode

MAX_GIVEN, MAX_GIVEN_HIDDEN = 100_000, 5000  # with hidden nodes, each graph is a fit


@outside_inference_mode()
def posterior(
    data: pd.DataFrame,
    candidates: Any = None,
    *,
    knowledge: Knowledge | None = None,
    mechanisms: str | Mapping[Hashable, Any] = "auto",
    hidden: Iterable[Hashable] = (),
    predictors: Mapping[Hashable, Any] | None = None,
    edge_prior: float | Mapping[tuple[Hashable, Hashable], float] | None = None,
    weights: Any = None,
    parameters: Iterable[str] = (),
    tolerance: float = 0.015,
    max_sweeps: int = 600,
    random_state: int | None = 0,
) -> Candidates:
    """Return `Candidates` weighted by prior times marginal likelihood, in the order given.

    `ppshap.explain` draws their parameters too, so that `Explanation.interval` is a credible one.

    Args:
        candidates: Graphs as `fit` takes them; or Pyro programs whose sites are the columns, in a
            list, a mapping or `Candidates`; or None, for all DAGs on the columns.
        knowledge: Graphs that break it get no weight.
        mechanisms: "linear" scores by BGe, or by BDeu if every column is text or boolean. "auto"
            also lets curves and non-Gaussian noise direct an edge, where the data show them.
        hidden, predictors: As for `fit`. The weights come from the data, not the predictors.
        edge_prior: The chance of an edge against none, for all or by ``(cause, effect)``; 0.5
            makes graphs equally likely. That is the default for given graphs. For all DAGs it
            is ``2 / (columns - 1)``, if that is less.
        weights: The prior belief in each of ``candidates``.
        parameters: The sites of the programs that all rows share. Each row has its own of the
            other sites that are not columns.
        tolerance: The Monte Carlo error allowed in an edge's probability or a program's weight.
        max_sweeps: When chains over graphs give up, and raise `ConvergenceError`.
    """
    seed, hidden = check_seed(random_state), check_names(hidden, "hidden")
    parameters = check_names(parameters, "parameters")
    check_table(data, 3)
    check_mechanisms(mechanisms)
    counts = isinstance(max_sweeps, Integral) and max_sweeps >= 1
    if not isinstance(tolerance, Real) or not 1e-3 <= tolerance <= 1 or not counts:
        raise ValueError("tolerance must be from 0.001 to 1, and max_sweeps a positive count.")
    if programs := _as_programs(candidates, weights):
        if knowledge or predictors or edge_prior is not None or mechanisms != "auto":
            raise ValueError(
                "Programs state their own graphs and mechanisms, so knowledge, mechanisms, "
                "predictors and edge_prior do not apply. Give your prior as weights."
            )
        return weigh_programs(programs, data, parameters, hidden, tolerance, seed)
    if parameters:
        raise ValueError("parameters names sites of programs. Graphs' parameters need no names.")

    knowledge = check_knowledge(knowledge)
    if candidates is None:
        if hidden or weights is not None:
            raise ValueError("hidden and weights need candidates: pass the graphs to compare.")
        nodes = [str(label) for label in data.columns]
        if len(nodes) > MAX_NODES:
            raise ValueError(f"The table has {len(nodes)} columns; the limit is {MAX_NODES}.")
        given = None
        leaves = [a for a in nodes if not any(knowledge.allows(a, b) for b in nodes if b != a)]
    else:
        hypotheses = Hypotheses.read(candidates, data, weights, hidden)
        nodes, leaves, given = hypotheses.nodes, hypotheses.leaves, _listed(hypotheses)
    knowledge.check_in(nodes)
    causal_order(as_dag({n: frozenset(a for a, b in knowledge.required if b == n) for n in nodes}))

    linear = mechanisms == "linear"
    sample = as_sample(data, nodes, linear)
    if constant := [node for node in nodes if node not in sample.varying]:
        raise ValueError(f"{listing(constant)} is constant, so it says nothing of graphs. Drop it.")
    if sample.one_hots:
        raise sample.one_hots[0].refusal("posterior would weigh each as a variable of its own")
    gaussian, tables = _conjugate(sample)
    score = _score(gaussian, tables, linear, given[1] if given else None)
    if score is gaussian and mechanisms == "auto" and not predictors:
        linear = all(column.kind == "continuous" for column in sample.columns.values())
    fitter = make_fitter(data, nodes, (), leaves, linear, mechanisms, predictors, seed)
    posteriors = Parameters(fitter, *_conjugate(fitter.sample))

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


def _as_programs(candidates: Any, weights: Any) -> Candidates | None:
    if isinstance(candidates, Candidates):
        if weights is not None:
            raise ValueError("Candidates have their own weights, which are the prior.")
        return candidates
    several = isinstance(candidates, list | tuple | Mapping)
    candidates = candidates if several else [candidates]
    programs = list(
        map(callable, candidates.values() if isinstance(candidates, Mapping) else candidates)
    )
    if any(programs) and not all(programs):
        raise TypeError("candidates must be all graphs or all programs: their scores differ.")
    return Candidates(candidates, weights) if any(programs) else None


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


def _conjugate(sample: Sample) -> tuple[GaussianScore | None, TableScore]:
    discrete = all(column.is_discrete for column in sample.columns.values())
    return None if discrete else GaussianScore(sample), TableScore(sample)


def _score(
    gaussian: GaussianScore | None, tables: TableScore, linear: bool, graphs: GraphList | None
) -> Score:
    if linear or not gaussian:
        return gaussian or tables
    flexible = FlexibleScore(gaussian, tables)
    families = measured_families(graphs, gaussian) if graphs else []
    return flexible if flexible.finds_departure(families) else gaussian


def _log_odds(edge_prior: Any, nodes: Sequence[str], default: float) -> np.ndarray:
    """Return the prior log odds of each edge, ``(causes, effects)``."""
    by_edge = edge_prior if isinstance(edge_prior, Mapping) else {}
    overall = default if edge_prior is None or edge_prior is by_edge else edge_prior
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
