"""The two ways to flip every player, and the choice between them."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property

import torch
from torch import Tensor

from ppshap.backends.recorded.sparse import Cancellation, SparseFlips
from ppshap.noise import seeded_generator
from ppshap.programs.circuit import Circuit, Switch
from ppshap.tapes.executor import Plan, cost
from ppshap.tapes.tape import Slot, Values


class Flips:
    """Recomputes all that lies below each player, or, if that is quicker, only what changes.

    Args:
        owners: The player of each switch that can reach the outputs.
        varying: The slots that depend on a switch, and that the outputs or the checks need.

    Attributes:
        kept: What flips read of a coalition's own run, with the outputs and the checks.
    """

    def __init__(
        self, circuit: Circuit, owners: Mapping[Switch, int], varying: set[Slot], checks: set[Slot]
    ) -> None:
        self._tape, self._outputs = tape, outputs = circuit.tape, circuit.outputs
        self._owners, self._varying, self._checks = owners, varying, checks
        self._causal = tape.upstream(outputs) & varying
        self._masks: dict[int, list[Slot]] = {player: [] for player in sorted(owners.values())}
        for switch, player in owners.items():
            self._masks[player].append(switch.mask)
        self._cones = [tape.downstream(masks, self._causal) for masks in self._masks.values()]
        self.kept = checks.union(outputs, *(tape.reads(set(cone)) for cone in self._cones))
        self._coalition_plan = Plan(tape, varying, self.kept)
        self._heap_pin: list[Tensor] = []

    def __call__(
        self,
        known: Values,
        coalitions: Tensor,
        players: list[int],
        rows: int,
        dtype: torch.dtype,
        scratch: dict,
    ) -> Iterator[Values]:
        """Yield the coalitions' outputs and checks, and then the outputs of each player's flip.

        Args:
            scratch: A place for what serves other rows on the same noise.
        """
        # Sparse sums are rounded differently, so they serve only where float32 will do.
        may_be_sparse = dtype != torch.float64 and players == list(self._masks)
        if may_be_sparse and not coalitions.is_cuda and self._sparse_is_quicker(rows):
            with suppress(Cancellation):  # which comes before the first result
                yield from self._sparsely(known, coalitions, rows, dtype, scratch)
                return
        yield (values := self._coalition_plan(known, dtype))
        # While this late allocation lives, glibc keeps the heap below it for the next batch.
        self._heap_pin[:] = [torch.empty(rows * coalitions.shape[1])]
        for player in players:
            masks = self._masks[player]
            yield self._plans[player](values | dict.fromkeys(masks, 1 - values[masks[0]]), dtype)

    def _sparsely(
        self, known: Values, coalitions: Tensor, rows: int, dtype: torch.dtype, scratch: dict
    ) -> Iterator[Values]:
        (sparse, check), (output,) = self._sparse, self._outputs
        if "routing" not in scratch:
            scratch["routing"] = sparse.route(coalitions)
        table, kept = sparse(scratch["routing"], known, rows, dtype)
        base, *flips = scratch["routing"].output
        yield check(known | kept, dtype) | {output: table.index_select(0, base).transpose(0, 1)}
        for player in self._masks:
            yield {output: table.index_select(0, flips[player]).transpose(0, 1)}

    @cached_property
    def _plans(self) -> dict[int, Plan]:
        cones = zip(self._masks, self._cones, strict=True)
        return {player: Plan(self._tape, cone, set(self._outputs)) for player, cone in cones}

    @cached_property
    def _sparse(self) -> tuple[SparseFlips, Plan]:
        tape, checking = self._tape, self._varying - self._causal
        steps = {slot for slot in self._causal if tape.steps[slot].inputs}
        kept = (tape.reads(checking) | self._checks) & steps
        sparse = SparseFlips(tape, steps, self._owners, self._outputs[0], kept)
        return sparse, Plan(tape, checking, self._checks)

    @cached_property
    def _costs(self) -> tuple[float, float, float]:
        """What a draw costs for each row; and if it is sparse, for each row and once."""
        run, *flips = (cost(self._tape, slots) for slots in [self._causal, *self._cones])
        if sum(flips) <= 4 * run:  # too little to gain
            return 0, torch.inf, torch.inf
        arrivals = torch.rand(max(self._masks) + 1, 64, generator=seeded_generator())
        return run + sum(flips), *self._sparse[0].costs(arrivals < torch.linspace(0, 1, 64))

    def _sparse_is_quicker(self, rows: int) -> bool:
        dense, by_row, once = self._costs
        return by_row + once / rows < dense
