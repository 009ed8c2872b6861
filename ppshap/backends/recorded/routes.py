"""Which flips change which values, as the coalitions alone decide.

A value lives in a table, with an entry for each draw and then one for each flip that changes it.
A flip is named by a key, which holds its player in the high bits and its draw in the low ones.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.intp]


class Route(NamedTuple):
    """Where a table has its value.

    Attributes:
        base: The entry for each draw's own coalition.
        keys, entries: The flips that change it, and the entry for each.
    """

    base: Indices
    keys: Indices
    entries: Indices


class Router:
    """Routes for boolean ``(players, draws)`` coalitions. NumPy is the quicker on short indices."""

    def __init__(self, coalitions: NDArray[np.bool_]) -> None:
        self._coalitions, (players, self.count) = coalitions, coalitions.shape
        self._shift, self._draws = self.count.bit_length(), np.arange(self.count)
        self._entry = np.empty(players << self._shift, np.intp)  # by key, for the route in hand

    def draws(self, keys: Indices) -> Indices:
        return keys & ((1 << self._shift) - 1)

    def join(self, sources: Sequence[Route], guard: int | None) -> tuple[Route, list[Indices]]:
        """Return the route of a function of ``sources``, and where each one's changes go in it.

        Args:
            guard: A player. The flips in which it is held are left out, and go to entry -1.
        """
        keys = np.concatenate([self._draws[:0], *(source.keys for source in sources)])
        if guard is not None:
            self._entry[keys] = -1
            held = self._coalitions[guard].take(self.draws(keys))
            keys = keys.compress(held == (keys >> self._shift == guard))
        if len(sources) > 1:  # of equal keys, only one finds its own number again
            self._entry[keys] = numbers = np.arange(len(keys))
            keys = keys.compress(self._entry.take(keys) == numbers)
        self._entry[keys] = entries = np.arange(self.count, self.count + len(keys))
        return Route(self._draws, keys, entries), [self._entry.take(own.keys) for own in sources]

    def every_draw(self, route: Route) -> Indices:
        """Return the draw of each entry of a joined route."""
        return np.concatenate([self._draws, self.draws(route.keys)])

    @staticmethod
    def lookup(source: Route, draws: Indices, places: Indices) -> Indices:
        """Return the entry of ``source`` that each entry of a joined route reads."""
        found = np.append(source.base.take(draws), 0)
        found[places] = source.entries
        return found[:-1]

    def switched(self, natural: Route, player: int) -> Route:
        """Return the route of a switch, whose table is its natural one and then the held value."""
        held, last = self._coalitions[player], self.count + len(natural.keys)
        own = natural.keys >> self._shift == player  # through another member of its group
        flipped = np.where(held, self._draws, last)
        flipped[self.draws(natural.keys[own])] = natural.entries[own]
        return Route(
            np.where(held, last, self._draws),
            np.concatenate([natural.keys[~own], self._draws + (player << self._shift)]),
            np.concatenate([natural.entries[~own], flipped]),
        )

    def by_player(self, route: Route) -> Indices:
        """Return the entries for the coalitions, then each player's flips, by draw."""
        entries = self._entry.reshape(len(self._coalitions), -1)[:, : self.count]
        entries[:] = route.base
        self._entry[route.keys] = route.entries
        return np.vstack([route.base, entries])
