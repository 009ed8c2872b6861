"""The posterior of each graph's mechanisms, given the graph."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ppshap.belief.discrete import TableScore
from ppshap.belief.gaussian import GaussianScore
from ppshap.belief.laplace import Laplace
from ppshap.fitting.fitter import Fitter
from ppshap.graphs.equivalence import Parents
from ppshap.models.linear import assembled
from ppshap.models.mechanisms import Equation, Learned, Mechanism, Network
from ppshap.models.structural import StructuralModel

_RESAMPLES = 32


class _Posterior(NamedTuple):
    centre: Mechanism
    draw: Callable[[int, np.random.Generator], Sequence[Mechanism]]


class Parameters:
    """Mechanisms are independent given the graph, so each family is worked out once, when needed.

    Args:
        gaussian: None if every node is discrete.
    """

    def __init__(self, fitter: Fitter, gaussian: GaussianScore | None, tables: TableScore) -> None:
        self._fitter, self._gaussian, self._tables = fitter, gaussian, tables
        self.columns = fitter.sample.columns
        self._known: dict[tuple[str, frozenset[str]], _Posterior] = {}

    def model(self, graph: Parents) -> StructuralModel:
        """Return the model at the centre of its posterior."""
        centres = {family[0]: self._posterior(family).centre for family in graph.items()}
        return assembled(centres, self.columns)

    def draws(self, graphs: Sequence[Parents], rng: np.random.Generator) -> list[StructuralModel]:
        """Return a model for each graph, with its own draw of every mechanism."""
        counts = Counter(family for graph in graphs for family in graph.items())
        drawn = {own: iter(self._posterior(own).draw(count, rng)) for own, count in counts.items()}
        return [
            assembled({family[0]: next(drawn[family]) for family in graph.items()}, self.columns)
            for graph in graphs
        ]

    def _posterior(self, family: tuple[str, frozenset[str]]) -> _Posterior:
        if family not in self._known:
            self._known[family] = self._infer(family[0], sorted(family[1]))
        return self._known[family]

    def _infer(self, node: str, parents: list[str]) -> _Posterior:
        fitter, columns = self._fitter, [self.columns[name] for name in (node, *parents)]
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


def _conjugate(draw: Callable[..., Sequence[Mechanism]]) -> _Posterior:
    return _Posterior(draw(1, None)[0], draw)


def _refitted(
    fitter: Fitter, node: str, parents: frozenset[str], count: int, rng: np.random.Generator
) -> list[Mechanism]:
    resamples = np.resize(rng.permutation(_RESAMPLES) + 1, count).tolist()
    return [fitter.mechanism(node, parents, resample) for resample in resamples]
