"""Flipping each player in or out of a coalition, and recomputing only what lies below it."""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import chain

import torch

from ppshap.kernel.plan import VectorPlan
from ppshap.programs.circuit import Circuit
from ppshap.tapes.tape import Slot, Values


class Flipper:
    """Runs a plan for the coalitions, and then one for each player.

    Args:
        masks: Each player's that can reach the outputs.
        varying: The slots that depend on a switch, and that the outputs or the checks need.

    Attributes:
        kept: What flips read of a coalition's own run, with the outputs and the checks.
    """

    def __init__(
        self, circuit: Circuit, masks: list[list[Slot]], varying: set[Slot], checks: list[Slot]
    ) -> None:
        self._circuit, self._masks, self._varying, tape = circuit, masks, varying, circuit.tape
        self._causal = tape.upstream(circuit.outputs) & varying
        self.kept, switched = {*checks, *circuit.outputs}, tape.sources_of(chain(*masks))
        for slot in self._causal:
            for read in tape.steps[slot].inputs:
                if (
                    tape.sources[slot] ^ tape.sources[read]
                ) & switched and read not in tape.constants:
                    self.kept.add(read)

    def __call__(self, known: Values, players: list[int], dtype: torch.dtype) -> Iterator[Values]:
        """Yield the coalitions' outputs and checks, and then the outputs of each player's flip."""
        unflipped, *plans = self._plans
        yield (values := unflipped(known, dtype))
        for player in players:
            masks = self._masks[player]
            yield plans[player](values | dict.fromkeys(masks, 1 - values[masks[0]]), dtype)

    @cached_property
    def _plans(self) -> list[VectorPlan]:
        circuit, plan = self._circuit, partial(VectorPlan, self._circuit.lowering)
        cones = (circuit.tape.downstream(masks, self._causal) for masks in self._masks)
        return [plan(self._varying, self.kept), *(plan(cone, circuit.outputs) for cone in cones)]
