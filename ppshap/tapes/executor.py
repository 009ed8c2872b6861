"""Running a tape's steps on batches, in torch."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from ppshap.tapes.batching import Vectorised, with_rank
from ppshap.tapes.elementwise import FUNCTIONS
from ppshap.tapes.precision import to_working_precision, working_precision
from ppshap.tapes.tape import Slot, Step, Tape, Values

# Torch leaves these to a library that is 2 to 13 times slower on some processors.
_QUICKER_IN_NUMPY = frozenset(["cos", "exp", "log", "sin", "sqrt", "tanh"])


class _Routine(NamedTuple):
    """How to compute a step.

    Attributes:
        overwriting: By position, versions of the function that write their result over that
            input. A function that has any must otherwise return a new tensor.
    """

    function: Callable[..., Any]
    overwriting: Mapping[int, Callable[..., Tensor]] = {}


_routines = WeakKeyDictionary[Step, _Routine]()


class Plan:
    """Some of a tape's steps, ready to run. All results but ``keep`` are freed once used."""

    def __init__(self, tape: Tape, slots: Iterable[Slot], keep: Collection[Slot]) -> None:
        order = sorted(slot for slot in slots if tape.steps[slot].inputs)
        last_reader = {read: slot for slot in order for read in tape.steps[slot].inputs}
        freed: dict[Slot, list[Slot]] = {slot: [] for slot in order}
        for slot in order:
            if slot not in keep:
                freed[last_reader.get(slot, slot)].append(slot)
        readers = Counter(read for slot in order for read in tape.steps[slot].inputs)
        spare: set[Slot] = set()  # new tensors that only one step reads
        self._steps: list[tuple[Slot, Callable[..., Any], tuple[Slot, ...], list[Slot]]] = []
        for slot in order:
            step = tape.steps[slot]
            function, overwriting = routine = _routine(tape, step)
            for position, overwrite in overwriting.items():
                read = step.inputs[position]
                if read in spare and tape.sizes[read] == tape.sizes[slot]:
                    function = partial(_in_place, overwrite, routine.function)
            is_new = overwriting or (step.op == "copy" and step.inputs[0] in spare)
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


def run_what_can(tape: Tape, slots: Iterable[Slot], values: Values) -> list[Slot]:
    """Add to ``values`` each of ``slots`` whose inputs are there, and return those that fail."""
    failed = []
    with working_precision():
        for slot in sorted(slots):
            step = tape.steps[slot]
            if step.inputs and all(read in values for read in step.inputs):
                try:
                    values[slot] = _routine(tape, step).function(*map(values.get, step.inputs))
                except Exception:
                    failed.append(slot)
    return failed


def _routine(tape: Tape, step: Step) -> _Routine:
    if (routine := _routines.get(step)) is None:
        routine = _routines[step] = _new_routine(tape, step)
    return routine


def _new_routine(tape: Tape, step: Step) -> _Routine:
    match step.op, step.function:
        case "call", function if function:
            batched = tuple(slot not in tape.constants for slot in step.inputs)
            return _Routine(Vectorised(function, batched, **step.options))
        case _, function if function:
            return _Routine(partial(function, **step.options))
        case "item", _:
            return _Routine(itemgetter(step.options["position"]))
        case "copy", _:
            return _Routine(lambda value: value)
        case "lift", _:
            return _Routine(lambda value: value[None, None])
        case "cast", _:
            return _Routine(partial(_cast, step.dtype or torch.float64))
        case "view", _:
            return _Routine(partial(_view, shape=step.shape, **step.options))
        case "assign", _:
            return _Routine(partial(_assign, **step.options))
        case "switch", _:
            return _Routine(_switch)
    function = partial(FUNCTIONS[step.op], **step.options) if step.options else FUNCTIONS[step.op]
    if not tape.on_floats(step):
        return _Routine(function)
    if step.op in _QUICKER_IN_NUMPY:
        quick = partial(_by_numpy, function, getattr(np, step.op))
        return _Routine(quick, {0: partial(quick, in_place=True)})
    if not (in_place := getattr(Tensor, f"{step.op}_", None)):
        return _Routine(function)
    overwriting: dict[int, Callable[..., Tensor]] = {0: partial(in_place, **step.options)}
    if step.op in ("add", "mul") and not step.options:
        overwriting[1] = lambda a, b: in_place(b, a)
    return _Routine(function, overwriting)


def _in_place(
    overwrite: Callable[..., Tensor], function: Callable[..., Tensor], *inputs: Tensor
) -> Tensor:
    try:
        return overwrite(*inputs)
    except RuntimeError:  # the result varies along an axis that the spare input does not
        return function(*inputs)


def _by_numpy(
    function: Callable[..., Tensor], ufunc: np.ufunc, x: Tensor, in_place: bool = False
) -> Tensor:
    if x.is_cuda or x.requires_grad:
        return function(x)
    result = x if in_place else torch.empty_like(x)
    with np.errstate(all="ignore"):
        ufunc(x.numpy(), out=result.numpy())
    return result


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
