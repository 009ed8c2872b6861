"""The main entry point."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import networkx as nx
import torch
from numpy.typing import ArrayLike

from ppshap.averaging.choice import explain_all
from ppshap.belief.programs import ProgramPosterior
from ppshap.costly.session import Session
from ppshap.errors import wrong_type
from ppshap.estimators.budget import Budget
from ppshap.indices.choices import Choice, describe
from ppshap.models.background import Background
from ppshap.models.candidates import Candidates
from ppshap.models.informed import Informed
from ppshap.models.model import Candidate
from ppshap.payoffs.choices import as_payoff
from ppshap.payoffs.payoff import Payoff
from ppshap.programs.evidence import read_draws
from ppshap.programs.isolation import outside_inference_mode
from ppshap.questions.question import Request
from ppshap.questions.rows import Rows
from ppshap.results.explanation import Explanation
from ppshap.tapes.devices import check_device
from ppshap.targets.choices import as_target


@outside_inference_mode
def explain(
    model: Candidate | Candidates,
    rows: Rows,
    *,
    target: object,
    payoff: str | Payoff = "interventional",
    orderings: Choice = "uniform",
    features: Sequence[Hashable] | None = None,
    groups: Mapping[Hashable, Sequence[Hashable]] | None = None,
    posterior_samples: Mapping[str, ArrayLike] | None = None,
    tolerance: float = 0.01,
    max_samples: int | None = None,
    max_runs: int | None = None,
    random_state: int | None = 0,
    device: str | torch.device | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Explanation:
    """Share out what each row does to the target, against an average run, among its features.

    Args:
        model: A Pyro program that needs no arguments, a `BlackBox`, `Candidates` to average
            over, or a `Background` of reference rows.
        rows: The values to explain, by site name. Sites without a column are averaged over.
        target: The name of a site, anywhere in the model; or a fitted estimator or a function of
            the features, which gets a DataFrame, or a ``(batch, features)`` tensor if it is a
            torch module.
        payoff: What a coalition S is worth: "interventional", E[target | do(S)];
            "observational", E[target | S]; or "marginal", which also holds the absent features,
            at their values in a natural run.
        orderings: Who arrives first: "uniform", "sparsest", "markov_blanket", "distal" or
            "proximate"; a list of blocks that arrive in turn; a mapping from ordering to weight;
            or what `markov_blanket` or `consistent_orderings` returns.
        features: The columns that are features, in the order that a predictor expects. By
            default, those that an estimator was fitted on, or else all but the target.
        groups: Features that act as one player, by the group's name.
        posterior_samples: Draws of parameter sites, as ``pyro.infer.Predictive`` takes them.
        tolerance: Sample until each row has ``norm(stderr) <= tolerance * max(norm(values), s)``,
            where ``s`` is a tenth of the standard deviation of the target's mean.
        max_samples: The most draws per row; reaching it warns. The default suits their cost.
        max_runs: The most runs of `external` functions in the whole call, all rows together.
        random_state: The seed, or None for a fresh one. Global generators are left untouched.
        device: "cuda" runs batched sampling and a torch predictor on a GPU.
        n_jobs: How many joblib workers share the rows, models and draws; -1 for all cores. The
            result is the same for any number.
        progress: Whether to show a progress bar; by default once the work has taken 3 seconds.
    """
    if isinstance(model, nx.Graph):
        raise TypeError("A graph has no mechanisms yet. Pass ppshap.fit(graph, table).")
    if not (callable(model) or isinstance(model, Background | Candidates)):
        raise wrong_type("model must be a Pyro program, Candidates or Background", model)
    payoff, device = as_payoff(payoff), check_device(device)
    describe(orderings)  # refuses a bad choice before any work is done
    budget = Budget.checked(tolerance, max_samples, random_state, n_jobs, progress, max_runs)
    draws, explained = read_draws(posterior_samples), as_target(target, device)
    request = Request(rows, explained, payoff, orderings, features, groups, draws, device)
    if budget.max_runs:
        _check_runs_can_be_limited(request, model)
    with Session(budget.max_runs, budget.n_jobs, budget.progress) as session:
        explanation = explain_all(request, model, budget)
    return replace(explanation, runs=session.runs)


def _check_runs_can_be_limited(request: Request, model: object) -> None:
    if request.payoff.world([]).conditioned:
        raise ValueError(
            f"The {request.payoff.name} payoff needs inference, which takes far more runs than "
            "max_runs could plan for. Leave one of them out. If the inputs are independent, the "
            "default payoff gives the same values."
        )
    if request.draws or isinstance(model, Informed | ProgramPosterior):
        raise ValueError(
            "max_runs cannot be shared among posterior draws, each of which is explained by "
            "itself. To average over them, have the model pick one with pyro.sample."
        )
