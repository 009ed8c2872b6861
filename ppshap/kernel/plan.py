"""Running a tape's steps on the kernel where that is quicker, and the rest in torch."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from ppshap.kernel.graph import DRAWS, ROWS, Graph, Sink
from ppshap.kernel.lowering import Lowering
from ppshap.kernel.machine import LANES
from ppshap.kernel.program import Array, Program
from ppshap.kernel.rules import Nodes
from ppshap.tapes.executor import Plan
from ppshap.tapes.tape import Slot, Tape, Values

WORTH_A_PROGRAM = 2**8  # rows times draws; fewer are mostly one-off probes
_FREE = frozenset(["copy", "lift", "view"])  # in torch


class VectorPlan:
    """A `Plan` whose steps are dealt into stages, for the kernel and for torch in turn."""

    def __init__(self, lowering: Lowering, slots: Iterable[Slot], keep: Collection[Slot]) -> None:
        self._lowering, self._keep, steps = lowering, set(keep), lowering.tape.steps
        self._slots = {slot for slot in slots if steps[slot].inputs}
        self._reads = lowering.tape.reads(self._slots).difference(lowering.tape.constants)
        self._stages: dict[bool, list[tuple[Plan | _Stage, list[Slot]]]] = {}

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return VectorPlan, (self._lowering, self._slots, self._keep)  # addresses do not travel

    def __call__(self, known: Values, dtype: torch.dtype = torch.float64) -> Values:
        if (key := self._suits_kernel(known)) not in self._stages:
            self._stages[key] = self._staged(key)
        for stage, finished in self._stages[key]:
            known = stage(known, dtype)
            for slot in finished:
                del known[slot]
        return known

    def _suits_kernel(self, known: Values) -> bool:
        tensors = [x for slot in self._reads if isinstance(x := known[slot], Tensor)]
        if not tensors or any(x.is_cuda or x.requires_grad for x in tensors):
            return False
        rows, draws = (max(x.shape[axis] for x in tensors) for axis in (0, 1))
        return draws >= LANES and rows * draws >= WORTH_A_PROGRAM

    def _staged(self, by_kernel: bool) -> list[tuple[Plan | _Stage, list[Slot]]]:
        """Return each stage with the results that it is the last to read."""
        tape = self._lowering.tape
        if not by_kernel:
            return [(Plan(tape, self._slots, self._keep), [])]
        turns: dict[Slot, int] = {}  # even ones are the kernel's
        for slot in sorted(self._slots):
            earliest = max(turns.get(read, 0) for read in tape.steps[slot].inputs)
            is_free = tape.steps[slot].op in _FREE and earliest % 2
            parity = bool(is_free or not self._lowering.can(slot))
            turns[slot] = earliest + (earliest % 2 != parity)
        groups: dict[int, set[Slot]] = {turn: set() for turn in sorted(set(turns.values()))}
        for slot, turn in turns.items():
            groups[turn].add(slot)
        stages, wanted = list[tuple[Plan | _Stage, list[Slot]]](), set(self._keep)
        for turn, slots in reversed(groups.items()):
            reads, results = tape.reads(slots), slots & wanted
            is_native = turn % 2 == 0 and _outweighs_copies(tape, slots, reads | results)
            stage = (
                _Stage(self._lowering, slots, results) if is_native else Plan(tape, slots, results)
            )
            stages.append((stage, [*reads & self._slots - wanted]))
            wanted |= reads
        return stages[::-1]


def _outweighs_copies(tape: Tape, slots: set[Slot], ends: set[Slot]) -> bool:
    work = sum(tape.sizes[slot] for slot in slots if tape.steps[slot].op not in _FREE)
    return 2 * work > sum(tape.sizes[slot] for slot in ends)


class _Stage:
    """Steps that the kernel can run. It has a program for each layout of their inputs."""

    def __init__(self, lowering: Lowering, slots: set[Slot], results: set[Slot]) -> None:
        self._lowering, self._slots, self._results = lowering, slots, sorted(results)
        self._reads = sorted(lowering.tape.reads(slots).difference(lowering.tape.constants))
        self._programs: dict[Hashable, tuple[Program, list[bool]]] = {}

    def __call__(self, known: Values, dtype: torch.dtype) -> Values:
        inputs = {slot: known[slot] for slot in self._reads}
        if (key := _layout(inputs.values())) not in self._programs:
            nodes = _given_nodes(graph := Graph(), inputs)
            self._lowering.lower(graph, self._slots, nodes, self._results)
            sinks = {slot: Sink("store", nodes[slot]) for slot in self._results}
            by_draw = [any(graph.axes[node] & DRAWS for node in nodes[x]) for x in self._results]
            self._programs[key] = Program(graph, sinks), by_draw
        (program, by_draw), values = self._programs[key], dict(known)
        results = program(as_arrays(inputs), self._results, dtype)
        for slot, varies in zip(self._results, by_draw, strict=True):
            step, array = self._lowering.tape.steps[slot], results[slot][0]
            flat = (array if varies else array[..., :1]).transpose(1, 2, 0)
            value = torch.from_numpy(flat.reshape(*flat.shape[:2], *step.shape))
            values[slot] = value if self._lowering.tape.is_float(slot) else value.to(step.dtype)
        return values


def _layout(values: Iterable[Any]) -> Hashable:
    """Return all that a program depends on of its inputs."""
    return tuple((axes_of(x),) if isinstance(x, Tensor) else x for x in values)


def axes_of(value: Tensor) -> int:
    return ROWS * (value.shape[0] > 1) + DRAWS * (value.shape[1] > 1)


def _given_nodes(graph: Graph, inputs: Mapping[Any, Any]) -> dict[Any, Nodes]:
    """Return nodes for some tensors, and for the masks that are one bool or unused values."""
    return {
        name: graph.given(name, x.shape[2:].numel(), axes_of(x))
        if isinstance(x, Tensor)
        else (graph.constant(bool(x)),)
        for name, x in inputs.items()
    }


def as_arrays(inputs: Mapping[Any, Any]) -> dict[Hashable, Array]:
    return {
        name: x.numpy().reshape(*x.shape[:2], -1).transpose(2, 0, 1)
        for name, x in inputs.items()
        if isinstance(x, Tensor)
    }
