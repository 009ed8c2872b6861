"""Which slot of a tape each tensor holds, by where it lies in memory.

Going by memory, and not by Python objects, makes every other name for the same numbers agree:
views, ``.data``, ``.detach()``, ``nn.Parameter`` and whatever else torch may add.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from ppshap.tapes.tape import Slot, Step, Tape


class _Layout(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    reading: tuple[torch.dtype, bool, bool]

    @classmethod
    def of(cls, tensor: Tensor) -> _Layout:
        return cls(int(tensor.storage_offset()), tensor.shape, tensor.stride(), _reading(tensor))


@dataclass
class _Block:
    """A storage whose numbers vary. ``whole`` holds them all, in the order of memory."""

    storage: torch.UntypedStorage  # kept alive, so that its address is not reused
    reading: tuple[torch.dtype, bool, bool]
    whole: Slot
    views: dict[_Layout, Slot]


def address(tensor: Tensor) -> int:
    """Return where a tensor's storage begins; 0 if it is empty, sparse or a transform's wrapper."""
    try:
        return tensor.untyped_storage().data_ptr()
    except RuntimeError:
        return 0


def reads_alike(a: Tensor, b: Tensor) -> bool:
    return _reading(a) == _reading(b)


def _reading(tensor: Tensor) -> tuple[torch.dtype, bool, bool]:
    return tensor.dtype, tensor.is_conj(), tensor.is_neg()


def _fills_storage(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()


class Memory:
    """The storages that hold varying numbers.

    Args:
        give_up: Takes the reason why the tape no longer stands for the program.
    """

    def __init__(self, tape: Tape, give_up: Callable[[str], None]) -> None:
        self._tape, self._give_up = tape, give_up
        self._blocks: dict[int, _Block] = {}
        self._twins: dict[int, dict[int, Tensor]] = {}
        self._stale: set[int] = set()

    def __contains__(self, place: int) -> bool:
        return place in self._blocks

    def slot(self, tensor: Tensor) -> Slot | None:
        """Return the slot that holds the present value of ``tensor``, or None if it is constant."""
        if (place := address(tensor)) in self._stale:
            self._give_up("reads a tensor that was changed in place under another name")
        if not (block := self._blocks.get(place)):
            return None
        if (layout := _Layout.of(tensor)) not in block.views:
            if layout.reading != block.reading:
                self._give_up("reads a sampled value's memory as another dtype")
            where = {"offset": layout.offset, "strides": layout.strides}
            block.views[layout] = self._tape.add(Step.giving(tensor, "view", block.whole, **where))
        return block.views[layout]

    def store(self, tensor: Tensor, slot: Slot) -> None:
        """Note that ``tensor`` now holds ``slot``, beside whatever else its storage holds."""
        if not (place := address(tensor)):
            if tensor.numel():
                self._give_up("puts a sampled value in a tensor that has no plain memory")
            return
        layout, whole = _Layout.of(tensor), slot
        if not _fills_storage(tensor):
            block = self._blocks.get(place)
            if block and layout.reading != block.reading:
                self._give_up("writes to a sampled value's memory as another dtype")
            before = block.whole if block else self._as_constant(tensor)
            where = {"offset": layout.offset, "strides": layout.strides}
            step = replace(self._tape.steps[before], function=None, options=where)
            whole = self._tape.add(replace(step, op="assign", inputs=(before, slot)))
        self._blocks[place] = _Block(
            tensor.untyped_storage(), layout.reading, whole, {layout: slot}
        )

    def pair(self, copy: Tensor, original: Tensor) -> None:
        """Note that a plain run would have one storage for both, so a write spoils the other."""
        twins = self._twins.get(address(original), {address(original): original.detach()})
        self._twins |= dict.fromkeys([*twins, address(copy)], twins)
        twins[address(copy)] = copy.detach()

    def note_write(self, place: int) -> None:
        self._stale |= self._twins.get(place, {}).keys() - {place, 0}

    def _as_constant(self, tensor: Tensor) -> Slot:
        length = tensor.untyped_storage().nbytes() // tensor.itemsize
        whole = snapshot(tensor.detach().as_strided([length], [1], 0))
        return self._tape.add(Step.giving(whole, "lift", self._tape.add_constant(whole)))


def snapshot(tensor: Tensor) -> Tensor:
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    with torch._C._DisableTorchDispatch():  # a copy of a constant needs no audit
        return tensor.detach().to(dtype, copy=True)
