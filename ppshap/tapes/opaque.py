"""Code that no tape can look into, as one step."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.overrides import _get_current_function_mode_stack

from ppshap.obstacles import inside_step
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
