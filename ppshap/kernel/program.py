"""A graph as code for the machine, and running that on arrays."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import accumulate, pairwise, product

import numpy as np
import torch
from numpy.typing import NDArray

from ppshap.kernel.graph import ROWS, VARIANTS, Graph, Node, Sink
from ppshap.kernel.instructions import Instructions, is_number, registers
from ppshap.kernel.machine import LANES, Routine, addresses, driver
from ppshap.kernel.native import on_cores

type Array = NDArray[np.floating]
_TILE = 1024  # bytes in a register: enough to hide the jumps, and few enough to stay in cache
_ROWS_AT_ONCE = 32  # their totals stay in cache too
_LEAST_JOBS, _JOB_DRAWS = 16, 1024  # few rows are shared among cores by their draws
_WORTH_THREADS = 2**24  # words of code times rows times draws: about a millisecond
_ENTRY = 16  # bytes that describe an array
_EMPTY = {"add": 0.0, "sum": 0.0, "max": -np.inf}


class Program:
    """Computes the sinks for every row and draw.

    Args:
        variants: Each maps some nodes to others that take their place. It recomputes only what
            depends on them, for the sinks that depend on a placeholder.
    """

    def __init__(
        self,
        graph: Graph,
        sinks: Sequence[Sink],
        dtype: torch.dtype,
        variants: Sequence[Mapping[Node, Node]] = (),
    ) -> None:
        self._dtype = np.dtype(f"f{dtype.itemsize}")
        self._variants, self._sinks = variants, {}
        for sink in sinks:
            _, size, axes = self._sinks.get(sink.to.name, ("", 0, 0))
            self._sinks[sink.to.name] = sink.outlet, size + 1, axes | graph.axes_of(sink)
        selected = Instructions(graph, sinks, variants)
        listed, changes = selected.listed, selected.changes
        leaves = {node for x in listed for node in x.operands if not graph.inputs[node]}
        numbers = sorted(node for node in leaves if is_number(graph, node))
        self._numbers = [graph.sources[node] for node in numbers]
        self._arrays = [graph.sources[x.operands[0]] for x in listed if x.tree == "array"]

        # Whatever a later pass reads of an earlier one must outlast that.
        lasting = {node for variant in variants for node in variant.values()}
        for x in listed:
            for node in x.operands:
                if x.changes & ~changes[node] or x.axes & ~graph.axes[node] & ROWS:
                    lasting.add(node)
        shared = [x for x in listed if not x.axes & ROWS]
        by_row = [x for x in listed if x.axes & (ROWS | VARIANTS) == ROWS]
        first = registers(shared + by_row, lasting)
        again = registers((x for x in listed if x.changes), ())
        bank = 1 + max(first.values(), default=0)
        self._register_count = bank + 1 + max(again.values(), default=0)
        self._places = np.zeros((2, len(changes)), np.int64)  # in the first pass, and in a variant
        self._places[0, list(first)] = _TILE * np.array(list(first.values()))
        self._places[1, list(again)] = _TILE * (bank + np.array(list(again.values())))
        self._places[:, numbers] = self._dtype.itemsize * np.arange(len(numbers))
        self._assemble(listed, changes)
        self._codes: dict[Hashable, tuple[NDArray[np.int64], ...]] = {}

    def _assemble(self, listed: Sequence, changes: list[int]) -> None:
        """Lay all instructions end to end, with a note of the node that each word stands for."""
        routines = [
            Routine(
                x.result.outlet if isinstance(x.result, Sink) else "register",
                x.tree,
                8 * self._dtype.itemsize,
            )
            for x in listed
        ]
        known = addresses(routines)
        sizes = [len(self._arrays), *(self._entries(name) for name in self._sinks)]
        starts = dict(zip(self._sinks, accumulate(sizes), strict=False))
        words, nodes, strides, loads = list[int](), list[int](), dict[int, int](), 0
        for routine, x in zip(routines, listed, strict=True):
            if isinstance(x.result, Sink):
                name, element = x.result.to
                strides[len(words) + 1] = _ENTRY * self._sinks[name][1]
                words += [known[routine], _ENTRY * (starts[name] + element)]
                nodes += [-1, -1]
            else:
                words += [known[routine], 0]
                nodes += [-1, x.result]
            words += [_ENTRY * loads] * len(x.operands)
            nodes += [-1] if x.tree == "array" else x.operands
            loads += x.tree == "array"
        self._words, self._nodes = np.array(words), np.array(nodes)
        self._strides = np.zeros_like(self._words)
        self._strides[list(strides)] = list(strides.values())
        self._lengths = np.array([2 + len(x.operands) for x in listed])
        self._axes = np.array([x.axes for x in listed])
        self._feeds = [x.result.to.name if isinstance(x.result, Sink) else None for x in listed]
        self._changed = _bit_table(changes, len(self._variants))
        self._repeated = _bit_table([x.changes for x in listed], len(self._variants))

    def _entries(self, name: Hashable) -> int:
        _, size, axes = self._sinks[name]
        return size * (len(self._variants) if axes & VARIANTS else 1)

    def _code(
        self, wanted: Collection[Hashable], variants: Sequence[int]
    ) -> tuple[NDArray[np.int64], ...]:
        """Return the code that rows share, and that for each row."""
        if (key := (*wanted, None, *variants)) in self._codes:
            return self._codes[key]
        needed = np.array([name is None or name in wanted for name in self._feeds])
        plain, again = self._places

        def code(
            chosen: NDArray[np.bool_], places: NDArray[np.int64], k: int = 0
        ) -> NDArray[np.int64]:
            at = np.repeat(chosen & needed, self._lengths).nonzero()[0]
            nodes = self._nodes[at]
            return np.where(nodes < 0, self._words[at] + k * self._strides[at], places[nodes])

        by_row = [code(self._axes & (ROWS | VARIANTS) == ROWS, plain)]
        of_variants = np.array([name is None for name in self._feeds]) | (self._axes & VARIANTS > 0)
        for k in variants:
            places = np.where(self._changed[k], again, plain)
            places[list(self._variants[k])] = plain[list(self._variants[k].values())]
            by_row.append(code(self._repeated[k] & of_variants, places, k))
        stop = [driver().stop]
        shared = code(self._axes & ROWS == 0, plain)
        return self._codes.setdefault(
            key, (np.concatenate([shared, stop]), np.concatenate([*by_row, stop]))
        )

    def __call__(
        self,
        given: Mapping[Hashable, Array],
        wanted: Collection[Hashable],
        variants: Sequence[int] = (),
    ) -> dict[Hashable, Array]:
        """Map ``(elements, rows, draws)`` arrays, which may broadcast, to the sinks ``wanted``.

        Those are ``(variants, elements, rows, draws)``, with length 1 along an axis where they do
        not vary, and `LANES` totals in place of the draws if they are reduced.
        """
        rows, draws = (max(x.shape[axis] for x in given.values()) for axis in (1, 2))
        padded, codes = draws + -draws % LANES, self._code(wanted, variants)
        tiles = {name: self._tiled(given[name], padded) for name in {x.name for x in self._arrays}}
        table = np.empty((rows, len(self._numbers)), self._dtype)
        for i, x in enumerate(self._numbers):
            table[:, i] = float.fromhex(x) if isinstance(x, str) else given[x.name][x.element, :, 0]
        is_large = sum(map(len, codes)) * rows * draws > _WORTH_THREADS
        pieces = max(1, is_large * min(_LEAST_JOBS // rows, padded // _JOB_DRAWS))
        results = {name: self._empty(name, pieces, rows, padded) for name in wanted}
        starts = {name: _starts(tile[None, None]) for name, tile in tiles.items()}
        entries = [starts[x.name][x.element] for x in self._arrays]
        for name in self._sinks:
            entries += (
                _starts(results[name]) if name in wanted else [(0, 0, 0)] * self._entries(name)
            )
        start, row_stride, piece_stride = np.array(entries).T
        arrays = [np.stack([start + i * piece_stride, row_stride], 1) for i in range(pieces)]
        ends = [
            self._dtype.itemsize * LANES * (padded // LANES * i // pieces)
            for i in range(pieces + 1)
        ]

        def run(job: tuple[tuple[int, int], int]) -> None:
            (first, end), piece = job
            memory = np.empty((self._register_count + 1) * _TILE, np.uint8)
            aligned = memory.ctypes.data + -memory.ctypes.data % _TILE
            pointers = [
                *(x.ctypes.data for x in codes),
                aligned,
                table.ctypes.data,
                arrays[piece].ctypes.data,
            ]
            driver().run(*pointers, table.strides[0], first, end, *ends[piece : piece + 2], _TILE)

        threads = torch.get_num_threads() if is_large else 1
        blocks = min(rows, threads * -(-rows // (threads * _ROWS_AT_ONCE)))
        jobs = list(product(pairwise(rows * i // blocks for i in range(blocks + 1)), range(pieces)))
        on_cores(run, jobs) if is_large else list(map(run, jobs))
        return {name: self._finished(name, x, draws) for name, x in results.items()}

    def _tiled(self, array: Array, padded: int) -> Array:
        if missing := padded - array.shape[2]:
            array = np.pad(array, [(0, 0), (0, 0), (0, missing)], "edge")
        fits = array.dtype == self._dtype and array.strides[2] == array.itemsize
        return array if fits else array.astype(self._dtype, order="C")

    def _empty(self, name: Hashable, pieces: int, rows: int, draws: int) -> Array:
        outlet, size, axes = self._sinks[name]
        shape = self._entries(name) // size, size, rows if axes & ROWS else 1
        if outlet == "store":
            return np.empty((1, *shape, draws), self._dtype)
        if outlet == "add":  # the variants all add to the same numbers
            return np.broadcast_to(
                np.zeros((1, 1, *shape[1:], draws), self._dtype), (1, *shape, draws)
            )
        return np.full((pieces, *shape, LANES), _EMPTY[outlet])

    def _finished(self, name: Hashable, pieces: Array, draws: int) -> Array:
        match self._sinks[name][0]:
            case "store":
                return pieces[0, ..., :draws]
            case "add":
                return pieces.base[0, ..., :draws]
            case outlet:
                return pieces[0] if len(pieces) == 1 else getattr(pieces, outlet)(0)


def _starts(array: Array) -> list[tuple[int, int, int]]:
    """Return the address of each variant's elements, with the strides of rows and of pieces."""
    piece, variant, element, row, _ = (
        stride * (length > 1) for length, stride in zip(array.shape, array.strides, strict=True)
    )
    start, places = array.ctypes.data, product(*map(range, array.shape[1:3]))
    return [(start + k * variant + i * element, row, piece) for k, i in places]


def _bit_table(masks: Sequence[int], bits: int) -> NDArray[np.bool_]:
    """Return ``(bits, masks)``."""
    size = -(-bits // 8)
    packed = np.frombuffer(b"".join(mask.to_bytes(size, "little") for mask in masks), np.uint8)
    return np.unpackbits(packed.reshape(len(masks), size).T, 0, bits, "little").view(bool)
