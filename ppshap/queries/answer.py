"""From a checked question to an `Explanation`."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ppshap.errors import SlowModelWarning, listing, warn
from ppshap.estimators.budget import Budget
from ppshap.estimators.estimate import average
from ppshap.graphs.listed import GraphList
from ppshap.graphs.pattern import Edge
from ppshap.models.candidates import Draw
from ppshap.orderings.choices import describe
from ppshap.payoffs.targets import Outcome, Predictor, Target
from ppshap.queries.compute import compute
from ppshap.queries.methods import Method, choose, columns_of, stacked
from ppshap.queries.question import Question
from ppshap.queries.rows import as_data
from ppshap.results.explanation import Explanation


def answer(
    question: Question, models: Mapping[Hashable, Any], weights: Tensor, budget: Budget
) -> Explanation:
    target, names = question.target, list(models)
    if together := stacked(list(models.values()), question):
        methods = [together]
    else:
        chosen = for_each(models, lambda one: choose(one, question))
        _check_same_shape(chosen, target)
        _warn_if_slow(chosen)
        methods, names = list(chosen.values()), _model_names(chosen)
    fields = compute(methods, weights, question.table.index, budget)
    if isinstance(target, Predictor):
        _check_row_by_row(target, fields)
    if question.payoff != "interventional":
        undefined = torch.full_like(fields["intervenability"], torch.nan)
        fields |= {"intervenability": undefined, "intervenability_stderr": undefined}

    shape, believed = methods[0].output_shape, weights > 0
    ancestors = torch.vstack([method.ancestors.double() for method in methods])
    edges, model_edges = _edges(methods)
    return Explanation(
        **{k: (v if shape or v.dim() == 1 else v[..., 0]).numpy() for k, v in fields.items()},
        data=as_data(question.table, question.players),
        index=question.table.index,
        model_names=names,
        ancestor_probability=average(ancestors[believed], weights[believed]).clamp(0, 1).numpy(),
        edges=edges,
        model_edges=model_edges,
        feature_names=question.players.labels,
        members=question.players.members,
        output_names=_output_names(target, next(iter(models.values())), shape),
        target=target.name,
        payoff=question.payoff,
        orderings=describe(question.orderings),
        estimator=" and ".join(dict.fromkeys(method.name for method in methods)),
    )


def for_each(named: Mapping[Hashable, Any], function: Callable[[Any], Any]) -> dict[Hashable, Any]:
    """Apply ``function`` once to each distinct candidate, naming the candidate in any error."""
    results = {}
    for name, candidate in named.items():
        if id(candidate) not in results:
            with _naming(name):
                results[id(candidate)] = function(candidate)
    return {name: results[id(candidate)] for name, candidate in named.items()}


@contextmanager
def _naming(candidate: Hashable) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        if candidate is not None:
            error.args = (f"In candidate {candidate!r}: {error}",)
        raise


def _edges(methods: Sequence[Method]) -> tuple[list[Edge], np.ndarray]:
    graphs = [graph for method in methods for graph in method.graphs]
    edges, present = GraphList.of(graph or {} for graph in graphs).edges
    known = np.array([graph is not None for graph in graphs])[:, None]
    copies = [len(method.variants) or 1 for method in methods for _ in method.graphs]
    return edges, np.where(known, present.toarray(), np.nan).repeat(copies, 0)


def _check_same_shape(chosen: Mapping[Hashable, Method], target: Target) -> None:
    shapes = {name: tuple(method.output_shape) for name, method in chosen.items()}
    if len(set(shapes.values())) > 1:
        raise ValueError(f"The candidates give {target.name!r} different shapes: {shapes}.")


def _check_row_by_row(target: Predictor, fields: dict[str, Tensor]) -> None:
    """Raise if a row's prediction changed with its batch; else undo any rounding in it."""
    full, size = fields["full_values"], fields["values"].abs().sum(1) + fields["base_values"].abs()
    if ((full - target.predictions).abs() > 1e-4 * size.amax(0)).any():
        raise ValueError(
            f"{target.name} gives a row different predictions in different batches. It must not "
            "be random, sort its rows or use statistics of the batch."
        )
    if ((full - target.predictions).abs() <= 1e-12 * size).all():
        fields["full_values"] = target.predictions


def _output_names(target: Target, model: Any, shape: tuple[int, ...]) -> list[Hashable] | None:
    if not shape:
        return None
    if isinstance(target, Predictor) and target.adapter.classes:
        return target.adapter.classes
    if isinstance(target, Outcome) and (column := columns_of(model).get(target.name)):
        return list(column.decode(np.arange(shape[0])))
    return [i if len(i) > 1 else i[0] for i in np.ndindex(*shape)]


def _model_names(chosen: Mapping[Hashable, Method]) -> list[Hashable]:
    if None in chosen:
        return list(range(len(chosen[None].variants) or 1))
    names: list[Hashable] = []
    for name, method in chosen.items():
        draws = range(len(method.variants))
        names += [Draw(name, draw) for draw in draws] if draws else [name]
    return names


def _warn_if_slow(chosen: Mapping[Hashable, Method]) -> None:
    slow = {name: method.obstacle for name, method in chosen.items() if method.obstacle}
    if slow:
        subject = "The model" if None in slow else f"Candidate {listing(slow)}"
        warn(
            f"{subject} will run one draw at a time, which is right but thousands of times slower. "
            f"{' '.join(dict.fromkeys(map(str, slow.values())))} For speed, compute with torch "
            "operations (torch.where for `if`, torch.stack for torch.tensor([a, b])) and draw "
            "only with pyro.sample.",
            SlowModelWarning,
        )
