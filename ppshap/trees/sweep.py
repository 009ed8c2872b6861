"""Finding leaves by trying every split on a whole block of points, which suits small trees.

Each number becomes a byte, its rank among the thresholds, so that one instruction compares dozens.
Each point carries a label, at first 0. A tree's split ``j`` gives the label ``j`` to those of its
own points that go right. The others keep theirs, so in the end each leaf has a label of its own.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import product

import numpy as np

from ppshap.trees.assembly import at, function, load, load_index, loop, splat
from ppshap.trees.ensemble import Ensemble
from ppshap.trees.evaluator import Evaluator, as_keys, summing

_BLOCK = 128  # points whose labels stay in registers
_BITS = 8
MAX_SPLITS = _CUTS = 2**_BITS - 1  # what a byte tells apart, in a tree or among thresholds
_SIGN = 2 ** (_BITS - 1)  # ranks start from minus this, since vectors compare signed bytes
_SEARCHES = 4  # side by side, so that none waits for its loads
_SPLIT = np.dtype([("offset", "u4"), ("rank", "i1"), ("old", "u1"), ("new", "u1"), ("", "u1")])


class Sweep(Evaluator):
    """A column with more thresholds than a byte can rank is ranked several times, in ranges."""

    def __init__(self, ensemble: Ensemble) -> None:
        super().__init__(ensemble, _BLOCK)
        splits, leaves = np.flatnonzero(ensemble.is_split), np.flatnonzero(~ensemble.is_split)
        tree = np.arange(len(ensemble.outputs)).repeat(np.diff(ensemble.starts))
        self._starts = (ensemble.starts + np.arange(len(ensemble.starts))) // 2  # of its labels
        label = _labels(ensemble, splits, tree)
        place = self._starts[tree] + label
        self._values = np.empty((len(ensemble.values), len(leaves)))
        self._values[:, place[leaves]] = ensemble.values[:, leaves]

        row, rank = self._rank_thresholds(ensemble.column[splits], ensemble.threshold[splits])
        right, self._splits = ensemble.child[splits] + 1, np.zeros(len(leaves), _SPLIT)
        fields = row * self.stride, rank, label[splits], label[right]
        for name, field in zip(("offset", "rank", "old", "new"), fields, strict=True):
            self._splits[name][place[right]] = field

    def _rank_thresholds(
        self, column: np.ndarray, threshold: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the row of bytes that each split reads, and the highest byte that goes left."""
        numeric, row, rank = len(self.ensemble.numeric), column.copy(), np.zeros_like(column)
        sources: list[int] = []
        ranges: list[np.ndarray] = []
        for source in range(numeric):
            own = np.flatnonzero(column == source)
            cuts, position = np.unique(threshold[own], return_inverse=True)
            row[own], rank[own] = len(ranges) + position // _CUTS, position % _CUTS - _SIGN
            for start in range(0, len(cuts), _CUTS):
                sources.append(source)
                ranges.append(np.append(cuts[start:][:_CUTS], np.full(_CUTS, np.inf))[_heap()])
        row[column >= numeric] += len(ranges) - numeric
        self._sources, self._heaps = np.array(sources, np.int64), as_keys(np.array(ranges))
        return row, rank

    def add(self, encoded: Sequence[np.ndarray], part: slice, count: int, sums: np.ndarray) -> None:
        ensemble, numeric, ranges = self.ensemble, len(self.ensemble.numeric), len(self._sources)
        ranks = np.empty((ranges + len(ensemble.features) - numeric, self.stride), np.int8)
        keys = self.keys(encoded, part, numeric)
        _rank()(keys, self._sources, self._heaps, ranges, ranks, self.stride, count)
        ensemble.write_sides(encoded, part, ranks)
        _sweep()(ranks, self._splits, *self.arguments(self._starts, self._values, count, sums))


def _labels(ensemble: Ensemble, splits: np.ndarray, tree: np.ndarray) -> np.ndarray:
    """Return the label that points have when they come to each node."""
    left, label = ensemble.child[splits], np.zeros_like(tree)
    label[left + 1] = (left + 1 - ensemble.starts[tree[splits]]) // 2
    for _ in range(ensemble.depth.max()):
        label[left] = label[splits]
    return label


@cache
def _heap() -> np.ndarray:
    """Return where each entry of a binary search tree, whose root is entry 1, lies when sorted."""
    levels = [np.arange(2**bit - 1, _CUTS, 2 ** (bit + 1)) for bit in reversed(range(_BITS))]
    return np.concatenate([[0], *levels])


@cache
def _rank() -> Callable[..., None]:
    lanes, searching = range(_SEARCHES), at("some.keys", "i64", "own.keys", "%i")
    searching += at("some.ranks", "i8", "own.ranks", "%i")
    for i in lanes:
        searching += load(f"key{i}", "i64", "some.keys", i) + f"%entry{i}.0 = add i64 1, 0\n"
    for bit, i in product(range(_BITS), lanes):
        n = f"{i}.{bit}"
        searching += f"""
            {load(f"cut{n}", "i64", "heap", f"%entry{n}")}
            %above{n} = icmp ult i64 %cut{n}, %key{i}
            %right{n} = zext i1 %above{n} to i64
            %left{n} = add i64 %entry{n}, %entry{n}
            %entry{i}.{bit + 1} = add i64 %left{n}, %right{n}
        """
    for i in lanes:
        searching += f"""
            %unsigned{i} = trunc i64 %entry{i}.{_BITS} to i8
            %rank{i} = xor i8 %unsigned{i}, -{_SIGN}
            {at(f"rank{i}.at", "i8", "some.ranks", i)}
            store i8 %rank{i}, ptr %rank{i}.at
        """
    for_range = f"""
        {load("source", "i64", "sources", "%range")}
        %keys.from = mul i64 %source, %stride
        {at("own.keys", "i64", "keys", "%keys.from")}
        %ranks.from = mul i64 %range, %stride
        {at("own.ranks", "i8", "ranks", "%ranks.from")}
        {at("heap", f"[{_CUTS + 1} x i64]", "heaps", "%range")}
        {loop("i", 0, "%count", searching, _SEARCHES)}
    """
    assembly = f"""
    define void @trees_rank(ptr %keys, ptr %sources, ptr %heaps, i64 %ranges, ptr %ranks,
            i64 %stride, i64 %count) {{
        {loop("range", 0, "%ranges", for_range)}
        ret void
    }}
    """
    return function("trees_rank", assembly)


@cache
def _sweep() -> Callable[..., None]:
    vector, mask = f"<{_BLOCK} x i8>", f"<{_BLOCK} x i1>"
    splitting = at("split", "i64", "nodes", "%j") + load_index("offset", "i32", "split", 0)
    for byte, name in enumerate(("cut", "old", "new"), 4):
        splitting += load(name, "i8", "split", byte) + splat(f"{name}s", "i8", _BLOCK, name)
    splitting += f"""
        {at("ranks.at", "i8", "points", "%offset")}
        %ranks = load {vector}, ptr %ranks.at, align 1
        %above = icmp sgt {vector} %ranks, %cuts
        %here = icmp eq {vector} %labels, %olds
        %right = and {mask} %above, %here
        %relabelled = select {mask} %right, {vector} %news, {vector} %labels
    """
    labels = f"%labels = phi {vector} [zeroinitializer, %j.enter], [%relabelled, %j.end]"
    finding = f"""
        {at("points", "i8", "columns", "%block")}
        %second = add i64 %start, 1
        {loop("j", "%second", "%stop", splitting, carried=labels)}
        store {vector} %labels, ptr %leaves, align 64
    """
    return function("trees_sweep", summing("trees_sweep", "i8", _BLOCK, finding))
