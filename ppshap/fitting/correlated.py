"""Linear equations whose noises are correlated, by maximum likelihood.

Given the noises' correlations, the likelihood is concave in each equation's weights over its
noise's scale. So it has one maximum, which Newton's method finds, and only the correlations that
are free need a search.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize

from ppshap.errors import ConvergenceError, listing
from ppshap.fitting.sample import Moments
from ppshap.models.mechanisms import STANDARD_NORMAL, Equation

_SEARCHES = 8
_NEWTON_STEPS, _NEWTON_TOLERANCE = 200, 1e-16  # it converges quadratically, so to rounding
_AIM, _FLAT = 1e-8, 1e-6  # the gradient that a search aims for, and one that counts as a maximum
_COLLINEAR, _SINGULAR = 1e-12, 1e-10  # least eigenvalues, of the columns and of the noises
_BARRIER = 1e6  # a loss above that of any correlation matrix

Entries = tuple[np.ndarray, ...]  # rows and columns of a matrix


class Solution(NamedTuple):
    """The best equations at one correlation matrix.

    Attributes:
        loadings: Each node's noise in terms of the standardised columns, ``(columns, nodes)``.
        log_likelihood: Of one row, up to a constant for each node.
    """

    correlation: np.ndarray
    loadings: np.ndarray
    log_likelihood: float


class CorrelatedSystem:
    def __init__(self, parents: Mapping[str, frozenset[str]], moments: Moments) -> None:
        self._parents, self._moments = {n: sorted(parents[n]) for n in parents}, moments
        self.nodes, count = list(parents), len(parents)
        names = [*self.nodes, *(name for node in parents for name in self._parents[node])]
        self._columns = [moments.position[name] for name in names]
        owners = np.repeat(np.arange(count), list(map(len, parents.values())))
        self._owners = np.append(np.arange(count), owners)
        self._gram = moments.correlation[np.ix_(self._columns, self._columns)]
        distinct = sorted(set(self._columns))
        if np.linalg.eigvalsh(moments.correlation[np.ix_(distinct, distinct)])[0] < _COLLINEAR:
            raise ValueError(
                f"One of {listing(dict.fromkeys(names))} is constant, or determined by the others, "
                "so the noises that a hidden cause would join cannot be told apart."
            )

    def given(self, correlation: np.ndarray) -> Solution:
        count, owners = len(self.nodes), self._owners
        form = np.linalg.inv(correlation)[np.ix_(owners, owners)] * self._gram
        slopes = -np.linalg.solve(form[count:, count:], form[count:, :count])
        reduced = form[:count, :count] + form[:count, count:] @ slopes
        precisions = reduced.diagonal() ** -0.5
        for _ in range(_NEWTON_STEPS):
            gradient = 1 / precisions - reduced @ precisions
            step = np.linalg.solve(reduced + np.diag(precisions**-2), gradient)
            precisions = precisions + step / (1 + (size := abs(step @ gradient)) ** 0.5)
            if size < _NEWTON_TOLERANCE:
                break
        loadings = np.append(precisions, slopes @ precisions)[:, None] * np.eye(count)[owners]
        volume = np.linalg.slogdet(correlation)[1] / 2
        return Solution(correlation, loadings, np.log(precisions).sum() - volume)

    def best(self, free: Sequence[tuple[str, str]], fixed: np.ndarray | None = None) -> Solution:
        """Return the maximum over the correlations of the ``free`` pairs."""
        correlation = np.eye(len(self.nodes)) if fixed is None else fixed
        if not free:
            return self.given(correlation)
        at = tuple(np.array([[self.nodes.index(name) for name in pair] for pair in free]).T)
        for _ in range(_SEARCHES):
            # Steps are in units of the room that the matrix has left, which is measured afresh.
            inverse = np.linalg.inv(correlation).diagonal()
            units = (inverse[at[0]] * inverse[at[1]]) ** -0.5 / 2
            arguments = correlation, at, units
            found = optimize.minimize(self._loss, 0 * units, arguments, jac=True, tol=_AIM)
            correlation = _moved(correlation, at, found.x * units)
            if abs(found.jac).max() < _FLAT:
                return self.given(correlation)
        raise ConvergenceError(
            f"The likelihood of {listing(self.nodes)} has no clear maximum with their hidden "
            "causes. Some may be nearly determined by the others."
        )

    def _loss(
        self, steps: np.ndarray, start: np.ndarray, at: Entries, units: np.ndarray
    ) -> tuple[float, np.ndarray]:
        if np.linalg.eigvalsh(correlation := _moved(start, at, steps * units))[0] < _SINGULAR:
            return _BARRIER * (1 + steps @ steps), 2 * _BARRIER * steps  # turn back
        solution, inverse = self.given(correlation), np.linalg.inv(correlation)
        seen = solution.loadings.T @ self._gram @ solution.loadings
        return -solution.log_likelihood, (inverse - inverse @ seen @ inverse)[at] * units

    def equations(self, solution: Solution, wholly_shared: Collection[str]) -> dict[str, Equation]:
        """Return the nodes' equations, and those of hidden nodes that carry what they share."""
        # Half of the noise that could be private stays so, and every node keeps a density.
        half = np.linalg.eigvalsh(solution.correlation)[0] / 2
        private = np.array([0.0 if node in wholly_shared else half for node in self.nodes])
        shared = np.linalg.cholesky(solution.correlation - np.diag(private))
        sources = [shared_noise(node) for node in self.nodes]
        equations = dict.fromkeys(sources, STANDARD_NORMAL)
        means, stds = self._moments.means[self._columns], self._moments.stds[self._columns]
        for i, (node, parents) in enumerate(self._parents.items()):
            terms = self._owners == i
            precision, *others = (solution.loadings[:, i] / stds)[terms]
            weights = -np.array(others) / precision
            intercept = means[i] - weights @ means[terms][1:]
            causes, std = (*parents, *sources[: i + 1]), private[i] ** 0.5 / precision
            slopes = np.append(weights, shared[i, : i + 1] / precision).tolist()
            equations[node] = Equation(causes, tuple(slopes), float(intercept), float(std))
        return equations


def _moved(matrix: np.ndarray, at: Entries, steps: np.ndarray) -> np.ndarray:
    half = np.zeros_like(matrix)
    half[at] = steps
    return matrix + half + half.T


def shared_noise(node: str) -> str:
    return f"shared noise of {node}"
