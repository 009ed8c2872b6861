"""Running each segment once, on all the flips that change it.

A flip seldom gets far, since it stops at every feature that is held. All rows share a draw's
coalition, so tables lead with ``(entries, rows)``, and gathering entries copies whole lines.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ppshap.backends.recorded.routes import Route, Router
from ppshap.backends.recorded.segments import Cut, Segment
from ppshap.programs.circuit import Switch
from ppshap.tapes.batching import map_nested
from ppshap.tapes.executor import Plan, cost
from ppshap.tapes.tape import Slot, Tape, Values

_PIECE = 2**17  # numbers in one step, so that a few of them fit the cache
# In plain steps on one number: one such step among gathered tables, and routing one entry.
_STEP_COST, _ENTRY_COST = 2.3, 300
_MOST_CANCELLED = 2**8


class Cancellation(ArithmeticError):
    """A sum's terms differ so in size that taking a large one out would lose the small ones."""


class _Part(NamedTuple):
    """A segment, ready to run.

    Attributes:
        sources: The tables that it reads, by the position of the part that made them.
        fixed: What it reads that no coalition changes.
        results: What it makes tables of. For a switch, that is the natural value.
    """

    segment: Segment
    plan: Plan
    sources: dict[int, list[Slot]]
    fixed: list[Slot]
    results: list[Slot]


class _Stop(NamedTuple):
    """A part's indices: each entry's draw, what to take from each source, and `Route.base`."""

    draws: Tensor
    takes: list[Any]
    base: Tensor


class Routing(NamedTuple):
    """The indices for some coalitions, which serve any rows.

    Attributes:
        output: Its entries for the coalitions and then for each player's flips, by draw.
    """

    stops: list[_Stop]
    output: Tensor


@dataclass
class _Batch:
    known: Values
    rows: int
    draws: int
    dtype: torch.dtype
    tables: Values = field(default_factory=dict)


class SparseFlips:
    """The output for some coalitions and all their flips.

    Args:
        slots: The steps from the switches to the output.
        owners: The player of each switch.
        kept: Slots that are wanted too, for the coalitions alone.
    """

    def __init__(
        self,
        tape: Tape,
        slots: Iterable[Slot],
        owners: Mapping[Switch, int],
        output: Slot,
        kept: Collection[Slot],
    ) -> None:
        self._switches = {switch.value: (switch.held, player) for switch, player in owners.items()}
        cut = Cut(tape, slots, self._switches, output, kept)
        self._tape, self._output, self._kept = cut.tape, output, kept
        self._homes = {slot: i for i, own in enumerate(cut.segments) for slot in own.slots}
        self._last_readers = {
            read: i for i, own in enumerate(cut.segments) for read in cut.tape.reads(set(own.slots))
        } | {output: len(cut.segments)}
        self._parts = [self._part(segment) for segment in cut.segments]

    def _part(self, segment: Segment) -> _Part:
        tape, slots = self._tape, set(segment.slots)
        results = [slot for slot in slots if slot in self._last_readers]
        if segment.kind == "switch":
            slots.remove(segment.slots[0])
            results = [tape.steps[segment.slots[0]].inputs[-1]]
        sources: dict[int, list[Slot]] = {}
        reads = tape.reads(slots).union(results) - slots
        for read in sorted(reads & self._homes.keys()):
            sources.setdefault(self._homes[read], []).append(read)
        plan = Plan(
            tape,
            () if segment.kind == "sum" else slots,
            {*results, *slots.intersection(self._kept)},
        )
        return _Part(segment, plan, sources, sorted(reads - self._homes.keys()), results)

    def route(self, coalitions: Tensor) -> Routing:
        router, routes, stops = Router(coalitions.numpy()), list[Route](), []
        for segment, _, sources, *_ in self._parts:
            guard = None if segment.guard is None else self._switches[segment.guard][1]
            inputs = [routes[i] for i in sources]
            route, places = router.join(inputs, guard)
            draws, pairs = router.every_draw(route), zip(inputs, places, strict=True)
            takes: list[Any]
            if segment.kind == "sum":
                takes = [(x.base, x.entries, x.base[router.draws(x.keys)], to) for x, to in pairs]
            else:
                takes = [router.lookup(source, draws, to) for source, to in pairs]
            if segment.kind == "switch":
                route = router.switched(route, self._switches[segment.slots[0]][1])
            routes.append(route)
            stops.append(_Stop(*map_nested(torch.from_numpy, (draws, takes, route.base))))
        return Routing(stops, torch.from_numpy(router.by_player(routes[self._homes[self._output]])))

    def costs(self, coalitions: Tensor) -> tuple[float, float]:
        """Return about what one such draw costs, as `cost` counts: by row, and once."""
        stops, steps = self.route(coalitions).stops, 0.0
        for part, stop in zip(self._parts, stops, strict=True):
            if part.segment.kind == "sum":
                steps += len(stop.draws) + 4 * sum(len(places) for *_, places in stop.takes)
            else:
                steps += len(stop.draws) * (
                    cost(self._tape, part.segment.slots) + len(part.sources)
                )
        entries, draws = sum(len(stop.draws) for stop in stops), coalitions.shape[1]
        return _STEP_COST * steps / draws, _ENTRY_COST * entries / draws

    def __call__(
        self, routing: Routing, known: Values, rows: int, dtype: torch.dtype
    ) -> tuple[Tensor, Values]:
        """Return the output's table, and the kept values as ``(rows, draws)``."""
        batch, kept = _Batch(known, rows, routing.output.shape[1], dtype), {}
        for i, (part, stop) in enumerate(zip(self._parts, routing.stops, strict=True)):
            run = self._sum if part.segment.kind == "sum" else self._run
            found = run(part, stop, batch)
            for slot in part.segment.slots:
                if slot in self._kept:
                    base = found[slot] if slot in found else _taken(batch.tables[slot], stop.base)
                    kept[slot] = map_nested(lambda own: own[: batch.draws].transpose(0, 1), base)
            for slot in (slot for own in part.sources.values() for slot in own):
                if self._last_readers[slot] == i:
                    del batch.tables[slot]
        return batch.tables[self._output], kept

    def _run(self, part: _Part, stop: _Stop, batch: _Batch) -> Values:
        """Make the part's tables in pieces, and return the first, which has every draw."""
        pieces, size = [], len(stop.draws)
        numbers = size * batch.rows * max(1, *(self._tape.sizes[s] for s in part.segment.slots))
        length = max(batch.draws, -(-size // -(-numbers // _PIECE)))
        for start in range(0, size, length):
            draws = stop.draws[start : start + length]
            values = self._fixed(part, batch, draws)
            for slots, take in zip(part.sources.values(), stop.takes, strict=True):
                values |= {s: _taken(batch.tables[s], take[start : start + length]) for s in slots}
            values = part.plan(values, batch.dtype)
            wanted = [s for s in values if s in part.results or (s in self._kept and not start)]
            pieces.append({s: _filled(values[s], len(draws), batch.rows) for s in wanted})
        made = {slot: [piece[slot] for piece in pieces] for slot in part.results}
        if part.segment.kind == "switch":
            held = batch.known[self._switches[switch := part.segment.slots[0]][0]]
            made = {switch: [*made[part.results[0]], held.transpose(0, 1)]}
        batch.tables |= {slot: _joined(own) for slot, own in made.items()}
        return pieces[0]

    def _sum(self, part: _Part, stop: _Stop, batch: _Batch) -> Values:
        (slot,), takes = part.segment.slots, dict(zip(part.sources, stop.takes, strict=True))
        terms = self._tape.steps[slot].inputs
        changing = [(term, takes[self._homes[term]]) for term in terms if term in self._homes]
        values = self._fixed(part, batch, stop.base)
        values |= {term: _taken(batch.tables[term], base) for term, (base, *_) in changing}
        total = _filled(sum(values[term] for term in terms), batch.draws, batch.rows)
        sizes = _filled(sum(abs(values[term]) for term in terms), batch.draws, batch.rows)
        if (sizes.amax(0) > _MOST_CANCELLED * sizes.where(sizes > 0, torch.inf).amin(0)).any():
            raise Cancellation
        # A last entry takes the changes that the guard makes moot.
        table = batch.tables[slot] = _taken(total, torch.cat([stop.draws, stop.draws[:1]]))
        for term, (_, after, before, places) in changing:
            change = _taken(batch.tables[term], after).sub_(_taken(batch.tables[term], before))
            table.index_add_(0, places % len(table), change.expand(-1, *table.shape[1:]))
        return {slot: total}

    def _fixed(self, part: _Part, batch: _Batch, draws: Tensor) -> Values:
        def at_draws(value: Any) -> Any:
            varies = isinstance(value, Tensor) and value.shape[1] > 1
            return value[0].index_select(0, draws)[:, None] if varies else value

        known, constants = batch.known, self._tape.constants
        return {
            s: known[s] if s in constants else map_nested(at_draws, known[s]) for s in part.fixed
        }


def _taken(table: Any, entries: Tensor) -> Any:
    return map_nested(lambda own: own.index_select(0, entries), table)


def _filled(value: Any, entries: int, rows: int) -> Any:
    return map_nested(lambda own: own.expand(entries, rows, *own.shape[2:]), value)


def _joined(pieces: list[Any]) -> Any:
    if isinstance(pieces[0], tuple):  # the results of one call
        return tuple(_joined(list(own)) for own in zip(*pieces, strict=True))
    return torch.cat(pieces) if len(pieces) > 1 else pieces[0]
