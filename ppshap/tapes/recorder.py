"""Recording a tape from ordinary torch code.

Whatever is not known to be recorded is an `Obstacle`. ``make_fx`` does a similar job, but takes
seconds to import and 0.1 s or more per model, and by default freezes values that leave torch.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import wraps
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ppshap.obstacles import Line, Obstacle, users_line
from ppshap.tapes.audit import Audit, Effects
from ppshap.tapes.batching import Placeholder, map_nested, tensors_in
from ppshap.tapes.elementwise import TESTS, Elementwise, as_elementwise, only_computes
from ppshap.tapes.memory import Memory, address, reads_alike, snapshot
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
_CASTS = frozenset(
    "__deepcopy__ as_tensor bool clone contiguous double float int long tensor to type_as".split()  # noqa: SIM905
)


class _Call(NamedTuple):
    """A call, with the slot that each of its tensors held beforehand, by their ids."""

    function: Callable[..., Any]
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    tensors: list[Tensor]
    slots: dict[int, Slot]


def _unrecorded[**P, R](method: Callable[P, R]) -> Callable[P, R]:
    @wraps(method)
    def quietly(*args: P.args, **kwargs: P.kwargs) -> R:
        with torch._C.DisableTorchFunction():
            return method(*args, **kwargs)

    return quietly


class Recorder(TorchFunctionMode):
    """Records every torch call that involves a tensor derived from an input.

    Attributes:
        exits: Where the recorder lost sight of a value, by the length that the tape had then.
            Everything later may depend on it, unseen.
        strays: The slots that hold randomness from outside the inputs.
        lines: Where in the user's code each step that needs ``vmap`` came from.
        branches: The exits at which Python branched on a value.
        used: The slots that the code has computed with.
        float32: The constants that were in less than float64.
    """

    def __init__(self) -> None:
        super().__init__()
        self.tape = Tape()
        self.exits: dict[int, Obstacle] = {}
        self.strays: dict[Slot, Obstacle] = {}
        self.lines: dict[Slot, Line | None] = {}
        self.branches: list[Obstacle] = []
        self.used: set[Slot] = set()
        self.float32: set[Slot] = set()
        self._memory = Memory(self.tape, self._exit)
        self._audit = Audit(self._memory, self._exit)
        self._constants: dict[int, Slot] = {}

    @contextmanager
    def recording(self) -> Iterator[None]:
        with self._audit, self:
            yield

    @_unrecorded
    def define(self, tensor: Tensor, op: str, *inputs: Slot, function: Any = None) -> Slot:
        """Declare what ``tensor`` is the result of. An "input" will differ between replays."""
        step = replace(Step.giving(tensor, op, *inputs), function=function)
        self._memory.store(tensor, slot := self.tape.add(step))
        return slot

    @_unrecorded
    def stand_in(self, tensor: Tensor, op: str, *inputs: Slot) -> tuple[Tensor, Slot]:
        """Return a copy of ``tensor`` to define apart, where a plain run has the tensor itself."""
        with self._audit.call():
            self._memory.pair(copy := tensor.clone(), tensor)
        return copy, self.define(copy, op, *inputs)

    @_unrecorded
    def stray(self, tensor: Tensor, obstacle: Obstacle) -> None:
        """Declare that ``tensor`` differs between runs in a way that no input accounts for."""
        self.strays[self.define(tensor, "input")] = obstacle

    @_unrecorded
    def varying(self, tensor: Tensor) -> Slot | None:
        """Return the slot that holds the present value of ``tensor``, or None if it is constant."""
        return self._memory.slot(tensor)

    @_unrecorded
    def slot(self, tensor: Tensor) -> Slot:
        """Return the slot of ``tensor``, with leading axes even if it is constant."""
        slot = self._memory.slot(tensor)
        return self._lifted(self._constant(tensor)) if slot is None else slot

    def __torch_function__(
        self, func: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if name in _METADATA:
            return func(*args, **kwargs)
        is_known = not kwargs and only_computes(func) and all(map(_is_plain, args))
        if is_known and (standard := as_elementwise(func, args, kwargs)):
            with torch._C._DisableTorchDispatch():
                return self._arithmetic(standard, func(*args))
        tensors = list(tensors_in((args[1:] if name in _SHAPED_LIKE else args, kwargs)))
        slots = {id(t): slot for t in tensors if (slot := self._memory.slot(t)) is not None}
        declared = {address(t) for t in tensors if id(t) in slots}
        if slots:
            slots |= {id(t): self._constant(t) for t in tensors if id(t) not in slots}
        with self._audit.call() as effects:
            result = func(*args, **kwargs)
            if result is NotImplemented:  # Python now asks the other operand
                return result
            if effects.random:
                obstacle = Obstacle("draws random numbers that ppshap cannot share", users_line())
                for tensor in tensors_in(result):
                    self.stray(tensor, obstacle)
            elif slots and effects.sized_by_values:
                self._exit("makes a tensor whose size depends on a sampled value")
            elif name not in _SHAPED_LIKE and not effects.read <= declared:
                self._exit("computes out of the recorder's sight")
            elif slots:
                call = _Call(func, name, args, kwargs, tensors, slots)
                result = self._record(call, result, effects)
        return result

    def _arithmetic(self, standard: Elementwise, result: Tensor) -> Tensor:
        """Most calls are known to do no more than they say, and need no audit."""
        tensors = [x for x in standard.operands if isinstance(x, Tensor)]
        slots = {id(t): slot for t in tensors if (slot := self._memory.slot(t)) is not None}
        if slots:
            slots |= {id(t): self._constant(t) for t in tensors if id(t) not in slots}
            self._memory.store(result, self._elementwise(standard, slots, result))
        return result

    def _record(self, call: _Call, result: Any, effects: Effects) -> Any:
        places = {address(tensor): tensor for tensor in reversed(call.tensors)}
        results = list(result) if isinstance(result, tuple | list) else [result]
        if written := effects.written & places.keys():
            self._write(call, written)
        elif not (results and all(isinstance(part, Tensor) for part in results)):
            self._exit("takes a sampled value out of torch, or branches on it")
            if call.name == "__bool__":
                self.branches.append(self.exits[len(self.tape.steps)])
        elif call.name in _SHAPED_LIKE:
            self._exit("fills a new tensor with a sampled value")
        elif not any(sources := [address(part) in places and part.numel() for part in results]):
            self._compute(call, result)
        elif not (all(sources) and self._are_plain_views(call, results, places)):
            if not isinstance(result, Tensor):
                self._exit("splits a tensor at a sampled position")
                return result
            # Its place in memory depends on the draw, or does not tell what it holds.
            view, result = result, result.resolve_conj().resolve_neg().clone()
            self._memory.pair(result, view)
            self._compute(call, result)
        return result

    def _are_plain_views(
        self, call: _Call, results: list[Tensor], places: dict[int, Tensor]
    ) -> bool:
        varying = [t for t in call.tensors[1:] if call.slots[id(t)] not in self.tape.constants]
        indexed = call.name != "broadcast_tensors" and any(
            not tensor.is_floating_point() for tensor in varying
        )
        return not indexed and all(reads_alike(part, places[address(part)]) for part in results)

    def _compute(self, call: _Call, result: Tensor | tuple[Tensor, ...]) -> None:
        if not isinstance(result, Tensor):
            several = self._call(call, Step("call"), writes=False)
            for position, part in enumerate(result):
                item = Step.giving(part, "item", several, position=position)
                self._memory.store(part, self.tape.add(item))
        elif call.name in _CASTS and call.args and isinstance(source := call.args[0], Tensor):
            slot = self._lifted(call.slots[id(source)])
            if source.dtype != result.dtype:
                slot = self.tape.add(Step.giving(result, "cast", slot))
            self._memory.store(result, slot)
        else:
            self._memory.store(result, self._step(call, result, writes=False))

    def _write(self, call: _Call, written: set[int]) -> None:
        target = call.args[0] if call.args else None
        if "out" in call.kwargs or not isinstance(target, Tensor) or written != {address(target)}:
            self._exit("writes to an argument other than its first")
        elif not target.untyped_storage().resizable():
            self._exit("writes a sampled value to memory that it shares with NumPy")
        else:
            if call.name == "__setitem__" and _is_masked_fill(*call.args):
                call = call._replace(function=Tensor.masked_fill_)  # vmap cannot index by a mask
            self._memory.store(target, self._step(call, target, writes=True))

    def _step(self, call: _Call, result: Tensor, writes: bool) -> Slot:
        if not (standard := as_elementwise(call.function, call.args, call.kwargs)):
            return self._call(call, Step.giving(result, "call"), writes)
        slot = self._elementwise(standard, call.slots, result)
        # In place, a result takes the dtype of the tensor that it is written to.
        converts = writes and (
            standard.op in TESTS or not self.tape.on_floats(self.tape.steps[slot])
        )
        return self.tape.add(Step.giving(result, "cast", slot)) if converts else slot

    def _elementwise(self, standard: Elementwise, slots: dict[int, Slot], result: Tensor) -> Slot:
        self._use(slots.values())
        op, operands, options, function = standard
        shape = tuple(result.shape)
        inputs = [
            self._aligned(slots[id(x)], len(shape))
            if isinstance(x, Tensor)
            else self.tape.add_constant(x)
            for x in operands
        ]
        return self.tape.add(Step(op, tuple(inputs), shape, result.dtype, options, function))

    def _call(self, call: _Call, step: Step, writes: bool) -> Slot:
        self._use(call.slots.values())
        inputs: list[Slot] = []

        def freeze(item: object) -> object:
            if not isinstance(item, Tensor):
                return item.copy() if isinstance(item, np.ndarray) else item
            slot = call.slots[id(item)]
            inputs.append(self._lifted(slot) if writes and not inputs else slot)
            return Placeholder(len(inputs) - 1)

        args, kwargs = map_nested(freeze, (call.args, call.kwargs))
        options = {"args": args, "kwargs": kwargs, "writes": writes}
        slot = self.tape.add(
            replace(step, inputs=tuple(inputs), options=options, function=call.function)
        )
        self.lines[slot] = users_line()
        return slot

    def _use(self, slots: Iterable[Slot]) -> None:
        for slot in slots:
            self.used.add(slot)
            while self.tape.steps[slot].op in ("view", "cast"):
                self.used.add(slot := self.tape.steps[slot].inputs[0])

    def _aligned(self, slot: Slot, rank: int) -> Slot:
        """Give a value the axes that broadcasting would, since its leading ones come first."""
        step = self.tape.steps[slot]
        if step.op == "constant" or len(step.shape) == rank:
            return slot
        shape = (1,) * (rank - len(step.shape)) + step.shape
        options = {"offset": 0, "strides": torch.empty(shape, device="meta").stride()}
        return self.tape.add(Step("view", (slot,), shape, step.dtype, options))

    def _lifted(self, slot: Slot) -> Slot:
        step = self.tape.steps[slot]
        is_constant = step.op == "constant"
        return self.tape.add(replace(step, op="lift", inputs=(slot,))) if is_constant else slot

    def _constant(self, tensor: Tensor) -> Slot:
        if type(tensor) not in (Tensor, torch.nn.Parameter) or _is_wrapper(tensor):
            self._exit("computes with a kind of tensor that cannot be recorded")
            return self.tape.add_constant(None)
        value, slot = snapshot(tensor), self._constants.get(id(tensor))
        # A loop may use one large constant many times, or change it between them.
        if slot is None or not _same(self.tape.constants[slot], value):
            slot = self._constants[id(tensor)] = self.tape.add_constant(value)
        if tensor.is_floating_point() and tensor.dtype != torch.float64:
            self.float32.add(slot)
        return slot

    def _exit(self, reason: str) -> None:
        if len(self.tape.steps) not in self.exits:
            self.exits[len(self.tape.steps)] = Obstacle(reason, users_line())


def _is_plain(x: object) -> bool:
    return bool(address(x)) if type(x) is Tensor else type(x) in (float, int)


def _same(a: Tensor, b: Tensor) -> bool:
    return a.layout == b.layout == torch.strided and a.dtype == b.dtype and torch.equal(a, b)


def _is_wrapper(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and bool(tensor.numel()) and not address(tensor)


def _is_masked_fill(tensor: Tensor, index: object, value: object) -> bool:
    if not (isinstance(index, Tensor) and isinstance(value, int | float)):
        return False
    return index.dtype == torch.bool and index.shape == tensor.shape
