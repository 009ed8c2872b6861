"""Explaining models that are listed with their weights."""

from collections.abc import Callable, Hashable, Mapping
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ppshap.averaging.blocks import Term, compute
from ppshap.averaging.costly import budget_beside_runs
from ppshap.backends.backend import Evaluation, Problem
from ppshap.backends.choice import evaluate
from ppshap.backends.linear.intervened import evaluate_together
from ppshap.errors import SlowModelWarning, listing, warn
from ppshap.estimators.budget import Budget
from ppshap.estimators.summation import Summation
from ppshap.games.estimate import average
from ppshap.graphs.listed import GraphList
from ppshap.graphs.pattern import Edge
from ppshap.indices.choices import describe
from ppshap.models.candidates import Candidates, Draw, for_each
from ppshap.programs.isolation import isolated
from ppshap.questions.question import Request
from ppshap.questions.rows import as_data
from ppshap.results.explanation import Explanation

type _Problems = Mapping[Hashable, Problem]  # by name, which is None for a lone model
type _Evaluations = Mapping[Hashable, Evaluation]
type Explain = Callable[[Candidates, Budget], Answer]


class Answer(NamedTuple):
    """An explanation, and whether closed forms make more such models cost next to nothing."""

    explanation: Explanation
    is_cheap: bool


def explain_listed(request: Request, candidates: Candidates, budget: Budget) -> Answer:
    named = dict(zip(candidates.names, candidates.models, strict=True))
    weights = torch.tensor(candidates.weights)
    with isolated(budget.seed):
        question, models = request.put_to(named, budget.tolerance)
        problems = for_each(models, lambda model: Problem(question, model, budget.drawn))
        stack = evaluate_together(list(problems.values()))
        evaluations = dict.fromkeys(problems, stack) if stack else for_each(problems, evaluate)
        target = next(iter(evaluations.values())).target
        shape = target.output_shape
        _check_same_shape(evaluations, target.name)
        budget = budget_beside_runs(budget)
        _warn_if_slow(evaluations)
        # A stack of linear models is one evaluation, with an axis of models.
        summed = dict(islice(evaluations.items(), 1)) if stack else evaluations
        terms = _terms(problems, summed)
        fields = compute(terms, weights, question.table.index, shape, budget)
    size = fields["values"].abs().sum(1) + fields["base_values"].abs()
    fields["full_values"] = question.target.verified(fields["full_values"], size)
    if not question.world.only_intervenes:
        undefined = torch.full_like(fields["intervenability"], torch.nan)
        fields |= {"intervenability": undefined, "intervenability_stderr": undefined}

    ancestors, believed = _ancestors(problems, summed), weights > 0
    edges, model_edges = _edges(problems, evaluations)
    positions = [i if len(i) > 1 else i[0] for i in np.ndindex(*shape)] if shape else None
    explanation = Explanation(
        # A target that is one number has no axis of outputs.
        **{k: (v if shape or v.dim() == 1 else v[..., 0]).numpy() for k, v in fields.items()},
        runs=0,  # only the whole call knows
        data=as_data(question.table, question.players),
        index=question.table.index,
        model_names=_model_names(evaluations),
        ancestor_probability=average(ancestors[believed], weights[believed]).clamp(0, 1).numpy(),
        edges=edges,
        model_edges=model_edges,
        feature_names=question.players.labels,
        members=question.players.members,
        output_names=positions and (target.output_names or positions),
        target=question.target.name,
        payoff=question.payoff,
        orderings=describe(question.orderings),
        estimator=" and ".join(dict.fromkeys(term.label for term in terms)),
    )
    return Answer(explanation, all(term.summation.game.closed_form for term in terms))


def _terms(problems: _Problems, evaluations: _Evaluations) -> list[Term]:
    """Return each model's term. Models that share an evaluation share that too."""
    terms: dict[Evaluation, Term] = {}
    for name, evaluation in evaluations.items():
        if evaluation not in terms:
            index = problems[name].index
            variants = [Summation(game, index) for game in evaluation.variants]
            terms[evaluation] = Term(evaluation.method, Summation(evaluation.game, index), variants)
    return [terms[evaluation] for evaluation in evaluations.values()]


def _ancestors(problems: _Problems, evaluations: _Evaluations) -> Tensor:
    """Return which players can affect the target, ``(models, players)``."""
    parts = [
        problems[name].ancestors(x.graph) if x.ancestors is None else x.ancestors
        for name, x in evaluations.items()
    ]
    return torch.vstack([part.double() for part in parts])


def _edges(problems: _Problems, evaluations: _Evaluations) -> tuple[list[Edge], np.ndarray]:
    graphs = [problems[name].model.parents(x.graph) for name, x in evaluations.items()]
    edges, present = GraphList.of(graph or {} for graph in graphs).edges
    known = np.array([graph is not None for graph in graphs])[:, None]
    copies = [len(evaluation.variants) or 1 for evaluation in evaluations.values()]
    return edges, np.where(known, present.toarray(), np.nan).repeat(copies, 0)


def _check_same_shape(evaluations: _Evaluations, target: str) -> None:
    shapes = {name: x.target.output_shape for name, x in evaluations.items()}
    if len(set(shapes.values())) > 1:
        raise ValueError(f"The candidates give {target!r} different shapes: {shapes}.")


def _model_names(evaluations: _Evaluations) -> list[Hashable]:
    if None in evaluations:
        return list(range(len(evaluations[None].variants) or 1))
    names: list[Hashable] = []
    for name, evaluation in evaluations.items():
        names += [Draw(name, draw) for draw in range(len(evaluation.variants))] or [name]
    return names


def _warn_if_slow(evaluations: _Evaluations) -> None:
    if slow := {name: x.obstacle for name, x in evaluations.items() if x.obstacle}:
        subject = "The model" if None in slow else f"Candidate {listing(slow)}"
        warn(
            f"{subject} will run one draw at a time, which is right but thousands of times slower. "
            f"{' '.join(dict.fromkeys(map(str, slow.values())))} For speed, draw only with "
            "pyro.sample, let each side of a branch only assign to local names, and move other "
            "code into a function of numbers, wrapped in ppshap.external.",
            SlowModelWarning,
        )
