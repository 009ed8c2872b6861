"""Definition 3.3: the orderings that put the target's Markov blanket first."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress

import numpy as np
import torch
from scipy import special
from torch import Tensor

from ppshap.errors import listing
from ppshap.games.players import Players
from ppshap.graphs.separation import Dependence, Mask
from ppshap.indices.index import Table
from ppshap.indices.lattice import Lattice, Moves, TooManySubsets, moves_where
from ppshap.indices.orderings import Orderings, Stage, Uniform
from ppshap.indices.sparse import connection
from ppshap.noise import Noise
from ppshap.subsets import all_subsets

MAX_ENTANGLED_SPOUSES = 16


@dataclass(frozen=True)
class MarkovBlanket:
    """The variables that shield ``target`` from all others. Pass it as ``orderings``.

    Attributes:
        adjacent: Its parents and children, which no set separates from it (Algorithm 2).
        spouses: The other parents of its children.
    """

    target: str
    adjacent: set[str]
    spouses: set[str]
    dependence: Dependence = field(repr=False, compare=False)

    @classmethod
    def find(cls, dependence: Dependence, target: str) -> MarkovBlanket:
        others = [name for name in dependence.variables if name != target]
        return cls(target, *dependence.blanket(target, others), dependence)


def blanket_orderings(
    blanket: MarkovBlanket, players: Players, truth: Dependence | None
) -> Orderings:
    """Definition 3.3: adjacent players first, then the sparsest orderings of the rest.

    Args:
        truth: Dependence in the model, if the blanket's target is the site being explained.
            Outsiders are left out only if it confirms that they add nothing.
    """
    dependence, target = blanket.dependence, blanket.target
    members = (blanket.adjacent, blanket.spouses)
    all_measured = set(players.features) == set(dependence.variables) - {target}
    if not all_measured:
        members = dependence.blanket(target, players.features)
    adjacent = players.holding(members[0])
    spouses = players.holding(members[1]) & ~adjacent
    outsiders = ~adjacent & ~spouses
    connected = connection(dependence, target, players)

    # Only spouses that some outsider waits for make one order of the spouses likelier than another.
    entangled = spouses if (connected(adjacent[None])[0] & outsiders).any() else spouses & False
    if entangled.sum() > MAX_ENTANGLED_SPOUSES:
        raise TooManySubsets(
            f"{target!r} has {spouses.sum()} spouses, and the limit is {MAX_ENTANGLED_SPOUSES}. "
            "Put some of them in a group."
        )
    subsets = np.arange(2 ** entangled.sum())
    coalitions = np.tile(adjacent, (len(subsets), 1))
    coalitions[:, entangled] = all_subsets(int(entangled.sum()))
    waiting = connected(coalitions) & outsiders
    waiting[-1] = False
    monotone = waiting.copy()
    for bit in range(entangled.sum()):
        monotone |= monotone[subsets | 1 << bit]

    if not all_measured or dependence.has_latents or len(players) < len(players.features):
        hidden = spouses & ~connected(np.stack([adjacent, adjacent | outsiders])).all(0)
        hidden |= (monotone != waiting).any(0)
        if names := listing(compress(players.labels, hidden)):
            raise ValueError(
                f"Markov blanket values would hide what {names} tells about {target!r}: with these "
                "hidden variables or groups, it can arrive before it matters. Measure the hidden "
                'variables, or choose other orderings, such as "uniform".'
            )
    inert: frozenset[int] = frozenset()
    if truth:
        checked = np.vstack([coalitions, adjacent | spouses])
        free = ~np.vstack([monotone, monotone[-1]]) & outsiders
        if not (connection(truth, target, players)(checked) & free).any():
            inert = frozenset(np.flatnonzero(outsiders).tolist())

    first, second, third = (np.flatnonzero(m).tolist() for m in (adjacent, spouses, outsiders))
    rest: Stage = Uniform(second + third)
    if entangled.any():
        rest = _SpousesAndOutsiders(second + third, monotone[:, outsiders])
    return Orderings([Uniform(first), rest], inert=inert)


@dataclass(frozen=True)
class _SpousesAndOutsiders:
    """Spouses in any order, and each outsider anywhere after it is separated from the target.

    Attributes:
        players: The spouses, then the outsiders.
        waiting: The outsiders not yet separated, by subset of spouses, read as a binary number.
    """

    players: Sequence[int]
    waiting: Mask

    @property
    def _spouses(self) -> int:
        return len(self.players) - self.waiting.shape[1]

    def _waiting(self, states: Mask) -> Mask:
        return self.waiting[states[:, : self._spouses] @ (1 << np.arange(self._spouses))]

    @cached_property
    def _spouse_orders(self) -> Lattice:
        """Weigh each order of the spouses by the ways to slot in the outsiders that each frees."""

        def rule(states: Mask) -> Moves:
            moves = moves_where(states, np.ones_like(states))
            spouses_left = (~moves.after).sum(1)
            before, after = self._waiting(states).sum(1), self._waiting(moves.after).sum(1)
            ways = special.gammaln(1 + spouses_left + np.stack([before[moves.source], after]))
            return moves._replace(log_weight=ways[0] - ways[1])

        lattice = Lattice.count(range(self._spouses), rule)
        assert lattice
        return lattice

    def table(self, relevant: Tensor, limit: int) -> Table | None:
        if not relevant[self._spouses :].any():
            table = self._spouse_orders.table(relevant[: self._spouses], limit)
            padding = (0, 0, 0, self.waiting.shape[1])
            return table and Table(*(torch.nn.functional.pad(part, padding) for part in table))

        def rule(states: Mask) -> Moves:
            return moves_where(states, ~np.pad(self._waiting(states), ((0, 0), (self._spouses, 0))))

        try:
            lattice = Lattice.count(self.players, rule, limit=limit)
        except TooManySubsets:
            return None
        return lattice.table(relevant, limit) if lattice else None

    def times(self, u: Tensor, noise: Noise) -> Tensor:
        spouses, draws = self._spouses, torch.arange(u.shape[1])
        order = self._spouse_orders.times(u[:spouses], noise).argsort(0)
        gaps = noise.uniform("gaps between spouses", spouses).T
        times, now, present = torch.zeros_like(u), torch.zeros_like(u[0]), torch.zeros_like(draws)
        for step, (spouse, gap) in enumerate(zip(order, gaps, strict=True)):
            waiting = torch.from_numpy(self.waiting)[present].T
            # The next spouse is the first of all those who cannot arrive before it.
            now = 1 - (1 - now) * gap ** (1 / (spouses - step + waiting.sum(0)).double())
            times[spouse, draws], present = now, present | 1 << spouse
            times[spouses:] = torch.where(waiting, now, times[spouses:])
        times[spouses:] += (1 - times[spouses:]) * u[spouses:]
        return times
