"""Where in a recorded program's noise its rare events are."""

from collections.abc import Hashable
from contextlib import suppress
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ppshap.distributions.quantiles import normal_cdf
from ppshap.noise import seeded_generator
from ppshap.programs.circuit import Circuit
from ppshap.programs.simulator import Simulator
from ppshap.programs.trace import read_nothing
from ppshap.proposal import Tilt, blind_tilts, combined, lay_out
from ppshap.rare.margins import Margins, has_thresholds, hides_thresholds
from ppshap.rare.search import Found, Gaussian, search
from ppshap.tapes.executor import run_what_can
from ppshap.tapes.tape import Slot

_PILOT_ROWS, _PILOT_DRAWS = 8, 256
# If those show a rare event, all rows get a few draws, to choose the ones to search in.
_SCREENING_DRAWS, _SCREENED_AT_ONCE, _MOST_ROWS = 16, 256, 24
_NONE, _SOME, _ALL = range(3)  # of the features are held
# The first draws of any sampling meet a commoner event dozens of times. Uncommon ones may be rare
# together.
_RARE, _UNCOMMON = 0.02, 0.15
_AT_ONCE, _MOST_SEARCHES, _MOST_FAILURES = 16, 512, 32
_MOST_COMBINED, _MOST_IN_PAIRS = 5, 10
_TRIALS, _SIGHTINGS = 64, 8  # the least draws to try a tilt with, and of its event among them
_CERTAIN_DEPTH = 5.0  # in standard deviations; a model may well be undefined further out
_DEEPEST_BRANCH, _MOST_CASCADES = 6, 24
_MEMORY = 2**24  # numbers in one replay


def find_suspects(circuit: Circuit, simulator: Simulator, opaque: bool) -> list[Tilt]:
    """Return a tilt for each rare event that the outputs depend on.

    Args:
        opaque: Whether code that is not on the tape may have thresholds too.
    """
    needed = circuit.tape.upstream(circuit.outputs)
    rare, both = _events(circuit, simulator, needed)
    # An event may have several routes, of which a search finds one.
    is_blind = opaque or bool(rare) or hides_thresholds(circuit.tape, needed)
    return blind_tilts(circuit.noise_sizes(needed)) * is_blind + rare + _together(both)


def follow_branches(circuit: Circuit, simulator: Simulator) -> list[Tilt]:
    """Do the same for a program that branches. One event may lead it to the sites of the next."""
    known, tilts = set[Hashable](), []
    for _ in range(_DEEPEST_BRANCH):
        if circuit.noise.keys() <= known:
            break
        # Unseen, any step may bear on the target. A function outside torch may be behind a guard.
        everything = {i for i, step in enumerate(circuit.tape.steps) if step.op != "opaque"}
        sizes = {k: n for k, n in circuit.noise_sizes(everything).items() if k not in known}
        rare, both = _events(circuit, simulator, everything)
        tilts += blind_tilts(sizes) + rare + _together(both)
        known |= circuit.noise.keys()
        with suppress(Exception):  # the model need not survive all of them at once
            if both:
                circuit = simulator.record(read_nothing, _Centre(combined(both, 0))).circuit([])
    return tilts


class _Centre(NamedTuple):
    """The noise in the middle of a tilt."""

    tilt: Tilt

    def uniform(self, name: Hashable, size: int) -> Tensor:
        means = self.tilt.scores.get(name, torch.zeros(1, 0))[0, :size].double()
        return normal_cdf(pad(means, (0, size - len(means))))[None]


def _events(circuit: Circuit, simulator: Simulator, needed: set[Slot]) -> tuple[list[Tilt], ...]:
    if has_thresholds(circuit.tape, needed) and circuit.noise_sizes(needed):
        return _Scout(circuit, simulator, needed).tilts()
    return [], []


class _Scout:
    """Replays a circuit on normal scores, in a few settings.

    A setting is a natural run, or a row with all its features held or a random part of them.
    """

    def __init__(self, circuit: Circuit, simulator: Simulator, needed: set[Slot]) -> None:
        self._circuit, self._simulator, self._needed = circuit, simulator, needed
        self._columns = lay_out(sizes := circuit.noise_sizes(needed))
        self._margins, self._generator = Margins(circuit.tape, needed), seeded_generator()
        zeros = torch.zeros(sum(sizes.values()), dtype=torch.float64)
        self._standard = Gaussian(zeros, zeros + 1)
        every_row = torch.arange(len(simulator.index))
        self._pilot(every_row[:: -(-len(every_row) // _PILOT_ROWS)])
        if len(every_row) > _PILOT_ROWS and (is_rare := (self._shares < _RARE).any(0)).any():
            self._pilot(self._extreme_rows(every_row, is_rare))

    def _pilot(self, rows: Tensor) -> None:
        self._rows = torch.cat([rows[:1], rows, rows])
        self._holding = torch.tensor([_NONE] + [_SOME] * len(rows) + [_ALL] * len(rows))
        margins = self._replay(self._scores(_PILOT_DRAWS), self._rows, self._holding)
        self._shares, self._nearness = (margins > 0).double().mean(1), margins.amax(1)
        self._is_open = (self._shares < _UNCOMMON) & (self._nearness > margins.amin(1))

    def _extreme_rows(self, rows: Tensor, events: Tensor) -> Tensor:
        """Return the rows that come nearest to the most events, or stay farthest."""
        z, parts = self._scores(_SCREENING_DRAWS), rows.split(_SCREENED_AT_ONCE)
        margins = (self._replay(z, part, torch.full_like(part, _ALL)) for part in parts)
        nearness = torch.cat([part[..., events].amax(1) for part in margins])
        votes = torch.cat([nearness.argmax(0), nearness.argmin(0)]).bincount()
        count = min(_MOST_ROWS, int(votes.count_nonzero()))
        return votes.argsort(descending=True, stable=True)[:count]

    def _scores(self, draws: int) -> Tensor:
        return torch.randn(1, draws, len(self._standard.means), generator=self._generator).double()

    def tilts(self) -> tuple[list[Tilt], list[Tilt]]:
        """Return the tilts of the rare events; and those followed by the uncommon ones'."""
        sought, found = self._worth_seeking(), list[tuple[int, int, Found]]()
        pending, searches, failures = sought.clone(), 0, 0
        while pending.any() and searches < _MOST_SEARCHES and failures < _MOST_FAILURES:
            settings, events = self._next(pending)
            results = self._search(settings, events, self._standard)
            for i, result in results.items():
                if pending[settings[i], events[i]]:
                    found.append((int(settings[i]), int(events[i]), result))
                    pending[settings[i]] &= ~result.companions
            pending[settings, events] = False
            searches, failures = searches + len(events), failures + len(events) - len(results)
        self._follow_cascades(sought & (self._shares < _RARE), found)
        rare, uncommon = list[Tilt](), list[Tilt]()
        for at, event, result in found:
            if (tilt := self._tilt(result, at)).scores:
                (rare if self._shares[at, event] < _RARE else uncommon).append(tilt)
        return rare, rare + uncommon

    def _follow_cascades(self, sought: Tensor, found: list[tuple[int, int, Found]]) -> None:
        """Seek each event again from the last that leads to it, which may have to happen first."""
        tape, slots, left = self._circuit.tape, self._margins.slots, _MOST_CASCADES
        uniforms = {slot for slot, _ in self._circuit.noise.values()}
        for event, setting in sought.T.nonzero().tolist():
            step = tape.steps[slots[event]]
            if not (left and step.op == "lt" and step.inputs[0] in uniforms):  # a chance is drawn
                continue
            before = tape.upstream(step.inputs)
            causes = {e: x.gaussian for at, e, x in found if at == setting and slots[e] in before}
            if causes:
                settings, events = torch.tensor([[setting], [event]])
                results = self._search(settings, events, causes[max(causes)])
                found += [(setting, event, result) for result in results.values()]
                left -= 1

    def _search(self, settings: Tensor, events: Tensor, start: Gaussian) -> dict[int, Found]:
        def margins(z: Tensor, searches: Tensor) -> Tensor:
            at = settings[searches]
            return self._replay(z, self._rows[at], self._holding[at])

        matter = torch.stack([self._dimensions(event) for event in events.tolist()])
        return search(margins, events, matter, start, self._generator)

    def _worth_seeking(self) -> Tensor:
        """Return the settings in which to seek each event, ``(settings, events)``.

        Those are the natural one and, if it is rare and features bear on it, the rows in which it
        is nearest and farthest.
        """
        chosen = self._is_open & (self._holding == _NONE)[:, None]
        if not (is_rare := self._is_open & (self._shares < _RARE)).any():
            return chosen
        masks = [switch.mask for switch in self._circuit.switches.values()]
        swayed = set(self._circuit.tape.downstream(masks, self._margins.slots))
        is_rare &= torch.tensor([slot in swayed for slot in self._margins.slots])
        for holding, sign in ((_SOME, 1), (_ALL, 1), (_ALL, -1)):
            allowed = is_rare & (self._holding == holding)[:, None]
            best = (sign * self._nearness).where(allowed, -torch.inf).argmax(0, keepdim=True)
            chosen |= allowed & (torch.arange(len(chosen))[:, None] == best)
        return chosen

    def _next(self, pending: Tensor) -> tuple[Tensor, Tensor]:
        """Return the rare events that come nearest, and then the uncommon ones."""
        order = self._nearness[pending].argsort(descending=True, stable=True)
        order = order[(self._shares[pending][order] >= _RARE).long().argsort(stable=True)]
        settings, events = pending.nonzero()[order[:_AT_ONCE]].T
        return settings, events

    def _dimensions(self, event: int) -> Tensor:
        sources, noise = self._circuit.tape.sources, self._circuit.noise
        needed = sources[self._margins.slots[event]]
        names = (name for name, at in self._columns.items() for _ in range(at.start, at.stop))
        return torch.tensor([bool(needed & sources[noise[name][0]]) for name in names])

    def _tilt(self, found: Found, setting: int) -> Tilt:
        scores = torch.stack(gaussian := found.gaussian)
        moved = (gaussian.means != 0) | (gaussian.stds != 1)
        return Tilt(
            {name: scores[:, at] for name, at in self._columns.items() if moved[at].any()},
            max(_TRIALS, round(_SIGHTINGS / found.share)),
            None if self._holding[setting] == _NONE else int(self._rows[setting]),
            is_guess=bool(gaussian.means.norm() > _CERTAIN_DEPTH),
        )

    def _replay(self, z: Tensor, rows: Tensor, holding: Tensor) -> Tensor:
        """Map ``(settings, draws, dimensions)`` to margins. One line of scores serves for all."""
        size = len(rows) * sum(self._circuit.tape.sizes[slot] for slot in self._needed)
        parts = z.split(max(16, _MEMORY // size), 1)
        margins = [self._replay_part(part, rows, holding[:, None]) for part in parts]
        return margins[0] if len(parts) == 1 else torch.cat(margins, 1)

    def _replay_part(self, z: Tensor, rows: Tensor, holding: Tensor) -> Tensor:
        circuit, simulator, draws = self._circuit, self._simulator, z.shape[1]
        values, u = dict(circuit.tape.constants), normal_cdf(z)
        for name, at in self._columns.items():
            slot, shape = circuit.noise[name]
            values[slot] = u[..., at].reshape(*u.shape[:2], *shape)
        picks = torch.randint(simulator.draw_count or 1, (1, draws), generator=self._generator)
        values |= {slot: simulator.draws[name][picks] for name, slot in circuit.parameters.items()}
        share, *arrivals = torch.rand(1 + len(circuit.switches), draws, generator=self._generator)
        for (name, switch), arrival in zip(circuit.switches.items(), arrivals, strict=True):
            values[switch.mask] = torch.where(holding == _SOME, arrival < share, holding == _ALL)
            values[switch.held] = simulator.held[name][rows, None]
        run_what_can(circuit.tape, self._needed, values)
        return self._margins(values, (len(rows), draws))


def _together(tilts: list[Tilt]) -> list[Tilt]:
    """Return tilts towards several events at once, which no step may combine in plain sight."""
    if len(tilts) > _MOST_IN_PAIRS:
        return []
    sizes = range(2, len(tilts) + 1) if len(tilts) <= _MOST_COMBINED else (2, len(tilts))
    joint = [combined(some, _TRIALS) for size in sizes for some in combinations(tilts, size)]
    distinct = {_direction(tilt): tilt for tilt in joint}
    known = set(map(_direction, tilts))
    return [tilt for direction, tilt in distinct.items() if direction not in known]


def _direction(tilt: Tilt) -> frozenset[object]:
    return frozenset((name, *x[0].round().tolist()) for name, x in tilt.scores.items())
