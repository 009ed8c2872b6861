"""Running a tape's steps on batches, in torch."""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ppshap.tapes.batching import Vectorised, with_rank
from ppshap.tapes.elementwise import FUNCTIONS
from ppshap.tapes.precision import to_working_precision, working_precision
from ppshap.tapes.tape import Slot, Step, Tape, Values

# Torch leaves these to a library that is 2 to 13 times slower on some processors.
_QUICKER_IN_NUMPY = frozenset(["cos", "exp", "log", "sin", "sqrt", "tanh"])


class Plan:
    """Some of a tape's steps, ready to run. All results but ``keep`` are freed once used."""

    def __init__(self, tape: Tape, slots: Iterable[Slot], keep: Collection[Slot]) -> None:
        steps = {slot: step for slot in sorted(slots) if (step := tape.steps[slot]).inputs}
        last_reader = {read: slot for slot, step in steps.items() for read in step.inputs}
        freed: dict[Slot, list[Slot]] = {slot: [] for slot in steps}
        for slot in steps.keys() - keep:
            freed[last_reader.get(slot, slot)].append(slot)
        self._steps = [(at, _function(tape, x), x.inputs, freed[at]) for at, x in steps.items()]

    def __call__(self, known: Values, dtype: torch.dtype = torch.float64) -> Values:
        """Return ``known`` with this plan's results added or replaced."""
        values = dict(known)
        with working_precision(dtype):
            for slot, function, inputs, freed in self._steps:
                values[slot] = function(*[values[read] for read in inputs])
                for done in freed:
                    del values[done]
        return values


def run_what_can(tape: Tape, slots: Iterable[Slot], values: Values) -> list[Slot]:
    """Add to ``values`` each of ``slots`` whose inputs are there, and return those that fail."""
    failed = []
    with working_precision():
        for slot in sorted(slots):
            step = tape.steps[slot]
            if step.inputs and all(read in values for read in step.inputs):
                try:
                    values[slot] = _function(tape, step)(*map(values.get, step.inputs))
                except Exception:
                    failed.append(slot)
    return failed


def _function(tape: Tape, step: Step) -> Callable[..., Any]:
    if step.function and step.op == "call":
        batched = tuple(slot not in tape.constants for slot in step.inputs)
        return Vectorised(step.function, batched, **step.options)
    if function := step.function or FUNCTIONS.get(step.op):
        if step.op in _QUICKER_IN_NUMPY and tape.on_floats(step):
            return partial(_by_numpy, function, getattr(np, step.op))
        return partial(function, **step.options) if step.options else function
    match step.op:
        case "item":
            return itemgetter(step.options["position"])
        case "lift":
            return lambda value: value[None, None]
        case "cast":
            return partial(_cast, step.dtype or torch.float64)
        case "view":
            return partial(_view, shape=step.shape, **step.options)
        case "assign":
            return partial(_assign, **step.options)
        case "switch":
            return _switch
    return lambda value: value  # a copy


def _by_numpy(function: Callable[..., Tensor], ufunc: np.ufunc, x: Tensor) -> Tensor:
    if x.is_cuda or x.requires_grad:
        return function(x)
    with np.errstate(all="ignore"):
        return torch.from_numpy(ufunc(x.numpy()))


def _cast(dtype: torch.dtype, value: Tensor) -> Tensor:
    return value.to(torch.get_default_dtype() if dtype.is_floating_point else dtype)


def _view(whole: Tensor, shape: tuple[int, ...], offset: int, strides: tuple[int, ...]) -> Tensor:
    flat = whole.reshape(*whole.shape[:2], -1)
    *outer, unit = flat.stride()
    steps = (*outer, *(unit * stride for stride in strides))
    return flat.as_strided((*flat.shape[:2], *shape), steps, flat.storage_offset() + unit * offset)


def _assign(whole: Tensor, part: Tensor, offset: int, strides: tuple[int, ...]) -> Tensor:
    lead = [max(a, b) for a, b in zip(whole.shape[:2], part.shape[:2], strict=True)]
    written = to_working_precision(whole).expand(*lead, *whole.shape[2:])
    written = written.clone(memory_format=torch.contiguous_format)
    _view(written, part.shape[2:], offset, strides).copy_(part)
    return written


def _switch(mask: Tensor | bool, held: Tensor, natural: Tensor) -> Tensor:
    if isinstance(mask, bool):
        return held if mask else natural
    mask = with_rank(mask, natural.dim() - 2) if natural.dim() > 2 else mask
    if mask.dtype == natural.dtype == held.dtype == torch.float32:
        # Four times as fast, and exact unless a value is not finite, which is then noticed.
        return torch.lerp(natural, held, mask)
    return torch.where(mask.bool(), held, natural)
