"""Finding the order in which a predictor needs its columns.

A function does not say which estimators it calls, and many of those take any order without
complaint. So we watch a trial call, and see what reaches each of them.
"""

import sys
import warnings
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np
import pandas as pd
import torch

from ppshap.errors import listing

type Function = Callable[[pd.DataFrame], object]

_TRIAL_ROWS = 8
_SIZES = ("n_features_in_", "num_features", "num_feature")
_PREDICTING = ("predict", "inplace_predict", "decision_function", "score_samples")
_METHOD_PREFIXES = (*_PREDICTING, "transform", "forward")


def column_names(estimator: Any) -> list[str]:
    """Return the columns that it was fitted on, or none if it does not know them."""
    if hasattr(estimator, "feature_name") and hasattr(estimator, "num_feature"):  # LightGBM's
        names = estimator.feature_name()
    elif hasattr(statsmodel := getattr(estimator, "model", None), "exog_names"):
        names = None if getattr(statsmodel, "formula", None) else estimator.model.exog_names
    else:
        names = getattr(estimator, "feature_names_in_", getattr(estimator, "feature_names", None))
    names = [] if names is None else [str(name) for name in names]
    return [] if names == [f"Column_{i}" for i in range(len(names))] else names


def is_sized(estimator: object) -> bool:
    """Say whether it was fitted on a number of columns."""
    return any(hasattr(estimator, size) for size in _SIZES)


def respelt(names: Sequence[str], available: Collection[str]) -> list[str]:
    """Return ``names`` with the spaces that LightGBM takes out."""
    spelt = {name.replace(" ", "_"): name for name in available}
    return [name if name in available else spelt.get(name, name) for name in names]


def order_for(function: Function, table: pd.DataFrame, name: str, stated: bool) -> list[Hashable]:
    """Return the order of columns that suits the estimators that ``function`` calls.

    Args:
        stated: Whether the user vouches for the table's order, where names cannot confirm it.
    """
    trial = _distinct(table.iloc[:_TRIAL_ROWS].reset_index(drop=True))
    calls = _by_position(function, trial)
    if misordered := [call for call in calls if call.is_misordered]:
        first = misordered[0]
        places = {column: place for place, column in enumerate(first.fitted)}
        trial = trial[sorted(trial, key=lambda label: places.get(str(label), len(places)))]
        calls = _by_position(function, trial)
        # An array does not show whether the function has already put the columns right.
        if any(c.is_misordered for c in calls) or not all(c.is_labelled for c in misordered):
            raise ValueError(
                f"{name} passes columns by position to {first.estimator}, which was fitted on "
                f"{listing(first.fitted)}, in that order. Select them by name inside {name}."
            )
    for call in calls:
        # A function that makes an array of the table has chosen to go by position.
        if call.is_labelled and not (stated or call.is_named):
            raise ValueError(
                f"{name} passes columns by position to {call.estimator}, which does not know "
                f"their names. Give their order as features, or select them by name inside {name}."
            )
    return list(trial)


@dataclass(frozen=True, eq=False)
class _Call:
    """One call of an estimator.

    Attributes:
        fitted: The columns that it was fitted on.
        given: Those that it got, or those that the function got unless it ``is_labelled``.
    """

    estimator: str
    fitted: list[str]
    given: list[str]
    is_labelled: bool
    cells: pd.Series

    @classmethod
    def of(cls, estimator: object, inputs: Any, table: pd.DataFrame) -> _Call:
        is_labelled = isinstance(inputs, pd.DataFrame) and inputs.columns.inferred_type == "string"
        given = [str(label) for label in (inputs if is_labelled else table)]
        inputs = inputs.get_data() if hasattr(inputs, "get_data") else inputs  # XGBoost's DMatrix
        inputs = inputs.toarray() if hasattr(inputs, "toarray") else inputs
        cells = np.array(inputs.tolist() if isinstance(inputs, torch.Tensor) else inputs, object)
        fitted = respelt(column_names(estimator), given)
        return cls(type(estimator).__name__, fitted, given, is_labelled, pd.Series(cells.ravel()))

    @property
    def is_named(self) -> bool:
        return bool(self.fitted) and set(self.fitted) <= set(self.given)

    @property
    def is_misordered(self) -> bool:
        return self.is_named and [name for name in self.given if name in self.fitted] != self.fitted


def _by_position(function: Function, table: pd.DataFrame) -> list[_Call]:
    """Return the calls of estimators whose input changes with the order of the columns."""
    if not (calls := _watch(function, table)):
        return []
    rotated = _watch(function, table.iloc[:, np.roll(range(table.shape[1]), 1)])
    pairs = zip(calls, rotated, strict=False)  # one that checks names cuts the trial short
    return [call for call, other in pairs if not call.cells.equals(other.cells)]


def _watch(function: Function, table: pd.DataFrame) -> list[_Call]:
    """Return the calls of estimators that it makes, but not those that they make in turn."""
    calls: list[_Call] = []
    inside: FrameType | None = None

    def notice(frame: FrameType, event: str, _: object) -> None:
        nonlocal inside
        code = frame.f_code
        if event == "return" and frame is inside:
            inside = None
        elif event == "call" and not inside and code.co_name.startswith(_METHOD_PREFIXES):
            match [frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount]]:
                case [owner, inputs, *_] if _is_estimator(owner):
                    inside = frame
                    calls.append(_Call.of(owner, inputs, table))

    profiler, scratch = sys.getprofile(), table.copy()
    # A fault in the function shows in the real call, which follows.
    with warnings.catch_warnings(action="ignore"), suppress(Exception):
        sys.setprofile(notice)
        try:
            function(scratch)
        finally:
            sys.setprofile(profiler)
    return calls


def _is_estimator(owner: object) -> bool:
    return isinstance(owner, torch.nn.Module) or is_sized(owner) or bool(column_names(owner))


def _distinct(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table, changed if some columns are equal, so that any new order would show."""
    if table.shape[1] < 2 or len(table.astype(object).T.drop_duplicates()) == table.shape[1]:
        return table
    numbers = table.select_dtypes(["number", "bool"]).astype(float).fillna(0)
    changed = table.copy()
    changed[numbers.columns] = numbers + (1 + numbers.abs()) * np.arange(numbers.shape[1])
    return changed
