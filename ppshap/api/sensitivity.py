"""How strong an unmeasured confounder must be to change the conclusion."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from ppshap.api.explain import explain
from ppshap.errors import check_seed
from ppshap.fitting.hypotheses import Hypotheses
from ppshap.fitting.scenarios import Scenarios, read_pairs
from ppshap.fitting.tables import FitOptions, Mechanisms, check_table
from ppshap.models.candidates import Candidates
from ppshap.programs.isolation import outside_inference_mode
from ppshap.questions.rows import Rows
from ppshap.results.crossings import tipping_points
from ppshap.results.sensitivity import Sensitivity
from ppshap.targets.choices import as_target


@outside_inference_mode
def sensitivity(
    graph: object,
    data: pd.DataFrame,
    rows: Rows,
    *,
    target: object,
    between: object,
    correlations: Sequence[float] | None = None,
    mechanisms: Mechanisms = "auto",
    hidden: Iterable[Hashable] = (),
    predictors: Mapping[Hashable, object] | None = None,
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
    fitting = FitOptions(mechanisms, predictors, check_seed(random_state))
    if "payoff" in options:
        raise TypeError("sensitivity is about the interventional payoff, and takes no other.")
    if "posterior_samples" in options:
        raise TypeError("sensitivity fits its own parameters, and takes no posterior_samples.")
    hypotheses = Hypotheses.read(graph, check_table(data, 3), None, hidden)
    if not hypotheses.single or not isinstance(dag := hypotheses.named[None], dict):
        raise ValueError("sensitivity needs one DAG. Direct its edges, or sweep each candidate.")
    pairs = read_pairs(between, hypotheses.nodes)
    sinks = hypotheses.sinks.difference(*pairs)
    fitter = fitting.fitter(data, hypotheses.nodes, sinks, hypotheses.leaves)
    scenarios = Scenarios(dag, pairs, fitter)
    asked = scenarios.sweep(correlations)
    grid = scenarios.grid(as_target(target).may_be_affine)
    every, where = np.unique(np.append(grid, asked), return_inverse=True)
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

    on_grid, theirs = np.split(where, [len(grid)])
    ours = on_grid[fitted[on_grid]]
    tipping, ranks = tipping_points(every[ours], scenarios.limits, values[ours], errors[ours])
    return Sensitivity(
        correlations=asked,
        values=values[theirs],
        stderr=errors[theirs],
        unconfounded=values[ours[np.searchsorted(every[ours], 0)]],
        tipping_points=tipping,
        rank_changes=ranks,
        p_values=scenarios.p_values(every, misfits)[theirs],
        yardsticks=scenarios.yardsticks(),
        models=[models[i] for i in theirs],
        between=pairs,
        index=e.index,
        feature_names=e.feature_names,
        output_names=e.output_names,
        target=e.target,
    )
