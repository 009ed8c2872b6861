"""The score for ``mechanisms="auto"``: BGe, plus what curves and other noise clearly gain.

Where they gain nothing it is BGe itself, so equivalent linear-Gaussian graphs still tie. A family
with a node that is not Gaussian is also tried on normal scores, so that mere skew directs no edge.
"""

import math
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import compress, permutations

import numpy as np
from scipy import special

from ppshap.belief.basis import Basis, Pool, all_curves, hinges
from ppshap.belief.counts import count_gain
from ppshap.belief.density import (
    gaussian_log_likelihood,
    has_spike,
    kernel_log_likelihood,
    rounding_step,
)
from ppshap.belief.discrete import TableScore
from ppshap.belief.gaussian import GaussianScore, linear_columns
from ppshap.belief.regressions import Fit, curved_fits, residuals, varying_fits
from ppshap.belief.score import Score, members

_DOUBT = 3.0  # the log odds against each departure from a linear-Gaussian mechanism


class FlexibleScore(Score):
    directs = True

    def __init__(self, gaussian: GaussianScore, tables: TableScore) -> None:
        super().__init__(sample := gaussian.sample)
        self._gaussian, self._tables, self._rows = gaussian, tables, len(sample)
        self.affordable = 2_000_000 // (self._rows + 500)
        self._cost = math.log(self._rows) / 2 + _DOUBT  # of one curve
        self._discrete = [column.is_discrete for column in sample.columns.values()]
        self._linear = [_standardised(linear_columns(sample, node).T) for node in self.nodes]
        self._bases = [Basis.of(own) for own in self._linear]
        self._steps = [rounding_step(own[0]) for own in self._linear]
        self._spiked = [
            not discrete and has_spike(own[0])
            for discrete, own in zip(self._discrete, self._linear, strict=True)
        ]
        self._skew = [
            0.0 if discrete else self._bonus(node, 0, self._linear)
            for node, discrete in enumerate(self._discrete)
        ]

    def finds_departure(self, families: Iterable[tuple[int, int]]) -> bool:
        """Say whether a node, a pair or one of ``families`` is clearly not linear-Gaussian."""
        pairs = [(node, 1 << parent) for node, parent in permutations(range(len(self.nodes)), 2)]
        tests = dict.fromkeys([*pairs, *families])
        level = math.log(len(tests) + len(self.nodes))
        if any(self._discrete) or max(self._skew) > level:
            return True
        return any(self._bonus(node, own, self._linear) > level for node, own in tests)

    def resolution(self, a: int, b: int) -> float:
        if self._spiked[a] or self._spiked[b]:  # a spike has no density to compare
            return math.inf
        # Where neither direction's mechanism is quite right, the wrong one can lead by this much.
        return 0.015 * self._rows + 0.3 * self._rows**0.5 + _DOUBT

    def __call__(self, node: int, parents: Sequence[int]) -> np.ndarray:
        if self._discrete[node]:
            return np.array([self._class_gain(node, own) for own in parents])
        gains = self._gains(node, parents, self._gaussian, self._linear)
        skewed = self.mask(compress(self.nodes, self._skew))
        if some := [i for i, own in enumerate(parents) if (own | 1 << node) & skewed]:
            on_scores = self._gains(node, [parents[i] for i in some], *self._normal_scores)
            gains[some] = np.maximum(gains[some], on_scores)
        if self.sample.columns[self.nodes[node]].kind == "count":
            gains = np.maximum(gains, [self._count_gain(node, own) for own in parents])
        return gains

    @cached_property
    def _normal_scores(self) -> tuple[GaussianScore, list[np.ndarray]]:
        linear = [
            _mean_scores(own[0])[None] if skew else own
            for skew, own in zip(self._skew, self._linear, strict=True)
        ]
        blocks = {node: own.T for node, own in zip(self.nodes, linear, strict=True)}
        with suppress(ValueError):
            return GaussianScore(self.sample, blocks), linear
        # Columns with the same ranks are no fault of the data's, so they are kept apart a little.
        rng = np.random.default_rng(0)
        blocks = {node: own + 1e-4 * rng.normal(size=own.shape) for node, own in blocks.items()}
        return GaussianScore(self.sample, blocks), linear

    def _gains(
        self, node: int, sets: Sequence[int], score: Score, columns: list[np.ndarray]
    ) -> np.ndarray:
        """Return how much better each set of parents is than none, on one scale."""
        bonuses = [self._bonus(node, own, columns) for own in (0, *sets)]
        scores = score(node, [0, *sets]) + bonuses
        return scores[1:] - scores[0]

    def _inputs(self, parents: int, linear: list[np.ndarray]) -> tuple[np.ndarray, list[Basis]]:
        own = members(parents)
        return np.vstack([linear[0][:0], *(linear[p] for p in own)]), [self._bases[p] for p in own]

    def _bonus(self, node: int, parents: int, columns: list[np.ndarray]) -> float:
        """Return the gain in log evidence over a linear-Gaussian mechanism, if there is one."""
        y, (linear, bases) = columns[node][0], self._inputs(parents, columns)
        step = self._steps[node] if columns is self._linear else 0.0
        fits = [straight := Fit(residuals(linear, y), step, 0.0)]
        if bases:
            pool = Pool(linear, all_curves(bases) + [hinges(y - straight.left)] * (len(bases) > 1))
            fits += curved_fits(y, straight, pool, self._cost)
            if not self._spiked[node]:  # the spread could close in on the spike without bound
                fits += varying_fits(y, fits[-1], pool, self._cost)
        best = max(gaussian_log_likelihood(left, own) - cost for left, own, cost in fits)
        if step or not self._steps[node]:  # ties among normal scores have no one step
            shaped = max(kernel_log_likelihood(left, own) - cost for left, own, cost in fits)
            best = max(best, shaped - _DOUBT)
        return best - gaussian_log_likelihood(straight.left, step)

    def _count_gain(self, node: int, parents: int) -> float:
        if not parents:
            return 0.0
        linear, y = self._inputs(parents, self._linear)[0], self.sample.values[self.nodes[node]]
        return count_gain(y.double().numpy(), linear) - len(linear) * (self._cost - _DOUBT)

    def _class_gain(self, node: int, parents: int) -> float:
        """Use BDeu on discrete parents, and else a logistic regression with its BIC."""
        if all(self._discrete[parent] for parent in members(parents)):
            return float(self._tables(node, [parents, 0]) @ [1, -1])
        from sklearn.linear_model import LogisticRegression

        name = self.nodes[node]
        codes = self.sample.columns[name].codes(self.sample.values[name]).numpy()
        counts, (linear, bases) = np.bincount(codes), self._inputs(parents, self._linear)
        commonest = _standardised(1.0 * (codes == counts.argsort()[1:][-3:, None]))
        design = _standardised(Pool(linear, all_curves(bases)).design(commonest, self._cost)).T
        with warnings.catch_warnings(action="ignore"):  # that it stopped short of a perfect fit
            fitted = LogisticRegression(C=100, max_iter=50).fit(design, codes)
        chances = fitted.predict_proba(design)[np.arange(self._rows), codes]
        gain = np.log(chances).sum() - counts @ np.log(counts / self._rows)
        cost = design.shape[1] * self._cost - len(linear) * _DOUBT
        return gain - (len(counts) - 1) * cost


def _standardised(rows: np.ndarray) -> np.ndarray:
    return (rows - rows.mean(1, keepdims=True)) / rows.std(1, keepdims=True)


def _mean_scores(values: np.ndarray) -> np.ndarray:
    """Return normal scores. Rows that tie share the mean of theirs."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    grid = special.ndtri((np.arange(len(values)) + 0.5) / len(values))
    return (np.add.reduceat(grid, counts.cumsum() - counts) / counts)[which]
