"""Reading LightGBM's trees from the text that it saves."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.special import expit

from ppshap.trees.call import Call, is_exactly
from ppshap.trees.ensemble import Ensemble, Link, Nodes, UnreadableError, members, softmax

_PLAIN = "custom regression regression_l1 huber fair quantile mape lambdarank rank_xendcg"
_LINKS: dict[str, Link | None] = {
    **dict.fromkeys(_PLAIN.split()),
    **dict.fromkeys(["binary", "cross_entropy", "multiclassova"], expit),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], np.exp),
    "multiclass": softmax,
}
_ZERO = float(np.float32(1e-35))  # it takes anything up to this size for 0
_CATEGORICAL, _ZERO_IS_MISSING = 1, 4  # bits of a split's decision type
_FEWEST_CODES, _MOST_CODES = 2**8, 2**12  # listed for a column of codes; `predict` gets any beyond

type _Section = Mapping[str, str]


def read(call: Call) -> Ensemble:
    booster = getattr(call.estimator, "booster_", call.estimator)
    settings: Mapping[str, object] = getattr(call.estimator, "get_params", dict)()
    rounds_inputs = call.is_array and call.dtypes[0].kind != "f"  # such an array becomes float32
    if rounds_inputs or any("pred" in name for name in settings):  # as in pred_early_stop
        raise UnreadableError
    if not is_exactly(booster, "lightgbm", "Booster"):
        raise UnreadableError
    text = booster.model_to_string().partition("\nend of trees")[0]  # up to the best iteration
    header, *trees = (
        dict(line.partition("=")[::2] for line in section.split("\n"))
        for section in text.split("\nTree=")
    )
    objective, *options = header.get("objective", "custom").split()
    if objective not in _LINKS or "sqrt" in options or any(x["is_linear"] != "0" for x in trees):
        raise UnreadableError
    outputs, scale, link = int(header["num_tree_per_iteration"]), 1.0, None
    if not call.keywords:
        link = _LINKS[objective]
        scale = float(dict(option.split(":") for option in options).get("sigmoid", 1))
        scale /= len(trees) // outputs if "average_output" in header else 1
    nodes = _nodes(trees, scale, outputs)
    return Ensemble(
        nodes, np.zeros(outputs), link, _levels(call, booster.pandas_categorical, header, nodes)
    )


def _nodes(trees: Sequence[_Section], scale: float, outputs: int) -> Nodes:
    """Put each tree's leaves after its splits."""

    def joined(name: str, dtype: type, some: Sequence[_Section] = trees) -> np.ndarray:
        return np.array(" ".join(tree[name] for tree in some).split(), dtype)

    leaves = joined("num_leaves", int)
    is_split = np.tile([True, False], len(trees)).repeat(np.c_[leaves - 1, leaves].ravel())

    def spread(entries: np.ndarray, where: np.ndarray = is_split) -> np.ndarray:
        every = np.full(len(where), -1, entries.dtype)
        every[where] = entries
        return every

    def children(name: str) -> np.ndarray:
        child = joined(name, int)
        return spread(np.where(child < 0, ~child + (leaves - 1).repeat(leaves - 1), child))

    kind, threshold = joined("decision_type", int), joined("threshold", float)
    if (kind & (_CATEGORICAL | _ZERO_IS_MISSING) == _ZERO_IS_MISSING).any():
        raise UnreadableError
    bitsets = {
        i: [words[a:b] for a, b in pairwise(joined("cat_boundaries", int, [tree]))]
        for i, tree in enumerate(trees)
        if tree["num_cat"] != "0" and len(words := joined("cat_threshold", np.uint32, [tree]))
    }
    owner, node = np.arange(len(trees)).repeat(leaves - 1), np.flatnonzero(is_split)
    subsets = {
        int(node[split]): members(bitsets[int(owner[split])][int(threshold[split])])
        for split in np.flatnonzero(kind & _CATEGORICAL).tolist()
    }
    around_zero = np.where(threshold < 0, np.nextafter(-_ZERO, -np.inf), _ZERO)
    return Nodes(
        (2 * leaves - 1).tolist(),
        left=children("left_child"),
        right=children("right_child"),
        feature=spread(joined("split_feature", int)),
        threshold=spread(np.where(abs(threshold) <= _ZERO, around_zero, threshold)),
        values=scale * spread(joined("leaf_value", float), ~is_split)[:, None],
        outputs=np.arange(len(trees)) % outputs,
        subsets=subsets,
    )


def _levels(
    call: Call, fitted: Sequence[Sequence[object]] | None, header: _Section, nodes: Nodes
) -> dict[int, pd.Index]:
    """Return the categories that it recodes to, or the codes themselves if it is given those."""
    given = [i for i, dtype in enumerate(call.dtypes) if isinstance(dtype, pd.CategoricalDtype)]
    if given and len(given) != len(fitted or ()):
        raise UnreadableError
    levels = {i: pd.Index(names) for i, names in zip(given, fitted or (), strict=False)}
    seen = header["feature_infos"].split()
    for feature in set(nodes.feature[list(nodes.subsets)].tolist()) - levels.keys():
        if (highest := max(map(int, seen[feature].split(":")))) >= _MOST_CODES:
            raise UnreadableError
        levels[feature] = pd.Index(np.arange(max(highest + 1, _FEWEST_CODES), dtype=np.float64))
    return levels
