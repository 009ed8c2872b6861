"""What code that no tape can look into needs of the program around it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.overrides import _get_current_function_mode_stack

from ppshap.obstacles import inside_step
from ppshap.programs.handlers import Message
from ppshap.tapes.recorder import Recorder


@contextmanager
def unrecorded() -> Iterator[None]:
    """Hide what is done from the recorder and from the checks of purity."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), inside_step.set(True):
        yield


def as_one_step(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Return ``function`` of one draw. It takes and gives batches that lead with two axes."""
    with unrecorded():
        result = function(x.detach().clone()[None, None])[0, 0].clone()
    for mode in _get_current_function_mode_stack():
        if isinstance(mode, Recorder) and (slot := mode.varying(x)) is not None:
            mode.define(result, "opaque", slot, function=function)
    return result


def site_values(model: Callable[[], object]) -> dict[str, Tensor]:
    """Run ``model``, and return each site as the model saw it: held, if an outer ``do`` says so."""
    with _Sites() as sites:
        model()
    return {name: message["value"] for name, message in sites.messages.items()}


class _Sites(Messenger):
    def __init__(self) -> None:
        super().__init__()
        self.messages: dict[str, Message] = {}

    def _pyro_sample(self, msg: Message) -> None:
        if not site_is_subsample(msg):
            self.messages.setdefault(msg["name"], msg)  # `do` sends a copy after the original
