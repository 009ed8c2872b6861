"""Grouping a graph's nodes into instructions, and giving their results registers."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from ppshap.kernel.functions import CHEAP
from ppshap.kernel.graph import DRAWS, ROWS, VARIANTS, Given, Graph, Node, Sink
from ppshap.kernel.machine import Operation, Tree

type Variant = Mapping[Node, Node]  # it puts the second in the place of the first, and recomputes
_LARGEST_TREE = 4  # operations. Larger ones save little, and every new shape must be compiled


class Instruction(NamedTuple):
    """A tree of operations.

    Attributes:
        result: The node that it computes, or the element of a sink that it feeds.
        changes: A bit for each variant that must compute it again.
        size: How many operations it has. A costly one counts for a whole tree.
    """

    result: Node | Given
    tree: Tree
    operands: list[Node]
    axes: int
    changes: int
    size: int = 0


class Selection:
    """The instructions that some sinks need, in order.

    Attributes:
        changes: For each node, a bit for each variant that needs another value of it.
    """

    def __init__(
        self, graph: Graph, sinks: Mapping[Hashable, Sink], variants: Sequence[Variant]
    ) -> None:
        self._graph, self.instructions = graph, list[Instruction]()
        self._readers, self.changes = [0] * len(graph.inputs), [0] * len(graph.inputs)
        self._foldable: dict[Node, Instruction] = {}
        fed: dict[Node, list[tuple[Given, int]]] = {}
        for name, sink in sinks.items():
            axes = graph.axes_of(sink)
            for element, node in enumerate(sink.nodes):
                fed.setdefault(node, []).append((Given(name, element), axes))
                self._readers[node] += 1
        for k, variant in enumerate(variants):
            for node, replacement in variant.items():
                self.changes[node] |= 1 << k
                self._readers[replacement] += 2  # so that it is not folded into another
        varied = {node for node, ends in fed.items() if any(axes & VARIANTS for _, axes in ends)}
        for node in reversed(range(len(graph.inputs))):
            for read in graph.inputs[node] if self._readers[node] else ():
                self._readers[read] += 1
            if node in varied:
                varied.update(graph.inputs[node])
        for node, source in enumerate(graph.sources):
            if self._readers[node] and callable(source):
                self._compute(node, source, node in varied)
            elif self._readers[node] and graph.axes[node] & (DRAWS | VARIANTS) == DRAWS:
                self.instructions.append(Instruction(node, "array", [node], graph.axes[node], 0))
            for to, axes in fed.get(node, ()):
                changes = self.changes[node] if axes & VARIANTS else 0
                _, tree, operands, *_ = self._operand(node, axes, changes, _LARGEST_TREE)
                self.instructions.append(Instruction(to, tree, operands, axes, changes))

    def _compute(self, node: Node, operation: Operation, is_varied: bool) -> None:
        inputs, axes, changes = self._graph.inputs[node], self._graph.axes[node], 0
        for read in inputs if is_varied else ():
            changes |= self.changes[read]
        self.changes[node], size = changes, 1 if operation in CHEAP else _LARGEST_TREE
        trees, operands = [], []
        for read in inputs:
            part = self._operand(read, axes, changes, _LARGEST_TREE - size)
            trees.append(part.tree)
            operands += part.operands
            size += part.size
        instruction = Instruction(node, (operation, *trees), operands, axes, changes, size)
        if self._readers[node] == 1 and size < _LARGEST_TREE:
            self._foldable[node] = instruction
        else:
            self.instructions.append(instruction)

    def _operand(self, node: Node, axes: int, changes: int, room: int) -> Instruction:
        """Return a node's tree if it may be folded into its reader's, and else its value."""
        if part := self._foldable.pop(node, None):
            # Folded, it is also computed by the variants that could have read it.
            needed, needless = part.changes.bit_count(), (changes & ~part.changes).bit_count()
            is_alike = not (part.axes ^ axes) & (ROWS | VARIANTS)
            if part.size <= room and is_alike and needless * (part.size - 1) <= needed + 1:
                return part
            self.instructions.append(part)
        return Instruction(
            node, "number" if self._graph.is_number(node) else "register", [node], 0, 0
        )


def registers(instructions: Sequence[Instruction], lasting: Collection[Node]) -> dict[Node, int]:
    """Return a register for each result. It is reused after its last reader, unless ``lasting``."""
    last = {node: x for x in instructions for node in x.operands if node not in lasting}
    found, free, count = dict[Node, int](), list[int](), 0
    for x in instructions:
        for node in x.operands:
            if last.get(node) is x and node in found:
                free.append(found[node])
                del last[node]
        if isinstance(x.result, int):
            if not free:
                free.append(count)
                count += 1
            found[x.result] = free.pop()
    return found
