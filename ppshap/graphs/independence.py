"""Tests of conditional independence. Each returns a p-value, and a tie-breaker for zeros."""

from functools import cache
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from ppshap.errors import listing

MAX_LEVELS = 100
_FEW_VALUES = 8  # numbers with no more distinct values than this count as categories
_SHUFFLES = 6

Array = NDArray[np.float64]


def is_discrete(column: pd.Series) -> bool:
    return column.dtype.kind not in "iuf" or column.nunique() <= _FEW_VALUES


class Counts:
    """The G-test within each stratum, for tables that are all categories."""

    def __init__(self, table: pd.DataFrame) -> None:
        self._codes = {name: pd.factorize(column)[0] for name, column in table.items()}

    def p_value(self, target: str, name: str, given: frozenset[str]) -> tuple[float, float]:
        x, y = self._codes[name], self._codes[target]
        strata = np.zeros_like(x)
        for other in given:
            strata = pd.factorize(strata * MAX_LEVELS + self._codes[other])[0]
        statistic, freedom = _g_statistic(strata, x, y)
        if not freedom or special.chdtrc(freedom, statistic) > 0.05:
            return 1.0, -statistic
        # In sparse strata the statistic runs high. Shuffling within them shows by how much.
        rng, order = np.random.default_rng(0), np.argsort(strata, kind="stable")
        shuffles = (np.argsort(strata + rng.random(len(x))) for _ in range(_SHUFFLES))
        usual = np.mean([_g_statistic(strata[order], x[s], y[order])[0] for s in shuffles])
        usual = np.maximum(freedom, usual)
        excess = (statistic - usual) / (usual / freedom * (1 + 1 / _SHUFFLES)) ** 0.5
        return special.chdtrc(freedom, max(freedom + excess, 0)), -statistic

    def partners(self, target: str) -> list[tuple[str, str]]:
        return []


def _g_statistic(strata: NDArray[Any], x: NDArray[Any], y: NDArray[Any]) -> tuple[float, int]:
    """Return G and its degrees of freedom. Unlike Pearson's, one rare cell cannot inflate it."""
    shape = strata.max() + 1, x.max() + 1, y.max() + 1
    cells = np.ravel_multi_index((strata, x, y), shape)
    counts = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
    by_x, by_y = counts.sum(2, keepdims=True), counts.sum(1, keepdims=True)
    statistic = 2 * special.rel_entr(counts, by_x * by_y / by_x.sum(1, keepdims=True)).sum()
    freedom = (((by_x > 0).sum(1) - 1) * ((by_y > 0).sum(2) - 1)).sum()
    return max(statistic, 0), int(freedom)


class Regression:
    """Whether a column improves a regression of the target: as a line, a curve or in products."""

    def __init__(self, table: pd.DataFrame) -> None:
        self._curves = {name: _basis(column) for name, column in table.items()}
        self._lines = {n: c if is_discrete(table[n]) else c[:, :1] for n, c in self._curves.items()}
        _check_not_collinear({n: c for n, c in self._lines.items() if not is_discrete(table[n])})
        self._table, self._designs = table, cache(self._design)

    def p_value(self, target: str, name: str, given: frozenset[str]) -> tuple[float, float]:
        return max(design.p_value(name, given) for design in self._designs(target))

    def partners(self, target: str) -> list[tuple[str, str]]:
        """Return the pairs whose product bears on ``target``."""
        return self._designs(target)[0].pairs

    def _design(self, target: str) -> list[_Design]:
        curves, lines = (
            {n: c for n, c in x.items() if n != target} for x in (self._curves, self._lines)
        )
        versions = [self._lines[target]]
        # A few huge values fool the F-test, and ranks bend straight lines, so both must agree.
        if not is_discrete(self._table[target]) and len(self._table) * (versions[0] ** 4).sum() > 9:
            versions.append(_orthonormal(_normal_scores(self._table[target])[:, None]))
        return [_Design(y, curves, lines) for y in versions]


class _Design:
    """One target, with the terms that each other column offers to explain it."""

    def __init__(self, y: Array, curves: dict[str, Array], lines: dict[str, Array]) -> None:
        self.pairs = _interacting_pairs(y, curves, lines)
        terms = {frozenset([name]): basis for name, basis in curves.items()}
        for a, b in self.pairs:
            products = lines[a][:, :, None] * lines[b][:, None]
            terms[frozenset([a, b])] = _orthonormal(products.reshape(len(y), -1))
        ends = np.cumsum([basis.shape[1] for basis in terms.values()])
        self._terms = {
            k: range(e - t.shape[1], e) for (k, t), e in zip(terms.items(), ends, strict=True)
        }
        self._line = {n: self._terms[frozenset([n])][: own.shape[1]] for n, own in lines.items()}
        design = np.hstack(list(terms.values()))
        self._gram, self._cross, self._own = design.T @ design, design.T @ y, y.T @ y
        self._rows, self._residuals = len(y), cache(self._unexplained)

    def _columns(self, names: frozenset[str]) -> frozenset[int]:
        return frozenset(c for needs, own in self._terms.items() if needs <= names for c in own)

    def _unexplained(self, columns: frozenset[int]) -> tuple[Array, int]:
        """Return the target's residual scatter on ``columns``, and how many of them count."""
        x = sorted(columns)
        scales, axes = np.linalg.eigh(self._gram[np.ix_(x, x)])
        kept = scales > 1e-12
        explained = axes[:, kept].T @ self._cross[x] / np.sqrt(scales[kept, None])
        return self._own - explained.T @ explained, int(kept.sum())

    def p_value(self, name: str, given: frozenset[str]) -> tuple[float, float]:
        before, rank = self._residuals(known := self._columns(given))
        scales, axes = np.linalg.eigh(before)
        whiten = axes[:, scales > 1e-12] / np.sqrt(scales[scales > 1e-12])
        outputs, results = whiten.shape[1], [(1.0, 0.0)]
        for columns in (known.union(self._line[name]), self._columns(given | {name})):
            after, new_rank = self._residuals(columns)
            if (spare := self._rows - 1 - new_rank) < 5:
                raise ValueError(
                    f"{self._rows} rows are too few to test {name!r} given {listing(given)}."
                )
            if (inputs := new_rank - rank) and outputs:
                # Pillai's trace, which is the F-test when the target is one number.
                trace, least = np.trace(whiten.T @ (before - after) @ whiten), min(inputs, outputs)
                shape = inputs * outputs / 2, least * (spare - outputs + least) / 2
                results.append((2 * special.betaincc(*shape, np.clip(trace / least, 0, 1)), -trace))
        return min(results)


def _interacting_pairs(
    y: Array, curves: dict[str, Array], lines: dict[str, Array]
) -> list[tuple[str, str]]:
    """Return the pairs, at most ten, whose product explains what the additive terms leave."""
    design, x = np.hstack(list(curves.values())), np.hstack(list(lines.values()))
    if design.shape[1] < len(y) / 4:
        y = y - design @ np.linalg.lstsq(design.T @ design, design.T @ y, rcond=1e-12)[0]
    z = np.zeros((x.shape[1],) * 2)
    for residual in y.T:
        weighted = x * residual[:, None]
        z = np.maximum(z, abs(weighted.T @ x) / np.sqrt((weighted**2).T @ x**2 + 1e-300))
    owners = [name for name, own in lines.items() for _ in own.T]
    found = sorted(
        (-z[i, j], owners[i], owners[j])
        for i, j in combinations(range(len(owners)), 2)
        if z[i, j] > 5 and owners[i] != owners[j]
    )
    return list(dict.fromkeys((a, b) for _, a, b in found))[:10]


def _check_not_collinear(lines: dict[str, Array]) -> None:
    names, x = list(lines), np.hstack(list(lines.values()))
    scales, axes = np.linalg.eigh(x.T @ x)
    if len(x) > len(names) + 1 and scales[0] < 1e-12:
        tied = [name for name, part in zip(names, axes[:, 0], strict=True) if abs(part) > 1e-4]
        raise ValueError(
            f"The columns {listing(tied)} determine each other, so no test can tell which of "
            "them matters. Drop one."
        )


def _normal_scores(column: pd.Series) -> Array:
    return special.ndtri(column.rank().to_numpy(np.float64) / (len(column) + 1))


def _basis(column: pd.Series) -> Array:
    """Return orthonormal, centred functions of a column; the first is linear if it is numeric."""
    if is_discrete(column):
        codes = pd.factorize(column)[0]
        return _orthonormal(np.eye(codes.max() + 1)[codes, 1:])
    x, z = column.to_numpy(np.float64), _normal_scores(column)
    x = x / abs(x).max()  # or its squares could leave float64's range
    x = (x - x.mean()) / x.std()
    # A natural cubic spline of the normal scores, which suits skewed columns too.
    cubes = (z[:, None] - np.linspace(-2, 2, 5)).clip(min=0) ** 3
    bends = (cubes[:, :-1] - cubes[:, -1:]) / np.arange(4, 0, -1)
    skewed = [z] if np.corrcoef(x, z)[0, 1] < 0.98 else []
    return _orthonormal(np.column_stack([x, *skewed, bends[:, :-1] - bends[:, -1:]]))


def _orthonormal(functions: Array) -> Array:
    orthonormal, triangle = np.linalg.qr(functions - functions.mean(0))
    return orthonormal[:, abs(triangle.diagonal()) > 1e-9]
