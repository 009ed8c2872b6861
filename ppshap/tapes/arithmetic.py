"""Cheaper steps for weighted sums, which are most of what simulators compute."""

from functools import partial

import torch
from torch import Tensor

from ppshap.tapes.tape import Slot, Step, Tape, identity


def float_step(tape: Tape, name: str, operands: list[Slot]) -> Step | None:
    """Return a step for ``add`` or ``mul`` on floats, or None for any other operation."""
    if name not in ("add", "mul") or len(operands) != 2:
        return None
    for one, other in (operands, operands[::-1]):
        number = _number(tape, other)
        if number == (0 if name == "add" else 1):
            return (
                tape.steps[one] if tape.steps[one].function is torch.mul else Step(identity, (one,))
            )
        if number is not None:
            # Torch would wrap a Python number in a new tensor at every call.
            wrapped = tape.add_constant(torch.tensor(number, dtype=torch.float64))
            return Step(getattr(torch, name), (one, wrapped))
    for one, other in (operands[::-1], operands) if name == "add" else ():
        if tape.steps[one].function is torch.mul:
            scaled, factor = tape.steps[one].inputs
            if (number := _number(tape, factor)) is not None:
                return Step(partial(torch.add, alpha=number), (other, scaled))
    return None


def _number(tape: Tape, slot: Slot) -> float | None:
    value = tape.constants.get(slot)
    if isinstance(value, int | float) or (isinstance(value, Tensor) and not value.dim()):
        return float(value)
    return None
