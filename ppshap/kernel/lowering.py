"""Turning a tape's steps into nodes, one for each number."""

import inspect
import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from ppshap.kernel.calls import LARGEST_MATRIX, call_rule
from ppshap.kernel.formulas import Formula
from ppshap.kernel.functions import APPROXIMATE, EXACT
from ppshap.kernel.graph import Graph, Node
from ppshap.kernel.machine import Operation
from ppshap.kernel.rules import ZERO, Nodes, Rule, each, picked, total
from ppshap.kernel.vectors import Vector
from ppshap.tapes.tape import Slot, Step, Tape

_LARGEST = 16  # numbers in a value; torch is the quicker on longer ones
_FLOATS = (torch.float32, torch.float64)
_LOGICAL = {f"bitwise_{name}": f"logical_{name}" for name in ("and", "not", "or", "xor")}
# Whole numbers are held as floats, in which these cannot overflow.
_ON_INTEGERS = frozenset(
    "abs add clamp clamp_max clamp_min maximum minimum neg sign sub where".split()  # noqa: SIM905
)


class Lowering:
    """The rules for one tape.

    Args:
        exact: The steps that must round as torch does.
    """

    def __init__(self, tape: Tape, exact: Collection[Slot]) -> None:
        self.tape, self._exact = tape, exact
        self._rules: dict[Slot, Rule | None] = {}

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Lowering, (self.tape, self._exact)

    def can(self, slot: Slot) -> bool:
        if slot not in self._rules:
            self._rules[slot] = self._rule(slot)
        return bool(self._rules[slot])

    def lower(
        self, graph: Graph, slots: Iterable[Slot], nodes: dict[Slot, Nodes], keep: Iterable[Slot]
    ) -> None:
        """Add to ``nodes`` those of ``slots``, less the partial sums that are not to be kept."""
        steps, order = self.tape.steps, sorted(slots)
        readers = Counter([*keep, *(read for slot in order for read in steps[slot].inputs)])
        sums = {slot for slot in order if self._is_plain_sum(slot)}
        inner = {read for slot in sums for read in steps[slot].inputs if readers[read] == 1} & sums
        terms: dict[Slot, list[Node]] = {}
        for slot in order:
            inputs = steps[slot].inputs
            for read in inputs:
                if read not in nodes and read not in terms:
                    nodes[read] = _constants(graph, self.tape.constants[read])
            if slot in sums:
                first, second = (terms.pop(read, []) or [*nodes[read]] for read in inputs)
                first += second
                if slot in inner:
                    terms[slot] = first
                else:
                    nodes[slot] = (total(graph, first),)
            elif rule := self._rules[slot]:
                nodes[slot] = rule(graph, *[nodes[read] for read in inputs])

    def _is_plain_sum(self, slot: Slot) -> bool:
        step = self.tape.steps[slot]
        is_sum = step.op == "add" and not step.shape and not step.options
        return is_sum and step.dtype in _FLOATS and slot not in self._exact

    def _rule(self, slot: Slot) -> Rule | None:
        tape, step = self.tape, self.tape.steps[slot]
        for read in (slot, *step.inputs):
            dtype = tape.steps[read].dtype
            if dtype not in (*_FLOATS, torch.bool, torch.int64) and read not in tape.constants:
                return None
            if tape.sizes[read] > _LARGEST or (read in tape.constants and not _fits(tape, read)):
                return None
        if not tape.sizes[slot]:
            return None
        match step.op:
            case "copy" | "lift":
                return _same
            case "cast":
                return self._cast(step)
            case "switch":
                return _switch
            case "view":
                return _view(step.shape, **step.options)
            case "assign":
                return _assign(tape.steps[step.inputs[1]].shape, **step.options)
            case "call":
                return call_rule(tape, step, slot in self._exact)
        return self._elementwise(step, slot in self._exact)

    def _cast(self, step: Step) -> Rule:
        if step.dtype == torch.bool:
            return each(Vector.truth)
        is_whole = step.dtype == torch.int64 and self.tape.is_float(step.inputs[0])
        return each(EXACT["trunc"]) if is_whole else _same

    def _elementwise(self, step: Step, exact: bool) -> Rule | None:
        tape, op, inputs = self.tape, step.op, step.inputs
        dtypes = [tape.steps[read].dtype for read in inputs]
        if step.function:
            formula = getattr(step.function, "formula", None)
            return formula and self._broadcasting(step, partial(_by_formula, formula))
        if step.dtype == torch.bool:
            op = {"add": "logical_or", "mul": "logical_and"}.get(op, op)
            op = _LOGICAL.get(op, op)
        is_bounded = op in _ON_INTEGERS or (op == "mul" and torch.bool in dtypes)
        if step.dtype == torch.int64 and not is_bounded:
            return None
        used = [i for i, read in enumerate(inputs) if tape.constants.get(read, 0) is not None]
        if op == "clamp" and len(used) < 3:
            op = "clamp_min" if 1 in used else "clamp_max"
        if op == "pow" and (power := tape.number(inputs[1])) in _POWERS:
            return self._broadcasting(step, each(_POWERS[power]), [0])
        if op == "remainder" and tape.number(inputs[1]) == 1:  # as a count is checked
            return self._broadcasting(step, each(_fraction), [0])
        if op.startswith("clamp") and not tape.constants.keys() >= set(inputs[1:]):  # may be NaN
            op = {"clamp_min": "maximum", "clamp_max": "minimum", "clamp": "between"}[op]
        operation = _operation(op, exact, len(used), *step.options.items())
        return operation and self._broadcasting(step, each(operation), used)

    def _broadcasting(self, step: Step, rule: Rule, used: Sequence[int] | None = None) -> Rule:
        used = range(len(step.inputs)) if used is None else used
        if not step.shape and len(used) == len(step.inputs):
            return rule
        picks = [(i, _spread(self.tape.steps[step.inputs[i]].shape, step.shape)) for i in used]
        return lambda graph, *x: rule(graph, *([x[i][j] for j in at] for i, at in picks))


_POWERS: dict[float | None, Operation] = {
    1: EXACT["copy"],
    2: EXACT["square"],
    3: lambda x: x * x * x,
    0.5: EXACT["sqrt"],
    -1: EXACT["reciprocal"],
    -2: lambda x: 1 / (x * x),
}


@cache
def _operation(
    op: str, exact: bool, operands: int, *options: tuple[str, object]
) -> Operation | None:
    if not (operation := (EXACT if exact else EXACT | APPROXIMATE).get(op)):
        return None
    try:
        inspect.signature(operation).bind(*range(operands), **dict(options))
    except TypeError:
        return None
    return partial(operation, **dict(options)) if options else operation


def _fits(tape: Tape, slot: Slot) -> bool:
    """Say whether a constant is short, real and exact as a float."""
    if not isinstance(value := tape.constants[slot], Tensor):
        return not isinstance(value, int) or abs(value) <= 2**53
    if value.layout != torch.strided or value.numel() > LARGEST_MATRIX or value.is_complex():
        return False
    return value.is_floating_point() or bool((value.double().abs() < 2**53).all())


def _constants(graph: Graph, value: Tensor | float | None) -> Nodes:
    numbers = (
        value.flatten().tolist() if isinstance(value, Tensor) else [0 if value is None else value]
    )
    return tuple(map(graph.constant, numbers))


def _fraction(x: Vector) -> Vector:
    return x - x.floor()


def _same(graph: Graph, x: Nodes) -> Nodes:
    return x


def _by_formula(formula: Formula, graph: Graph, *x: Nodes) -> Nodes:
    return tuple(map(partial(formula.node, graph), *x, strict=True))


def _switch(graph: Graph, mask: Nodes, held: Nodes, natural: Nodes) -> Nodes:
    if isinstance(fixed := graph.sources[mask[0]], str):
        return natural if fixed == ZERO else held
    return each(EXACT["where"])(graph, mask * len(natural), held, natural)


@cache
def _positions(shape: tuple[int, ...], offset: int, strides: tuple[int, ...]) -> list[int]:
    return [offset + int(np.dot(index, strides)) for index in np.ndindex(shape)]


@cache
def _spread(shape: tuple[int, ...], to: tuple[int, ...]) -> list[int]:
    return np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), to).ravel().tolist()


def _view(shape: tuple[int, ...], offset: int, strides: tuple[int, ...]) -> Rule:
    return lambda graph, whole: picked(whole, _positions(shape, offset, tuple(strides)))


def _assign(shape: tuple[int, ...], offset: int, strides: tuple[int, ...]) -> Rule:
    def rule(graph: Graph, whole: Nodes, part: Nodes) -> Nodes:
        written = dict(zip(_positions(shape, offset, tuple(strides)), part, strict=True))
        return tuple(written.get(i, node) for i, node in enumerate(whole))

    return rule
