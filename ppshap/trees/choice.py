"""Which predictors are read, and how they are then evaluated."""

from collections.abc import Callable, Mapping

import numpy as np

from ppshap.trees import lgbm, scikit, xgb
from ppshap.trees.call import Call, is_exactly
from ppshap.trees.ensemble import Ensemble
from ppshap.trees.evaluator import Evaluator
from ppshap.trees.sweep import MAX_SPLITS, Sweep
from ppshap.trees.walk import Walk

type Reader = Callable[[Call], Ensemble]

_FORESTS = "ExtraTreesClassifier ExtraTreesRegressor RandomForestClassifier RandomForestRegressor"
_BOOSTING = "GradientBoostingClassifier GradientBoostingRegressor"
_HISTOGRAMS = "HistGradientBoostingClassifier HistGradientBoostingRegressor"
_XGBOOST = "XGBClassifier XGBRFClassifier XGBRFRegressor XGBRanker XGBRegressor"
_LIGHTGBM = "Booster LGBMClassifier LGBMRanker LGBMRegressor"
# A module, its classes, their reader, and the only keywords known: those that skip the link.
_READERS: list[tuple[str, str, Reader, Mapping[str, object]]] = [
    ("sklearn.tree", scikit.TREES, scikit.read_forest, {}),
    ("sklearn.ensemble", _FORESTS, scikit.read_forest, {}),
    ("sklearn.ensemble", _BOOSTING, scikit.read_boosting, {}),
    ("sklearn.ensemble", _HISTOGRAMS, scikit.read_histograms, {}),
    ("xgboost", _XGBOOST, xgb.read, {"output_margin": True}),
    ("xgboost", "Booster", xgb.read, {"predict_type": "margin"}),
    ("lightgbm", _LIGHTGBM, lgbm.read, {"raw_score": True}),
]
_METHODS = "decision_function", "inplace_predict", "predict", "predict_proba"
_SPLITS_PER_STEP = 50  # a sweep tries about this many in the time of one step of a walk


def reader_for(estimator: object, method: str, keywords: Mapping[str, object]) -> Reader | None:
    gives_labels = method == "predict" and hasattr(estimator, "predict_proba") and not keywords
    for module, names, reader, raw in _READERS:
        if is_exactly(estimator, module, names) and method in _METHODS and not gives_labels:
            return reader if keywords in ({}, raw) else None
    return None


def evaluator_for(ensemble: Ensemble) -> Evaluator:
    splits = np.diff(ensemble.starts) // 2
    steps = ensemble.depth[ensemble.starts[1:] - 1].sum()
    is_small = splits.max() <= MAX_SPLITS and splits.sum() <= _SPLITS_PER_STEP * steps
    return Sweep(ensemble) if is_small else Walk(ensemble)
