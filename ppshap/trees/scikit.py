"""Reading scikit-learn's trees, forests and gradient boosting."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from ppshap.trees.call import Call, is_exactly
from ppshap.trees.ensemble import Ensemble, Link, Nodes, UnreadableError, members, softmax, widened

TREES = "DecisionTreeClassifier DecisionTreeRegressor ExtraTreeClassifier ExtraTreeRegressor"
# By the name of the loss's link: what to multiply the sum by, and what to do to it then.
_LINKS: dict[str, tuple[float, Link | None]] = {
    "IdentityLink": (1, None),
    "LogLink": (1, np.exp),
    "LogitLink": (1, expit),
    "HalfLogitLink": (2, expit),
    "MultinomialLogit": (1, softmax),
}


def read_forest(call: Call) -> Ensemble:
    """Read a forest or a lone tree. Of two classes, only the second is an output."""
    forest = call.estimator
    trees = getattr(forest, "estimators_", [forest])
    counts = np.atleast_1d(getattr(forest, "n_classes_", [1] * forest.n_outputs_))
    kept = [(i, k) for i, count in enumerate(counts) for k in range(int(count == 2), count)]
    nodes = _nodes(trees, np.array(kept), 1 / len(trees), np.zeros(len(trees)))
    return Ensemble(nodes, np.zeros(len(kept)))


def read_boosting(call: Call) -> Ensemble:
    boosting, (scale, link) = call.estimator, _link(call)
    if boosting.init not in (None, "zero"):
        raise UnreadableError
    base = boosting._raw_predict_init(np.zeros((1, boosting.n_features_in_)))[0]
    trees, first = boosting.estimators_.ravel(), np.zeros((1, 2), int)
    nodes = _nodes(trees, first, scale * boosting.learning_rate, np.arange(len(trees)) % len(base))
    return Ensemble(nodes, scale * base, link)


def read_histograms(call: Call) -> Ensemble:
    boosting, (scale, link) = call.estimator, _link(call)
    trees = [tree for iteration in boosting._predictors for tree in iteration]
    base, order, levels = boosting._baseline_prediction[0], np.arange(boosting.n_features_in_), {}
    if (is_category := boosting.is_categorical_) is not None:
        order = np.argsort(~is_category, kind="stable")  # its trees get the categories first
        known = boosting._preprocessor.named_transformers_["encoder"].categories_
        levels = {int(f): pd.Index(x).dropna() for f, x in zip(order, known, strict=False)}

    def joined(name: str, dtype: type) -> np.ndarray:
        return np.concatenate([tree.nodes[name] for tree in trees]).astype(dtype)

    sizes, is_leaf = [len(tree.nodes) for tree in trees], joined("is_leaf", bool)
    owner, bitset = np.arange(len(trees)).repeat(sizes), joined("bitset_idx", int)
    nodes = Nodes(
        sizes,
        left=np.where(is_leaf, -1, joined("left", int)),
        right=joined("right", int),
        feature=order[joined("feature_idx", int)],
        threshold=joined("num_threshold", float),
        values=scale * joined("value", float)[:, None],
        outputs=np.arange(len(trees)) % len(base),
        subsets={
            node: members(trees[owner[node]].raw_left_cat_bitsets[bitset[node]])
            for node in np.flatnonzero(joined("is_categorical", bool) & ~is_leaf).tolist()
        },
    )
    return Ensemble(nodes, scale * base, link, levels)


def _link(call: Call) -> tuple[float, Link | None]:
    if not isinstance(call.estimator.loss, str):
        raise UnreadableError
    name = type(call.estimator._loss.link).__name__
    return _LINKS["IdentityLink" if call.method == "decision_function" else name]


def _nodes(trees: Sequence[Any], kept: np.ndarray, scale: float, outputs: np.ndarray) -> Nodes:
    """Join trees that compare in float32. ``kept`` lists the (output, class) pairs wanted."""
    if not all(is_exactly(x, "sklearn.tree", TREES) and x.is_categorical_ is None for x in trees):
        raise UnreadableError

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(tree.tree_, name) for tree in trees])

    return Nodes(
        [tree.tree_.node_count for tree in trees],
        left=joined("children_left"),
        right=joined("children_right"),
        feature=joined("feature"),
        threshold=widened(joined("threshold")),
        values=scale * joined("value")[:, *kept.T],
        outputs=outputs,
    )
