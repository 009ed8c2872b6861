"""What both ways of finding leaves share: threads, and adding up the leaves."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from ppshap.kernel.native import on_cores
from ppshap.trees.assembly import at, load, load_index, loop
from ppshap.trees.ensemble import Ensemble

_JOB_NUMBERS = 2**16  # a job's columns should stay in the second-level cache
_FEWEST_BLOCKS, _MOST_BLOCKS = 3, 63  # in a job, to outweigh Python but leave jobs for all cores
_ADDED = 16  # leaves at once


class Evaluator(ABC):
    """Predicts for many points, by machine code. Each point's trees are added in their order.

    Args:
        block: How many points have their leaves found before those are added up.
    """

    def __init__(self, ensemble: Ensemble, block: int) -> None:
        self.ensemble = ensemble
        blocks = _JOB_NUMBERS // (block * len(ensemble.features)) | 1  # odd, for the cache's sets
        self.stride = block * min(max(blocks, _FEWEST_BLOCKS), _MOST_BLOCKS)

    def __call__(self, encoded: Sequence[np.ndarray]) -> np.ndarray:
        """Map what `Ensemble.encoded` returns to ``(points, outputs)``."""
        ensemble, points = self.ensemble, len(encoded[0])
        result = np.empty((points, len(ensemble.base)))

        def run(start: int) -> None:
            part, count = slice(start, start + self.stride), min(self.stride, points - start)
            sums = ensemble.base[:, None].repeat(self.stride, 1)
            self.add(encoded, part, count, sums)
            result[part] = ensemble.link(sums.T[:count]) if ensemble.link else sums.T[:count]

        run(0)  # alone, since it may have to compile
        on_cores(run, range(self.stride, points, self.stride))
        return result

    @abstractmethod
    def add(self, encoded: Sequence[np.ndarray], part: slice, count: int, sums: np.ndarray) -> None:
        """Add the leaves of ``count`` points to ``sums``, which is ``(outputs, stride)``."""

    def keys(self, encoded: Sequence[np.ndarray], part: slice, rows: int) -> np.ndarray:
        """Return ``(rows, stride)`` with the numeric columns on top. The rest is arbitrary."""
        keys = np.empty((rows, self.stride))
        self.ensemble.write_numbers(encoded, part, keys)
        as_keys(keys[: len(self.ensemble.numeric)])
        return keys.view(np.uint64)

    def arguments(
        self, starts: np.ndarray, values: np.ndarray, count: int, sums: np.ndarray
    ) -> tuple[np.ndarray | int, ...]:
        """Return those that `summing` takes after the first two."""
        outputs = self.ensemble.outputs
        return starts, outputs, len(outputs), values, *values.shape, sums, self.stride, count


def as_keys(numbers: np.ndarray) -> np.ndarray:
    """Turn float64, in place, into unsigned integers in the same order, which compare sooner."""
    bits = numbers.view(np.int64)
    bits ^= (bits >> 63) | np.iinfo(np.int64).min
    return bits.view(np.uint64)


def summing(name: str, kind: str, block: int, finding: str) -> str:
    """Return a function that adds up leaves.

    Args:
        finding: Stores at ``%leaves`` where ``block`` points from ``%block`` on end up, as
            ``kind``, in the tree that runs from ``%start`` to ``%stop`` in ``%nodes``.
    """
    vector, gathered = f"<{_ADDED} x double>", "poison"
    adding = at("some.leaves", kind, "leaves", "%i") + at("some.sums", "double", "own.sums", "%i")
    for i in range(_ADDED):
        adding += f"""
            {load_index(f"leaf{i}", kind, "some.leaves", i)}
            {load(f"value{i}", "double", "own.values", f"%leaf{i}")}
            %values{i} = insertelement {vector} {gathered}, double %value{i}, i64 {i}
        """
        gathered = f"%values{i}"
    adding += f"""
        %before = load {vector}, ptr %some.sums, align 8
        %after = fadd {vector} %before, {gathered}
        store {vector} %after, ptr %some.sums, align 8
    """
    for_output = f"""
        %values.row = mul i64 %k, %size
        %values.from = add i64 %values.row, %start
        {at("own.values", "double", "values", "%values.from")}
        %output = add i64 %first.output, %k
        %sums.row = mul i64 %output, %stride
        %sums.from = add i64 %sums.row, %block
        {at("own.sums", "double", "sums", "%sums.from")}
        {loop("i", 0, block, adding, _ADDED)}
    """
    for_tree = f"""
        {load("start", "i64", "starts", "%tree")}
        {load("stop", "i64", "start.at", 1)}
        {load("first.output", "i64", "outputs", "%tree")}
        {loop("block", 0, "%count", finding + loop("k", 0, "%width", for_output), block)}
    """
    return f"""
    define void @{name}(ptr %columns, ptr %nodes, ptr %starts, ptr %outputs, i64 %trees,
            ptr %values, i64 %width, i64 %size, ptr %sums, i64 %stride, i64 %count) {{
        %leaves = alloca [{block} x {kind}], align 64
        {loop("tree", 0, "%trees", for_tree)}
        ret void
    }}
    """
