"""The BGe score (Kuipers, Moffa and Heckerman, 2014), and the posterior that goes with it.

The prior is the usual one on standardised columns: worth one row for the means, with two more
degrees of freedom than there are columns. A category counts as its indicator columns.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, special

from ppshap.belief.score import JointScore, positions_by
from ppshap.errors import check_limit, listing
from ppshap.fitting.sample import Sample
from ppshap.models.mechanisms import Equation

MAX_COLUMNS = 4000
_MEMORY = 2**24  # numbers in the matrices of one batch
_MIN_FREEDOM = 10  # with fewer rows to spare, a column's own noise cannot be measured
_ROUNDING, _DETERMINED = 1e-14, 1e-11  # variances: float64's floor, and one too near it for noise
_NOISE_ROWS = 5  # the prior's scatter is at most that of so many rows of noise


class GaussianScore(JointScore):
    """BGe, from the scatter matrix of the standardised columns.

    Args:
        blocks: Each node's columns, ``(rows, columns)``; by default its values or indicators.
    """

    def __init__(self, sample: Sample, blocks: Sequence[np.ndarray] | None = None) -> None:
        super().__init__(sample)
        width = sum(max((1, *column.output_shape)) for column in sample.columns.values())
        subject, remedy = "With a column for each category, the table", "Merge or drop some."
        check_limit(subject, width, "columns", MAX_COLUMNS, remedy)
        blocks = blocks or [linear_columns(sample, node) for node in self.nodes]
        owners = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
        self._columns = [np.flatnonzero(owners == i).tolist() for i in range(len(blocks))]
        data = np.hstack(blocks)
        self._rows, self._means, self._stds = len(data), data.mean(0), data.std(0, ddof=1)
        scores = (data - self._means) / self._stds
        scatter = scores.T @ scores
        self._prior = self._prior_scatter(scatter, owners)
        self._scatter = scatter + np.diag(self._prior)

    def _prior_scatter(self, scatter: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """Return 1/2 for each column, or less where that would drown its own noise.

        The prior acts as measurement error, which would invent edges around a tight mechanism.
        """
        if (freedom := self._rows - len(scatter)) < _MIN_FREEDOM:
            return np.full(len(scatter), 0.5)
        scales, axes = np.linalg.eigh(scatter)
        unexplained = 1 / (axes**2 / scales.clip(_ROUNDING * self._rows)).sum(1) / freedom
        if len(tied := np.unique(owners[unexplained < _DETERMINED])):
            raise ValueError(
                f"{listing(self.nodes[i] for i in tied)} determine each other in the data, so "
                "graphs on them cannot be compared. Remove one of these columns."
            )
        return np.minimum(0.5, _NOISE_ROWS * unexplained)

    def _evidence(self, sets: list[list[int]]) -> list[float]:
        columns = [[column for node in nodes for column in self._columns[node]] for nodes in sets]
        evidence, rows = np.empty(len(sets)), self._rows
        for group in positions_by(len, columns):
            index = np.array([columns[i] for i in group])
            freedom = (width := index.shape[1]) + 2
            constant = special.multigammaln([(rows + freedom) / 2, freedom / 2], width) @ [1, -1]
            constant -= width / 2 * (rows * np.log(np.pi) + np.log(rows + 1))
            batches = np.array_split(index, 1 + len(index) * width**2 // _MEMORY)
            matrices = (self._scatter[i[:, :, None], i[:, None]] for i in batches)
            volume = np.concatenate([np.linalg.slogdet(matrix)[1] for matrix in matrices])
            prior_volume = np.log(self._prior)[index].sum(1)
            evidence[group] = constant + (freedom * prior_volume - (rows + freedom) * volume) / 2
        return evidence.tolist()

    def equations(
        self, node: str, parents: Sequence[str], count: int, rng: np.random.Generator | None
    ) -> list[Equation]:
        """Return draws of a numeric node's equation; without ``rng``, its posterior mean."""
        *x, y = index = [self._columns[self.position[name]][0] for name in (*parents, node)]
        factor, freedom = np.linalg.cholesky(self._scatter[np.ix_(index, index)]), self._rows + 3
        noise, chi2 = np.zeros((len(index), count)), np.full(count, freedom + len(x) - 2)
        if rng:
            noise, chi2 = rng.normal(size=noise.shape), rng.chisquare(freedom + len(x), count)
        stds = factor[-1, -1] / chi2**0.5
        slopes = factor[-1, :-1, None] + stds * noise[:-1]
        if x:
            slopes = linalg.solve_triangular(factor[:-1, :-1].T, slopes, check_finite=False)
        weights, stds = slopes.T * self._stds[y] / self._stds[x], stds * self._stds[y]
        means = self._means[y] + stds * noise[-1] / (self._rows + 1) ** 0.5
        parts = weights.tolist(), (means - weights @ self._means[x]).tolist(), stds.tolist()
        return [Equation(tuple(parents), tuple(w), b, s) for w, b, s in zip(*parts, strict=True)]


def linear_columns(sample: Sample, node: str) -> np.ndarray:
    values = sample.values[node].numpy()[:, None]
    if sample.columns[node].kind != "categorical":
        return values
    return (values == np.unique(values)[1:]).astype(np.float64)
