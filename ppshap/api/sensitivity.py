"""How strong an unmeasured confounder must be to change the story."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special

from ppshap.api.explain import explain
from ppshap.errors import check_known, check_seed
from ppshap.fitting.hypotheses import Hypotheses
from ppshap.fitting.scenarios import Scenarios
from ppshap.fitting.tables import check_mechanisms, check_table, make_fitter
from ppshap.graphs.pattern import Edge
from ppshap.models.candidates import Candidates
from ppshap.models.linear import LinearSEM
from ppshap.programs.isolation import outside_inference_mode
from ppshap.results.crossings import nearest_crossing
from ppshap.results.sensitivity import Sensitivity
from ppshap.targets.choices import as_target

MAX_SCENARIOS = 1001
_SWEEP = np.arange(-19, 20) / 20
_SAMPLED_SWEEP = np.array([-19, -18, -16, -13, -10, -7, -3, 0, 3, 7, 10, 13, 16, 18, 19]) / 20
_EXACT_SWEEP = np.tanh(np.arange(-50, 51) / 12)  # out to 0.9995


@outside_inference_mode()
def sensitivity(
    graph: Any,
    data: pd.DataFrame,
    rows: pd.DataFrame | pd.Series | Mapping[Any, Any],
    *,
    target: Any,
    between: Any,
    correlations: Sequence[float] | None = None,
    mechanisms: str | Mapping[Hashable, Any] = "auto",
    hidden: Iterable[Hashable] = (),
    predictors: Mapping[Hashable, Any] | None = None,
    random_state: int | None = 0,
    **options: Any,
) -> Sensitivity:
    """Sweep the correlation between two nodes' noises, refitting the graph to the data each time.

    Args:
        graph: One DAG. Confounding that it marks on other pairs is estimated.
        between: A pair of nodes, or several that share the correlation.
        correlations: By default from -0.95 to 0.95 of what the pairs can share, in 39 steps.
        options: ``features``, ``groups``, ``orderings``, ``tolerance`` and so on, for `explain`.
            The other arguments are those of `fit` and `explain`.
    """
    seed = check_seed(random_state)
    check_mechanisms(mechanisms)
    if "payoff" in options:
        raise TypeError("sensitivity is about the interventional payoff, and takes no other.")
    if "posterior_samples" in options:
        raise TypeError("sensitivity fits its own parameters, and takes no posterior_samples.")
    hypotheses = Hypotheses.read(graph, check_table(data, 3), None, hidden)
    if not hypotheses.single or not isinstance(dag := hypotheses.named[None], dict):
        raise ValueError("sensitivity needs one DAG. Direct its edges, or sweep each candidate.")
    pairs = _pairs(between, hypotheses.nodes)
    sinks, linear = hypotheses.sinks.difference(*pairs), mechanisms == "linear"
    fitter = make_fitter(
        data, hypotheses.nodes, sinks, hypotheses.leaves, linear, mechanisms, predictors, seed
    )
    scenarios = Scenarios(dag, pairs, fitter)
    low, high = scenarios.limits

    def spread(shares: np.ndarray) -> np.ndarray:
        return np.where(shares < 0, -low, high) * shares

    asked = spread(_SWEEP) if correlations is None else _checked(correlations, low, high)
    affine = as_target(target).may_be_affine
    exact = affine and isinstance(scenarios(0.0)[0], LinearSEM)
    # Tipping points come from a sweep of their own, so that they do not depend on the user's.
    own = spread(_EXACT_SWEEP if exact else _SAMPLED_SWEEP)
    every, where = np.unique(np.append(own, asked), return_inverse=True)
    models, misfits = zip(*map(scenarios, every.tolist()), strict=True)
    fitted = np.isfinite(misfits)
    candidates = Candidates(compress(models, fitted))
    try:
        e = explain(candidates, rows, target=target, random_state=random_state, **options)
    except (TypeError, ValueError) as error:  # the user gave one graph, and knows no candidates
        error.args = (re.sub(r"^In candidate \d+: ", "", str(error)),)
        raise
    values, errors = np.full((2, len(every), *e.values.shape), np.nan)
    values[fitted], errors[fitted] = e.model_values, e.model_stderr

    ours, theirs = where[: len(own)][fitted[where[: len(own)]]], where[len(own) :]
    middle = int(np.searchsorted(every[ours], 0))
    # On this scale the values are smooth right up to the limits.
    points = special.logit((every[ours] - low) / (high - low))
    tipping, ranks = (
        _nearest(low + (high - low) * special.expit(found))
        for found in _crossings(points, middle, values[ours], errors[ours])
    )
    at = int(np.argmin(misfits))
    around = every[max(at - 1, 0)], every[min(at + 1, len(every) - 1)]
    refined = optimize.minimize_scalar(
        lambda own: min(scenarios(own)[1], misfits[at] + 1e9), bounds=around
    )
    best = min(misfits[at], refined.fun)
    return Sensitivity(
        correlations=asked,
        values=values[theirs],
        stderr=errors[theirs],
        unconfounded=values[ours[middle]],
        tipping_points=tipping,
        rank_changes=ranks,
        p_values=special.chdtrc(1, np.take(misfits, theirs) - best),
        yardsticks=scenarios.yardsticks(),
        models=[models[i] for i in theirs],
        between=pairs,
        index=e.index,
        feature_names=e.feature_names,
        output_names=e.output_names,
        target=e.target,
    )


def _pairs(between: Any, nodes: list[str]) -> list[Edge]:
    listed = list(between) if isinstance(between, list | tuple | set) else []
    several = any(isinstance(item, list | tuple | set) for item in listed)
    pairs = listed if several else [listed]
    if not all(isinstance(p, list | tuple | set) and len(set(p)) == len(p) == 2 for p in pairs):
        raise TypeError(
            f'between must be two nodes, ("x", "y"), or a list of such, not {between!r}.'
        )
    for name in (str(name) for pair in pairs for name in pair):
        check_known(name, nodes, "node in between,", "a measured node of the graph")
    return list({frozenset((str(a), str(b))): (str(a), str(b)) for a, b in pairs}.values())


def _checked(correlations: Any, low: float, high: float) -> np.ndarray:
    asked = np.array(correlations, np.float64, ndmin=1)
    if asked.ndim > 1 or not 0 < len(set(asked.tolist())) == len(asked) <= MAX_SCENARIOS:
        raise ValueError(f"correlations must be a list of 1 to {MAX_SCENARIOS} distinct numbers.")
    if len(bad := asked[~((asked > low + 1e-6) & (asked < high - 1e-6))]):
        raise ValueError(
            f"correlations has {bad[0]:g}, but these pairs can share only those strictly between "
            f"{low:.4g} and {high:.4g}."
        )
    return asked


def _crossings(
    points: np.ndarray, middle: int, values: np.ndarray, errors: np.ndarray
) -> list[np.ndarray]:
    """Return where each value changes sign, and each row its top feature, on both sides of zero."""
    sizes = abs(values)
    doubt = 3 * errors + 1e-10 * sizes.max(2, keepdims=True)
    flips = (values > doubt).any(0) & (values < -doubt).any(0)
    tipping = np.full((2, *flips.shape), np.nan)
    tipping[:, flips] = nearest_crossing(
        points, values[:, flips, None], lambda v: v[..., 0], points[middle]
    )

    # With the top feature first, its lead is over all the rest.
    order = np.argsort(-sizes[middle], 1)[None]
    ranked = np.moveaxis(np.take_along_axis(values, order, 2), 2, -1)

    def lead(v: np.ndarray) -> np.ndarray:
        return abs(v[..., 0]) - abs(v[..., 1:]).max(-1, initial=0)

    passed = (lead(ranked) < -doubt.max(2)).any(0)
    ranks = np.full((2, *passed.shape), np.nan)
    ranks[:, passed] = nearest_crossing(points, ranked[:, passed], lead, points[middle])
    return [tipping, ranks]


def _nearest(sides: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(sides[0]) | (abs(sides[1]) < abs(sides[0])), sides[1], sides[0])
