"""Which variables tell something about a target, given others: by tests on a table."""

from collections.abc import Collection, Sequence
from functools import cache
from itertools import combinations, compress

import numpy as np
import pandas as pd

from ppshap.errors import check_complete, check_limit, check_unique
from ppshap.graphs.independence import MAX_LEVELS, Counts, Regression, is_discrete
from ppshap.graphs.separation import Mask

_FULL_SEARCH = 11  # members of a blanket, up to which every subset is tried as a separating set
_MAX_VARIED = 3  # in larger blankets, separating sets keep or drop at most this many members
_MIN_ROWS = 20  # with fewer, the tests' approximations mean nothing
MAX_COLUMNS, MAX_MEMBERS = 2000, 30


class Tested:
    """Dependence as a table shows it, at level ``alpha`` shared among its columns."""

    max_subsets = 2**9
    has_latents = False

    def __init__(self, table: pd.DataFrame, alpha: float) -> None:
        check_unique(table.columns, "The table")
        check_complete(table, "row")
        if not 0 < alpha < 1:
            raise ValueError(f"alpha must be between 0 and 1, not {alpha!r}.")
        if len(table) < _MIN_ROWS:
            raise ValueError(f"The table has {len(table)} rows; tests need at least {_MIN_ROWS}.")
        check_limit("The table", table.shape[1], "columns", MAX_COLUMNS)
        for name in (discrete := [name for name in table if is_discrete(table[name])]):
            remedy = "Convert it to numbers or drop it."
            check_limit(repr(name), table[name].nunique(), "categories", MAX_LEVELS, remedy)
        self.variables = list(table.columns)
        self._level = alpha / len(self.variables)
        self._test = Counts(table) if discrete == self.variables else Regression(table)
        self._p_value = cache(self._test.p_value)

    def _dependent(self, target: str, name: str, given: Collection[str]) -> bool:
        return self._p_value(target, name, frozenset(given) - {name})[0] < self._level

    def connected(self, target: str, among: Sequence[str], given: Mask) -> Mask:
        sets = [list(compress(among, row)) for row in given]
        answers = [[self._dependent(target, name, s) for name in among] for s in sets]
        return np.array(answers, bool).reshape(given.shape)

    def blanket(self, target: str, measured: Collection[str]) -> tuple[set[str], set[str]]:
        """Grow, then shrink to the members that matter given all the rest (Algorithm 4).

        A member is adjacent only if no set of other members separates it (Algorithms 2 and 5).
        """
        # Neither of an interacting pair may show alone, so they start as members.
        pairs = [pair for pair in self._test.partners(target) if set(pair) <= set(measured)]
        members = list(dict.fromkeys(name for pair in pairs for name in pair))

        def evidence(name: str) -> tuple[float, float]:
            return self._p_value(target, name, frozenset(members) - {name})

        while others := [name for name in measured if name not in members]:
            if not self._dependent(target, best := min(others, key=evidence), members):
                break
            members.append(best)
            if len(members) > MAX_MEMBERS:
                raise ValueError(
                    f"More than {MAX_MEMBERS} columns bear on {target!r}, which is the limit for "
                    "telling spouses from the rest by tests. Pass fewer columns, or a graph."
                )
        while members and not self._dependent(target, worst := max(members, key=evidence), members):
            members.remove(worst)
        count = len(members)
        varied = count if count <= _FULL_SEARCH else _MAX_VARIED
        sizes = [size for size in range(count + 1) if min(size, count - 1 - size) <= varied]
        separators = [subset for size in sizes for subset in combinations(members, size)]
        adjacent = {m for m in members if all(self._dependent(target, m, s) for s in separators)}
        return adjacent, set(members) - adjacent
