"""A recorded program as plain data: operations, their inputs, and constants."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import Any

import torch
from torch import Tensor

type Slot = int
type Constant = Tensor | float | None
type Values = dict[Slot, Any]  # a tensor, a constant, or the several results of one call


@dataclass(eq=False, slots=True)  # not frozen, which would slow the recording of long loops
class Step:
    """A pure operation on earlier slots, as it acts on one draw.

    Attributes:
        op: The name of an elementwise function in torch, or one of these:
            "input" and "constant" are given, and "lift" makes a constant a value like any other;
            "copy" and "cast" keep the numbers;
            "view" picks from its flattened input, by ``offset`` and ``strides``;
            "assign" writes its second input over such a view of its first;
            "switch" is its second input where the first is true, and else its third;
            "opaque" is a function outside torch, which takes batches as they are;
            "call" is any other function, and "item" is one of its several results.
        shape, dtype: Those of the result. A number, or a call's several results, have no dtype.
        function: What computes the step, if torch has no elementwise function named ``op``.
    """

    op: str
    inputs: tuple[Slot, ...] = ()
    shape: tuple[int, ...] = ()
    dtype: torch.dtype | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    function: Callable[..., Any] | None = None

    @classmethod
    def giving(cls, result: Tensor, op: str, *inputs: Slot, **options: object) -> Step:
        return cls(op, inputs, tuple(result.shape), result.dtype, options)

    @property
    def name(self) -> str:
        return self.function.__name__ if self.function else self.op


@dataclass
class Tape:
    """Steps in the order they ran. A step's result lives in the slot of its position.

    In a replay, values other than constants lead with two axes, ``(rows, draws)``. Either has
    length 1 where the value does not vary along it, so nothing is computed more often than it must.

    Attributes:
        sources: For each slot, a bit for each of the inputs that it depends on.
        sizes: For each slot, the numbers it holds per row and draw.
    """

    steps: list[Step] = field(default_factory=list)
    constants: Values = field(default_factory=dict)
    sources: list[int] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    _inputs: int = 0
    _numbers: dict[str, Slot] = field(default_factory=dict)

    def add(self, step: Step) -> Slot:
        sources = (step.op == "input") << self._inputs
        self._inputs += step.op == "input"
        for slot in step.inputs:
            sources |= self.sources[slot]
        self.steps.append(step)
        self.sources.append(sources)
        self.sizes.append(math.prod(step.shape) if step.dtype and step.op != "constant" else 0)
        return len(self.steps) - 1

    def add_constant(self, value: Constant) -> Slot:
        if isinstance(value, Tensor):
            slot = self.add(Step.giving(value, "constant"))
        elif (slot := self._numbers.setdefault(repr(value), len(self.steps))) == len(self.steps):
            self.add(Step("constant"))
        self.constants[slot] = value
        return slot

    def number(self, slot: Slot) -> float | None:
        """Return the slot's value, if it is one constant number."""
        value = self.constants.get(slot)
        return None if value is None or self.steps[slot].shape else float(value)

    def is_float(self, slot: Slot) -> bool:
        dtype = self.steps[slot].dtype
        return dtype.is_floating_point if dtype else isinstance(self.constants.get(slot), float)

    def on_floats(self, step: Step) -> bool:
        dtypes = [step.dtype, *(self.steps[slot].dtype for slot in step.inputs)]
        return all(dtype is None or dtype.is_floating_point for dtype in dtypes)

    def upstream(self, outputs: Iterable[Slot], stop: Collection[Slot] = ()) -> set[Slot]:
        """Return the slots that ``outputs`` are computed from, looking no further than ``stop``."""
        found = set(outputs)
        pending = list(found)
        while pending:
            if (slot := pending.pop()) not in stop:
                for read in self.steps[slot].inputs:
                    if read not in found:
                        found.add(read)
                        pending.append(read)
        return found

    def sources_of(self, slots: Iterable[Slot]) -> int:
        return reduce(or_, (self.sources[slot] for slot in slots), 0)

    def downstream(self, inputs: Iterable[Slot], among: Iterable[Slot]) -> list[Slot]:
        """Return the slots in ``among`` that depend on any of the input slots ``inputs``."""
        mask = self.sources_of(inputs)
        return [slot for slot in among if self.sources[slot] & mask]

    def reads(self, slots: Collection[Slot]) -> set[Slot]:
        """Return what computing ``slots`` needs from outside them."""
        return {read for slot in slots for read in self.steps[slot].inputs}.difference(slots)

    def __str__(self) -> str:
        lines = []
        for slot, step in enumerate(self.steps):
            arguments = [f"%{read}" for read in step.inputs]
            arguments += [f"{key}={value!r}" for key, value in step.options.items()]
            arguments += [] if (number := self.number(slot)) is None else [repr(number)]
            lines.append(f"%{slot}{list(step.shape) or ''} = {step.name}({', '.join(arguments)})")
        return "\n".join(lines)
