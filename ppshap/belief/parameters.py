"""The posterior of each graph's mechanisms, given the graph."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from ppshap.belief.discrete import TableScore
from ppshap.belief.gaussian import GaussianScore
from ppshap.belief.laplace import Laplace
from ppshap.fitting.fitter import Fitter
from ppshap.fitting.hidden import LatentFit
from ppshap.fitting.sample import Moments, Sample
from ppshap.graphs.acyclic import Parents
from ppshap.models.linear import assembled
from ppshap.models.mechanisms import Equation, Learned, Mechanism, Network
from ppshap.models.structural import StructuralModel

_RESAMPLES = 32


class _Posterior(NamedTuple):
    centre: Mechanism
    draw: Callable[[int, np.random.Generator], Sequence[Mechanism]]


class Parameters:
    """Mechanisms are independent given the graph, so each family is worked out once."""

    def __init__(self, fitter: Fitter) -> None:
        self._fitter = fitter
        self._gaussian, self._tables = conjugate_scores(fitter.sample)
        self.columns = fitter.sample.columns
        self._known: dict[tuple[str, frozenset[str]], _Posterior] = {}

    def model(self, graph: Parents) -> StructuralModel:
        """Return the model at the centre of its posterior."""
        if self._has_hidden(graph):
            return self._latent_fit(graph).model()
        return assembled({node: self._centre(node, graph[node]) for node in graph}, self.columns)

    def draws(self, graphs: Sequence[Parents], rng: np.random.Generator) -> list[StructuralModel]:
        """Return a model for each graph, with its own draw of every mechanism."""
        plain = [graph for graph in graphs if not self._has_hidden(graph)]
        counts = Counter(family for graph in plain for family in graph.items())
        drawn = {key: iter(self._posterior(key).draw(count, rng)) for key, count in counts.items()}
        return [
            self._draw_around_hidden(graph, rng)
            if self._has_hidden(graph)
            else assembled({node: next(drawn[node, graph[node]]) for node in graph}, self.columns)
            for graph in graphs
        ]

    def _has_hidden(self, graph: Parents) -> bool:
        return len(graph) > len(self.columns)

    def _draw_around_hidden(self, graph: Parents, rng: np.random.Generator) -> StructuralModel:
        """A linear district is fitted to a draw of the covariance."""
        draw = partial(self._draw, int(rng.integers(2**63)))
        moments = _drawn_moments(self._fitter.sample, rng)
        return replace(self._latent_fit(graph), draw=draw, moments=moments).model()

    def _latent_fit(self, graph: Parents) -> LatentFit:
        return LatentFit(graph, self._fitter.sample, self._centre, self._fitter.only_linear)

    def _centre(self, node: str, parents: frozenset[str]) -> Mechanism:
        return self._posterior((node, parents)).centre

    def _draw(self, seed: int, node: str, parents: frozenset[str]) -> Mechanism:
        rng = np.random.default_rng([seed, list(self.columns).index(node)])
        return self._posterior((node, parents)).draw(1, rng)[0]

    def _posterior(self, family: tuple[str, frozenset[str]]) -> _Posterior:
        if family not in self._known:
            self._known[family] = self._infer(family[0], sorted(family[1]))
        return self._known[family]

    def _infer(self, node: str, parents: list[str]) -> _Posterior:
        fitter, columns = self._fitter, [self.columns[name] for name in (node, *parents)]
        if fitter.only_linear and columns[0].is_two_valued and not parents:
            return _conjugate(partial(self._tables.frequencies, node))
        if all(column.is_discrete for column in columns):
            return _conjugate(partial(self._tables.tables, node, parents))
        assert self._gaussian
        equations = partial(self._gaussian.equations, node, parents)
        if fitter.only_linear and all(column.kind == "continuous" for column in columns):
            return _conjugate(equations)
        centre = fitter.mechanism(node, frozenset(parents))
        if isinstance(centre, Equation):
            return _conjugate(equations)
        if isinstance(centre, Learned) and isinstance(centre.function, Network):
            return _Posterior(centre, Laplace(node, centre, centre.function, fitter.sample))
        return _Posterior(centre, partial(_refitted, fitter, node, frozenset(parents)))


def conjugate_scores(sample: Sample) -> tuple[GaussianScore | None, TableScore]:
    """Return BGe, unless every node is discrete, and BDeu."""
    discrete = all(column.is_discrete for column in sample.columns.values())
    return None if discrete else GaussianScore(sample), TableScore(sample)


def _drawn_moments(sample: Sample, rng: np.random.Generator) -> Moments:
    (position, means, stds, correlation), rows = sample.moments, len(sample)
    scatter = (rows - 1) * correlation + 1e-9 * np.eye(len(stds))
    covariance = np.atleast_2d(scipy.stats.invwishart.rvs(rows + len(stds), scatter, 1, rng))
    shift = np.linalg.cholesky(covariance / rows) @ rng.normal(size=len(stds))
    scales = covariance.diagonal() ** 0.5
    correlation = covariance / np.outer(scales, scales)
    return Moments(position, means + stds * shift, stds * scales, correlation)


def _conjugate(draw: Callable[..., Sequence[Mechanism]]) -> _Posterior:
    return _Posterior(draw(1, None)[0], draw)


def _refitted(
    fitter: Fitter, node: str, parents: frozenset[str], count: int, rng: np.random.Generator
) -> list[Mechanism]:
    resamples = np.resize(rng.permutation(_RESAMPLES) + 1, count).tolist()
    return [fitter.mechanism(node, parents, resample) for resample in resamples]
