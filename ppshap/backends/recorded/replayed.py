"""A program under intervention, by replaying its tape on batches."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial
from itertools import batched

import torch
from torch import Tensor

from ppshap.backends.backend import Evaluation, Problem
from ppshap.backends.recorded.flips import Flipper
from ppshap.backends.recorded.fused import FusedFlips
from ppshap.backends.recorded.rounding import HARMLESS, unspoilt
from ppshap.backends.recorded.worlds import in_world
from ppshap.backends.simulated import Simulated
from ppshap.games.game import Flippable, Flips, Gains
from ppshap.games.players import Players
from ppshap.kernel.plan import VectorPlan
from ppshap.noise import Noise
from ppshap.programs.circuit import Circuit
from ppshap.programs.simulator import Simulator
from ppshap.proposal import Tilt
from ppshap.rare.suspects import find_suspects
from ppshap.tapes.devices import CPU, tape_on
from ppshap.tapes.executor import Plan
from ppshap.tapes.precision import to_working_precision, working_precision
from ppshap.tapes.tape import Values
from ppshap.targets.target import Target

# Large batches outweigh the cost of a torch call. These bound one step, and all that flips keep.
_STEP_SIZE, _KEPT_SIZE = 2**18, 12 * 2**22
_GPU_ROOM = 16  # a GPU needs this much more work to outlast a launch
_KERNEL_ROOM = 4  # the kernel keeps no more than a tile of each step


def evaluate(problem: Problem) -> Evaluation | None:
    if problem.world.conditioned or problem.trace[1]:
        return None
    (trace, _), target, device = problem.trace, problem.simulated_target, problem.question.device
    circuit = in_world(trace.circuit(target.slots(trace)), problem.world)
    game = Replayed(problem.simulator, target, problem.players, circuit, device)
    graph = problem.graph if problem.model.structure else trace.graph
    return game.evaluation("batched sampling", graph, None)


class Replayed(Simulated, Flippable):
    """A flip recomputes only the steps that depend on the player."""

    def __init__(
        self,
        simulator: Simulator,
        target: Target,
        players: Players,
        circuit: Circuit,
        device: torch.device,
    ) -> None:
        super().__init__(simulator, target, players)
        self._on_cpu = circuit
        self.device, circuit = device, replace(circuit, tape=tape_on(circuit.tape, device))
        self._held, self._draws = (
            {name: x.to(device) for name, x in values.items()}
            for values in (simulator.held, simulator.draws)
        )
        self.circuit, tape, outputs = circuit, circuit.tape, circuit.outputs
        causal = tape.upstream(outputs)
        switches = {n: x for n in players.features if (x := circuit.switches[n]).value in causal}
        self._switches = switches
        self._masks = [
            [switches[n].mask for n in group if n in switches] for group in players.members
        ]
        self.relevant = torch.tensor([bool(masks) for masks in self._masks])
        self._checks = [check for check in circuit.checks if causal.intersection(check.results)]
        results = outputs + (checks := [check.slot for check in self._checks])
        self._needed = needed = tape.upstream(results)

        inputs = [slot for x in circuit.switches.values() for slot in (x.mask, x.held)]
        self._varying = varying = set(tape.downstream(inputs, needed))
        self._flipper = Flipper(circuit, self._masks, varying, checks)
        self._fused = None
        if not target.is_opaque and device == CPU and any(self._masks):
            self._fused = FusedFlips.of(circuit, self._masks, varying, checks)
        kept, plan = self._flipper.kept, partial(VectorPlan, circuit.lowering)
        cut = {switch.value for switch in switches.values()}
        self._shared = (kept | tape.reads(varying)) - varying
        self._natural_plan = plan(needed, self._shared.union(results))
        self._worth_plan = plan(varying, set(results))
        self._full_plan = plan((tape.upstream(results, cut) & varying) - cut, set(results))
        drawn = {slot for slot, _ in circuit.noise.values()}.union(circuit.parameters.values())
        self._full_is_fixed = drawn.isdisjoint(tape.upstream(outputs, cut))
        self._fixed_full: dict[tuple[int, ...], Tensor] = {}
        self._constants = {slot: value for slot, value in tape.constants.items() if slot in needed}
        # Uniform noise keeps its precision, or its tails would be lost.
        self._rounded = tape.reads({slot for slot in varying if tape.steps[slot].inputs})
        self._rounded -= {slot for slot, _ in circuit.noise.values()}

        largest = max(tape.sizes[slot] for slot in needed)
        alive = sum(tape.sizes[slot] for slot in kept & varying) + 8 * largest + 2 * len(outputs)
        room = 1 if device == CPU else _GPU_ROOM
        self.batch = room * max(
            1, min(4 * _STEP_SIZE // (3 + max(1, largest)), _KEPT_SIZE // alive)
        )
        if target.is_opaque:  # a predictor may expand its inputs many times over
            self.batch = min(self.batch, Flippable.batch * (room if target.runs_on_device else 1))
        self.gains_batch = self.batch * (_KERNEL_ROOM if self._fused else 1)
        # Noise and what depends on it alone are kept in float64, for every row.
        static = sum(tape.sizes[slot] for slot in needed - varying)
        self.batch_draws = room * min(self.batch_draws, _KEPT_SIZE // (4 + 4 * static))

    @property
    def noise_sizes(self) -> dict[Hashable, int]:
        return super().noise_sizes | self.circuit.noise_sizes(self._needed)

    def suspects(self) -> list[Tilt]:
        return find_suspects(self._on_cpu, self.simulator, opaque=self.target.is_opaque)

    def ends(self, rows: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        (values, empty), rows = self._on(noise), rows.to(self.device)
        if (key := tuple(rows.tolist())) in self._fixed_full:
            return empty, self._fixed_full[key]
        held = {x.value: self._held[name][rows, None] for name, x in self._switches.items()}
        full = self._result(self._full_plan(values | held), rows)
        self._fixed_full = {key: full} if self._full_is_fixed else {}
        return empty, full

    def worth(
        self, coalitions: Tensor, rows: Tensor, noise: Noise, dtype: torch.dtype = torch.float64
    ) -> Tensor:
        values = self._inputs(coalitions, rows, noise, dtype)
        return self._result(self._worth_plan(values, dtype), rows)

    def gains(
        self, flips: Flips, rows: Tensor, noise: Noise, dtype: torch.dtype, counting: bool
    ) -> Gains | None:
        if not self._fused:
            return None
        values = self._on(noise)[0] | self._held_in(rows)
        return self._fused.gains(values, flips, noise.weights, dtype, counting)

    def flipped(
        self, flips: Flips, rows: Tensor, noise: Noise, dtype: torch.dtype
    ) -> Iterator[Tensor]:
        values = self._on(noise)[0] | self._held_in(rows)
        if self._fused and (worths := self._fused.worths(values, flips, dtype)):
            yield from worths
            return
        runs = self._flipper(
            self._inputs(flips.coalitions, rows, noise, dtype), flips.players, dtype
        )
        yield self._result(next(runs), rows)
        shape = len(rows), noise.draws
        # A predictor's every call has a price, so it takes as many flips at once as fit a batch.
        at_once = 1 if not self.target.is_opaque else self.batch // math.prod(shape)
        outputs = ([flipped[slot] for slot in self.circuit.outputs] for flipped in runs)
        for some in batched(outputs, max(1, at_once), strict=False):
            if len(some) == 1:
                results = [self.target(some[0])]
            else:
                joined = [
                    torch.cat([x.expand(shape) for x in site], 1)
                    for site in zip(*some, strict=True)
                ]
                results = list(self.target(joined).chunk(len(some), 1))
            for draws in results:
                yield self._checked(draws, rows) if dtype == torch.float64 else draws

    def float32_suffices(self, coalitions: Tensor, rows: Tensor, noise: Noise) -> Tensor:
        """Compare every step, since one that rarely reaches the target may still be spoilt."""
        tape, verdicts = self.circuit.tape, []
        steps = self._varying.difference(check.slot for check in self._checks)
        steps = {slot for slot in steps if tape.steps[slot].inputs and tape.sizes[slot]}
        # A predictor must get its inputs bit for bit, and a quantile its uniform noise.
        has_quantile = any(hasattr(tape.steps[slot].function, "formula") for slot in steps)
        if not steps or self.target.is_opaque or has_quantile:
            return torch.zeros(len(rows), dtype=torch.bool)
        steps = {x for x in steps if tape.steps[x].op not in HARMLESS or x in self.circuit.outputs}
        plan = Plan(tape, self._varying, steps)
        for some in rows.split(max(1, self.batch // (8 * noise.draws))):
            rough, fine = (
                plan(self._inputs(coalitions, some, noise, dtype), dtype)
                for dtype in (torch.float32, torch.float64)
            )
            verdicts.append(unspoilt(rough, fine, steps, self.circuit.outputs).expand(len(some)))
        return torch.cat(verdicts).cpu()

    def _on(self, noise: Noise) -> tuple[Values, Tensor]:
        """Return what depends on noise alone, and the empty coalition. All rows share both."""
        if not (scratch := noise.scratch(self)):
            values = self._constants | self.circuit.noise_values(
                noise.on(self.device), self._needed
            )
            posterior_draws = self._posterior_draws(noise)
            for name, slot in self.circuit.parameters.items():
                if slot in self._needed:
                    values[slot] = self._draws[name][None, posterior_draws]
            for switch in self.circuit.switches.values():
                values[switch.mask], values[switch.held] = False, None
            natural = self._natural_plan(values)
            values |= {slot: natural[slot] for slot in self._shared}
            scratch.update(values=values, empty=self._result(natural, None))
        return scratch["values"], scratch["empty"]

    def _inputs(
        self, coalitions: Tensor, rows: Tensor, noise: Noise, dtype: torch.dtype = torch.float64
    ) -> Values:
        values = dict(self._on(noise)[0])
        for masks, present in zip(
            self._masks, coalitions[:, None].to(self.device, dtype), strict=True
        ):
            values.update(dict.fromkeys(masks, present))
        values |= self._held_in(rows)
        if dtype != torch.float64:
            with working_precision(dtype):
                values |= {slot: to_working_precision(values[slot]) for slot in self._rounded}
        return values

    def _held_in(self, rows: Tensor) -> Values:
        rows = rows.to(self.device)
        return {x.held: self._held[name][rows, None] for name, x in self._switches.items()}

    def _result(self, values: Values, rows: Tensor | None) -> Tensor:
        self._validate(self._checks, values, rows)
        return self._checked(self.target([values[slot] for slot in self.circuit.outputs]), rows)
