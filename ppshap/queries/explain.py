"""The main entry point."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import networkx as nx
import pandas as pd
import torch
from torch import Tensor

from ppshap.belief.posterior import Posterior
from ppshap.belief.programs import ProgramPosterior
from ppshap.errors import check_known, listing
from ppshap.estimators.budget import Budget
from ppshap.models.background import Background
from ppshap.models.candidates import Candidates, DrawnCandidates, Model
from ppshap.models.chain import ChainModel
from ppshap.models.informed import Informed
from ppshap.orderings.blanket import MarkovBlanket
from ppshap.orderings.choices import describe, uses_graph
from ppshap.orderings.players import Players
from ppshap.payoffs.predictors import Adapter
from ppshap.payoffs.targets import Outcome, Predictor
from ppshap.programs.evidence import read_draws
from ppshap.programs.isolation import isolated, outside_inference_mode
from ppshap.programs.simulator import Simulator
from ppshap.queries.answer import answer, for_each
from ppshap.queries.believed import explain_believed, with_inference_error
from ppshap.queries.drawn import explain_drawn
from ppshap.queries.identified import Identifier, check_not_wrapped
from ppshap.queries.methods import columns_of, needs_running
from ppshap.queries.question import Question
from ppshap.queries.rows import as_fitted, as_table, feature_labels
from ppshap.results.explanation import Explanation
from ppshap.tapes.devices import check_device

PAYOFFS = ("interventional", "observational", "marginal")
MAX_VALUES = 2**28  # in a result; they and their errors take 4 GB


@outside_inference_mode()
def explain(
    model: Model | Candidates,
    rows: pd.DataFrame | pd.Series | Mapping[Any, Any],
    *,
    target: Any,
    payoff: str = "interventional",
    orderings: Any = "uniform",
    features: Sequence[Hashable] | None = None,
    groups: Mapping[Hashable, Sequence[Hashable]] | None = None,
    posterior_samples: Mapping[str, Any] | None = None,
    tolerance: float = 0.01,
    max_samples: int | None = None,
    random_state: int | None = 0,
    device: str | torch.device | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Explanation:
    """Share out what each row does to the target, against an average run, among its features.

    Args:
        model: A Pyro program that needs no arguments, `Candidates` to average over, or a
            `Background` of reference rows.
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
        random_state: The seed, or None for a fresh one. Global generators are left untouched.
        device: "cuda" runs batched sampling and a torch predictor on a GPU.
        n_jobs: How many joblib workers share the rows, models and draws; -1 for all cores. The
            result is the same for any number.
        progress: Whether to show a progress bar; by default once the work has taken 3 seconds.
    """
    if isinstance(model, nx.Graph):
        raise TypeError("A graph has no mechanisms yet. Pass ppshap.fit(graph, table).")
    check_known(payoff, PAYOFFS, "payoff", "known")
    describe(orderings)
    budget = Budget.checked(tolerance, max_samples, random_state, n_jobs, progress)
    place = check_device(device)
    goal = str(target) if isinstance(target, str | Integral) else Adapter(target, place)
    if isinstance(goal, Adapter):
        features = _predictors_features(goal, rows, features)
    predicted = orderings.target if isinstance(orderings, MarkovBlanket) else None
    labels = feature_labels(rows, features, goal if isinstance(goal, str) else predicted)
    players, draws = Players.of(labels, groups), read_draws(posterior_samples)
    roles = dict.fromkeys(players.features, "feature")
    roles |= {goal: "target"} if isinstance(goal, str) else {}
    identified = Identifier(players, goal if isinstance(goal, str) else None, payoff)

    def run(models: Any, budget: Budget) -> Explanation:
        named: dict[Hashable, Any] = {None: models}
        weights = torch.ones(1, dtype=torch.float64)
        if isinstance(models, Candidates):
            named = dict(zip(models.names, models.models, strict=True))
            weights = torch.tensor(models.weights)
        with isolated(budget.seed):
            prepared = for_each(named, lambda one: _prepare(identified(one), roles, draws))
            first = next(iter(prepared.values()))
            table = _conformed(as_table(rows, labels, _shapes(first)), first)
            _check_size(prepared.values(), len(table), len(players))
            inputs = table[_in_order(labels, features)]
            aim = Outcome(goal) if isinstance(goal, str) else Predictor(goal, inputs)
            if isinstance(aim, Predictor):
                for column in columns_of(first).values():
                    aim.check_takes_fractions(column)
            question = Question(table, players, aim, payoff, orderings, budget.tolerance, place)
            return answer(question, prepared, weights, budget)

    if isinstance(model, Posterior):
        return explain_believed(run, model, budget)
    if isinstance(model, ProgramPosterior):
        return with_inference_error(run(model, budget), model)
    if not isinstance(model, DrawnCandidates):
        return run(model, budget)
    only_causes_matter = (
        isinstance(goal, str) and payoff != "observational" and not uses_graph(orderings)
    )
    return explain_drawn(run, model, str(goal) if only_causes_matter else None, budget)


def _predictors_features(adapter: Adapter, rows: Any, features: Any) -> Any:
    """Return the features in the predictor's order. One that knows their names decides it."""
    if adapter.by_position and features is None:
        raise ValueError(f"{adapter.name} takes columns by position. Give their order as features.")
    adapter.order_is_stated = features is not None
    names = adapter.names([str(label) for label in getattr(rows, "keys", list)()])
    if names and features is not None and set(names) != set(map(str, features)):
        raise ValueError(
            f"{adapter.name} was fitted on {listing(names)}, not on these features. To feed it "
            "other columns than the model has, wrap it in a function."
        )
    return names or features


def _in_order(labels: list[Hashable], features: Sequence[Hashable] | None) -> list[Hashable]:
    by_name = {str(label): label for label in labels}
    return labels if features is None else [by_name[str(f)] for f in features if str(f) in by_name]


def _prepare(model: Any, roles: Mapping[str, str], draws: Mapping[str, Tensor]) -> Any:
    if draws and isinstance(model, Background | ChainModel):
        raise ValueError(f"A {type(model).__name__} takes no posterior_samples.")
    if isinstance(model, Informed):
        if draws:
            raise ValueError("It has the posterior_samples that posterior drew, and takes no more.")
        return Simulator(model.model, roles, model.posterior_samples)
    if not needs_running(model, bool(draws)):
        return model
    check_not_wrapped(simulator := Simulator(model, roles, draws))
    return simulator


def _check_size(models: Iterable[Any], rows: int, players: int) -> None:
    count = sum(max(1, m.draw_count) if isinstance(m, Simulator) else 1 for m in models)
    if (size := count * rows * players) > MAX_VALUES:
        raise ValueError(
            f"{count:,} models or draws, {rows:,} rows and {players:,} features make {size:,} "
            f"values, and the limit is {MAX_VALUES:,}. Explain fewer rows at a time."
        )


def _conformed(table: pd.DataFrame, model: Any) -> pd.DataFrame:
    """Return the rows in the dtypes of the table that the model came from, if there is one."""
    if isinstance(model, Background):
        return model.beside(table).iloc[: len(table)].set_axis(table.index)
    return as_fitted(table, columns) if (columns := columns_of(model)) else table


def _shapes(model: Any) -> dict[str, tuple[int, ...]]:
    naturals = model.naturals if isinstance(model, Simulator) else {}
    return {name: tuple(value.shape) for name, value in naturals.items()}
