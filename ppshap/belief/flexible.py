"""The score for ``mechanisms="auto"``: BGe, plus what curves and other noise clearly gain.

Where they gain nothing it is BGe itself, so equivalent linear-Gaussian graphs still tie. A family
with a node that is not Gaussian is also tried on normal scores, so that mere skew directs no edge.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import compress, permutations

import numpy as np

from ppshap.belief.basis import Basis, all_curves, mean_scores, standardised
from ppshap.belief.counts import count_gain
from ppshap.belief.density import rounding_step
from ppshap.belief.discrete import TableScore
from ppshap.belief.gaussian import GaussianScore, linear_columns
from ppshap.belief.regressions import DOUBT, Inputs, bonus, class_gain
from ppshap.belief.score import Score, members
from ppshap.belief.spikes import spike_codes, two_part_gain

_WORK, _OVERHEAD = 2_000_000, 500  # in rows: a few seconds' regressions, and each one's fixed cost
_MISFIT, _MISFIT_NOISE = 0.015, 0.3  # in log likelihood, for each row and each root of the rows
_JITTER = 1e-4  # just enough for columns not to determine each other


class FlexibleScore(Score):
    directs = True

    def __init__(self, gaussian: GaussianScore, tables: TableScore) -> None:
        super().__init__(sample := gaussian.sample)
        self._gaussian, self._tables, self._rows = gaussian, tables, len(sample)
        self.affordable = _WORK // (self._rows + _OVERHEAD)
        self._known: list[dict[int, float]] = [{} for _ in self.nodes]
        self._discrete = [column.is_discrete for column in sample.columns.values()]
        self._linear = [standardised(linear_columns(sample, node).T) for node in self.nodes]
        self._bases = [Basis.of(columns) for columns in self._linear]
        self._steps = [rounding_step(columns[0]) for columns in self._linear]
        numbers = {i: x[0] for i, x in enumerate(self._linear) if not self._discrete[i]}
        self._spikes = {i: codes for i, x in numbers.items() if (codes := spike_codes(x)).any()}
        self._skew = [0.0] * len(self.nodes)
        for node in numbers:
            self._skew[node] = self._bonus(node, 0, self._linear)

    def finds_departure(self, families: Iterable[tuple[int, int]]) -> bool:
        """Say whether a node, a pair or one of ``families`` is clearly not linear-Gaussian."""
        pairs = [(node, 1 << parent) for node, parent in permutations(range(len(self.nodes)), 2)]
        tests = dict.fromkeys([*pairs, *families])
        level = math.log(len(tests) + len(self.nodes))
        if any(self._discrete) or max(self._skew) > level:
            return True
        return any(self._bonus(node, mask, self._linear) > level for node, mask in tests)

    def resolution(self, a: int, b: int) -> float:
        if a in self._spikes or b in self._spikes:  # a spike has no density to compare
            return math.inf
        # Where neither direction's mechanism is quite right, the wrong one can lead by this much.
        return _MISFIT * self._rows + _MISFIT_NOISE * self._rows**0.5 + DOUBT

    def __call__(self, node: int, parents: Sequence[int]) -> np.ndarray:
        known = self._known[node]
        if new := [mask for mask in dict.fromkeys(parents) if mask not in known]:
            known.update(zip(new, self._best_gains(node, new), strict=True))
        return np.array([known[mask] for mask in parents])

    def _best_gains(self, node: int, parents: Sequence[int]) -> np.ndarray:
        if self._discrete[node]:
            return np.array([self._class_gain(node, mask) for mask in parents])
        gains = self._gains(node, parents, self._gaussian, self._linear)
        skewed = self.mask(compress(self.nodes, self._skew))
        if some := [i for i, mask in enumerate(parents) if (mask | 1 << node) & skewed]:
            on_scores = self._gains(node, [parents[i] for i in some], *self._normal_scores)
            gains[some] = np.maximum(gains[some], on_scores)
        if self.sample.columns[self.nodes[node]].kind == "count":
            gains = np.maximum(gains, [self._count_gain(node, mask) for mask in parents])
        if node in self._spikes:
            y, codes = self._linear[node][0], self._spikes[node]
            inputs = (self._inputs(mask, self._linear) for mask in parents)
            gains = np.maximum(gains, list(map(partial(two_part_gain, y, codes), inputs)))
        return gains

    @cached_property
    def _normal_scores(self) -> tuple[GaussianScore, list[np.ndarray]]:
        pairs = zip(self._skew, self._linear, strict=True)
        linear = [mean_scores(columns[0])[None] if skew else columns for skew, columns in pairs]
        blocks = [columns.T for columns in linear]
        with suppress(ValueError):
            return GaussianScore(self.sample, blocks), linear
        # Columns with the same ranks are no fault of the data's, so they are kept apart a little.
        rng = np.random.default_rng(0)
        blocks = [block + _JITTER * rng.normal(size=block.shape) for block in blocks]
        return GaussianScore(self.sample, blocks), linear

    def _gains(
        self, node: int, sets: Sequence[int], score: Score, columns: list[np.ndarray]
    ) -> np.ndarray:
        """Return how much better each set of parents is than none, on one scale."""
        bonuses = [self._bonus(node, mask, columns) for mask in (0, *sets)]
        scores = score(node, [0, *sets]) + bonuses
        return scores[1:] - scores[0]

    def _inputs(self, parents: int, columns: list[np.ndarray]) -> Inputs:
        nodes = members(parents)
        linear = np.vstack([columns[0][:0], *(columns[parent] for parent in nodes)])
        return Inputs(linear, all_curves([self._bases[parent] for parent in nodes]), len(nodes))

    def _bonus(self, node: int, parents: int, columns: list[np.ndarray]) -> float:
        step = self._steps[node] if columns is self._linear else 0.0
        shaped = step == self._steps[node]  # ties among normal scores have no one step
        varying = node not in self._spikes  # a spread could close in on a spike without bound
        return bonus(columns[node][0], self._inputs(parents, columns), step, shaped, varying)

    def _count_gain(self, node: int, parents: int) -> float:
        if not parents:
            return 0.0
        inputs, y = self._inputs(parents, self._linear), self.sample.values[self.nodes[node]]
        return count_gain(y.double().numpy(), inputs.linear) - inputs.linear_cost

    def _class_gain(self, node: int, parents: int) -> float:
        if all(self._discrete[parent] for parent in members(parents)):
            return float(self._tables(node, [parents, 0]) @ [1, -1])
        name = self.nodes[node]
        codes = self.sample.columns[name].codes(self.sample.values[name]).numpy()
        return class_gain(codes, self._inputs(parents, self._linear))
