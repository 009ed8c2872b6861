"""Mechanisms whose noises a Gaussian copula joins, refitted so that each keeps to the data.

A node's fitted distribution given its parents already holds the confounding. If ``z`` is its own
noise and ``m`` is what its parents reveal of ``z``, its score in that distribution is ``z - m``
rescaled. Holding a parent moves ``m`` and not ``z``, which takes the confounding out again.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from ppshap.distributions.quantiles import normal_cdf
from ppshap.fitting.correlated import shared_noise
from ppshap.fitting.fitter import Fitter
from ppshap.fitting.learners import Task
from ppshap.graphs.acyclic import Parents
from ppshap.models.confounded import Confounded, Score
from ppshap.models.distributions import score_range
from ppshap.models.mechanisms import STANDARD_NORMAL, Mechanism, Network, Values
from ppshap.tapes.precision import working_precision

Mix = dict[Score, float]  # a weighted sum
_MAX_SCORE = 6  # stands for an infinite end of a range of scores
_NARROW = 1e-2  # a narrower range counts as a point, since its moments would be all rounding
_MIN_CHANCE, _MIN_VARIANCE = 1e-12, 1e-6  # both are divided by


@dataclass(frozen=True, eq=False)
class _Observed:
    """A node's score in its fitted distribution. A discrete value has a range of them."""

    node: str
    mechanism: Mechanism

    @property
    def parents(self) -> tuple[str, ...]:
        return (self.node, *self.mechanism.parents)

    def moments(self, values: Values) -> tuple[Tensor, Tensor]:
        """Return the mean and the variance of the score, given the value."""
        low, high = score_range(self.mechanism.distribution(values), values[self.node].double())
        if low is high:
            return low, torch.zeros(())
        a, b = (end.clamp(-_MAX_SCORE, _MAX_SCORE) for end in (low, high))
        at_a, at_b = ((-(end * end) / 2).exp() / math.sqrt(2 * math.pi) for end in (a, b))
        chance = (normal_cdf(b) - normal_cdf(a)).clamp(min=_MIN_CHANCE)
        mean, wide = (at_a - at_b) / chance, b - a > _NARROW
        variance = 1 + (a * at_a - b * at_b) / chance - mean * mean
        return torch.where(wide, mean, (a + b) / 2), torch.where(wide, variance.clamp(0, 1), 0.0)

    def __call__(self, values: Values) -> Tensor:
        return self.moments(values)[0]


@dataclass(frozen=True, eq=False)
class _Regressed:
    network: Network

    @property
    def parents(self) -> tuple[str, ...]:
        return tuple(parent.name for parent in self.network.parents)

    def __call__(self, values: Values) -> Tensor:
        return self.network(values)[..., 0]


@dataclass(frozen=True, eq=False)
class _Unconfounded:
    """``(z - m) / sd``, where ``z`` is a weighted sum of hidden nodes.

    Attributes:
        variance: That of ``z - m``, on average.
        averages: The mean variance of each discrete parent's score, which the row's replaces.
    """

    sources: Mapping[str, float]
    revealed: Mix
    variance: float
    averages: Mapping[_Observed, float]

    @property
    def parents(self) -> tuple[str, ...]:
        return (*self.sources, *(name for term in self.revealed for name in term.parents))

    def __call__(self, values: Values) -> Tensor:
        score = sum(weight * values[name] for name, weight in self.sources.items())
        variance = torch.tensor(self.variance)
        for term, weight in self.revealed.items():
            score = score - weight * term(values)
        for term, average in self.averages.items():
            variance = variance + self.revealed[term] ** 2 * (term.moments(values)[1] - average)
        return score / variance.clamp(min=_MIN_VARIANCE).sqrt()


class Copula:
    """Joins some nodes' fitted mechanisms, at any correlation of their noises.

    Args:
        parents: Of the nodes that are joined, in causal order.
    """

    def __init__(self, parents: Parents, fitter: Fitter) -> None:
        self._parents, self._fitter, self._sample = parents, fitter, fitter.sample
        self._observed = [_Observed(n, fitter.mechanism(n, parents[n])) for n in parents]
        self._column = cache(lambda term: term(fitter.sample.values))
        self._as_parents_see = cache(self._regression)

    @working_precision()
    def given(self, correlation: np.ndarray) -> tuple[dict[str, Mechanism], float]:
        """Return mechanisms, and a chi-squared measure of how far the data are from them."""
        sources = [shared_noise(node) for node in self._parents]
        mechanisms: dict[str, Mechanism] = dict.fromkeys(sources, STANDARD_NORMAL)
        factor, noises, misfit = np.linalg.cholesky(correlation).tolist(), list[Mix](), 0.0
        for i, (node, observed) in enumerate(zip(self._parents, self._observed, strict=True)):
            # What the earlier nodes tell of this one's noise, and what its parents tell of that.
            told, revealed = Mix(), Mix()
            slopes = np.linalg.solve(correlation[:i, :i], correlation[i, :i]).tolist()
            for weight, noise in zip(slopes, noises, strict=True):
                for term, share in noise.items() if weight else ():
                    told[term] = told.get(term, 0.0) + weight * share
            for term, weight in told.items():
                if seen := self._as_parents_see(term, node):
                    revealed[seen] = weight
            m = self._total(revealed)
            variance = max(1 - float(m.square().mean()), factor[i][i] ** 2)
            misfit += self._misfit(self._column(observed), self._total(told) - m, variance)
            shares = dict(zip(sources[: i + 1], factor[i], strict=False))
            noise_score = _Unconfounded(shares, revealed, variance, self._averages(node, revealed))
            mechanisms[node] = Confounded(observed.mechanism, noise_score)
            noises.append(revealed | {observed: variance**0.5})
        return mechanisms, misfit

    def _averages(self, node: str, revealed: Mix) -> dict[_Observed, float]:
        """Additive noise has one spread, but a class's chance depends on the spread in its row."""
        columns, values = self._sample.columns, self._sample.values
        terms = [t for t in revealed if isinstance(t, _Observed) and columns[t.node].is_discrete]
        return {t: float(t.moments(values)[1].mean()) for t in terms if columns[node].is_discrete}

    @staticmethod
    def _misfit(score: Tensor, unrevealed: Tensor, variance: float) -> float:
        """Test a node's covariance with what its parents do not reveal, as of an instrument."""
        if not unrevealed.any():
            return 0.0
        gaps = unrevealed * (score - unrevealed * score.square().mean() / variance**0.5)
        return float(gaps.mean() ** 2 / gaps.var() * len(gaps))

    def _regression(self, term: Score, node: str) -> Score | None:
        """Return what the node's parents tell of ``term``."""
        if (parents := self._parents[node]).issuperset(term.parents):
            return term
        if not parents:
            return None
        columns, deep = self._sample.columns, not self._fitter.only_linear
        task = Task(columns[node], [columns[name] for name in sorted(parents)], 0)
        return _Regressed(task.regress(self._sample, self._column(term), deep, deep))

    def _total(self, mix: Mix) -> Tensor:
        zeros = torch.zeros(len(self._sample))
        return sum((weight * self._column(term) for term, weight in mix.items()), zeros)
