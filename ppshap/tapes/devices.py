"""Moving a tape to a device, and running code on the CPU wherever its tensors are."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ppshap.tapes.batching import map_nested
from ppshap.tapes.tape import Tape

CPU = torch.device("cpu")


def check_device(device: Any) -> torch.device:
    try:
        chosen = CPU if device is None else torch.device(device)
    except RuntimeError, TypeError:
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise ValueError(f'device must be "cpu", "cuda" or such as "cuda:1", not {device!r}.')
    if chosen.type == "cuda" and (chosen.index or 0) >= (count := torch.cuda.device_count()):
        built = "" if torch.version.cuda else ", and this build of torch has no CUDA"
        raise ValueError(
            f"device is {str(chosen)!r}, but torch sees {count or 'no'} GPU{built}. Leave device "
            "out to use the CPU."
        )
    return chosen


def tape_on(tape: Tape, device: torch.device) -> Tape:
    """Return the tape with its constants, and any device that a step names, on ``device``."""

    def moved(item: object) -> object:
        if isinstance(item, torch.device):
            return device
        return item.to(device) if isinstance(item, Tensor) else item

    if device == CPU:
        return tape
    steps = [replace(step, options=map_nested(moved, step.options)) for step in tape.steps]
    return replace(tape, steps=steps, constants=map_nested(moved, tape.constants))


def on_cpu() -> AbstractContextManager[Any]:
    """Let a model that holds tensors on a GPU run on noise from the CPU."""
    return _OnCpu() if torch.cuda.is_initialized() else nullcontext()


class _OnCpu(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._copies: dict[int, tuple[Tensor, Tensor]] = {}  # the original keeps its id in use

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = map_nested(self._local, (args, kwargs or {}))
        return args[0] if func is Tensor.cuda else func(*args, **kwargs)

    def _local(self, item: Any) -> Any:
        if isinstance(item, Tensor) and item.is_cuda:
            if id(item) not in self._copies:
                self._copies[id(item)] = item, item.detach().cpu()
            return self._copies[id(item)][1]
        is_gpu = isinstance(item, str | torch.device) and str(item).partition(":")[0] == "cuda"
        return CPU if is_gpu else item
