"""Rewriting a tape's sums and products of floats into fewer passes over memory."""

from dataclasses import replace

import torch

from ppshap.tapes.tape import Slot, Step, Tape


def fused(tape: Tape) -> Tape:
    """Return a tape with the same values in the same slots."""
    tape = tape.copy()
    for slot, step in enumerate(tape.steps):
        if step.op in ("add", "mul") and len(step.inputs) == 2 and _is_plain(tape, step):
            tape.steps[slot] = (_sum if step.op == "add" else _product)(tape, step)
    return tape


def _is_plain(tape: Tape, step: Step) -> bool:
    return not step.options and tape.on_floats(step)


def _product(tape: Tape, step: Step) -> Step:
    a, b = sorted(step.inputs, key=lambda slot: tape.number(slot) is not None)
    if tape.number(b) == 1:
        return replace(step, op="copy", inputs=(a,))
    return replace(step, inputs=(a, _as_tensor(tape, b)))


def _sum(tape: Tape, step: Step) -> Step:
    either_way = step.inputs[::-1], step.inputs
    for term, other in either_way:
        if tape.number(other) == 0:
            copy = replace(step, op="copy", inputs=(term,))
            return tape.steps[term] if _is_product(tape, term) else copy
    for term, other in either_way:
        if _is_product(tape, term):
            weight, factors = _factors(tape, term)
            op, option = ("add", "alpha") if len(factors) == 1 else ("addcmul", "value")
            inputs = (_as_tensor(tape, other), *factors)
            return replace(step, op=op, inputs=inputs, options={option: weight})
    return replace(step, inputs=tuple(_as_tensor(tape, slot) for slot in step.inputs))


def _is_product(tape: Tape, slot: Slot) -> bool:
    return tape.steps[slot].op == "mul" and _is_plain(tape, tape.steps[slot])


def _factors(tape: Tape, product: Slot) -> tuple[float, list[Slot]]:
    """Return a product as a number times one or two tensors."""
    a, b = tape.steps[product].inputs
    if (weight := tape.number(b)) is not None:
        return weight, [a]
    if _is_product(tape, a):
        inner, scale = tape.steps[a].inputs
        if (weight := tape.number(scale)) is not None:
            return weight, [inner, b]
    return 1.0, [a, b]


def _as_tensor(tape: Tape, slot: Slot) -> Slot:
    """Return a number as a tensor, which torch would otherwise make at every call."""
    if tape.steps[slot].dtype:
        return slot
    return tape.add_constant(torch.tensor(tape.constants[slot], dtype=torch.float64))
