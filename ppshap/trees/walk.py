"""Finding leaves by walking down from the root, which suits large trees.

Several points walk side by side and without branches, so that none waits for another's loads.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from ppshap.trees.assembly import at, function, load, load_index, loop
from ppshap.trees.ensemble import Ensemble
from ppshap.trees.evaluator import Evaluator, as_keys, summing

_LANES = 10  # as many as stay in registers
_BLOCK = 16 * _LANES
_STEPS = 3  # between looks at whether all have arrived
_NODE = np.dtype([("threshold", np.uint64), ("offset", np.uint32), ("child", np.uint32)])


class Walk(Evaluator):
    def __init__(self, ensemble: Ensemble) -> None:
        super().__init__(ensemble, _BLOCK)
        starts, self._nodes = ensemble.starts, np.empty(len(ensemble.child), _NODE)
        self._nodes["threshold"] = as_keys(ensemble.threshold.copy())
        self._nodes["threshold"][ensemble.column >= len(ensemble.numeric)] = 0
        self._nodes["threshold"][~ensemble.is_split] = np.iinfo(np.uint64).max  # marks a leaf
        self._nodes["offset"] = ensemble.column * self.stride
        self._nodes["child"] = ensemble.child - starts[:-1].repeat(np.diff(starts))

    def add(self, encoded: Sequence[np.ndarray], part: slice, count: int, sums: np.ndarray) -> None:
        ensemble = self.ensemble
        keys = self.keys(encoded, part, len(ensemble.features))
        ensemble.write_sides(encoded, part, keys)
        _walk()(keys, self._nodes, *self.arguments(ensemble.starts, ensemble.values, count, sums))


def _step(lane: int, step: int) -> str:
    n = f"{lane}.{step}"
    return f"""
        {at(f"record{n}", "[2 x i64]", "root", f"%node{n}")}
        {load(f"threshold{n}", "i64", f"record{n}", 0)}
        {load_index(f"offset{n}", "i32", f"record{n}", 2)}
        {load_index(f"child{n}", "i32", f"record{n}", 3)}
        {at(f"column{n}", "i64", "points", f"%offset{n}")}
        {load(f"key{n}", "i64", f"column{n}", lane)}
        %above{n} = icmp ult i64 %threshold{n}, %key{n}
        %right{n} = zext i1 %above{n} to i64
        %node{lane}.{step + 1} = add i64 %child{n}, %right{n}
    """


@cache
def _walk() -> Callable[..., None]:
    lanes = range(_LANES)
    walking = "".join(
        f"%node{i}.0 = phi i64 [0, %group.body], [%node{i}.{_STEPS}, %down]\n" for i in lanes
    )
    walking += "".join(_step(lane, step) for step in range(_STEPS) for lane in lanes)
    walking += "%lowest0 = add i64 -1, 0\n"
    storing = at("found", "i32", "leaves", "%group")
    for i in lanes:
        walking += f"""
            {at(f"last{i}", "[2 x i64]", "root", f"%node{i}.{_STEPS}")}
            {load(f"limit{i}", "i64", f"last{i}", 0)}
            %lowest{i + 1} = and i64 %lowest{i}, %limit{i}
        """
        storing += f"""
            %end{i} = trunc i64 %node{i}.{_STEPS} to i32
            {at(f"found{i}", "i32", "found", i)}
            store i32 %end{i}, ptr %found{i}
        """
    for_group = f"""
        %point = add i64 %block, %group
        {at("points", "i64", "columns", "%point")}
        br label %down
    down:
        {walking}
        %all.leaves = icmp eq i64 %lowest{_LANES}, -1
        br i1 %all.leaves, label %arrived, label %down
    arrived:
        {storing}
    """
    finding = at("root", "[2 x i64]", "nodes", "%start") + loop(
        "group", 0, _BLOCK, for_group, _LANES
    )
    return function("trees_walk", summing("trees_walk", "i32", _BLOCK, finding))
