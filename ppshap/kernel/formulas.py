"""Elementwise functions that are written for the kernel, and so serve tapes and arrays alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch

from ppshap.kernel.graph import DRAWS, Graph, Node, Sink
from ppshap.kernel.machine import Operation
from ppshap.kernel.program import Array, Program


@dataclass(frozen=True)
class Formula:
    """An operation on float64, whose first input is noise.

    Attributes:
        prepared: A function of that noise, and then any functions of its result. The operation
            takes their values after its inputs. All rows share them.
    """

    operation: Operation
    prepared: Sequence[Operation] = ()

    def node(self, graph: Graph, *inputs: Node) -> Node:
        values = [graph.apply(function, inputs[0]) for function in self.prepared[:1]]
        values += [graph.apply(function, values[0]) for function in self.prepared[1:]]
        return graph.apply(self.operation, *inputs, *values)

    def __call__(self, *arrays: Array) -> Array:
        if not len(arrays[0]):
            return arrays[0]
        given = {i: array[None, None] for i, array in enumerate(arrays)}
        return _program(self, len(arrays))(given, ["result"], torch.float64)["result"].ravel()


@cache
def _program(formula: Formula, inputs: int) -> Program:
    graph = Graph()
    node = formula.node(graph, *(graph.given(i, 1, DRAWS)[0] for i in range(inputs)))
    return Program(graph, {"result": Sink("store", [node])})
