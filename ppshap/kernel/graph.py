"""A computation on single numbers, in which equal expressions are one node."""

from collections.abc import Hashable, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from ppshap.kernel.machine import Operation, Outlet

type Node = int
ROWS, DRAWS, VARIANTS = 1, 2, 4  # the axes that a value may vary along


class Given(NamedTuple):
    """One element of a named array."""

    name: Hashable
    element: int


class Sink(NamedTuple):
    """The elements of one result, and what becomes of their values."""

    outlet: Outlet
    nodes: Sequence[Node]


class Graph:
    """Nodes in an order in which they can be computed.

    Attributes:
        sources: For each, its operation, or what is given for it, or its value as a float's hex.
    """

    def __init__(self) -> None:
        self.sources: list[Operation | Given | str] = []
        self.inputs: list[tuple[Node, ...]] = []
        self.axes: list[int] = []
        self._nodes: dict[tuple[object, tuple[Node, ...]], Node] = {}

    def apply(self, operation: Operation, *inputs: Node) -> Node:
        axes = 0
        for node in inputs:
            axes |= self.axes[node]
        return self._add(operation, inputs, axes)

    def given(self, name: Hashable, size: int, axes: int) -> tuple[Node, ...]:
        return tuple(self._add(Given(name, element), (), axes) for element in range(size))

    def constant(self, value: float) -> Node:
        return self._add(float(value).hex(), (), 0)  # which tells 0 from -0, and matches NaN

    def placeholder(self, name: Hashable) -> Node:
        """Return a node that has a value only where a variant puts another in its place."""
        return self._add(Given(name, 0), (), ROWS | DRAWS | VARIANTS)

    def axes_of(self, sink: Sink) -> int:
        """Each row has totals of its own, since rows are shared out among threads."""
        return reduce(
            or_, (self.axes[node] for node in sink.nodes), ROWS * (sink.outlet != "store")
        )

    def is_number(self, node: Node) -> bool:
        """Say whether one number, given or constant, serves a whole tile."""
        return not (self.inputs[node] or self.axes[node] & DRAWS)

    def _add(self, source: Operation | Given | str, inputs: tuple[Node, ...], axes: int) -> Node:
        node = self._nodes.setdefault((source, inputs), len(self.sources))
        if node == len(self.sources):
            self.sources.append(source)
            self.inputs.append(inputs)
            self.axes.append(axes)
        return node
