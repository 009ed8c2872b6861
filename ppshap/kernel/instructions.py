"""Grouping a graph's nodes into instructions, and giving their results registers."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from ppshap.kernel.functions import CHEAP
from ppshap.kernel.graph import DRAWS, ROWS, VARIANTS, Given, Graph, Node, Sink
from ppshap.kernel.machine import Tree

_LARGEST_TREE = 4  # operations. Larger ones save little, and every new shape must be compiled


class Instruction(NamedTuple):
    """A tree of operations.

    Attributes:
        result: The node that it computes, or the sink that it feeds.
        changes: A bit for each variant that must compute it again.
    """

    result: Node | Sink
    tree: Tree
    operands: list[Node]
    axes: int
    changes: int


class Instructions:
    """What the sinks need. A variant puts some nodes in the place of others, and recomputes.

    Attributes:
        changes: For each node, a bit for each variant in which it differs.
    """

    def __init__(
        self, graph: Graph, sinks: Sequence[Sink], variants: Sequence[Mapping[Node, Node]]
    ) -> None:
        self._graph, self.changes = graph, [0] * len(graph.inputs)
        self._readers = readers = [0] * len(graph.inputs)
        for k, variant in enumerate(variants):
            for node, replacement in variant.items():
                self.changes[node] |= 1 << k
                readers[replacement] += 2  # so that it is not folded into another
        for sink in sinks:
            readers[sink.node] += 1
        for node in reversed(range(len(readers))):
            for read in graph.inputs[node] if readers[node] else ():
                readers[read] += 1
        self._open: dict[Node, tuple[Instruction, int]] = {}  # with its count of operations
        self.listed: list[Instruction] = []
        fed: dict[Node, list[Sink]] = {}
        for sink in sinks:
            fed.setdefault(sink.node, []).append(sink)
        for node, source in enumerate(graph.sources):
            if not readers[node]:
                continue
            if callable(source):
                self._compute(node)
            elif isinstance(source, Given) and graph.axes[node] & (DRAWS | VARIANTS) == DRAWS:
                self.listed.append(Instruction(node, "array", [node], graph.axes[node], 0))
            for sink in fed.get(node, ()):
                axes, changes = graph.axes_of(sink), self.changes[node]
                tree, operands, _ = self._operand(node, axes, changes, _LARGEST_TREE)
                self.listed.append(Instruction(sink, tree, operands, axes, changes))

    def _compute(self, node: Node) -> None:
        graph, changes = self._graph, self.changes[node]
        for read in graph.inputs[node]:
            changes |= self.changes[read]
        self.changes[node], axes, operation = changes, graph.axes[node], graph.sources[node]
        size = 1 if operation in CHEAP else _LARGEST_TREE + 1
        trees, operands = [], []
        for read in graph.inputs[node]:
            tree, leaves, count = self._operand(read, axes, changes, _LARGEST_TREE - size)
            trees.append(tree)
            operands += leaves
            size += count
        instruction = Instruction(node, (operation, *trees), operands, axes, changes)  # type: ignore[arg-type]
        if self._readers[node] == 1 and size < _LARGEST_TREE:
            self._open[node] = instruction, size
        else:
            self.listed.append(instruction)

    def _operand(
        self, node: Node, axes: int, changes: int, room: int
    ) -> tuple[Tree, list[Node], int]:
        """Return a node's tree if it may be folded into its reader's, and else its value."""
        if node in self._open:
            instruction, size = self._open.pop(node)
            runs, needless = (x.bit_count() for x in (changes, changes & ~instruction.changes))
            is_alike = instruction.axes & (ROWS | VARIANTS) == axes & (ROWS | VARIANTS)
            if size <= room and is_alike and needless * (size - 1) <= runs - needless + 1:
                return instruction.tree, instruction.operands, size
            self.listed.append(instruction)
        return "number" if is_number(self._graph, node) else "register", [node], 0


def is_number(graph: Graph, node: Node) -> bool:
    return not (graph.inputs[node] or graph.axes[node] & DRAWS)


def registers(instructions: Iterable[Instruction], lasting: Collection[Node]) -> dict[Node, int]:
    """Return a register for each result. It is reused after its last reader, unless ``lasting``."""
    listed = list(instructions)
    last = {node: i for i, x in enumerate(listed) for node in x.operands}
    found, free, count = dict[Node, int](), list[int](), 0
    for i, instruction in enumerate(listed):
        for node in instruction.operands:
            if last[node] == i and node in found and node not in lasting:
                free.append(found[node])
                last[node] = -1
        if not isinstance(instruction.result, Sink):
            found[instruction.result] = free.pop() if free else count
            count = max(count, found[instruction.result] + 1)
    return found
