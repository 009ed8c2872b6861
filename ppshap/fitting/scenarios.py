"""One graph, refitted for each strength of confounding between some pairs."""

from collections.abc import Sequence
from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
from scipy import optimize, special

from ppshap.errors import ConvergenceError, check_among, listing
from ppshap.fitting.copula import Copula
from ppshap.fitting.correlated import CorrelatedSystem
from ppshap.fitting.fitter import Fitter
from ppshap.fitting.hidden import LatentFit
from ppshap.fitting.training import inputs_of
from ppshap.graphs.acyclic import Parents
from ppshap.graphs.pattern import Edge, hidden_cause
from ppshap.graphs.projection import Projection
from ppshap.models.linear import LinearSEM
from ppshap.models.mechanisms import Mechanism
from ppshap.models.structural import StructuralModel

MAX_SCENARIOS = 1001
# In shares of the way from zero to a limit.
_SWEEP = np.arange(-19, 20) / 20
_SAMPLED_GRID = np.array([-19, -18, -16, -13, -10, -7, -3, 0, 3, 7, 10, 13, 16, 18, 19]) / 20
_EXACT_GRID = np.tanh(np.arange(-50, 51) / 12)  # out to 0.9995
_MARGIN = 1e-6  # nearer to a limit, the correlation matrix is all but singular
_NO_FIT = 1e9  # stands for an infinite misfit, which the optimiser cannot take
_NEAR_ZERO = 1e-9  # at a correlation of exactly zero, a copula would have nothing to test
_RCOND = 1e-9  # drops the directions in which indicators sum to one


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
        graph, sample = fitter.dummies.joined(graph), fitter.sample
        self._fit = LatentFit(graph, sample, fitter.mechanism, fitter.only_linear, assumed=pairs)
        self._pairs, self._fitter, self._graph = pairs, fitter, self._fit.projection
        joined = set().union(*(self._graph.district(node) for pair in pairs for node in pair))
        parents = {n: self._graph.parents(n) for n in self._graph.order if n in joined}
        system = self._fit.linear_system(Projection.of(graph, sample.columns), joined)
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
        elif unordered := [n for n in parents if sample.columns[n].output_shape]:
            raise ValueError(
                f"{listing(unordered)} has several classes in no order, so its noise has no one "
                "correlation. Give it two classes, or numbers."
            )
        else:
            self._family = Copula(parents, fitter)
        self._rest = replace(self._fit, given=self._mechanisms(0.0)[0]).model()

    def __call__(self, correlation: float) -> tuple[StructuralModel | None, float]:
        """Return the model, and its misfit: chi-squared, up to a constant."""
        try:
            mechanisms, misfit = self._mechanisms(correlation)
        except ConvergenceError:  # the other confounding would need a correlation of 1
            return None, np.inf
        return replace(self._fit, given=mechanisms).assembled(self._rest.mechanisms), misfit

    def _spread(self, shares: np.ndarray) -> np.ndarray:
        return np.where(shares < 0, -self.limits[0], self.limits[1]) * shares

    def grid(self, affine: bool) -> np.ndarray:
        """Return the correlations for tipping points, which must not depend on the user's sweep."""
        exact = affine and isinstance(self(0.0)[0], LinearSEM)
        return self._spread(_EXACT_GRID if exact else _SAMPLED_GRID)

    def sweep(self, correlations: Sequence[float] | None) -> np.ndarray:
        if correlations is None:
            return self._spread(_SWEEP)
        asked, (low, high) = np.array(correlations, np.float64, ndmin=1), self.limits
        if asked.ndim > 1 or not 0 < len(set(asked.tolist())) == len(asked) <= MAX_SCENARIOS:
            raise ValueError(f"correlations must list 1 to {MAX_SCENARIOS} distinct numbers.")
        if len(bad := asked[~((asked > low + _MARGIN) & (asked < high - _MARGIN))]):
            raise ValueError(
                f"correlations has {bad[0]:g}, but these pairs can share only those strictly "
                f"between {low:.4g} and {high:.4g}."
            )
        return asked

    def p_values(self, correlations: np.ndarray, misfits: Sequence[float]) -> np.ndarray:
        """Test each of the sorted correlations against the best, which may lie between them."""
        at = int(np.argmin(misfits))
        bounds = correlations[max(at - 1, 0)], correlations[min(at + 1, len(misfits) - 1)]
        cap = misfits[at] + _NO_FIT
        refined = optimize.minimize_scalar(lambda r: min(self(r)[1], cap), bounds=bounds)
        return special.chdtrc(1, np.array(misfits) - min(misfits[at], refined.fun))

    def _mechanisms(self, correlation: float) -> tuple[dict[str, Mechanism], float]:
        identity = np.eye(len(self._pattern))
        if isinstance(self._family, Copula):
            return self._family.given(identity + (correlation or _NEAR_ZERO) * self._pattern)
        solution = self._family.best(self._free, identity + correlation * self._pattern)
        misfit = -2 * len(self._fitter.sample) * solution.log_likelihood
        return self._fit.solved(self._family, solution), misfit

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

        common = frozenset.union(*map(self._graph.parents, pair)) - {cause, *pair}
        of_cause, of_common, parts = design(frozenset([cause])), design(common), []
        for node in pair:
            x = np.c_[of_cause, design(self._graph.parents(node) - {cause})]
            y = sample.values[node].numpy()
            weights = np.linalg.lstsq(x, y, rcond=_RCOND)[0]
            part = of_cause @ weights[: of_cause.shape[1]]
            part -= of_common @ np.linalg.lstsq(of_common, part, rcond=_RCOND)[0]
            parts.append(part / (part.var() + (y - x @ weights).var()) ** 0.5)
        return float(np.mean(parts[0] * parts[1]))


def read_pairs(between: object, nodes: list[str]) -> list[Edge]:
    listed = list(between) if isinstance(between, list | tuple | set) else []
    pairs = listed if any(isinstance(item, list | tuple | set) for item in listed) else [listed]
    if not all(isinstance(p, list | tuple | set) and len(set(p)) == len(p) == 2 for p in pairs):
        raise TypeError(f"between must be two nodes, or a list of such pairs, not {between!r}.")
    names = (str(name) for pair in pairs for name in pair)
    check_among(names, nodes, "node in between,", "a measured node of the graph")
    return list({frozenset((str(a), str(b))): (str(a), str(b)) for a, b in pairs}.values())
