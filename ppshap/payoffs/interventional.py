"""The payoff E[target | do(coalition)] of a Pyro program, batched or one draw at a time."""

import copy
from collections.abc import Hashable, Iterator, Sequence
from typing import Self

import torch
from torch import Tensor

from ppshap.noise import Noise
from ppshap.payoffs.outcome import Outcome, occasion
from ppshap.programs.handlers import Statement
from ppshap.programs.isolation import working_precision
from ppshap.programs.simulator import Simulator
from ppshap.programs.trace import Trace
from ppshap.tapes.batching import to_working_precision
from ppshap.tapes.tape import Plan, Values

# A batch of this many numbers stays in the CPU's cache, yet outweighs the cost of a torch call.
_BATCH = 2**16
_MEMORY = 2**24  # numbers held at once


class ProgramPayoff:
    """What the two ways to run a program share.

    Args:
        players: The features that make up each player.
    """

    def __init__(
        self, simulator: Simulator, trace: Trace, target: Outcome, players: Sequence[Sequence[str]]
    ) -> None:
        self.simulator, self.trace, self.target, self.players = simulator, trace, target, players
        self._posterior_draw: int | None = None

    def given(self, posterior_draw: int) -> Self:
        """Return this payoff at one posterior draw, not averaged over all of them."""
        payoff = copy.copy(self)
        payoff._posterior_draw = posterior_draw
        return payoff

    def _posterior_draws(self, noise: Noise) -> Tensor:
        if self._posterior_draw is not None or not self.simulator.draws:
            return torch.tensor([self._posterior_draw or 0])
        return (noise.uniform("posterior draw", 1)[:, 0] * self.simulator.draw_count).long()

    def _noise_sizes(self, slots: set[int] | range) -> dict[Hashable, int]:
        # Sites nearer the target tend to matter more, so they get the better Sobol dimensions.
        noise = reversed(self.trace.noise.items())
        sizes = {name: shape.numel() for name, (slot, shape) in noise if slot in slots}
        return {"posterior draw": 1, **sizes} if self.simulator.draws else sizes

    def _checked(self, draws: Tensor, rows: Tensor | None) -> Tensor:
        flat = draws.reshape(*draws.shape[:2], -1)
        return self.target.check_finite(flat, self.simulator.index, rows)


class Replayed(ProgramPayoff):
    """Replays a tape on batches. A flip recomputes only the steps that depend on the player."""

    max_samples = 2**22

    def __init__(
        self, simulator: Simulator, trace: Trace, target: Outcome, players: Sequence[Sequence[str]]
    ) -> None:
        super().__init__(simulator, trace, target, players)
        tape, output = trace.tape, trace.sites[target.name].reading
        assert output is not None
        self._output = output
        causal = tape.upstream([output])
        self._features = [name for name in trace.switches if trace.sites[name].value in causal]
        self._checks = {
            check: name
            for name, site in trace.sites.items()
            if site.natural in causal or name == target.name
            for check in site.checks
        }
        self._needed = needed = tape.upstream([output, *self._checks])
        self._masks = [
            [trace.switches[name].mask for name in player if name in self._features]
            for player in players
        ]
        self.relevant = torch.tensor([bool(masks) for masks in self._masks])
        self.noise_sizes = self._noise_sizes(needed)

        switches = trace.switches.values()
        varying = set(tape.downstream([s for x in switches for s in (x.mask, x.held)], needed))
        flips = [tape.downstream(masks, causal) for masks in self._masks if masks]
        kept = {output, *self._checks}.union(*map(tape.reads, flips))
        self._noise_plan = Plan(tape, needed - varying, kept | tape.reads(varying))
        self._coalition_plan = Plan(tape, varying, kept)
        self._flip_plans = [Plan(tape, flip, [output]) for flip in flips]
        self._empty_plan = Plan(tape, varying, [output, *self._checks])
        cut = {trace.sites[name].value for name in self._features}
        ends = [output, *self._checks]
        self._full_plan = Plan(tape, (tape.upstream(ends, cut) & varying) - cut, ends)
        self._constants = {slot: v for slot, v in tape.constants.items() if slot in needed}
        # Uniform noise keeps its precision, or its tails would be lost.
        inputs = tape.reads([slot for slot in varying if tape.steps[slot].function])
        self._rounded = inputs - {slot for slot, _ in trace.noise.values()}

        sizes = [1, *(tape.sizes[slot] for slot in needed)]
        width = sum(sizes) + len(players) * tape.sizes[output]
        self.batch = max(1, min(4 * _BATCH // (3 + max(sizes)), 4 * _MEMORY // width))
        self._cache: list[tuple[tuple[Noise, int | None], Values, Tensor]] = []

    def ends(self, rows: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        values, empty = self._on(noise)
        sites, held = self.trace.sites, self.simulator.held
        values = values | {sites[name].value: held[name][rows, None] for name in self._features}
        return empty, self._result(_run(self._full_plan, values), rows)

    def worth(self, coalitions: Tensor, rows: Tensor, noise: Noise) -> Tensor:
        return self._result(self._at(coalitions, rows, noise, torch.float64), rows)

    def flips(
        self, coalitions: Tensor, rows: Tensor, noise: Noise, dtype: torch.dtype
    ) -> Iterator[Tensor]:
        values = self._at(coalitions, rows, noise, dtype)
        yield self._result(values, rows)
        for masks, plan in zip(filter(None, self._masks), self._flip_plans, strict=True):
            flipped = values | dict.fromkeys(masks, ~values[masks[0]])
            yield self._checked(_run(plan, flipped, dtype)[self._output], rows)

    def _on(self, noise: Noise) -> tuple[Values, Tensor]:
        """Return what depends on noise alone, and the empty coalition. All rows share both."""
        key = noise, self._posterior_draw
        if not self._cache or self._cache[0][0] != key:
            values = self._constants | self.trace.noise_values(noise, self._needed)
            posterior_draws = self._posterior_draws(noise)
            for name, slot in self.trace.parameters.items():
                if slot in self._needed:
                    values[slot] = self.simulator.draws[name][None, posterior_draws]
            values = _run(self._noise_plan, values)
            for switch in self.trace.switches.values():
                values[switch.mask], values[switch.held] = False, None
            self._cache[:] = [(key, values, self._result(_run(self._empty_plan, values), None))]
        return self._cache[0][1:]

    def _at(self, coalitions: Tensor, rows: Tensor, noise: Noise, dtype: torch.dtype) -> Values:
        values = dict(self._on(noise)[0])
        for masks, present in zip(self._masks, coalitions[:, None], strict=True):
            values.update(dict.fromkeys(masks, present))
        for name in self._features:
            values[self.trace.switches[name].held] = self.simulator.held[name][rows, None]
        if dtype != torch.float64:
            with working_precision(dtype):
                values |= {slot: to_working_precision(values[slot]) for slot in self._rounded}
        return _run(self._coalition_plan, values, dtype)

    def _result(self, values: Values, rows: Tensor | None) -> Tensor:
        return self._checked(self._validated(values, rows)[self._output], rows)

    def _validated(self, values: Values, rows: Tensor | None) -> Values:
        for slot, name in self._checks.items():
            if not values[slot].all():
                where = occasion(values[slot], self.simulator.index, rows)
                raise ValueError(
                    f"The distribution of {name!r} gets a parameter that is NaN or out of range "
                    f"{where}. See {self.trace.sites[name].line}."
                )
        return values


class Looped(ProgramPayoff):
    """Runs the model itself for every draw, under ``poutine.do``."""

    batch = 64
    max_samples = 2**17

    def __init__(
        self, simulator: Simulator, trace: Trace, target: Outcome, players: Sequence[Sequence[str]]
    ) -> None:
        super().__init__(simulator, trace, target, players)
        self.noise_sizes = self._noise_sizes(range(len(trace.tape.steps)))
        self._before_target: set[str] = set()
        self._cache: list[tuple[tuple[Noise, int | None], Tensor]] = []

    @property
    def relevant(self) -> Tensor:
        return torch.tensor([not self._before_target.isdisjoint(names) for names in self.players])

    def ends(self, rows: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        everyone = torch.ones(len(self.players), noise.draws, dtype=torch.bool)
        key = noise, self._posterior_draw
        if not self._cache or self._cache[0][0] != key:
            self._cache[:] = [(key, self._checked(self._runs(~everyone, rows[:1], noise), None))]
        return self._cache[0][1], self.worth(everyone, rows, noise)

    def worth(self, coalitions: Tensor, rows: Tensor, noise: Noise) -> Tensor:
        return self._checked(self._runs(coalitions, rows, noise), rows)

    def _runs(self, coalitions: Tensor, rows: Tensor, noise: Noise) -> Tensor:
        posterior_draws = self._posterior_draws(noise).expand(noise.draws).tolist()
        features = [
            [
                name
                for names, here in zip(self.players, present, strict=True)
                if here
                for name in names
            ]
            for present in coalitions.T.tolist()
        ]
        results = [
            self._once(noise, draw, features[draw], row, posterior_draws[draw])
            for row in rows.tolist()
            for draw in range(noise.draws)
        ]
        if len({result.shape for result in results}) > 1:
            raise ValueError(f"The target {self.target.name!r} changes its shape between runs.")
        return torch.stack(results).unflatten(0, (len(rows), noise.draws))

    def _once(
        self, noise: Noise, draw: int, features: list[str], row: int, posterior_draw: int
    ) -> Tensor:
        found: list[Tensor] = []

        def visit(statement: Statement, value: Tensor) -> None:
            if (reading := self.target.read(statement, value)) is not None:
                found.append(reading.detach().clone())
            elif not found:
                self._before_target.add(statement.name)

        self.simulator.run(noise, draw, visit, features, row, posterior_draw)
        if not found:
            raise ValueError(f"Some runs of the model never reach the target {self.target.name!r}.")
        return found[-1]


def _run(plan: Plan, values: Values, dtype: torch.dtype = torch.float64) -> Values:
    with working_precision(dtype):
        return plan(values)
