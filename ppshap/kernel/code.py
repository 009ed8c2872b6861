"""Instructions as the words that the machine reads."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import accumulate
from typing import cast

import numpy as np
from numpy.typing import NDArray

from ppshap.kernel.graph import ROWS, VARIANTS, Given, Graph, Sink
from ppshap.kernel.instructions import Instruction, Selection, Variant, registers
from ppshap.kernel.machine import Outlet, Routine, Tree, addresses, driver

type Words = NDArray[np.int64]
TILE = 1024  # bytes in a register: enough to hide the jumps, and few enough to stay in the cache
NUMBER, _ENTRY = 8, 16  # bytes in the tables, for a number of either precision and for an array
_NO_NODE = -1


class Code:
    """Each instruction is written once. A variant's code is a part of that, on other registers.

    Attributes:
        numbers, arrays: What the machine's two tables must begin with. The second goes on with
            ``counts`` arrays for each sink, by variant and then by element.
        bytes: The memory that the registers take.
    """

    def __init__(
        self, graph: Graph, sinks: Mapping[Hashable, Sink], variants: Sequence[Variant]
    ) -> None:
        selection, self._variants = Selection(graph, sinks, variants), variants
        listed, changes = selection.instructions, selection.changes
        numbers = list(filter(graph.is_number, {node for x in listed for node in x.operands}))
        loaded = [x.operands[0] for x in listed if x.tree == "array"]
        self.numbers = [cast(Given | str, graph.sources[node]) for node in numbers]
        self.arrays = [cast(Given, graph.sources[node]) for node in loaded]
        self.counts = {
            name: len(sink.nodes) * (len(variants) if graph.axes_of(sink) & VARIANTS else 1)
            for name, sink in sinks.items()
        }
        # Whatever a later pass reads of an earlier one must outlast that.
        lasting = {node for variant in variants for node in variant.values()}
        for x in listed:
            for node in x.operands:
                if x.changes & ~changes[node] or x.axes & ~graph.axes[node] & ROWS:
                    lasting.add(node)
        plain = sorted((x for x in listed if not x.axes & VARIANTS), key=lambda x: x.axes & ROWS)
        banks = registers(plain, lasting), registers([x for x in listed if x.changes], ())
        self._places, self.bytes = np.zeros((2, len(changes)), np.int64), 0
        for places, bank in zip(self._places, banks, strict=True):
            places[list(bank)] = self.bytes + TILE * np.array(list(bank.values()), np.int64)
            places[numbers] = NUMBER * np.arange(len(numbers))
            self.bytes += TILE * (1 + max(bank.values(), default=0))
        self._write(listed, sinks)
        self._changed = _bit_table(changes, len(variants))
        self._passes: dict[Hashable, tuple[Words, Words]] = {}

    def _write(self, listed: list[Instruction], sinks: Mapping[Hashable, Sink]) -> None:
        """Lay the instructions end to end, with a note of the node that each word stands for."""
        starts = dict(
            zip(sinks, accumulate([len(self.arrays), *self.counts.values()]), strict=False)
        )
        self._calls: dict[tuple[Outlet, Tree], list[int]] = {}
        nodes, entries, loads = list[int](), dict[int, tuple[int, int]](), 0
        for x in listed:
            at, sink = len(nodes), None
            if isinstance(x.result, Given):
                sink = sinks[x.result.name]
                entries[at + 1] = starts[x.result.name] + x.result.element, len(sink.nodes)
            nodes += [_NO_NODE, x.result if isinstance(x.result, int) else _NO_NODE, *x.operands]
            if x.tree == "array":
                nodes[-1], entries[at + 2], loads = _NO_NODE, (loads, 0), loads + 1
            self._calls.setdefault((sink.outlet if sink else "register", x.tree), []).append(at)
        self._nodes = np.array(nodes)
        self._words, self._strides = np.zeros((2, len(nodes)), np.int64)
        self._words[list(entries)], self._strides[list(entries)] = (
            _ENTRY * np.array([*entries.values()]).T
        )
        self._lengths = np.array([2 + len(x.operands) for x in listed])
        self._axes = np.array([x.axes & (ROWS | VARIANTS) for x in listed])
        self._feeds = {
            i: x.result.name for i, x in enumerate(listed) if isinstance(x.result, Given)
        }
        self._repeated = _bit_table([x.changes for x in listed], len(self._variants))

    def passes(
        self, bits: int, wanted: Collection[Hashable], variants: Sequence[int]
    ) -> tuple[Words, Words]:
        """Return the code that rows share, and that for each row."""
        if (key := (bits, *wanted, None, *variants)) not in self._passes:
            routines = [Routine(outlet, tree, bits) for outlet, tree in self._calls]
            for address, calls in zip(addresses(routines), self._calls.values(), strict=True):
                self._words[calls] = address
            needed = np.ones(len(self._axes), bool)
            needed[[i for i, name in self._feeds.items() if name not in wanted]] = False
            plain, again = self._places
            shared, *by_row = (self._part(needed & (self._axes == x), plain, 0) for x in (0, ROWS))
            for k in variants:
                places = np.where(self._changed[k], again, plain)
                places[list(self._variants[k])] = plain[list(self._variants[k].values())]
                by_row.append(self._part(needed & self._repeated[k], places, k))
            stop = [driver().stop]
            self._passes[key] = np.append(shared, stop), np.concatenate([*by_row, stop])
        return self._passes[key]

    def _part(self, chosen: NDArray[np.bool_], places: Words, variant: int) -> Words:
        (at,) = chosen.repeat(self._lengths).nonzero()
        fixed = self._words[at] + variant * self._strides[at]
        return np.where(self._nodes[at] == _NO_NODE, fixed, places[self._nodes[at]])


def _bit_table(masks: Sequence[int], bits: int) -> NDArray[np.bool_]:
    """Return ``(bits, masks)``."""
    size = -(-bits // 8)
    packed = np.frombuffer(b"".join(mask.to_bytes(size, "little") for mask in masks), np.uint8)
    return np.unpackbits(packed.reshape(len(masks), size).T, 0, bits, "little").view(bool)
