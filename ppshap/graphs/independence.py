"""Tests of conditional independence. Each returns a p-value, and a tie-breaker for zeros."""

from functools import cache
from itertools import combinations, compress, count, islice

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from ppshap.errors import listing

MAX_LEVELS = 100
_FEW_VALUES = 8  # numbers with no more distinct values than this count as categories
_SHUFFLES, _WORTH_SHUFFLING = 6, 0.05  # shuffling only raises a p-value, so a larger one needs none
_HEAVY_TAILS = 9  # the kurtosis of an exponential, above which ranks are tested too
_TINY = 1e-300  # keeps 0 / 0 at 0
_SKEWED = 0.98  # the correlation with its normal scores below which a column needs those too
_MIN_FREEDOM = 5  # residual degrees of freedom, for an F-test to be trusted
_ROWS_PER_TERM = 4  # with fewer, the additive fit would absorb interactions
_PAIR_Z, _MAX_PAIRS = 5, 10  # a z-score that chance hardly reaches among all pairs; the most kept
_NULL_EIGENVALUE, _NULL_NORM, _NULL_LOADING = 1e-12, 1e-9, 1e-4  # each is zero but for rounding

Array = NDArray[np.float64]
_Bases = dict[str, Array]  # functions of each column, ``(rows, functions)``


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
        if not freedom or special.chdtrc(freedom, statistic) > _WORTH_SHUFFLING:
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


def _g_statistic(strata: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[float, int]:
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
        curves = {name: basis for name, basis in self._curves.items() if name != target}
        lines = {name: self._lines[name] for name in curves}
        versions = [self._lines[target]]
        kurtosis = len(self._table) * (versions[0] ** 4).sum()
        # A few huge values fool the F-test, and ranks bend straight lines, so both must agree.
        if not is_discrete(self._table[target]) and kurtosis > _HEAVY_TAILS:
            versions.append(_orthonormal(_normal_scores(self._table[target])[:, None]))
        return [_Design(y, curves, lines) for y in versions]


class _Design:
    """One target, with the terms that each other column adds to its regression."""

    def __init__(self, y: Array, curves: _Bases, lines: _Bases) -> None:
        self.pairs = _interacting_pairs(y, curves, lines)
        terms = {frozenset([name]): basis for name, basis in curves.items()}
        for a, b in self.pairs:
            products = lines[a][:, :, None] * lines[b][:, None]
            terms[frozenset([a, b])] = _orthonormal(products.reshape(len(y), -1))
        columns = count()
        self._terms = {k: list(islice(columns, basis.shape[1])) for k, basis in terms.items()}
        self._line = {n: self._terms[frozenset([n])][: x.shape[1]] for n, x in lines.items()}
        design = np.hstack(list(terms.values()))
        self._gram, self._cross, self._scatter = design.T @ design, design.T @ y, y.T @ y
        self._rows, self._residuals = len(y), cache(self._unexplained)

    def _columns(self, names: frozenset[str]) -> frozenset[int]:
        return frozenset(c for needs, term in self._terms.items() if needs <= names for c in term)

    def _unexplained(self, columns: frozenset[int]) -> tuple[Array, int]:
        """Return the target's residual scatter on ``columns``, and how many of them count."""
        x = sorted(columns)
        scales, axes = np.linalg.eigh(self._gram[np.ix_(x, x)])
        kept = scales > _NULL_EIGENVALUE
        explained = axes[:, kept].T @ self._cross[x] / np.sqrt(scales[kept, None])
        return self._scatter - explained.T @ explained, int(kept.sum())

    def p_value(self, name: str, given: frozenset[str]) -> tuple[float, float]:
        before, rank = self._residuals(known := self._columns(given))
        scales, axes = np.linalg.eigh(before)
        kept = scales > _NULL_EIGENVALUE
        whiten = axes[:, kept] / np.sqrt(scales[kept])
        outputs, results = whiten.shape[1], [(1.0, 0.0)]
        for columns in (known.union(self._line[name]), self._columns(given | {name})):
            after, new_rank = self._residuals(columns)
            if (spare := self._rows - 1 - new_rank) < _MIN_FREEDOM:
                test = f"{name!r} given {listing(given)}"
                raise ValueError(f"{self._rows} rows are too few to test {test}.")
            if (inputs := new_rank - rank) and outputs:
                # Pillai's trace, which is the F-test when the target is one number.
                trace, least = np.trace(whiten.T @ (before - after) @ whiten), min(inputs, outputs)
                shape = inputs * outputs / 2, least * (spare - outputs + least) / 2
                results.append((2 * special.betaincc(*shape, np.clip(trace / least, 0, 1)), -trace))
        return min(results)


def _interacting_pairs(y: Array, curves: _Bases, lines: _Bases) -> list[tuple[str, str]]:
    """Return the pairs whose product explains what the additive terms leave."""
    design, x = np.hstack(list(curves.values())), np.hstack(list(lines.values()))
    if design.shape[1] < len(y) / _ROWS_PER_TERM:
        y = y - design @ np.linalg.lstsq(design.T @ design, design.T @ y, rcond=_NULL_EIGENVALUE)[0]
    z = np.zeros((x.shape[1],) * 2)
    for residual in y.T:
        weighted = x * residual[:, None]
        z = np.maximum(z, abs(weighted.T @ x) / np.sqrt((weighted**2).T @ x**2 + _TINY))
    owners = [name for name, line in lines.items() for _ in line.T]
    found = sorted(
        (-z[i, j], owners[i], owners[j])
        for i, j in combinations(range(len(owners)), 2)
        if z[i, j] > _PAIR_Z and owners[i] != owners[j]
    )
    return list(dict.fromkeys((a, b) for _, a, b in found))[:_MAX_PAIRS]


def _check_not_collinear(lines: _Bases) -> None:
    names, x = list(lines), np.hstack(list(lines.values()))
    scales, axes = np.linalg.eigh(x.T @ x)
    if len(x) > len(names) + 1 and scales[0] < _NULL_EIGENVALUE:
        collinear = compress(names, abs(axes[:, 0]) > _NULL_LOADING)
        raise ValueError(
            f"The columns {listing(collinear)} determine each other, so no test can tell which of "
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
    skewed = [z] if np.corrcoef(x, z)[0, 1] < _SKEWED else []
    return _orthonormal(np.column_stack([x, *skewed, bends[:, :-1] - bends[:, -1:]]))


def _orthonormal(functions: Array) -> Array:
    orthonormal, triangle = np.linalg.qr(functions - functions.mean(0))
    return orthonormal[:, abs(triangle.diagonal()) > _NULL_NORM]
