"""Section 3: the orderings in which fewest players add anything."""

from collections.abc import Callable
from itertools import count

import numpy as np

from ppshap.games.players import Players
from ppshap.graphs.separation import Dependence, Mask
from ppshap.indices.lattice import Lattice, Moves, moves_where
from ppshap.indices.orderings import Orderings, Uniform


def connection(dependence: Dependence, target: str, players: Players) -> Callable[[Mask], Mask]:
    """Return which absent players would add something to each of ``(coalitions, players)``."""
    membership = players.membership.astype(np.float32)

    def connected(coalitions: Mask) -> Mask:
        given = coalitions @ membership > 0
        return dependence.connected(target, players.features, given) @ membership.T > 0

    return connected


def sparsest(dependence: Dependence, target: str, players: Players, reachable: Mask) -> Orderings:
    """Theorem 3.1's orderings. Players that are not ``reachable`` never depend on the target."""
    adjacent = players.holding(dependence.blanket(target, players.features)[0])[reachable]
    inside, outside = np.flatnonzero(reachable).tolist(), np.flatnonzero(~reachable).tolist()
    if adjacent.all():
        return Orderings([Uniform(range(len(players)))], inert=frozenset(outside))
    counted = Players([players.labels[i] for i in inside], [players.members[i] for i in inside])
    connected = connection(dependence, target, counted)

    def rule(states: Mask) -> Moves:
        moves = moves_where(states, np.ones_like(states))
        cost = (connected(states) & ~adjacent)[moves.source, moves.player]
        return moves._replace(cost=cost.astype(int))

    # With everything measured, only adjacent players need add anything. Otherwise others may.
    lattices = (Lattice.count(inside, rule, max_cost=extra) for extra in count())
    lattice = next(filter(None, lattices))
    adding, states = adjacent.copy(), np.zeros(1, int)
    for level in lattice.levels:
        made = np.isin(level.source, states)  # the moves that some ordering makes
        source, player, states = level.source[made], level.player[made], level.destination[made]
        adding[player[connected(level.states)[source, player]]] = True
    silent = {i for i, adds in zip(inside, adding, strict=True) if not adds}
    return Orderings([lattice, Uniform(outside)], frozenset(silent), frozenset(outside))
