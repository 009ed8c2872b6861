"""The BDeu score, with a prior worth one row, and the posterior that goes with it."""

import math
from collections.abc import Sequence
from itertools import compress

import numpy as np
import torch
from scipy.special import gammaln

from ppshap.belief.score import JointScore, members
from ppshap.errors import check_limit, listing
from ppshap.fitting.learners import class_family
from ppshap.fitting.sample import Sample
from ppshap.models.mechanisms import Equation, Learned, Lookup
from ppshap.smc import IMPOSSIBLE

MAX_CELLS = 2**18
_CHEAP_ROWS = 1000  # beyond this, the time to score a table grows with the rows
_SPARSE = 0.1  # with fewer rows for each cell, sorting is quicker than counting every cell
_MIN_LOGIT = -30  # so that no class is impossible


class TableScore(JointScore):
    """Scores the nodes that have classes. A table past the limit is impossible."""

    def __init__(self, sample: Sample) -> None:
        super().__init__(sample)
        discrete = {i: c for i, c in enumerate(sample.columns.values()) if c.is_discrete}
        self._sizes = {i: len(column.classes) for i, column in discrete.items()}
        self._codes = {i: c.codes(sample.values[c.name]).numpy() for i, c in discrete.items()}
        self.affordable = int(self.affordable * min(1, _CHEAP_ROWS / len(sample)))

    def __call__(self, node: int, parents: Sequence[int]) -> np.ndarray:
        small = np.array([self._cells([node, *members(mask)]) <= MAX_CELLS for mask in parents])
        scores = np.full(len(parents), IMPOSSIBLE)
        scores[small] = super().__call__(node, list(compress(parents, small)))
        return scores

    def _cells(self, nodes: Sequence[int]) -> int:
        return math.prod(self._sizes[node] for node in nodes)

    def _cell(self, nodes: Sequence[int]) -> np.ndarray:
        cell = self._codes[nodes[0]]
        for node in nodes[1:]:
            cell = cell * self._sizes[node] + self._codes[node]
        return cell

    def _evidence(self, sets: list[list[int]]) -> list[float]:
        evidence, orders = [], math.lgamma(len(self.sample) + 1)
        for nodes in sets:
            cell, prior = self._cell(nodes), 1 / self._cells(nodes)
            sparse = prior * len(cell) < _SPARSE
            counts = np.unique(cell, return_counts=True)[1] if sparse else np.bincount(cell)
            counts = counts[counts > 0]
            evidence.append((gammaln(counts + prior) - math.lgamma(prior)).sum() - orders)
        return evidence

    def check_size(self, node: str, parents: Sequence[str]) -> None:
        cells = self._cells([self.position[name] for name in (*parents, node)])
        table = f"The table of {node!r} given {listing(parents)}"
        check_limit(table, cells, "cells", MAX_CELLS, "Merge categories, or remove an edge.")

    def tables(
        self, node: str, parents: Sequence[str], count: int, rng: np.random.Generator | None
    ) -> list[Learned]:
        """Return draws of a node's table; without ``rng``, its posterior mean."""
        self.check_size(node, parents)
        nodes, columns = [self.position[name] for name in (*parents, node)], self.sample.columns
        cells = self._cells(nodes)
        counts = np.bincount(self._cell(nodes), minlength=cells) + 1 / cells
        weights = np.tile(counts.reshape(-1, self._sizes[nodes[-1]]), (count, 1, 1))
        logits = np.log(weights)
        if rng:  # Gamma draws, as logarithms, since those of empty cells underflow
            logits = np.log(rng.gamma(weights + 1)) - rng.exponential(size=logits.shape) / weights
        tables = torch.from_numpy(logits).log_softmax(-1).clamp(min=_MIN_LOGIT)
        given, family = [columns[parent] for parent in parents], class_family(columns[node])
        return [Learned(Lookup(given, table), family, "table") for table in tables]

    def frequencies(self, node: str, count: int, rng: np.random.Generator | None) -> list[Equation]:
        """Return `tables` of a two-valued root as equations, whose linear effects are exact."""
        levels = tuple(self.sample.columns[node].classes.tolist())
        means = [float(table.distribution({}).mean) for table in self.tables(node, [], count, rng)]
        stds = [math.sqrt(abs((mean - levels[0]) * (levels[1] - mean))) for mean in means]
        return [Equation((), (), *pair, levels=levels) for pair in zip(means, stds, strict=True)]
