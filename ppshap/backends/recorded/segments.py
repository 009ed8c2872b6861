"""A tape cut into segments, each of which the same flips reach."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import or_
from typing import Literal

import torch

from ppshap.tapes.elementwise import FUNCTIONS
from ppshap.tapes.tape import Slot, Tape

# A step gets its own segment if it would then run this many times less often.
_SAVING = 3


@dataclass(eq=False)
class Segment:
    """Steps that run together: once for each draw, and once for each flip that reaches them.

    Attributes:
        kind: A "switch" ends in one. A "sum" is one step, which adds up its inputs.
        guard: The switch that makes the segment's results moot where it is held, if any.
        runs: About how often it would run for one draw, but for its guard.
        slots: From the last to the first.
    """

    kind: Literal["plain", "switch", "sum"]
    guard: Slot | None
    runs: float
    slots: list[Slot] = field(default_factory=list)


class Cut:
    """The ``slots`` that lead from the switches to the output, as segments.

    Args:
        kept: The slots whose values are wanted besides.

    Attributes:
        tape: A copy of the tape, in which a long sum of unrelated terms is one step.
        segments: In an order in which they can run.
    """

    def __init__(
        self,
        tape: Tape,
        slots: Iterable[Slot],
        switches: Collection[Slot],
        output: Slot,
        kept: Collection[Slot],
    ) -> None:
        self.tape = tape.copy()
        self._bits = {slot: 1 << i for i, slot in enumerate(sorted(switches))}
        self._counts = {0: 1.0}
        # For each slot, in order, the switches that it reads with no other between.
        self._frontiers: dict[Slot, int] = {}
        for slot in sorted(slots):
            self._frontiers[slot] = self._frontier(tape.steps[slot].inputs)
        self._sums: set[Slot] = set()
        self._open_sums({output, *kept})
        self.segments = self._cut(output)

    def _frontier(self, reads: Iterable[Slot]) -> int:
        return reduce(or_, (self._bits.get(r) or self._frontiers.get(r, 0) for r in reads), 0)

    def _runs(self, frontier: int) -> float:
        """A switch changes by its own flip, and lets about half of the earlier changes through."""
        if frontier not in self._counts:
            before = (self._frontiers[slot] for slot, bit in self._bits.items() if bit & frontier)
            changes = sum((1 + self._runs(own)) / 2 for own in before)
            self._counts[frontier] = 1 + min(changes, len(self._bits))
        return self._counts[frontier]

    def _open_sums(self, kept: Collection[Slot]) -> None:
        """A running total is redone from the term that changed, but a sum is only corrected."""
        steps, frontiers = self.tape.steps, self._frontiers
        readers = Counter(read for slot in frontiers for read in steps[slot].inputs)
        chains: dict[Slot, list[Slot]] = {}
        for slot, frontier in frontiers.items():
            self._runs(frontier)  # in order, so that it never recurses far
            if steps[slot].op in ("add", "addcmul") and self.tape.on_floats(steps[slot]):
                total = steps[slot].inputs[0]
                goes_on = readers[total] == 1 and total not in kept
                chains[slot] = chains.pop(total, []) if goes_on else []
                chains[slot].append(slot)
        order = {slot: [slot] for slot in frontiers}
        for last, links in chains.items():
            apart = sum(self._runs(self._frontier(steps[link].inputs[1:])) for link in links)
            if len(links) > _SAVING and 2 * apart < len(links) * self._runs(frontiers[last]):
                terms = [steps[links[0]].inputs[0], *map(self._term, links)]
                steps[last] = replace(steps[last], op="total", inputs=tuple(terms), options={})
                self._sums.add(last)
                order |= {link: [] for link in links}
                order[last] = [*(term for term in terms if term > last), last]
        self._frontiers = {slot: frontiers[slot] for own in order.values() for slot in own}

    def _term(self, link: Slot) -> Slot:
        """Return a slot with what the step at ``link`` adds to its total."""
        step = self.tape.steps[link]
        _, *inputs = step.inputs
        if step.op == "add" and not step.options:
            return inputs[0]
        alone = partial(FUNCTIONS[step.op], torch.zeros(()))
        term = self.tape.add(replace(step, inputs=tuple(inputs), function=alone))
        self._frontiers[term] = self._frontier(inputs)
        return term

    def _cut(self, output: Slot) -> list[Segment]:
        steps, depths = self.tape.steps, dict[Slot, int]()
        ends = self._sums.union(self._bits)
        for slot in self._frontiers:
            reads = (depths.get(read, 0) + (read in ends) for read in steps[slot].inputs)
            depths[slot] = max(reads)
        readers: dict[Slot, set[Segment]] = defaultdict(set)
        ranks: dict[Segment, tuple[float, ...]] = {}
        shared: dict[Hashable, Segment] = {}
        for slot, frontier in reversed(self._frontiers.items()):
            runs, guards = self._runs(frontier), {reader.guard for reader in readers[slot]}
            guard = guards.pop() if len(guards) == 1 and slot != output else None
            only = next(iter(readers[slot])) if len(readers[slot]) == 1 else None
            if slot in ends:
                is_sum = slot in self._sums
                home = Segment("sum", guard, runs) if is_sum else Segment("switch", slot, runs)
                ranks[home] = depths[slot], torch.inf
            elif only and only.kind != "sum" and _SAVING * runs >= only.runs:
                home = only
            else:
                key = depths[slot], frontier, guard
                home = shared.setdefault(key, Segment("plain", guard, runs))
                ranks[home] = depths[slot], frontier.bit_count(), guard is not None
            home.slots.append(slot)
            for read in steps[slot].inputs:
                readers[read].add(home)
        return sorted(ranks, key=ranks.__getitem__)
