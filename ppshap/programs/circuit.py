"""The part of a trace that a payoff replays."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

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

    def marginal(self) -> Circuit:
        """Return the circuit in which a feature that is not held has its value from a natural run.

        The tape is laid down twice on the same noise: once without switches, and once with.
        """
        tape = Tape()
        switched = {switch.value for switch in self.switches.values()}
        masks = [switch.mask for switch in self.switches.values()]
        varying = set(self.tape.downstream(masks, range(len(self.tape.steps))))
        natural: dict[Slot, Slot] = {}
        held: dict[Slot, Slot] = {}
        for slot, value in self.tape.constants.items():
            natural[slot] = held[slot] = tape.add_constant(value)
        for slot, step in enumerate(self.tape.steps):
            if slot in switched:
                inputs = tuple(natural[read] for read in step.inputs)
                natural[slot], held[slot] = inputs[-1], tape.add(replace(step, inputs=inputs))
            elif slot not in self.tape.constants:
                for copy in (natural, held) if slot in varying and step.inputs else (natural,):
                    inputs = tuple(copy[read] for read in step.inputs)
                    copy[slot] = held[slot] = tape.add(replace(step, inputs=inputs))
        return replace(
            self,
            tape=tape,
            noise={name: (held[slot], shape) for name, (slot, shape) in self.noise.items()},
            parameters={name: held[slot] for name, slot in self.parameters.items()},
            switches={name: Switch(*(held[s] for s in x)) for name, x in self.switches.items()},
            checks=[
                check._replace(slot=copy[check.slot], results=tuple(copy[s] for s in check.results))
                for check in self.checks
                for copy in (natural, held)
            ],
            outputs=[held[slot] for slot in self.outputs],
        )
