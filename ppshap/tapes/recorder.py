"""Recording a tape from ordinary torch code.

``make_fx`` does a similar job, but takes seconds to import and 0.1 s or more per model, and
by default silently freezes values that leave torch. Here every such exit is an `Obstacle`.
"""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ppshap.tapes.arithmetic import float_step
from ppshap.tapes.batching import (
    Placeholder,
    Vectorised,
    is_elementwise,
    map_nested,
    with_rank,
    with_shape,
)
from ppshap.tapes.obstacles import Line, Obstacle, users_line
from ppshap.tapes.tape import Slot, Step, Tape

# What these return is fixed by shapes and dtypes, which are the same on every draw.
_METADATA = frozenset(
    """
    __hash__ __len__ _base _version device dim dtype grad_fn is_complex is_contiguous is_cuda
    is_floating_point is_leaf is_sparse layout ndim ndimension nelement numel requires_grad shape
    size storage_offset stride
    """.split()  # noqa: SIM905
)
_SHAPED_LIKE = frozenset(
    "empty_like full_like new_empty new_full new_ones new_zeros ones_like zeros_like".split()  # noqa: SIM905
)
_COPIES = frozenset(["clone", "contiguous", "cpu", "data", "detach"])
_CASTS = frozenset(
    ["as_tensor", "bool", "double", "float", "int", "long", "tensor", "to", "type_as"]
)
_IN_PLACE_OPERATORS = frozenset(
    ["__iadd__", "__iand__", "__idiv__", "__imul__", "__ior__", "__ipow__", "__isub__"]
)


class _Tracked(NamedTuple):
    tensor: Tensor  # kept alive, so that its id is not reused
    slot: Slot
    version: int


class Recorder(TorchFunctionMode):
    """Records every torch call that involves a tensor derived from an input.

    Attributes:
        exits: Where values left torch, by the length that the tape had then. Everything
            later may depend on them, unseen.
        strays: The slots that hold randomness from outside the inputs.
        lines: Where in the user's code each step that needs ``vmap`` came from.
        branches: The exits at which Python branched on a value.
        used: The slots that the code has computed with.
    """

    def __init__(self) -> None:
        super().__init__()
        self.tape = Tape()
        self.exits: dict[int, Obstacle] = {}
        self.strays: dict[Slot, Obstacle] = {}
        self.lines: dict[Slot, Line | None] = {}
        self.branches: list[Obstacle] = []
        self.used: set[Slot] = set()
        self._tracked: dict[int, _Tracked] = {}
        self._snapshots: dict[tuple[int, int], tuple[Tensor, Tensor]] = {}

    def input(self, tensor: Tensor) -> Slot:
        """Declare that ``tensor`` will differ between replays."""
        return self.track(tensor, self.tape.add_input(tensor.numel()))

    def track(self, tensor: Tensor, slot: Slot) -> Slot:
        self._tracked[id(tensor)] = _Tracked(tensor, slot, tensor._version)
        return slot

    def step(self, result: Tensor, function: Callable[..., Any], *inputs: Slot) -> Slot:
        """Record that ``result`` is a batched ``function`` of ``inputs``."""
        return self.track(result, self.tape.add(Step(function, inputs), result.numel()))

    def slot(self, tensor: Tensor) -> Slot:
        """Return the slot of ``tensor``, with leading axes even if it is constant."""
        slot = self.varying(tensor)
        return self.tape.add_constant(self._snapshot(tensor)[None, None]) if slot is None else slot

    def varying(self, tensor: Tensor) -> Slot | None:
        """Return the slot that holds the present value of ``tensor``, or None if it is constant."""
        entry = self._tracked.get(id(tensor))
        if entry and entry.version == tensor._version:
            return entry.slot
        base = tensor._base
        if base is not None and base.is_contiguous() and (slot := self.varying(base)) is not None:
            return self.step(tensor, partial(_read_view, _positions(tensor, base)), slot)
        if entry:
            self._exit("writes in place to a tensor that has another name")
        return entry.slot if entry else None

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if name in _METADATA:
            return func(*args, **kwargs)
        writes = _writes(name, kwargs) and isinstance(args[0] if args else None, Tensor)
        inputs: list[Slot] = []

        def freeze(item: Any) -> Any:
            if isinstance(item, Tensor):
                if (slot := self.varying(item)) is None:
                    return self._snapshot(item)
                inputs.append(slot)
                return Placeholder(len(inputs) - 1)
            return item.copy() if isinstance(item, np.ndarray) else item

        shape_only = name in _SHAPED_LIKE and args
        frozen = map_nested(freeze, (args[1:] if shape_only else args, kwargs))
        base = args[0]._base if writes else None
        base_before = None if base is None else self.slot(base)
        state = torch.get_rng_state()
        result = func(*args, **kwargs)
        if name not in _COPIES and name not in _CASTS and name != "expand":
            self.used.update(inputs)

        if kwargs.get("generator") is not None or not torch.equal(state, torch.get_rng_state()):
            self._stray(result)
        elif not inputs:
            return result
        elif writes:
            self._write(func, name, args, frozen, inputs)
        elif "out" in kwargs or shape_only or not _only_tensors(result):
            self._exit("takes a sampled value out of torch, or branches on it")
            if name == "__bool__":
                self.branches.append(self.exits[len(self.tape.steps)])
        else:
            self._record(func, name, args, frozen, inputs, result)
        if base is not None and base_before is not None and id(args[0]) in self._tracked:
            write = partial(_write_view, _positions(args[0], base))
            self.step(base, write, base_before, self.slot(args[0]))
        return result

    def _record(
        self, func: Any, name: str, args: Any, frozen: Any, inputs: list[Slot], result: Any
    ) -> None:
        if name == "broadcast_tensors":
            for tensor, source in zip(result, frozen[0], strict=True):
                self._derive(tensor, source, inputs, partial(with_shape, shape=tensor.shape))
        elif name in _COPIES:
            self.track(result, inputs[0])
        elif name in _CASTS and args and isinstance(args[0], Tensor):
            self._derive(result, frozen[0][0], inputs, partial(_cast, dtype=result.dtype))
        elif is_elementwise(func, len(args)) and _all_positional(frozen[0], inputs):
            self._elementwise(result, func, args, frozen, inputs)
        else:
            self._vectorised(result, Vectorised(func, frozen), inputs)

    def _derive(
        self, result: Tensor, source: Any, inputs: list[Slot], function: Callable[..., Any]
    ) -> None:
        """Record a result that depends on one argument only, and may be that very tensor."""
        if isinstance(source, Placeholder) and id(result) not in self._tracked:
            self.step(result, function, inputs[source.position])

    def _elementwise(
        self, result: Tensor, func: Any, args: Any, frozen: Any, inputs: list[Slot]
    ) -> None:
        operands = []
        for argument, item in zip(args, frozen[0], strict=True):
            if not isinstance(item, Placeholder):
                operands.append(self.tape.add_constant(item))
            elif argument.dim() == result.dim():
                operands.append(inputs[item.position])
            else:
                aligned = Step(partial(with_rank, rank=result.dim()), (inputs[item.position],))
                operands.append(self.tape.add(aligned, 0))
        if all(t.is_floating_point() for t in (result, *args) if isinstance(t, Tensor)):
            step = float_step(self.tape, func, tuple(operands), frozen[1])
        else:
            step = Step(partial(func, **frozen[1]) if frozen[1] else func, tuple(operands))
        self.track(result, self.tape.add(step, result.numel()))

    def _vectorised(self, result: Any, function: Vectorised, inputs: list[Slot]) -> None:
        if isinstance(result, Tensor):
            slot = self.step(result, function, *inputs)
        else:
            slot = self.tape.add(Step(function, tuple(inputs)), 0)
            for position, tensor in enumerate(result):
                self.step(tensor, itemgetter(position), slot)
        self.lines[slot] = users_line()

    def _write(self, func: Any, name: str, args: Any, frozen: Any, inputs: list[Slot]) -> None:
        (written, *rest), kwargs = frozen
        pure = getattr(Tensor, name[:-1], None) if name != "__setitem__" else None
        if pure and is_elementwise(pure, len(args)) and _all_positional(frozen[0], inputs):
            self._elementwise(args[0], pure, args, frozen, inputs)
            return
        if name == "__setitem__" and _is_masked_fill(*args):
            func = Tensor.masked_fill_  # vmap cannot index by a mask
        if not isinstance(written, Placeholder):
            inputs.append(self.tape.add_constant(written[None, None]))
            written = Placeholder(len(inputs) - 1)
        self._vectorised(args[0], Vectorised(func, ((written, *rest), kwargs), True), inputs)

    def _snapshot(self, tensor: Tensor) -> Tensor:
        key = id(tensor), tensor._version
        if key not in self._snapshots:
            dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
            self._snapshots[key] = tensor, tensor.detach().to(dtype, copy=True)
        return self._snapshots[key][1]

    def _stray(self, result: Any) -> None:
        obstacle = Obstacle("draws random numbers that ppshap cannot share", users_line())
        for tensor in result if isinstance(result, tuple) else [result]:
            self.strays[self.input(tensor)] = obstacle

    def _exit(self, reason: str) -> None:
        if len(self.tape.steps) not in self.exits:
            self.exits[len(self.tape.steps)] = Obstacle(reason, users_line())


def _writes(name: str, kwargs: dict[str, Any]) -> bool:
    if name.endswith("__"):
        return name == "__setitem__" or name in _IN_PLACE_OPERATORS
    return name.endswith("_") or bool(kwargs.get("inplace"))


def _is_masked_fill(tensor: Tensor, index: Any, value: Any) -> bool:
    is_mask = isinstance(index, Tensor) and index.dtype == torch.bool
    return is_mask and index.shape == tensor.shape and isinstance(value, int | float)


def _cast(value: Tensor, dtype: torch.dtype) -> Tensor:
    return value.to(torch.get_default_dtype() if dtype.is_floating_point else dtype)


def _only_tensors(result: Any) -> bool:
    parts = result if isinstance(result, tuple | list) and result else [result]
    return all(isinstance(part, Tensor) for part in parts)


def _all_positional(args: tuple[Any, ...], inputs: list[Slot]) -> bool:
    return sum(isinstance(item, Placeholder) for item in args) == len(inputs)


def _positions(view: Tensor, base: Tensor) -> Tensor:
    """Return where each element of ``view`` lies in the flattened ``base``."""
    offset = int(view.storage_offset() - base.storage_offset())
    return torch.arange(base.numel()).as_strided(view.shape, view.stride(), offset)


def _read_view(positions: Tensor, base: Tensor) -> Tensor:
    return base.reshape(*base.shape[:2], -1)[..., positions]


def _write_view(positions: Tensor, base: Tensor, view: Tensor) -> Tensor:
    lead = torch.broadcast_shapes(base.shape[:2], view.shape[:2])
    written = base.expand(*lead, *base.shape[2:]).clone(memory_format=torch.contiguous_format)
    written.view(*lead, -1)[..., positions] = view
    return written
