"""Which variables tell something about a target, given others: by tests on a table."""

from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from ppshap.errors import listing
from ppshap.graphs.separation import Mask

MAX_LEVELS = 100
_FEW_VALUES = 8  # numbers with no more distinct values than this count as categories
_FULL_SEARCH = 11  # in larger blankets, separating sets keep or drop at most three members


class Tested:
    """Dependence as a table shows it, at level ``alpha`` shared among its columns."""

    max_subsets = 2**9

    def __init__(self, table: pd.DataFrame, alpha: float) -> None:
        if not 0 < alpha < 1:
            raise ValueError(f"alpha must be between 0 and 1, not {alpha!r}.")
        _check(table)
        self.variables = list(table.columns)
        self._level = alpha / len(self.variables)
        discrete = all(map(_is_discrete, (table[name] for name in table)))
        self._p_value = cache((_Counts if discrete else _Regression)(table).p_value)

    def _dependent(self, target: str, name: str, given: Collection[str]) -> bool:
        return self._p_value(target, name, frozenset(given) - {name})[0] < self._level

    def connected(self, target: str, among: Sequence[str], given: Mask) -> Mask:
        sets = [[name for name, marked in zip(among, row, strict=True) if marked] for row in given]
        answers = [[self._dependent(target, name, s) for name in among] for s in sets]
        return np.array(answers, bool).reshape(given.shape)

    def blanket(self, target: str, measured: Collection[str]) -> tuple[set[str], set[str]]:
        """Grow, then shrink to the members that matter given all the rest (Algorithm 4).

        A member is adjacent only if no set of other members separates it (Algorithms 2 and 5).
        """
        members: list[str] = []

        def evidence(name: str) -> tuple[float, float]:
            return self._p_value(target, name, frozenset(members) - {name})

        while others := [name for name in measured if name not in members]:
            if not self._dependent(target, best := min(others, key=evidence), members):
                break
            members.append(best)
        while members and not self._dependent(target, worst := max(members, key=evidence), members):
            members.remove(worst)
        adjacent = {
            name
            for name in members
            if all(self._dependent(target, name, s) for s in _subsets(members))
        }
        return adjacent, set(members) - adjacent


def _subsets(members: Sequence[str]) -> Iterator[tuple[str, ...]]:
    for size in range(len(members) + 1):
        if len(members) <= _FULL_SEARCH or min(size, len(members) - 1 - size) <= 3:
            yield from combinations(members, size)


def _is_discrete(column: pd.Series) -> bool:
    return column.dtype.kind not in "iuf" or column.nunique() <= _FEW_VALUES


def _check(table: pd.DataFrame) -> None:
    if len(table) < 20:
        raise ValueError(f"The table has {len(table)} rows; testing needs at least 20.")
    for name, column in table.items():
        if _is_discrete(column) and column.nunique() > MAX_LEVELS:
            raise ValueError(
                f"{name!r} is not numeric, and has {column.nunique()} categories; "
                f"the limit is {MAX_LEVELS}. Convert it to numbers or drop it."
            )


class _Counts:
    """The G-test within each stratum, for tables that are all categories."""

    def __init__(self, table: pd.DataFrame) -> None:
        self._codes = {name: pd.factorize(column)[0] for name, column in table.items()}

    def p_value(self, target: str, name: str, given: frozenset[str]) -> tuple[float, float]:
        """Return the p-value, and a tie-breaker for those that round to zero."""
        x, y = self._codes[name], self._codes[target]
        strata = np.zeros_like(x)
        for other in given:
            strata = pd.factorize(strata * MAX_LEVELS + self._codes[other])[0]
        shape = strata.max() + 1, x.max() + 1, y.max() + 1
        cells = np.ravel_multi_index((strata, x, y), shape)
        counts = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
        by_x, by_y = counts.sum(2, keepdims=True), counts.sum(1, keepdims=True)
        expected = by_x * by_y / by_x.sum(1, keepdims=True)
        # The G statistic is not thrown by one count in a cell that expects almost none.
        statistic = 2 * special.rel_entr(counts, expected).sum()
        freedom = (((by_x > 0).sum(1) - 1) * ((by_y > 0).sum(2) - 1)).sum()
        return (special.chdtrc(freedom, max(statistic, 0)) if freedom else 1.0), -statistic


class _Regression:
    """Whether a column improves an additive regression of the target, as a line or as a curve."""

    def __init__(self, table: pd.DataFrame) -> None:
        bases = {name: _basis(column) for name, column in table.items()}
        ends = np.cumsum([basis.shape[1] for basis in bases.values()])
        self._curve = {
            name: list(range(end - basis.shape[1], end))
            for (name, basis), end in zip(bases.items(), ends, strict=True)
        }
        self._line = {n: c if _is_discrete(table[n]) else c[:1] for n, c in self._curve.items()}
        design = np.hstack(list(bases.values()))
        self._gram, self._rows = design.T @ design, len(table)
        self._residuals = cache(self._unexplained)

    def _unexplained(self, target: str, columns: frozenset[int]) -> tuple[NDArray[Any], int]:
        """Return the target's residual scatter on ``columns``, and how many of them count."""
        x, y = sorted(columns), self._line[target]
        scales, axes = np.linalg.eigh(self._gram[np.ix_(x, x)])
        kept = scales > 1e-12
        explained = axes[:, kept].T @ self._gram[np.ix_(x, y)] / np.sqrt(scales[kept, None])
        return self._gram[np.ix_(y, y)] - explained.T @ explained, int(kept.sum())

    def p_value(self, target: str, name: str, given: frozenset[str]) -> tuple[float, float]:
        """Return the p-value, and a tie-breaker for those that round to zero."""
        known = frozenset(column for other in given for column in self._curve[other])
        before, rank = self._residuals(target, known)
        scales, axes = np.linalg.eigh(before)
        whiten = axes[:, scales > 1e-12] / np.sqrt(scales[scales > 1e-12])
        outputs, results = whiten.shape[1], [(1.0, 0.0)]
        for added in (self._line[name], self._curve[name]):
            after, new_rank = self._residuals(target, known.union(added))
            spare = self._rows - 1 - new_rank
            if spare < 5:
                raise ValueError(
                    f"{self._rows} rows are too few to test {name!r} given {listing(given)}."
                )
            if (inputs := new_rank - rank) and outputs:
                # Pillai's trace, which is the F-test when the target is one number.
                trace, least = np.trace(whiten.T @ (before - after) @ whiten), min(inputs, outputs)
                shape = inputs * outputs / 2, least * (spare - outputs + least) / 2
                p = special.betaincc(*shape, np.clip(trace / least, 0, 1))
                results.append((2 * p, -trace))
        return min(results)


def _basis(column: pd.Series) -> NDArray[np.float64]:
    """Return orthonormal, centred functions of a column; the first is linear if it is numeric."""
    if _is_discrete(column):
        codes = pd.factorize(column)[0]
        functions = np.eye(codes.max() + 1)[codes, 1:]
    else:
        x = column.to_numpy(np.float64)
        x = (x - x.mean()) / x.std()
        knots = np.quantile(x, [0.02, 0.25, 0.5, 0.75, 0.98])
        # A natural cubic spline, which is straight in the tails.
        cubes = (x[:, None] - knots).clip(min=0) ** 3
        spans = knots[-1] - knots[:-1]
        bends = (cubes[:, :-1] - cubes[:, -1:]) / np.where(spans > 0, spans, 1)
        functions = np.column_stack([x, bends[:, :-1] - bends[:, -1:]])
    orthonormal, triangle = np.linalg.qr(functions - functions.mean(0))
    return orthonormal[:, abs(triangle.diagonal()) > 1e-9]
