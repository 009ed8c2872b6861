"""A straight-line program over batched tensors."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from ppshap.tapes.precision import working_precision

Slot = int
Values = dict[Slot, Any]


def identity(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Step:
    """A pure function of earlier slots. Inputs and constants have no function.

    Attributes:
        overwriting: By position, versions of the function that write their result over that
            input. A step that has any must otherwise return a new tensor.
        adds: Whether it adds a function of its other inputs to the first.
    """

    function: Callable[..., Any] | None = None
    inputs: tuple[Slot, ...] = ()
    overwriting: Mapping[int, Callable[..., Any]] = field(default_factory=dict)
    adds: bool = False


@dataclass
class Tape:
    """Steps in the order they ran. A step's result lives in the slot of its position.

    Values other than constants lead with two axes, ``(rows, draws)``. Either has length 1
    where the value does not vary along it, so nothing is computed more often than it must be.

    Attributes:
        sources: For each slot, a bit mask of the input slots that it depends on.
        sizes: For each slot, the numbers it holds per row and draw.
    """

    steps: list[Step] = field(default_factory=list)
    constants: Values = field(default_factory=dict)
    sources: list[int] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)

    def add(self, step: Step, size: int) -> Slot:
        sources = 0
        for slot in step.inputs:
            sources |= self.sources[slot]
        self.steps.append(step)
        self.sources.append(sources)
        self.sizes.append(size)
        return len(self.steps) - 1

    def add_input(self, size: int) -> Slot:
        slot = self.add(Step(), size)
        self.sources[slot] = 1 << slot
        return slot

    def add_constant(self, value: Any) -> Slot:
        slot = self.add(Step(), 0)
        self.constants[slot] = value
        return slot

    def upstream(self, outputs: Iterable[Slot], stop: Collection[Slot] = ()) -> set[Slot]:
        """Return the slots that ``outputs`` are computed from, looking no further than ``stop``."""
        found, pending = set(outputs), list(outputs)
        while pending:
            if (slot := pending.pop()) not in stop:
                new = set(self.steps[slot].inputs) - found
                found |= new
                pending += new
        return found

    def downstream(self, inputs: Iterable[Slot], among: Iterable[Slot]) -> list[Slot]:
        """Return the slots in ``among`` that depend on any of the input slots ``inputs``."""
        mask = sum(1 << slot for slot in set(inputs))
        return [slot for slot in among if self.sources[slot] & mask]

    def cost(self, slots: Iterable[Slot]) -> int:
        """Return about how many additions ``slots`` take as long as, for one row and draw."""
        steps = ((self.sizes[slot], self.steps[slot].function) for slot in slots)
        return sum(size * getattr(function, "cost", 1) for size, function in steps)

    def reads(self, slots: Collection[Slot]) -> set[Slot]:
        """Return what computing ``slots`` needs from outside them."""
        return {read for slot in slots for read in self.steps[slot].inputs}.difference(slots)


class Plan:
    """Some of a tape's steps, ready to run. All results but ``keep`` are freed once used."""

    def __init__(self, tape: Tape, slots: Iterable[Slot], keep: Collection[Slot]) -> None:
        order = sorted(slot for slot in slots if tape.steps[slot].function)
        last_reader = {read: slot for slot in order for read in tape.steps[slot].inputs}
        freed: dict[Slot, list[Slot]] = {slot: [] for slot in order}
        for slot in order:
            if slot not in keep:
                freed[last_reader.get(slot, slot)].append(slot)
        readers = Counter(read for slot in order for read in tape.steps[slot].inputs)
        spare: set[Slot] = set()  # new tensors that only one step reads
        self._steps: list[tuple[Slot, Any, tuple[Slot, ...], list[Slot]]] = []
        for slot in order:
            step, function = tape.steps[slot], tape.steps[slot].function
            for position, overwrite in step.overwriting.items():
                read = step.inputs[position]
                if read in spare and tape.sizes[read] == tape.sizes[slot]:
                    function = partial(_in_place, overwrite, step.function)
            is_new = step.overwriting or (function is identity and step.inputs[0] in spare)
            if is_new and readers[slot] == 1 and slot not in keep:
                spare.add(slot)
            self._steps.append((slot, function, step.inputs, freed[slot]))

    def __call__(self, known: Values, dtype: torch.dtype = torch.float64) -> Values:
        """Return ``known`` with this plan's results added or replaced."""
        values = dict(known)
        with working_precision(dtype):
            for slot, function, inputs, freed in self._steps:
                values[slot] = function(*[values[read] for read in inputs])
                for done in freed:
                    del values[done]
        return values


def _in_place(overwrite: Callable[..., Any], function: Any, *inputs: Any) -> Any:
    try:
        return overwrite(*inputs)
    except RuntimeError:  # the result varies along an axis that the spare input does not
        return function(*inputs)
