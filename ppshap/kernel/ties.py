"""The steps whose last bit matters.

A held value can lie exactly on a threshold, as in ``dose.log() >= math.log(5)``. What leads up to
such a decision must round as it does in a plain run. With noise in between, a tie has no chance.
"""

from collections.abc import Iterable

import torch

from ppshap.tapes.tape import Slot, Step, Tape

_STAIRCASES = frozenset(
    "ceil floor floor_divide fmod heaviside remainder round sign trunc".split()  # noqa: SIM905
)
# If one input has no atoms, nor has the result.
_SPREADING = frozenset(
    """
    add copy cos div exp expm1 laplace_quantile log log1p mul neg normal_quantile sigmoid sin sqrt
    sub tanh view
    """.split()  # noqa: SIM905
)


def tie_prone(tape: Tape, noise: Iterable[Slot], checks: Iterable[Slot]) -> set[Slot]:
    """Return the steps that a decision depends on. ``checks`` decide nothing but an error."""
    smooth, decisions, settled = set(noise), set[Slot](), set[Slot]()
    for slot, step in enumerate(tape.steps):
        if not smooth.isdisjoint(step.inputs) and step.op in _SPREADING:
            smooth.add(slot)
        elif step.op == "call" or not step.function:
            if _decides(tape, step):
                (decisions if smooth.isdisjoint(step.inputs) else settled).add(slot)
        elif not smooth.isdisjoint(step.inputs):  # a draw
            settled.add(slot)
    if decisions:
        decisions -= tape.upstream(checks, _numbers(tape)) - _numbers(tape)
    return tape.upstream(decisions, smooth | settled) - smooth - settled


def _decides(tape: Tape, step: Step) -> bool:
    if step.op in _STAIRCASES or step.options.get("rounding_mode"):
        return True
    is_float = step.dtype is not None and step.dtype.is_floating_point
    return not is_float and step.op != "constant" and any(map(tape.is_float, step.inputs))


def _numbers(tape: Tape) -> set[Slot]:
    return {slot for slot, step in enumerate(tape.steps) if step.dtype != torch.bool}
