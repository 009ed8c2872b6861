"""Results in the forms that shap and shapiq draw."""

from collections.abc import Hashable
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np


def to_shap(data: np.ndarray, names: dict[str, list[Hashable] | None], **arrays: np.ndarray) -> Any:
    # shap's plots write to their input, and take no tuple or array as a feature's value.
    as_scalars = np.frompyfunc(lambda cell: cell if np.isscalar(cell) else str(cell), 1, 1)
    return _library("shap").Explanation(
        data=as_scalars(data) if data.dtype == object else data.copy(),
        **{field: labels and list(map(str, labels)) for field, labels in names.items()},
        **{field: array.copy() for field, array in arrays.items()},
    )


def to_shapiq(base: float, values: np.ndarray, is_estimated: bool, draws: int) -> Any:
    return _library("shapiq").InteractionValues(
        np.append(base, values),
        index="SV",
        min_order=0,
        max_order=1,
        n_players=len(values),
        interaction_lookup={(): 0} | {(i,): i + 1 for i in range(len(values))},
        estimated=is_estimated or draws > 0,
        estimation_budget=draws or None,
        baseline_value=base,
    )


def _library(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        error.add_note(f"to_{name} needs that package: pip install {name}")
        raise
