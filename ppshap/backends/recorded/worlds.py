"""Rewiring a circuit, so that an absent feature does what a world says."""

from dataclasses import replace

import torch

from ppshap.payoffs.payoff import World
from ppshap.programs.circuit import Circuit, Switch
from ppshap.tapes.tape import Slot, Step, Tape

NATURAL_RUN = "natural run"  # names its noise, where that is not shared


def in_world(circuit: Circuit, world: World) -> Circuit:
    """Lay the tape down twice: once as a natural run, and once with switches that may read it."""
    if not world.always_held:
        return circuit
    old, tape = circuit.tape, Tape()
    switched = {switch.value: name for name, switch in circuit.switches.items()}
    apart = {} if world.shares_noise else circuit.noise
    inputs = [
        *(switch.mask for switch in circuit.switches.values()),
        *(x[0] for x in apart.values()),
    ]
    differs = set(old.downstream(inputs, range(len(old.steps))))
    differs -= {switch.mask for switch in circuit.switches.values()}
    natural: dict[Slot, Slot] = {slot: tape.add_constant(x) for slot, x in old.constants.items()}
    held = dict(natural)

    def add(step: Step, slots: dict[Slot, Slot]) -> Slot:
        return tape.add(replace(step, inputs=tuple(slots[read] for read in step.inputs)))

    for slot, step in enumerate(old.steps):
        if (name := switched.get(slot)) is not None:
            absent = step.inputs[-1]
            natural[slot] = natural[absent]
            source = natural[absent] if name in world.natural else held[absent]
            if name in world.fixed:
                dtype = (
                    torch.float64 if step.dtype in (torch.float32, torch.float64) else step.dtype
                )
                value = torch.tensor(world.fixed[name], dtype=dtype).expand(step.shape)
                source = tape.add(Step.giving(value, "lift", tape.add_constant(value)))
            mask, row = (held[read] for read in step.inputs[:2])
            held[slot] = tape.add(replace(step, inputs=(mask, row, source)))
        elif slot not in old.constants:
            natural[slot] = add(step, natural)
            held[slot] = add(step, held) if slot in differs else natural[slot]
    noise = {name: (held[slot], shape) for name, (slot, shape) in circuit.noise.items()}
    noise |= {(NATURAL_RUN, name): (natural[slot], shape) for name, (slot, shape) in apart.items()}
    return Circuit(
        tape,
        noise,
        {name: held[slot] for name, slot in circuit.parameters.items()},
        {name: Switch(*(held[slot] for slot in x)) for name, x in circuit.switches.items()},
        [
            check._replace(slot=copy[check.slot], results=tuple(copy[s] for s in check.results))
            for check in circuit.checks
            for copy in (natural, held)
        ],
        [held[slot] for slot in circuit.outputs],
    )
