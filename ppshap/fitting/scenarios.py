"""One graph, refitted for each strength of confounding between some pairs."""

from collections.abc import Sequence

import networkx as nx
import numpy as np
import pandas as pd

from ppshap.errors import ConvergenceError, listing
from ppshap.fitting.copula import Copula
from ppshap.fitting.correlated import CorrelatedSystem
from ppshap.fitting.fitter import Fitter
from ppshap.fitting.hidden import LatentFit
from ppshap.fitting.training import inputs_of
from ppshap.graphs.equivalence import Parents
from ppshap.graphs.pattern import Edge, hidden_cause
from ppshap.graphs.projection import Projection
from ppshap.models.mechanisms import Mechanism
from ppshap.models.structural import StructuralModel


class Scenarios:
    """Maps a correlation that the noises of some pairs share to the model that has it.

    Attributes:
        limits: The correlations that all the pairs can share lie strictly between these.
    """

    def __init__(self, graph: Parents, pairs: Sequence[Edge], fitter: Fitter) -> None:
        if constant := sorted(set().union(*pairs) - fitter.sample.varying):
            raise ValueError(f"{listing(constant)} is constant, so it has no noise to correlate.")
        graph = dict(graph)
        for pair in pairs:
            graph |= {hidden_cause(*pair): frozenset()}
            graph |= {node: graph[node] | {hidden_cause(*pair)} for node in pair}
        graph = fitter.dummies.joined(graph)
        self._recipe = LatentFit(
            graph, fitter.sample, fitter.mechanism, fitter.only_linear, assumed=pairs
        )
        self._pairs, self._fitter, self._graph = pairs, fitter, self._recipe.projection
        joined = set().union(*(self._graph.district(node) for pair in pairs for node in pair))
        parents = {n: self._graph.parents(n) for n in self._graph.order if n in joined}
        system = self._recipe.linear_system(Projection.of(graph, fitter.sample.columns), joined)
        swept = nx.Graph(pairs)
        swept.add_nodes_from(parents)
        self._pattern = nx.to_numpy_array(swept, system.nodes if system else list(parents))
        lowest, highest = -1 / np.linalg.eigvalsh(self._pattern)[[-1, 0]]
        self.limits = float(lowest), float(highest)

        self._free = list(self._graph.confounded.edges(parents))
        self._family: CorrelatedSystem | Copula
        if system:
            self._family = system
        elif self._free:
            raise ValueError(
                f"The graph also confounds {listing(self._free)}, which touches the swept pairs. "
                'Add that to between, or use mechanisms="linear", which can estimate it unless '
                "a node with classes is confounded with its causes."
            )
        elif unordered := [n for n in parents if fitter.sample.columns[n].output_shape]:
            raise ValueError(
                f"{listing(unordered)} has several classes in no order, so its noise has no one "
                "correlation. Give it two classes, or numbers."
            )
        else:
            self._family = Copula(parents, fitter)
        self._rest = self._recipe.with_given(self._mechanisms(0.0)[0]).model()

    def __call__(self, correlation: float) -> tuple[StructuralModel | None, float]:
        """Return the model, and its misfit: chi-squared, up to a constant."""
        try:
            mechanisms, misfit = self._mechanisms(correlation)
        except ConvergenceError:  # the other confounding would need a correlation of 1
            return None, np.inf
        latent_fit = self._recipe.with_given(mechanisms)
        return latent_fit.assembled(self._rest.mechanisms), misfit

    def _mechanisms(self, correlation: float) -> tuple[dict[str, Mechanism], float]:
        identity = np.eye(len(self._pattern))
        if isinstance(self._family, Copula):  # at exactly zero, it would have nothing to test
            return self._family.given(identity + (correlation or 1e-9) * self._pattern)
        solution = self._family.best(self._free, identity + correlation * self._pattern)
        misfit = -2 * len(self._fitter.sample) * solution.log_likelihood
        return self._recipe.linear_mechanisms(self._family, solution), misfit

    def yardsticks(self) -> pd.Series:
        """Return the correlation that each measured common cause would leave, were it hidden."""
        found = {
            (*pair, cause): self._if_hidden(pair, cause)
            for pair in self._pairs
            for cause in sorted(frozenset.intersection(*map(self._graph.parents, pair)))
        }
        index = pd.MultiIndex.from_tuples(list(found), names=["first", "second", "common cause"])
        return pd.Series(list(found.values()), index, float, "correlation")

    def _if_hidden(self, pair: Edge, cause: str) -> float:
        sample = self._fitter.sample

        def design(names: frozenset[str]) -> np.ndarray:
            columns = [sample.columns[name] for name in sorted(names)]
            curved = isinstance(self._family, Copula) and not self._fitter.only_linear
            return np.c_[inputs_of(sample, columns, curved).numpy(), np.ones(len(sample))]

        def residuals(x: np.ndarray, y: np.ndarray) -> np.ndarray:
            return y - x @ np.linalg.lstsq(x, y, rcond=1e-9)[0]

        common = frozenset.union(*map(self._graph.parents, pair)) - {cause, *pair}
        own, parts = design(frozenset([cause])), []
        for node in pair:
            x = np.c_[own, design(self._graph.parents(node) - {cause})]
            y = sample.values[node].numpy()
            weights = np.linalg.lstsq(x, y, rcond=1e-9)[0]
            part = residuals(design(common), own @ weights[: own.shape[1]])
            parts.append(part / (part.var() + (y - x @ weights).var()) ** 0.5)
        return float(np.mean(parts[0] * parts[1]))
