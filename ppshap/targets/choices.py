"""From the ``target`` argument to a target."""

from numbers import Integral

import torch

from ppshap.tapes.devices import CPU
from ppshap.targets.adapter import Adapter
from ppshap.targets.outcome import Outcome
from ppshap.targets.predictor import Predictor
from ppshap.targets.target import Target


def as_target(choice: object, device: torch.device = CPU) -> Target:
    if isinstance(choice, str | Integral):
        return Outcome(str(choice))
    return Predictor(Adapter(choice, device))
