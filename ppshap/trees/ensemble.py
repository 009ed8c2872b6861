"""Any library's trees, as one set of arrays in which a point goes right if it is above a number."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

type Link = Callable[[np.ndarray], np.ndarray]  # on (points, outputs)

_MAX_DEPTH = 1000  # the recursion for Shapley values must fit a thread's stack
_LARGEST = float(np.finfo(np.float32).max)  # beyond it, libraries refuse a number or clip it


class UnreadableError(Exception):
    """The predictor has something that is not known to be understood."""


@dataclass(frozen=True, eq=False)
class Nodes:
    """The nodes of one tree after another, in their library's order, with each root first.

    Attributes:
        sizes: How many each tree has.
        left, right: Positions within the tree. A leaf's ``left`` is negative.
        threshold: The largest float64 that goes left.
        values: ``(nodes, width)``.
        outputs: For each tree, the first of the ``width`` outputs that it adds to.
        subsets: For each node that splits categories, the codes that go left.
    """

    sizes: Sequence[int]
    left: np.ndarray
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    values: np.ndarray
    outputs: np.ndarray
    subsets: Mapping[int, np.ndarray] = field(default_factory=dict)


class Ensemble:
    """Predicts ``link(base + the sum of the leaves that a point reaches)``.

    Splits read *columns*: first the features in ``numeric``, and then, for each distinct split of
    categories, 0 if the category goes left or else 1.

    Args:
        levels: For each feature that is a category, the values that its codes stand for.
        precision: The type in which the library adds up leaves.

    Attributes:
        starts: Where each tree's nodes begin, and the last one's end. They go level by level.
        depth: How far each node is below its root.
        child: The left child, which the right one follows. A leaf is its own.
        column, threshold: What each node compares. Nothing is above a leaf's threshold.
        values: ``(width, nodes)``.
        features: The feature behind each column.
    """

    def __init__(
        self,
        nodes: Nodes,
        base: np.ndarray,
        link: Link | None = None,
        levels: Mapping[int, pd.Index] | None = None,
        precision: type[np.floating] = np.float64,
    ) -> None:
        self.base, self.link, self.levels, self.precision = base, link, levels or {}, precision
        self.outputs = np.asarray(nodes.outputs, np.int64)
        order, self.child, self.starts, self.depth = _breadth_first(nodes)
        self.is_split = self.child != np.arange(len(order))
        self.values = np.ascontiguousarray(nodes.values[order].T, np.float64)
        if self.outputs.max() + len(self.values) > len(base) or not self.is_split.any():
            raise UnreadableError
        is_numeric = nodes.left >= 0
        is_numeric[list(nodes.subsets)] = False
        is_used = np.bincount(nodes.feature[is_numeric]) > 0
        self.numeric = np.flatnonzero(is_used)
        column, threshold = np.zeros(len(is_numeric), np.int64), np.zeros(len(is_numeric))
        column[is_numeric] = (is_used.cumsum() - 1)[nodes.feature[is_numeric]]
        threshold[is_numeric] = nodes.threshold[is_numeric] + 0.0  # which turns -0 into 0
        self.features, self._sides = self.numeric, {}
        for feature in np.unique(nodes.feature[list(nodes.subsets)]).tolist():
            own = [node for node in nodes.subsets if nodes.feature[node] == feature]
            sides = np.ones((len(own), len(self.levels[feature])), np.int8)
            for side, node in zip(sides, own, strict=True):
                side[nodes.subsets[node][nodes.subsets[node] < len(side)]] = 0
            self._sides[feature], which = np.unique(sides, axis=0, return_inverse=True)
            column[own] = len(self.features) + which
            self.features = np.append(self.features, [feature] * len(self._sides[feature]))
        self.column = column[order]
        self.threshold = np.where(self.is_split, threshold[order], np.inf)

    def encoded(self, features: Sequence[np.ndarray | pd.Series]) -> list[np.ndarray] | None:
        """Return numbers and codes, or None if one is missing, huge or of an unknown category."""
        arrays = []
        for feature, values in enumerate(features):
            if (levels := self.levels.get(feature)) is None:
                array, lowest = np.asarray(values, np.float64), -_LARGEST
            else:
                array, lowest = levels.get_indexer(values), 0
            if not lowest <= array.min() <= array.max() <= _LARGEST:
                return None
            arrays.append(array)
        return arrays

    def write_numbers(self, encoded: Sequence[np.ndarray], part: slice, out: np.ndarray) -> None:
        """Write some points' numeric columns at the top left of ``out``."""
        for row, feature in zip(out, self.numeric.tolist(), strict=False):
            values = encoded[feature][part]
            row[: len(values)] = values

    def write_sides(self, encoded: Sequence[np.ndarray], part: slice, out: np.ndarray) -> None:
        """Write their other columns at its bottom left."""
        if self._sides:
            rows = np.vstack([x.take(encoded[f][part], axis=1) for f, x in self._sides.items()])
            out[-len(rows) :, : rows.shape[1]] = rows


def _breadth_first(nodes: Nodes) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the nodes that can be reached, their left children, each tree's start, and depths."""
    roots = np.cumsum([0, *nodes.sizes[:-1]])
    by_depth, trees = [roots], [np.arange(len(roots))]
    while (splits := nodes.left[by_depth[-1]] >= 0).any():
        if len(by_depth) > _MAX_DEPTH:
            raise UnreadableError
        parents, tree = by_depth[-1][splits], trees[-1][splits].repeat(2)
        children = np.column_stack([nodes.left[parents], nodes.right[parents]]).ravel()
        by_depth.append(roots[tree] + children)
        trees.append(tree)
    tree = np.concatenate(trees)
    by_tree = tree.argsort(kind="stable")
    order, tree = np.concatenate(by_depth)[by_tree], tree[by_tree]
    depth = np.arange(len(by_depth)).repeat([len(level) for level in by_depth])[by_tree]
    # Before a split's children come those of earlier splits, and the roots so far.
    is_split = nodes.left[order] >= 0
    child = np.where(is_split, 2 * is_split.cumsum() - 1 + tree, np.arange(len(order)))
    return order, child, np.searchsorted(tree, np.arange(len(roots) + 1)), depth


def widened(threshold: np.ndarray) -> np.ndarray:
    """Return the largest float64 whose rounding to float32 is at most ``threshold``."""
    with np.errstate(over="ignore"):
        nearest = threshold.astype(np.float32)
        below = np.where(nearest > threshold, np.nextafter(nearest, -np.inf), nearest)
        halfway = (below.astype(np.float64) + np.nextafter(below, np.inf)) / 2
        rounds_down = halfway.astype(np.float32) == below
    return np.where(rounds_down, halfway, np.nextafter(halfway, -np.inf))


def members(bitset: np.ndarray) -> np.ndarray:
    """Return the positions of the ones in some 32-bit words."""
    return np.flatnonzero(np.unpackbits(bitset.astype("<u4").view(np.uint8), bitorder="little"))


def softmax(sums: np.ndarray) -> np.ndarray:
    weights = np.exp(sums - sums.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)
