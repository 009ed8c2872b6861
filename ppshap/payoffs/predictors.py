"""Calling whatever makes predictions: functions, estimators, boosters and torch modules."""

import copy
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ppshap.tapes.devices import CPU

# Steps and estimators that are affine, if a trial agrees; some in that module have a link function.
_AFFINE_MODULES = ("sklearn.linear_model", "torch.nn.modules.linear")
_AFFINE_STEPS = (".StandardScaler", ".RobustScaler", ".PCA")


class Adapter:
    """Maps a DataFrame to float64 predictions. A classifier gives its classes' probabilities.

    Attributes:
        by_position: Whether it knows its columns only by their order.
        classes: A classifier's classes, if there are more than two.
    """

    def __init__(self, predictor: Any, device: torch.device = CPU) -> None:
        self._owner = getattr(predictor, "__self__", predictor)  # of a method such as `predict`
        self.name = getattr(predictor, "__name__", type(predictor).__name__)
        self._classifies = hasattr(predictor, "predict_proba") or self.name == "predict_proba"
        classes = list(getattr(self._owner if self._classifies else predictor, "classes_", ()))
        self.classes: list[Hashable] | None = (
            np.asarray(classes).tolist() if len(classes) > 2 else None
        )
        self.second_class = classes[1] if len(classes) == 2 else None
        if classes and not self._classifies:
            raise TypeError(
                f"{self.name} gives no probabilities. Explain its decision_function instead."
            )
        if hasattr(predictor, "save_config") and '"multi:softmax"' in predictor.save_config():
            raise TypeError(
                "This booster returns class numbers, whose mean has no meaning. Train it with "
                "objective='multi:softprob' to explain the classes' probabilities."
            )
        methods = ("predict_proba", "inplace_predict", "predict")
        self._call = next(
            (getattr(predictor, m) for m in methods if hasattr(predictor, m)), predictor
        )
        if not callable(self._call):
            raise TypeError(
                f"target must be a site's name, a function or an estimator, not {predictor!r}."
            )
        self.is_module = isinstance(predictor, torch.nn.Module)
        if self.is_module:  # a copy, so that the user's stays where it is
            self._call = predictor if device == CPU else copy.deepcopy(predictor).to(device)
        self._device = device
        self._columns = _column_names(self._owner)
        sized = any(
            hasattr(self._owner, a) for a in ("n_features_in_", "num_features", "num_feature")
        )
        self.by_position = self.is_module or (sized and not self._columns)

    def names(self, available: Collection[str]) -> list[str] | None:
        """Return the columns that it was fitted on, in order, if it knows them."""
        spelt = {name.replace(" ", "_"): name for name in available}  # LightGBM respells them
        return [n if n in available else spelt.get(n, n) for n in self._columns] or None

    @property
    def may_be_affine(self) -> bool:
        steps = [step for _, step in getattr(self._owner, "steps", [("", self._owner)])]
        names = [f"{type(step).__module__}.{type(step).__name__}" for step in steps]
        known = all(n.startswith(_AFFINE_MODULES) or n.endswith(_AFFINE_STEPS) for n in names)
        labels = self.name == "predict" and hasattr(self._owner, "classes_")
        return known and not (self._classifies or labels or any("glm" in name for name in names))

    def __call__(self, table: pd.DataFrame) -> Tensor:
        if self.is_module:
            result = self.forward(torch.tensor(table.to_numpy(np.float64, copy=True)))
        else:
            result = self._call(table.to_numpy() if self.by_position else table)
        array = np.asarray(result.numpy(force=True) if isinstance(result, Tensor) else result)
        array = array.reshape(1, -1) if len(table) == 1 and array.ndim < 2 else array  # if squeezed
        if array.dtype.kind not in "biuf" or array.shape[:1] != (len(table),):
            raise TypeError(
                f"The target {self.name} must return a number or a vector for each of the "
                f"{len(table)} rows it is given, but returned {array.dtype} of shape {array.shape}."
            )
        array = array[:, 1] if self._classifies and array.shape[1:] == (2,) else array
        return torch.tensor(np.ascontiguousarray(array), dtype=torch.float64)

    def forward(self, inputs: Tensor) -> Tensor:
        """Call a module without dropout or batch statistics, which would mix up the rows."""
        module: Any = self._call
        weights = next(
            module.parameters(), inputs.new_zeros((), dtype=torch.float64, device=self._device)
        )
        modes = {part: part.training for part in module.modules()}
        try:
            with torch.no_grad():
                result = module.eval()(inputs.to(weights.device, weights.dtype))
            return result.double() if isinstance(result, Tensor) else result
        finally:
            for part, training in modes.items():
                part.training = training


def _column_names(owner: Any) -> list[str]:
    if hasattr(owner, "feature_name") and hasattr(owner, "num_feature"):  # a LightGBM booster
        names = owner.feature_name()
    elif hasattr(statsmodel := getattr(owner, "model", None), "exog_names"):
        names = None if getattr(statsmodel, "formula", None) else owner.model.exog_names
    else:
        names = getattr(owner, "feature_names_in_", getattr(owner, "feature_names", None))
    names = [] if names is None else [str(name) for name in names]
    return [] if names == [f"Column_{i}" for i in range(len(names))] else names
