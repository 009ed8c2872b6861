"""The main entry point."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ppshap.errors import SlowModelWarning, check_known, listing, warn
from ppshap.estimators.estimate import average
from ppshap.estimators.sampling import Budget
from ppshap.models.candidates import Candidates, Model
from ppshap.models.linear import LinearSEM
from ppshap.noise import REPLICATES
from ppshap.programs.evidence import read_draws
from ppshap.programs.isolation import isolated
from ppshap.programs.simulator import Simulator
from ppshap.queries import methods
from ppshap.queries.compute import compute
from ppshap.queries.methods import Method
from ppshap.queries.rows import as_data, as_table, feature_labels, numbers
from ppshap.results.explanation import Explanation


def explain(
    model: Model | Candidates,
    rows: pd.DataFrame | pd.Series | Mapping[Any, Any],
    *,
    target: Hashable,
    payoff: str = "interventional",
    orderings: str = "uniform",
    features: Sequence[Hashable] | None = None,
    posterior_samples: Mapping[str, Any] | None = None,
    tolerance: float = 0.01,
    max_samples: int | None = None,
    random_state: int | None = 0,
    progress: bool | None = None,
) -> Explanation:
    """Share out E[target | do(row)] - E[target] among the features of each row.

    Args:
        model: A Pyro program that needs no arguments, or `Candidates` to average over.
        rows: The values to explain, by site name. Sites without a column are averaged over.
        target: The name of the site to explain, anywhere in the model.
        payoff: What a coalition is worth.
        orderings: Who arrives first.
        features: The columns that are players; all but the target by default.
        posterior_samples: Draws of parameter sites, as ``pyro.infer.Predictive`` takes them.
        tolerance: Sample until each row has ``norm(stderr) <= tolerance * max(norm(values), s)``,
            where ``s`` is a tenth of the standard deviation of the target's mean.
        max_samples: The most draws of noise per row; reaching it warns. By default about four
            million, or 131,072 for a model that runs one draw at a time.
        random_state: The seed, or None for a fresh one. Global generators are left untouched.
        progress: Whether to show a progress bar; by default once the work has taken 3 seconds.
    """
    check_known(payoff, ["interventional"], "payoff", "known")
    check_known(orderings, ["uniform"], "choice of orderings", "known")
    budget = _budget(tolerance, max_samples, random_state, progress)
    if not isinstance(target, str | Integral):
        raise TypeError(f"target must be the name of a site, not {target!r}.")
    name = str(target)
    labels = feature_labels(rows, features, name)
    draws = read_draws(posterior_samples)
    named: dict[Hashable, Any] = {None: model}
    weights = torch.ones(1, dtype=torch.float64)
    if isinstance(model, Candidates):
        named = dict(zip(model.names, model.models, strict=True))
        weights = torch.tensor(model.weights)

    with isolated(budget.seed):
        table, chosen = _choose_methods(named, rows, labels, name, draws)
        fields = compute(list(chosen.values()), weights, table.index, budget)

    shape = next(iter(chosen.values())).output_shape
    believed = weights > 0
    ancestors = torch.stack([method.ancestors.double() for method in chosen.values()])
    return Explanation(
        **{k: (v if shape or v.dim() == 1 else v[..., 0]).numpy() for k, v in fields.items()},
        data=as_data(table),
        index=table.index,
        model_names=_model_names(chosen),
        ancestor_probability=average(ancestors[believed], weights[believed]).clamp(0, 1).numpy(),
        feature_names=labels,
        output_names=[i if len(i) > 1 else i[0] for i in np.ndindex(*shape)] if shape else None,
        target=name,
        payoff=payoff,
        orderings=orderings,
        estimator=" and ".join(dict.fromkeys(method.name for method in chosen.values())),
    )


def _model_names(chosen: Mapping[Hashable, Method]) -> list[Hashable]:
    if None in chosen:
        return list(range(len(chosen[None].variants) or 1))
    names: list[Hashable] = []
    for name, method in chosen.items():
        draws = range(len(method.variants))
        names += [(name, draw) for draw in draws] if draws else [name]
    return names


def _budget(tolerance: Any, max_samples: Any, random_state: Any, progress: bool | None) -> Budget:
    if not isinstance(tolerance, Real) or not 0 < float(tolerance) < np.inf:
        raise ValueError(f"tolerance must be a positive number such as 0.01, not {tolerance!r}.")
    if max_samples is not None and not (
        isinstance(max_samples, Real) and REPLICATES <= float(max_samples) < np.inf
    ):
        raise ValueError(f"max_samples must be at least {REPLICATES}, not {max_samples!r}.")
    try:
        seed = int(np.random.default_rng(random_state).integers(2**32))
    except (TypeError, ValueError):
        raise ValueError(
            f"random_state must be a whole number from 0 up, or None, not {random_state!r}."
        ) from None
    limit = None if max_samples is None else int(float(max_samples))
    return Budget(float(tolerance), limit, seed, progress)


def _choose_methods(
    named: Mapping[Any, Any],
    rows: Any,
    labels: list[Hashable],
    target: str,
    draws: Mapping[str, Tensor],
) -> tuple[pd.DataFrame, dict[Hashable, Method]]:
    """Check every candidate against the question before any long work starts."""
    explained = {**dict.fromkeys(map(str, labels), "feature"), target: "target"}
    table, columns, chosen = None, {}, {}
    for name, candidate in named.items():
        if id(candidate) in chosen:
            continue
        # A subclass may run differently from what its coefficients say.
        linear = type(candidate) is LinearSEM and not draws
        with _naming(name):
            simulator = None if linear else Simulator(candidate, explained, draws)
        if table is None:
            shapes = {k: tuple(v.shape) for k, v in simulator.naturals.items()} if simulator else {}
            table = as_table(rows, labels, shapes)
            columns = numbers(table)
        with _naming(name):
            chosen[id(candidate)] = (
                methods.for_program(simulator, columns, table.index, target)
                if simulator
                else methods.for_linear(candidate, columns, target)
            )
    by_name = {name: chosen[id(candidate)] for name, candidate in named.items()}
    if len({method.output_shape for method in chosen.values()}) > 1:
        shapes = {name: tuple(method.output_shape) for name, method in by_name.items()}
        raise ValueError(f"The candidates give {target!r} different shapes: {shapes}.")
    _warn_if_slow(by_name)
    return table, by_name


@contextmanager
def _naming(candidate: Hashable) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        if candidate is not None:
            error.args = (f"In candidate {candidate!r}: {error}",)
        raise


def _warn_if_slow(by_name: Mapping[Hashable, Method]) -> None:
    slow = {name: method.obstacle for name, method in by_name.items() if method.obstacle}
    if slow:
        subject = "The model" if None in slow else f"Candidate {listing(slow)}"
        causes = dict.fromkeys(f"{o.line or 'It'} {o.reason}." for o in slow.values())
        warn(
            f"{subject} will run one draw at a time, which is right but thousands of times slower. "
            f"{' '.join(causes)} For speed, compute with torch operations (torch.where for `if`, "
            "torch.stack for torch.tensor([a, b])) and draw only with pyro.sample.",
            SlowModelWarning,
        )
