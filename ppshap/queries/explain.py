"""The main entry point."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ppshap.errors import SlowModelWarning, check_known, listing, warn
from ppshap.estimators.estimate import average
from ppshap.estimators.sampling import Budget
from ppshap.models.candidates import Candidates, Model
from ppshap.orderings.choices import describe
from ppshap.orderings.players import Players
from ppshap.orderings.sparse import MarkovBlanket
from ppshap.payoffs.targets import Outcome, Predictor, Target
from ppshap.programs.evidence import read_draws
from ppshap.programs.isolation import isolated
from ppshap.programs.simulator import Simulator
from ppshap.queries.compute import compute
from ppshap.queries.methods import Method, Question, choose, needs_running
from ppshap.queries.rows import as_data, as_table, feature_labels
from ppshap.results.explanation import Explanation

PAYOFFS = ("interventional", "observational", "marginal")


def explain(
    model: Model | Candidates,
    rows: pd.DataFrame | pd.Series | Mapping[Any, Any],
    *,
    target: Hashable | Callable[[Any], Any],
    payoff: str = "interventional",
    orderings: Any = "uniform",
    features: Sequence[Hashable] | None = None,
    groups: Mapping[Hashable, Sequence[Hashable]] | None = None,
    posterior_samples: Mapping[str, Any] | None = None,
    tolerance: float = 0.01,
    max_samples: int | None = None,
    random_state: int | None = 0,
    progress: bool | None = None,
) -> Explanation:
    """Share out what each row does to the target, against an average run, among its features.

    Args:
        model: A Pyro program that needs no arguments, `Candidates` to average over, or a
            `Background` of reference rows.
        rows: The values to explain, by site name. Sites without a column are averaged over.
        target: The name of a site, anywhere in the model; or a function of the features, which
            gets a DataFrame, or a ``(batch, features)`` tensor if it is a torch module.
        payoff: What a coalition S is worth: "interventional", E[target | do(S)];
            "observational", E[target | S]; or "marginal", which also holds the absent features,
            at their values in a natural run.
        orderings: Who arrives first: "uniform", "sparsest", "markov_blanket", "distal" or
            "proximate"; a list of blocks that arrive in turn; a mapping from ordering to weight;
            or what `markov_blanket` or `consistent_orderings` returns.
        features: The columns that are features, in the order that a predictor expects. By
            default, all but the target.
        groups: Features that act as one player, by the group's name.
        posterior_samples: Draws of parameter sites, as ``pyro.infer.Predictive`` takes them.
        tolerance: Sample until each row has ``norm(stderr) <= tolerance * max(norm(values), s)``,
            where ``s`` is a tenth of the standard deviation of the target's mean.
        max_samples: The most draws per row; reaching it warns. The default suits their cost.
        random_state: The seed, or None for a fresh one. Global generators are left untouched.
        progress: Whether to show a progress bar; by default once the work has taken 3 seconds.
    """
    check_known(payoff, PAYOFFS, "payoff", "known")
    orderings_name = describe(orderings)
    budget = Budget.checked(tolerance, max_samples, random_state, progress)
    site = _site_name(target, features)
    predicted = orderings.target if isinstance(orderings, MarkovBlanket) else None
    labels = feature_labels(rows, features, site or predicted)
    players = Players.of(labels, groups)
    named: dict[Hashable, Any] = {None: model}
    weights = torch.ones(1, dtype=torch.float64)
    if isinstance(model, Candidates):
        named = dict(zip(model.names, model.models, strict=True))
        weights = torch.tensor(model.weights)

    with isolated(budget.seed):
        roles = dict.fromkeys(players.features, "feature") | ({site: "target"} if site else {})
        draws = read_draws(posterior_samples)
        prepared = _for_each(named, lambda one: _prepare(one, payoff, roles, site, draws))
        table = as_table(rows, labels, _shapes(prepared))
        goal = Outcome(site) if site else Predictor(target, table[_in_order(labels, features)])
        question = Question(table, players, goal, payoff, orderings, budget.tolerance)
        chosen = _for_each(prepared, lambda one: choose(one, question))
        shape = _output_shape(chosen, goal)
        _warn_if_slow(chosen)
        fields = compute(list(chosen.values()), weights, table.index, budget)

    if payoff != "interventional":
        undefined = torch.full_like(fields["intervenability"], torch.nan)
        fields |= {"intervenability": undefined, "intervenability_stderr": undefined}
    believed = weights > 0
    ancestors = torch.stack([method.ancestors.double() for method in chosen.values()])
    return Explanation(
        **{k: (v if shape or v.dim() == 1 else v[..., 0]).numpy() for k, v in fields.items()},
        data=as_data(table, players),
        index=table.index,
        model_names=_model_names(chosen),
        ancestor_probability=average(ancestors[believed], weights[believed]).clamp(0, 1).numpy(),
        feature_names=players.labels,
        output_names=[i if len(i) > 1 else i[0] for i in np.ndindex(*shape)] if shape else None,
        target=goal.name,
        payoff=payoff,
        orderings=orderings_name,
        estimator=" and ".join(dict.fromkeys(method.name for method in chosen.values())),
    )


def _site_name(target: Any, features: Sequence[Hashable] | None) -> str | None:
    if isinstance(target, str | Integral):
        return str(target)
    if not callable(target):
        hint = " Pass its predict method." if hasattr(target, "predict") else ""
        raise TypeError(
            f"target must be a site's name or a function, not a {type(target).__name__}.{hint}"
        )
    if isinstance(target, torch.nn.Module) and features is None:
        raise ValueError("A torch module takes columns by position. Give their order as features.")
    return None


def _in_order(labels: list[Hashable], features: Sequence[Hashable] | None) -> list[Hashable]:
    by_name = {str(label): label for label in labels}
    return labels if features is None else [by_name[str(f)] for f in features if str(f) in by_name]


def _prepare(
    model: Any, payoff: str, roles: Mapping[str, str], site: str | None, draws: Mapping[str, Tensor]
) -> Any:
    if needs_running(model, payoff, predicts=site is None, has_draws=bool(draws)):
        return Simulator(model, roles, draws)
    if draws:
        raise ValueError("A Background has no parameters, so it takes no posterior_samples.")
    return model


def _for_each(named: Mapping[Hashable, Any], function: Callable[[Any], Any]) -> dict[Hashable, Any]:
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


def _shapes(prepared: Mapping[Hashable, Any]) -> dict[str, tuple[int, ...]]:
    first = next(iter(prepared.values()))
    naturals = first.naturals if isinstance(first, Simulator) else {}
    return {name: tuple(value.shape) for name, value in naturals.items()}


def _output_shape(chosen: Mapping[Hashable, Method], target: Target) -> tuple[int, ...]:
    shapes = {name: tuple(method.output_shape) for name, method in chosen.items()}
    if len(set(shapes.values())) > 1:
        raise ValueError(f"The candidates give {target.name!r} different shapes: {shapes}.")
    return next(iter(shapes.values()))


def _model_names(chosen: Mapping[Hashable, Method]) -> list[Hashable]:
    if None in chosen:
        return list(range(len(chosen[None].variants) or 1))
    names: list[Hashable] = []
    for name, method in chosen.items():
        draws = range(len(method.variants))
        names += [(name, draw) for draw in draws] if draws else [name]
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
