"""A recorded program that calls external functions, with features held."""

import copy
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ppshap.backends.backend import Evaluation, Problem, draws_that_fit
from ppshap.backends.recorded.worlds import in_world
from ppshap.backends.simulated import Simulated
from ppshap.costly import session
from ppshap.costly.emulator import Emulator
from ppshap.costly.external import Call
from ppshap.games.costly import Costly, Imitation
from ppshap.games.game import Game, arrived
from ppshap.noise import Noise
from ppshap.programs.circuit import Circuit
from ppshap.proposal import Tilt
from ppshap.rare.suspects import find_suspects
from ppshap.tapes.executor import Plan
from ppshap.tapes.tape import Slot, Tape, Values

type _Function = Callable[[Tensor], Tensor]


def evaluate(problem: Problem) -> Evaluation | None:
    opened = session.current.get()
    if not (opened and problem.model.is_only_a_program and problem.simulator and opened.accounts):
        return None
    if problem.world.conditioned:
        return None
    trace, obstacle = problem.trace
    if caught := opened.failure or opened.refusal:  # by the checks of the trace
        raise caught
    if obstacle and opened.limit is not None:
        raise ValueError(
            "max_runs needs a model that can be recorded, apart from its external functions. "
            f"{obstacle} Move that into an external function, or leave max_runs out."
        )
    if obstacle:
        return None
    circuit = in_world(trace.circuit(problem.simulated_target.slots(trace)), problem.world)
    if problem.simulator.draws and opened.limit is not None:
        raise ValueError("max_runs cannot be shared among a program's posterior draws.")
    game = _Taped(problem, circuit) if problem.simulator.draws else _Real(problem, circuit, opened)
    if not game.calls:
        return None
    method = "batched sampling" if problem.simulator.draws else "emulation corrected by real runs"
    return game.evaluation(method, trace.graph, None)


class _Taped(Simulated):
    """Replays all of a walk at once, so that workers get many runs at a time.

    Torch alone does it, in float64, since a run is known again only by the very same inputs.
    """

    max_samples = 2**17

    def __init__(self, problem: Problem, circuit: Circuit) -> None:
        super().__init__(problem.simulator, problem.simulated_target, problem.players)
        tape, causal = circuit.tape, circuit.tape.upstream(circuit.outputs)
        switches = {
            n: x for n in self.players.features if (x := circuit.switches[n]).value in causal
        }
        self.relevant = torch.from_numpy(self.players.holding(switches))
        self._checks = [check for check in circuit.checks if causal.intersection(check.results)]
        self._needed = tape.upstream([*circuit.outputs, *(check.slot for check in self._checks)])
        steps = {slot: tape.steps[slot].function for slot in sorted(self._needed)}
        self.calls = {slot: call for slot, call in steps.items() if isinstance(call, Call)}
        cut = {switch.value for switch in switches.values()}
        drawn = {slot for slot, _ in circuit.noise.values()}.union(circuit.parameters.values())
        self.full_is_fixed = drawn.isdisjoint(tape.upstream(circuit.outputs, cut))
        size = (1 + len(self.players)) * sum(tape.sizes[slot] for slot in self._needed)
        self.batch = self.batch_draws = 4 * draws_that_fit(size)
        self._fills: list[Tensor] = []
        self._use(circuit)

    def _use(self, circuit: Circuit) -> None:
        inputs = circuit.tape.reads(self.calls)
        kept = {*circuit.outputs, *(check.slot for check in self._checks), *self.calls, *inputs}
        self._circuit, self._plan = circuit, Plan(circuit.tape, self._needed, kept)

    def replacing(self, functions: Mapping[Slot, _Function], fills: list[Tensor]) -> Self:
        """Return it with stand-ins, and ``fills`` wherever they leave an output undefined."""
        game, tape = copy.copy(self), self._circuit.tape
        steps = [
            replace(step, function=functions[slot]) if slot in functions else step
            for slot, step in enumerate(tape.steps)
        ]
        game._checks, game._fills, game.max_samples = [], fills, self.max_samples // 2
        game._use(replace(self._circuit, tape=replace(tape, steps=steps), checks=[]))
        return game

    @property
    def noise_sizes(self) -> dict[Hashable, int]:
        return super().noise_sizes | self._circuit.noise_sizes(self._needed)

    def suspects(self) -> list[Tilt]:
        if not self._fills:  # the search would take thousands of real runs
            return []
        return find_suspects(self._circuit, self.simulator, self.target.is_opaque)

    def worth(self, coalitions: Tensor, rows: Tensor, noise: Noise) -> Tensor:
        return self._worths([coalitions], rows, noise)[0]

    def along(self, order: Tensor, rows: Tensor, noise: Noise) -> Iterator[Tensor]:
        if coalitions := list(islice(arrived(order, len(self.relevant)), 1, len(order))):
            yield from self._worths(coalitions, rows, noise)

    def _worths(self, coalitions: list[Tensor], rows: Tensor, noise: Noise) -> Tensor:
        masks = torch.stack(coalitions, 1).repeat_interleave(len(rows), 1)
        every = rows.repeat(len(coalitions))
        worths = self._result(self._replay(masks, every[:, None], noise), every)
        return worths.expand(len(every), noise.draws, -1).unflatten(0, (len(coalitions), -1))

    def _replay(self, masks: Tensor, rows: Tensor, noise: Noise) -> Values:
        """Run the tape. ``rows`` and each player's ``masks`` have its two leading axes."""
        circuit, owner = self._circuit, self.players.owner
        values = circuit.tape.constants | circuit.noise_values(noise, self._needed)
        for name, slot in circuit.parameters.items():
            values[slot] = self.simulator.draws[name][None, self._posterior_draws(noise)]
        for name, switch in circuit.switches.items():
            values[switch.mask] = masks[owner[name]] if name in owner else False
            values[switch.held] = self.simulator.held[name][rows]
        return self._plan(values)

    def _result(self, values: Values, rows: Tensor | None) -> Tensor:
        outputs = [values[slot] for slot in self._circuit.outputs]
        if self._fills:
            outputs = [
                x.where(x.isfinite(), fill) for x, fill in zip(outputs, self._fills, strict=True)
            ]
        self._validate(self._checks, values, rows)
        return self._checked(self.target(outputs), rows)


class _Real(_Taped, Costly):
    def __init__(self, problem: Problem, circuit: Circuit, opened: session.Session) -> None:
        super().__init__(problem, circuit)
        self._session, self.runs_per_point = opened, len(self.calls)
        self._emulators: dict[Slot, Emulator] = {}

    @property
    def spent(self) -> int:
        return self._session.spent

    def price(self, work: Callable[[Game], object]) -> int:
        unpaid: set[object] = set()

        def counting(call: Call, x: Tensor) -> Tensor:
            """Give different inputs different results, as later calls would see."""
            assert call.example is not None
            unpaid.update(call.unpaid(x))
            bits = x.double().contiguous().view(torch.int64) % 1_000_003
            mixed = (bits * torch.arange(1, 1 + x.shape[-1])).sum(-1, keepdim=True) % 1_000_003
            return call.example + 1e-12 * mixed * call.example.abs().where(call.example != 0, 1.0)

        zeros = [
            torch.zeros((), dtype=self._circuit.tape.steps[x].dtype) for x in self._circuit.outputs
        ]
        work(self.replacing({k: partial(counting, x) for k, x in self.calls.items()}, zeros))
        return len(unpaid)

    def imitation(self, coalitions: Tensor, rows: Tensor, noise: Noise) -> Imitation:
        tape, points = self._circuit.tape, (coalitions[:, None], rows[None], noise)
        values = self._replay(*points)
        worths = self._studied(values, rows)
        stand_ins, blind = {}, {}
        for slot in self.calls:
            x, y = (
                values[at].expand(1, len(rows), -1)[0] for at in (*tape.steps[slot].inputs, slot)
            )
            used = _used(tape, slot, self._needed)
            emulator = Emulator(_less_seed(x), y[:, used].numpy(), self._emulators.get(slot))
            self._emulators[slot] = emulator
            stand_ins[slot] = _StandIn(emulator, used, y[0])
            held_out = y.index_copy(1, used, torch.from_numpy(emulator.held_out))[None]
            blind[slot] = partial(lambda known, x: known, held_out)
        fills = [values[slot][0, 0] for slot in self._circuit.outputs]
        tested = self.replacing(blind, fills)
        misses = tested._result(tested._replay(*points), None)[0] - worths
        return Imitation(self.replacing(stand_ins, fills), worths, misses)

    def _studied(self, values: Values, rows: Tensor) -> Tensor:
        """Return the worth of each point, or blame its row."""
        wanted = [*self._circuit.outputs, *(check.slot for check in self._checks)]
        by_row = {slot: values[slot].transpose(0, 1) for slot in wanted}
        return self._result(by_row, rows)[:, 0].expand(len(rows), -1)


class _StandIn:
    """An emulator as a step. Results that are not ``used`` are left as they once were."""

    def __init__(self, emulator: Emulator, used: Tensor, others: Tensor) -> None:
        self._emulator, self._used, self._others = emulator, used, others
        self.__name__ = "emulator"

    def __call__(self, x: Tensor) -> Tensor:
        y = self._others.repeat(*x.shape[:2], 1)
        found = self._emulator(_less_seed(x.flatten(0, 1)))
        y[..., self._used] = torch.from_numpy(found).unflatten(0, x.shape[:2])
        return y


def _less_seed(x: Tensor) -> np.ndarray:
    inputs = x.double().numpy(force=True).copy()
    inputs[:, -1] = 0
    return inputs


def _used(tape: Tape, slot: Slot, needed: set[Slot]) -> Tensor:
    """Return the positions in a step's result that are read. A rough one would spoil the others."""
    positions, used = torch.arange(tape.sizes[slot]), []
    for step in (tape.steps[reader] for reader in needed):
        if slot in step.inputs and step.op != "view":
            return positions
        if slot in step.inputs:
            where = step.shape, step.options["strides"], step.options["offset"]
            used.append(positions.as_strided(*where).flatten())
    return torch.cat(used).unique() if used else positions
