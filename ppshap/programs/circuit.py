"""The part of a trace that a payoff replays."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch

from ppshap.kernel.lowering import Lowering
from ppshap.kernel.ties import tie_prone
from ppshap.noise import Noise
from ppshap.obstacles import Line
from ppshap.tapes.tape import Slot, Tape, Values


class Switch(NamedTuple):
    """Where a site can be held.

    Attributes:
        mask: An input: whether it is held, as a tensor of 0s and 1s or one bool for all.
        held: An input: the value that it is held at.
        value: The step that chooses between that and the natural value.
    """

    mask: Slot
    held: Slot
    value: Slot


class Check(NamedTuple):
    """A slot that is all true if a site's parameters are allowed, which ``results`` rely on."""

    slot: Slot
    results: tuple[Slot, ...]
    site: str
    line: Line | None


@dataclass(frozen=True)
class Circuit:
    """A tape, with its inputs and outputs named."""

    tape: Tape
    noise: dict[Hashable, tuple[Slot, torch.Size]]
    parameters: dict[str, Slot]
    switches: dict[str, Switch]
    checks: list[Check]
    outputs: list[Slot]

    @cached_property
    def lowering(self) -> Lowering:
        noise, checks = (slot for slot, _ in self.noise.values()), [x.slot for x in self.checks]
        return Lowering(self.tape, tie_prone(self.tape, noise, checks))

    def noise_sizes(self, needed: Collection[Slot]) -> dict[Any, int]:
        # Sites nearer the target tend to matter more, so they get the better Sobol dimensions.
        noise = reversed(self.noise.items())
        return {name: shape.numel() for name, (slot, shape) in noise if slot in needed}

    def noise_values(self, noise: Noise, needed: Collection[Slot]) -> Values:
        return {
            slot: noise.uniform(name, shape.numel()).reshape(1, noise.draws, *shape)
            for name, (slot, shape) in self.noise.items()
            if slot in needed
        }
