"""The main entry point."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ppshap.errors import SlowModelWarning, ToleranceWarning, check_known, listing, warn
from ppshap.estimators.estimate import Estimate, average
from ppshap.estimators.sampling import Budget, sample, sample_spread
from ppshap.models.candidates import Candidates, Model
from ppshap.models.linear import LinearSEM
from ppshap.noise import REPLICATES
from ppshap.payoffs.interventional import ProgramPayoff
from ppshap.programs.evidence import read_draws
from ppshap.programs.isolation import isolated
from ppshap.programs.simulator import Simulator
from ppshap.queries import methods
from ppshap.queries.methods import Method
from ppshap.queries.rows import as_data, as_table, feature_labels, numbers
from ppshap.results.averaging import averaged_fields
from ppshap.results.explanation import ROW_AXES, Explanation

_MEMORY = 2**23  # numbers in the replicates of one block of rows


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
    candidates = model if isinstance(model, Candidates) else None

    with isolated(budget.seed):
        table, chosen = _choose_methods(model, rows, labels, name, draws)
        weights = torch.tensor(candidates.weights if candidates else [1.0], dtype=torch.float64)
        draw_count = len(next(iter(draws.values()), ()))
        fields = _compute(chosen, weights, table, draw_count, budget)

    shape = chosen[0].output_shape
    names: list[Hashable] = candidates.names if candidates else [0]
    if draws:
        names = [(n, d) if candidates else d for n in names for d in range(draw_count)]
    unknown = torch.full((len(labels),), torch.nan)
    ancestors = torch.stack(
        [(unknown if m.ancestors is None else m.ancestors).double() for m in chosen]
    )
    return Explanation(
        **{k: v if shape or k == "num_samples" else v[..., 0] for k, v in fields.items()},
        data=as_data(table),
        index=table.index,
        model_weights=_per_draw(weights, draw_count).numpy(),
        model_names=list(names),
        ancestor_probability=average(ancestors[weights > 0], weights[weights > 0])
        .clamp(0, 1)
        .numpy(),
        feature_names=labels,
        output_names=[i if len(i) > 1 else i[0] for i in np.ndindex(*shape)] if shape else None,
        target=name,
        payoff=payoff,
        orderings=orderings,
        estimator=" and ".join(dict.fromkeys(method.name for method in chosen)),
    )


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
    return Budget(float(tolerance), max_samples and int(float(max_samples)), seed, progress)


def _choose_methods(
    model: Any, rows: Any, labels: list[Hashable], target: str, draws: Mapping[str, Tensor]
) -> tuple[pd.DataFrame, list[Method]]:
    """Check every candidate against the question before any long work starts."""
    several = isinstance(model, Candidates)
    named = dict(zip(model.names, model.models, strict=True)) if several else {None: model}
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
    return table, list(by_name.values())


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


def _compute(
    chosen: Sequence[Method], weights: Tensor, table: pd.DataFrame, draw_count: int, budget: Budget
) -> dict[str, Any]:
    """Return the fields of the result that have rows, computing a block of rows at a time."""
    distinct = list({id(method): method for method in chosen}.values())
    position = {id(method): i for i, method in enumerate(distinct)}
    which = torch.tensor([position[id(method)] for method in chosen])
    merged = weights.new_zeros(len(distinct)).index_add(0, which, weights)
    outputs = int(np.prod(chosen[0].output_shape))
    payoffs = [method.source for method in distinct if isinstance(method.source, ProgramPayoff)]
    per_row = len(chosen) * max(1, draw_count) * (table.shape[1] + 2) * outputs
    per_row *= REPLICATES if payoffs else 1

    blocks, unconverged = [], {}
    for rows in torch.arange(len(table)).split(max(1, _MEMORY // per_row)):
        sources = [
            m.source if isinstance(m.source, ProgramPayoff) else m.source(rows) for m in distinct
        ]
        samples = torch.zeros_like(rows)
        if payoffs:
            sampled = sample(sources, merged, rows, outputs, budget)
            estimates, samples = sampled.estimate.split(), sampled.draws
            failed = sampled.unconverged
            unconverged.update(
                zip(rows[failed].tolist(), sampled.error[failed].tolist(), strict=True)
            )
            if draw_count:
                estimates = [
                    sample_spread(
                        [p.given(d) for d in range(draw_count)], rows, sampled, budget
                    ).centred_on(pooled)
                    for p, pooled in zip(payoffs, estimates, strict=True)
                ]
        else:
            estimates = sources
        estimate = Estimate.join([estimates[i] for i in which.tolist()])
        blocks.append(
            averaged_fields(estimate, _per_draw(weights, draw_count)) | {"num_samples": samples}
        )
    if unconverged:
        worst = max(unconverged.values())
        reached = f"an error of {worst:.2g}, against a tolerance of {budget.tolerance:.2g}"
        if worst <= budget.tolerance:
            reached += ", but differences too rare or too uneven to trust that error"
        warn(
            f"Row {listing(table.index[list(unconverged)])} reached max_samples with {reached}. "
            "Raise max_samples or tolerance.",
            ToleranceWarning,
        )
    return {k: torch.cat([block[k] for block in blocks], ROW_AXES[k]).numpy() for k in blocks[0]}


def _per_draw(weights: Tensor, draw_count: int) -> Tensor:
    return weights.repeat_interleave(draw_count) / draw_count if draw_count else weights
