"""Calling whatever makes predictions: functions, estimators, boosters and torch modules."""

import copy
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ppshap.tapes.devices import CPU
from ppshap.targets.column_order import column_names, is_sized, order_for, respelt
from ppshap.targets.networks import Network
from ppshap.trees.call import Call
from ppshap.trees.check import agrees
from ppshap.trees.choice import evaluator_for, reader_for
from ppshap.trees.ensemble import UnreadableError
from ppshap.trees.evaluator import Evaluator

_METHODS = ("predict_proba", "inplace_predict", "predict")
_SUM_ROUNDING = 1e-5  # of probabilities in float32
# scikit-learn's classes that are affine, by the method that is.
_AFFINE = {
    "predict": """ARDRegression BayesianRidge ElasticNet ElasticNetCV HuberRegressor Lars LarsCV
        Lasso LassoCV LassoLars LassoLarsCV LassoLarsIC LinearRegression OrthogonalMatchingPursuit
        OrthogonalMatchingPursuitCV QuantileRegressor Ridge RidgeCV SGDRegressor TheilSenRegressor
        """,
    "decision_function": """LogisticRegression LogisticRegressionCV Perceptron RidgeClassifier
        RidgeClassifierCV SGDClassifier""",
    "transform": "PCA RobustScaler StandardScaler",
}


class Adapter:
    """Maps a DataFrame to float64 predictions. A classifier gives its classes' probabilities.

    Its first call settles the order of the columns, and what the outputs stand for.

    Attributes:
        by_position: Whether it is known to read its columns only by their order.
        order_is_stated: Whether the user vouches for the order in which columns come.
        may_be_affine: Whether all its parts are of affine types, unaltered.
        is_trees: Whether it is a known method of a known kind of tree ensemble, unaltered.
        classes: The names of a classifier's outputs, if they are classes.
        second_class: The class that a classifier of two stands for.
    """

    def __init__(self, predictor: Any, device: torch.device = CPU) -> None:
        if isinstance(predictor, torch.export.ExportedProgram):
            predictor = predictor.module()
        core = _unwrapped(predictor)
        self._owner = getattr(core, "__self__", core)  # of a method such as `predict`
        self.name = getattr(core, "__name__", type(core).__name__)
        self.is_module = isinstance(self._owner, torch.nn.Module) and (
            core is self._owner or core in (self._owner.forward, self._owner.__call__)
        )
        if self.is_module:
            if device != CPU:  # a copy, so that the user's stays where it is
                predictor, self._owner = copy.deepcopy((predictor, self._owner))
                self._owner.to(device)
            self._call, method = predictor, "forward"
            self.forward = Network(predictor, self._owner, device)
        else:
            method = next((m for m in _METHODS if hasattr(predictor, m)), self.name)
            self._call = getattr(predictor, method, predictor)
        self._classifies = method == "predict_proba"
        self._check(predictor)
        first_step = _steps(self._owner)[0]
        self._columns = column_names(self._owner) or column_names(first_step)
        sized = is_sized(self._owner) or is_sized(first_step)
        self.by_position = self.is_module or (sized and not self._columns)
        self.order_is_stated = False
        unwrapped = self._call in (self._owner, getattr(self._owner, method, None))
        self.may_be_affine = unwrapped and _is_affine(self._owner, method)
        self._method = _plain_method(self._call)
        self._reader = self._method and reader_for(*self._method)
        self.is_trees = bool(self._reader)
        self.classes: list[Hashable] | None = None
        self.second_class: Hashable | None = None
        self._order: list[Hashable] | None = None
        self._has_two_classes: bool | None = None

    def _check(self, predictor: Any) -> None:
        if not callable(self._call):
            raise TypeError(
                f"target must be a site's name, a function or an estimator, not {predictor!r}."
            )
        if hasattr(predictor, "classes_") and not (self._classifies or self.is_module):
            raise TypeError(
                f"{self.name} gives no probabilities. Explain its decision_function instead."
            )
        if self._classifies and len(classes := _classes(self._owner)) == 1:
            raise ValueError(
                f"{self.name} was fitted on the one class {classes[0]!r}, so its probability is "
                "the same for every row. Fit it on rows of two classes or more."
            )
        if hasattr(predictor, "save_config") and '"multi:softmax"' in predictor.save_config():
            raise TypeError(
                "This booster returns class numbers, whose mean has no meaning. Train it with "
                "objective='multi:softprob' to explain the classes' probabilities."
            )

    def names(self, available: Collection[str]) -> list[str] | None:
        """Return the columns that it was fitted on, in order, if it knows them."""
        return respelt(self._columns, available) or None

    def __call__(self, table: pd.DataFrame) -> Tensor:
        if self.is_module:
            inputs = torch.tensor(table.to_numpy(np.float64, copy=True))
            result = self.forward(inputs)
        else:
            inputs = table.to_numpy() if self.by_position else self._arranged(table)
            result = self._call(inputs)
        if self._classifies and isinstance(result, list) and np.ndim(result[0]) == 2:
            array = self._numbers(self._side_by_side(result), len(table))
        else:
            array = self._numbers(result, len(table))
            array = self._probabilities(array, inputs) if self._classifies else array
        return torch.tensor(np.ascontiguousarray(array), dtype=torch.float64)

    def trees(self, table: pd.DataFrame) -> Evaluator | None:
        """Return its trees, if they can be read and predict as it does on and around ``table``."""
        if not (self._method and self._reader):
            return None
        dtypes = [table[:1].to_numpy().dtype] * table.shape[1] if self.by_position else table.dtypes
        # Another release of a library may store its trees otherwise.
        with suppress(UnreadableError, AttributeError, LookupError, TypeError, ValueError):
            trees = evaluator_for(self._reader(Call(*self._method, list(dtypes), self.by_position)))
            if agrees(trees, lambda points: self(points).numpy(), table.reset_index(drop=True)):
                return trees
        return None

    def _arranged(self, table: pd.DataFrame) -> pd.DataFrame:
        if self._columns:
            return table
        if self._order is None:
            self._order = order_for(self._call, table, self.name, self.order_is_stated)
        return table if list(table) == self._order else table[self._order].copy()

    def _numbers(self, result: object, rows: int) -> np.ndarray:
        array = np.asarray(result.numpy(force=True) if isinstance(result, Tensor) else result)
        array = array.reshape(1, -1) if rows == 1 and array.ndim < 2 else array  # if squeezed
        if array.dtype.kind not in "biuf" or array.shape[:1] != (rows,):
            raise TypeError(
                f"The target {self.name} must return a number or a vector for each of the "
                f"{rows} rows it is given, but returned {array.dtype} of shape {array.shape}."
            )
        return array

    def _probabilities(self, array: np.ndarray, inputs: object) -> np.ndarray:
        """Keep the second of two classes, but both of two labels, which need not sum to one."""
        complementary = array.shape[1:] == (2,) and not any(abs(array.sum(1) - 1) > _SUM_ROUNDING)
        if self._has_two_classes is None:
            # Two labels can sum to one by chance, but then there are two predictions for a row.
            self._has_two_classes = complementary and not (
                hasattr(self._owner, "predict")
                and np.shape(self._owner.predict(inputs))[1:] == (2,)
            )
            classes = _classes(self._owner)
            if array.shape[1:] == (len(classes),):
                self.classes = None if self._has_two_classes else classes
                self.second_class = classes[1] if self._has_two_classes else None
        if self._has_two_classes and not complementary:
            raise ValueError(
                f"The two probabilities of {self.name} sum to one in some rows only. If they are "
                "two labels, pass a function that returns both: lambda x: f.predict_proba(x)."
            )
        return array[:, 1] if self._has_two_classes else array

    def _side_by_side(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        """Join the ``(rows, classes)`` of each output. One of two classes keeps the second."""
        counts = [output.shape[1] for output in outputs]
        kept = [(i, k) for i, count in enumerate(counts) for k in range(count == 2, count)]
        if set(counts) != {2}:
            known = getattr(self._owner, "classes_", map(range, counts))
            classes = [np.asarray(labels).tolist() for labels in known]
            self.classes = [(i, classes[i][k]) for i, k in kept]
        return np.column_stack([outputs[i][:, k] for i, k in kept])


def _unwrapped(predictor: object) -> Any:
    """Return what gets the table as it is. Other wrappers may do anything with it."""
    while isinstance(predictor, partial) and not predictor.args:
        predictor = predictor.func
    return predictor


def _plain_method(call: Any) -> tuple[object, str, dict[str, object]] | None:
    """Return the one estimator that gets the table, its method and keywords, if none is altered."""
    keywords: dict[str, object] = {}
    while type(call) is partial and not call.args:
        call, keywords = call.func, call.keywords | keywords
    owner, name = getattr(call, "__self__", None), getattr(call, "__name__", "")
    estimator, *later = _steps(owner)
    if later or call != getattr(owner, name, None) or (keywords and estimator is not owner):
        return None
    return None if _is_patched(estimator) else (estimator, name, keywords)


def _classes(classifier: object) -> list[Hashable]:
    """Return its classes, or none if it has a list of them for each output."""
    classes = list(getattr(classifier, "classes_", ()))
    return [] if any(map(np.ndim, classes)) else np.asarray(classes).tolist()


def _steps(estimator: Any) -> list[object]:
    """Return what a table passes through in turn, looking inside scikit-learn's plain wrappers."""
    match _sklearn_class(estimator):
        case "Pipeline":
            steps = [step for _, step in estimator.steps if step not in (None, "passthrough")]
        case "GridSearchCV" | "RandomizedSearchCV" if hasattr(estimator, "best_estimator_"):
            steps = [estimator.best_estimator_]
        case "RANSACRegressor" if hasattr(estimator, "estimator_"):
            steps = [estimator.estimator_]
        case _:
            steps = []
    return [inner for step in steps for inner in _steps(step)] or [estimator]


def _is_affine(owner: object, method: str) -> bool:
    if type(owner) is torch.nn.Linear:
        shared = torch.nn.modules.module
        hooks = owner._forward_hooks | owner._forward_pre_hooks
        hooks |= shared._global_forward_hooks | shared._global_forward_pre_hooks
        return not hooks and not _is_patched(owner)
    *transforms, last = _steps(owner)
    calls = [*((step, "transform") for step in transforms), (last, method)]
    return all(_sklearn_class(step) in _AFFINE.get(name, "").split() for step, name in calls)


def _sklearn_class(estimator: object) -> str | None:
    """Return the name of its class, if that is scikit-learn's own and none of it is replaced."""
    kind = type(estimator)
    is_theirs = kind.__module__.startswith("sklearn.") and not _is_patched(estimator)
    return kind.__name__ if is_theirs else None


def _is_patched(instance: object) -> bool:
    attributes = getattr(instance, "__dict__", {})
    return any(callable(v) and hasattr(type(instance), name) for name, v in attributes.items())
