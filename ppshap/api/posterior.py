"""Weighting causal hypotheses by a table."""

from collections.abc import Hashable, Iterable, Mapping
from typing import cast

import pandas as pd

from ppshap.belief.graphs import weigh_graphs
from ppshap.belief.search import Effort
from ppshap.belief.weighing import weigh_programs
from ppshap.errors import check_names, check_seed
from ppshap.fitting.hypotheses import Hypotheses
from ppshap.fitting.tables import FitOptions, Mechanisms, check_table
from ppshap.graphs.knowledge import Knowledge, check_knowledge
from ppshap.models.candidates import Candidates
from ppshap.models.model import Candidate
from ppshap.programs.isolation import outside_inference_mode
from ppshap.weights import Weights, by_position


@outside_inference_mode
def posterior(
    data: pd.DataFrame,
    candidates: object = None,
    *,
    knowledge: Knowledge | None = None,
    mechanisms: Mechanisms = "auto",
    hidden: Iterable[Hashable] = (),
    predictors: Mapping[Hashable, object] | None = None,
    edge_prior: float | Mapping[tuple[Hashable, Hashable], float] | None = None,
    weights: Weights = None,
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
    options = FitOptions(mechanisms, predictors, check_seed(random_state))
    hidden, parameters = check_names(hidden, "hidden"), check_names(parameters, "parameters")
    check_table(data, 3)
    effort = Effort(tolerance, max_sweeps, options.seed)
    if programs := _as_programs(candidates, weights):
        if knowledge or predictors or edge_prior is not None or mechanisms != "auto":
            raise ValueError(
                "Programs state their own graphs and mechanisms, so knowledge, mechanisms, "
                "predictors and edge_prior do not apply. Give your prior as weights."
            )
        return weigh_programs(programs, data, parameters, hidden, effort)
    if parameters:
        raise ValueError("parameters names sites of programs. Graphs' parameters need no names.")

    knowledge = check_knowledge(knowledge)
    if candidates is None and (hidden or weights is not None):
        raise ValueError("hidden and weights need candidates: pass the graphs to compare.")
    graphs = None if candidates is None else Hypotheses.read(candidates, data, weights, hidden)
    return weigh_graphs(graphs, data, knowledge, edge_prior, options, effort)


def _as_programs(candidates: object, weights: Weights) -> Candidates | None:
    if isinstance(candidates, Candidates):
        if weights is not None:
            raise ValueError("Candidates have their own weights, which are the prior.")
        return candidates
    several = isinstance(candidates, list | tuple | Mapping)
    listed = cast(Iterable[Candidate], candidates if several else [candidates])
    programs = list(map(callable, by_position(listed).values()))
    if any(programs) and not all(programs):
        raise TypeError("candidates must be all graphs or all programs: their scores differ.")
    return Candidates(listed, weights) if any(programs) else None
