"""Reading XGBoost's trees from the JSON that it saves."""

import json
from collections.abc import Mapping, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from ppshap.trees.call import Call, is_exactly
from ppshap.trees.ensemble import Ensemble, Link, Nodes, UnreadableError, softmax, widened

_PLAIN = """reg:squarederror reg:squaredlogerror reg:pseudohubererror reg:absoluteerror
    binary:logitraw rank:ndcg rank:map rank:pairwise reg:quantileerror"""
# By objective: what turns the base score into a sum, and a sum into a prediction.
_LINKS: dict[str, tuple[Link | None, Link | None]] = {
    **dict.fromkeys(_PLAIN.split(), (None, None)),
    **dict.fromkeys(["binary:logistic", "reg:logistic"], (logit, expit)),
    **dict.fromkeys(
        ["count:poisson", "reg:gamma", "reg:tweedie", "survival:cox"], (np.log, np.exp)
    ),
    "multi:softprob": (None, softmax),
}


def read(call: Call) -> Ensemble:
    booster, rounds = call.estimator, -1
    if call.method != "inplace_predict":  # only the wrappers stop at the best iteration
        booster, missing = call.estimator.get_booster(), call.estimator.missing
        rounds = int(booster.attr("best_iteration") or -2) + 1
        if not (is_exactly(booster, "xgboost", "Booster") and pd.isna(missing)):
            raise UnreadableError
    learner = json.loads(booster.save_raw("json"))["learner"]
    settings, boosting = learner["learner_model_param"], learner["gradient_booster"]
    if boosting["name"] != "gbtree" or learner["objective"]["name"] not in _LINKS:
        raise UnreadableError
    to_sum, link = _LINKS[learner["objective"]["name"]]
    outputs = max(int(settings["num_class"]), int(settings["num_target"]))
    if outputs > 1 and learner["objective"]["name"] == "reg:quantileerror":
        raise UnreadableError  # the quantiles may be sorted
    base = np.full(outputs, np.array(json.loads(settings["base_score"]), np.float32), np.float64)
    model = boosting["model"]
    levels = _levels(model["cats"]["enc"], learner["feature_types"], call)
    nodes = _nodes(model, model["trees"][: model["iteration_indptr"][rounds]], levels)
    link = None if call.keywords else link
    return Ensemble(nodes, to_sum(base) if to_sum else base, link, levels, np.float32)


def _nodes(model: Any, trees: Sequence[Any], levels: Mapping[int, pd.Index]) -> Nodes:
    def joined(name: str, dtype: type) -> np.ndarray:
        return np.fromiter(chain.from_iterable(tree[name] for tree in trees), dtype)

    sizes = [len(tree["left_children"]) for tree in trees]
    left, right = joined("left_children", int), joined("right_children", int)
    feature, conditions = joined("split_indices", int), joined("split_conditions", np.float32)
    values, subsets = conditions[:, None].astype(np.float64), {}
    if (width := int(trees[0]["tree_param"]["size_leaf_vector"])) > 1:
        # A leaf's right child is its place among its tree's vectors.
        vectors = joined("leaf_weights", np.float32).reshape(-1, width)
        earlier = np.cumsum([0, *(len(tree["leaf_weights"]) // width for tree in trees[:-1])])
        values = vectors[np.where(left < 0, earlier.repeat(sizes) + right, 0)].astype(np.float64)
    if "weight_drop" in model:
        values *= np.array(model["weight_drop"][: len(trees)], np.float32).repeat(sizes)[:, None]
    for root, tree in zip(np.cumsum([0, *sizes]).tolist(), trees, strict=False):
        spans = (tree[f"categories_{part}"] for part in ("nodes", "segments", "sizes"))
        for node, start, size in zip(*spans, strict=True):
            if left[root + node] >= 0:
                goes_left = np.ones(len(levels[feature[root + node]]), bool)
                goes_left[tree["categories"][start : start + size]] = False
                subsets[root + node] = np.flatnonzero(goes_left)
    threshold = widened(np.nextafter(conditions, -np.inf))  # it goes left only if strictly below
    outputs = np.array(model["tree_info"][: len(trees)])
    return Nodes(sizes, left, right, feature, threshold, values, outputs, subsets)


def _levels(encodings: Sequence[Any], types: Sequence[str], call: Call) -> dict[int, pd.Index]:
    """Return the categories that it was fitted on, to which it recodes those that it is given."""
    given = [i for i, dtype in enumerate(call.dtypes) if isinstance(dtype, pd.CategoricalDtype)]
    if given != [i for i, kind in enumerate(types) if kind == "c"] or (given and not encodings):
        raise UnreadableError
    levels = {}
    for feature in given:
        names = encodings[feature]["values"]
        if "offsets" in encodings[feature]:
            text, offsets = (
                np.array(names).astype(np.uint8).tobytes(),
                encodings[feature]["offsets"],
            )
            names = [text[start:stop].decode() for start, stop in pairwise(offsets)]
        levels[feature] = pd.Index(names)
    return levels
