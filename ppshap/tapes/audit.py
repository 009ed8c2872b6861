"""Watching torch's own kernels, beneath the functions that the recorder sees."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from ppshap.tapes.batching import tensors_in
from ppshap.tapes.memory import Memory, address


@dataclass
class Effects:
    """The varying storages that some kernels read, all that they wrote, and what else they did."""

    read: set[int] = field(default_factory=set)
    written: set[int] = field(default_factory=set)
    random: bool = False
    sized_by_values: bool = False


class Audit(TorchDispatchMode):
    """Learns what each recorded call really did, and objects to any kernel outside one."""

    def __init__(self, memory: Memory, give_up: Callable[[str], None]) -> None:
        super().__init__()
        self._memory, self._give_up = memory, give_up
        self._effects: Effects | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes seconds

    @contextmanager
    def call(self) -> Iterator[Effects]:
        self._effects = effects = Effects()
        try:
            yield effects
        finally:
            self._effects = None

    def __torch_dispatch__(
        self, func: OpOverload, types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs, effects = kwargs or {}, self._effects or Effects()
        moves_data, written, may_draw, sized_by_values = _traits(func)
        effects.sized_by_values |= sized_by_values
        with torch._C.DisableTorchFunction():
            if moves_data:
                places = map(address, tensors_in((args, kwargs)))
                effects.read.update(place for place in places if place in self._memory)
            for position, name in written:
                for tensor in tensors_in(args[position] if position < len(args) else kwargs[name]):
                    effects.written.add(address(tensor))
                    self._memory.note_write(address(tensor))
            state = torch.get_rng_state() if may_draw else None
            result = func(*args, **kwargs)
            if state is not None:
                own_generator = any(
                    isinstance(x, torch.Generator) for x in (*args, *kwargs.values())
                )
                effects.random |= own_generator or not torch.equal(state, torch.get_rng_state())
        if not self._effects and (effects.read or effects.random):
            self._give_up("computes out of the recorder's sight")
        return result


class _Traits(NamedTuple):
    moves_data: bool
    written: list[tuple[int, str]]  # arguments, by position and name
    may_draw: bool
    sized_by_values: bool


@cache
def _traits(kernel: OpOverload) -> _Traits:
    moves_data = not (kernel.is_view or torch.Tag.inplace_view in kernel.tags)
    arguments = enumerate(kernel._schema.arguments)
    written = [(i, x.name) for i, x in arguments if x.alias_info and x.alias_info.is_write]
    # Indexing has that tag only for masks, which no replay gets past.
    sized = torch.Tag.dynamic_output_shape in kernel.tags and kernel.name() != "aten::index.Tensor"
    return _Traits(
        moves_data, written * moves_data, torch.Tag.nondeterministic_seeded in kernel.tags, sized
    )
