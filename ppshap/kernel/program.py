"""Running a graph on arrays, on every core."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ppshap.kernel.code import NUMBER, TILE, Code, Words
from ppshap.kernel.graph import ROWS, Graph, Sink
from ppshap.kernel.instructions import Variant
from ppshap.kernel.machine import LANES, driver
from ppshap.kernel.native import on_cores

type Array = NDArray[Any]
type _Entry = tuple[int, int, int]  # an address, and the bytes to the next row and the next piece
_ROWS_AT_ONCE = 32  # their totals stay in the cache
_LEAST_JOBS, _JOB_DRAWS = 16, 1024  # few rows are shared among cores in pieces of their draws
_WORTH_THREADS = 2**24  # words of code times rows times draws: about a millisecond


class Program:
    """Computes the sinks for every row and draw. No result depends on the number of threads.

    Args:
        variants: Each recomputes the sinks that depend on a placeholder.
    """

    def __init__(
        self, graph: Graph, sinks: Mapping[Any, Sink], variants: Sequence[Variant] = ()
    ) -> None:
        self._sinks, self._code = sinks, Code(graph, sinks, variants)
        self._by_row = {name for name, sink in sinks.items() if graph.axes_of(sink) & ROWS}
        numbers = self._code.numbers
        self._constants = [float.fromhex(x) if isinstance(x, str) else 0.0 for x in numbers]
        self._given = {i: x for i, x in enumerate(numbers) if not isinstance(x, str)}

    def __call__(
        self,
        given: Mapping[Any, Array],
        wanted: Collection[Any],
        dtype: torch.dtype,
        variants: Sequence[int] = (),
    ) -> dict[Any, Array]:
        """Map ``(elements, rows, draws)`` arrays, which may broadcast, to the sinks ``wanted``.

        Those are ``(variants, elements, rows, draws)``, with length 1 along the first three if they
        do not vary, and `LANES` totals in place of the draws if they are reduced.
        """
        rows, draws = (max(x.shape[axis] for x in given.values()) for axis in (1, 2))
        floats, padded = np.dtype(f"f{dtype.itemsize}"), draws + -draws % LANES
        passes = self._code.passes(8 * floats.itemsize, wanted, variants)
        is_large = sum(map(len, passes)) * rows * draws > _WORTH_THREADS
        pieces = max(1, is_large * min(_LEAST_JOBS // rows, draws // _JOB_DRAWS))
        names = {x.name for x in self._code.arrays}
        inputs = {name: _as_tiles(given[name], padded, floats) for name in names}
        results = {name: self._blank(name, pieces, rows, padded, floats) for name in wanted}
        numbers, arrays = self._numbers(given, rows, floats), self._arrays(inputs, results, pieces)
        cuts = [LANES * floats.itemsize * x for x in _cuts(padded // LANES, pieces)]

        def run(job: tuple[tuple[int, int], int]) -> None:
            (some, piece), memory = job, np.empty(self._code.bytes + TILE, np.uint8)
            shared, by_row, start, *tables = (
                x.ctypes.data for x in (*passes, memory, numbers, arrays[piece])
            )
            places = shared, by_row, start + -start % TILE, *tables
            driver().run(*places, numbers.strides[0], *some, *cuts[piece : piece + 2], TILE)

        threads = torch.get_num_threads() if is_large else 1
        blocks = min(rows, threads * -(-rows // (threads * _ROWS_AT_ONCE)))
        on_cores(run, list(product(pairwise(_cuts(rows, blocks)), range(pieces))), threads)
        return {name: self._finished(name, x, draws) for name, x in results.items()}

    def _blank(self, name: Hashable, pieces: int, rows: int, draws: int, floats: np.dtype) -> Array:
        """Return where a sink's values go, ``(pieces, variants, elements, rows, draws)``."""
        outlet, nodes = self._sinks[name]
        shape = (
            self._code.counts[name] // len(nodes),
            len(nodes),
            rows if name in self._by_row else 1,
        )
        if outlet == "store":
            return np.empty((1, *shape, draws), floats)
        if outlet == "add":  # the variants all add to the same numbers
            return np.broadcast_to(np.zeros((*shape[1:], draws), floats), (1, *shape, draws))
        return np.full((pieces, *shape, LANES), 0.0 if outlet == "sum" else -np.inf)

    def _finished(self, name: Hashable, pieces: Array, draws: int) -> Array:
        match self._sinks[name].outlet:
            case "store":
                return pieces[0, ..., :draws]
            case "add":
                return np.asarray(pieces.base)[None, ..., :draws]
            case outlet:
                return pieces[0] if len(pieces) == 1 else getattr(pieces, outlet)(0)

    def _numbers(self, given: Mapping[Hashable, Array], rows: int, floats: np.dtype) -> Array:
        table = np.empty((rows, len(self._constants), NUMBER // floats.itemsize), floats)[..., 0]
        with np.errstate(over="ignore"):
            table[:] = self._constants
            for i, (name, element) in self._given.items():
                table[:, i] = given[name][element, :, 0]
        return table

    def _arrays(
        self, inputs: Mapping[Hashable, Array], results: Mapping[Hashable, Array], pieces: int
    ) -> Words:
        """Return the machine's table of arrays, for each piece."""
        elements = {name: _entries(array[None, None]) for name, array in inputs.items()}
        entries = [elements[name][element] for name, element in self._code.arrays]
        for name, count in self._code.counts.items():
            entries += _entries(results[name]) if name in results else [(0, 0, 0)] * count
        start, row, piece = np.array(entries).T
        tables = np.empty((pieces, len(entries), 2), np.int64)
        tables[..., 0], tables[..., 1] = start + np.arange(pieces)[:, None] * piece, row
        return tables


def _as_tiles(array: Array, padded: int, floats: np.dtype) -> Array:
    draws, stride = array.shape[2], array.strides[2]
    if (draws, array.dtype, stride) == (padded, floats, array.itemsize):
        return array
    tiles = np.empty((*array.shape[:2], padded), floats)
    with np.errstate(over="ignore"):
        tiles[..., :draws], tiles[..., draws:] = array, array[..., -1:]
    return tiles


def _cuts(length: int, parts: int) -> list[int]:
    return [length * i // parts for i in range(parts + 1)]


def _entries(array: Array) -> list[_Entry]:
    piece, variant, element, row, _ = (
        stride * (length > 1) for length, stride in zip(array.shape, array.strides, strict=True)
    )
    start, places = array.ctypes.data, product(*map(range, array.shape[1:3]))
    return [(start + k * variant + i * element, row, piece) for k, i in places]
