"""Results in the forms that shap and shapiq draw."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from ppshap.results.explanation import Explanation


def to_shap(e: Explanation, prob: float) -> Any:
    lower = upper = None
    if len(e.model_weights) > 1:
        # A mean can lie outside its quantiles, but shap draws bounds as distances from it.
        lower, upper = e.interval(prob)
        lower, upper = np.minimum(lower, e.values), np.maximum(upper, e.values)
    # Its plots write to their input, and take no tuple or array as a feature's value.
    flat = e.data.dtype != object or all(np.isscalar(cell) for cell in e.data.flat)
    data = e.data.copy() if flat else np.frompyfunc(_scalar, 1, 1)(e.data)
    return _library("shap").Explanation(
        values=e.values.copy(),
        base_values=e.base_values.copy(),
        data=data,
        feature_names=list(map(str, e.feature_names)),
        output_names=e.output_names and list(map(str, e.output_names)),
        error_std=e.stderr.copy(),
        lower_bounds=lower,
        upper_bounds=upper,
    )


def to_shapiq(e: Explanation) -> Any:
    """Export an explanation of one row and output."""
    players, base = len(e.feature_names), float(e.base_values[0])
    return _library("shapiq").InteractionValues(
        np.append(base, e.values[0]),
        index="SV",
        min_order=0,
        max_order=1,
        n_players=players,
        interaction_lookup={(): 0} | {(i,): i + 1 for i in range(players)},
        estimated=bool(e.stderr.any() or e.num_samples[0]),
        estimation_budget=int(e.num_samples[0]) or None,
        baseline_value=base,
    )


def _scalar(cell: Any) -> Any:
    return cell if np.isscalar(cell) else str(cell)


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        error.add_note(f"to_{name} needs that package: pip install {name}")
        raise
