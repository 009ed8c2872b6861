"""Models of graphs with hidden nodes, one district of the measured nodes at a time.

A linear district has correlated noise. Any other follows Tian's formula: each node is fitted on its
Markov blanket among earlier nodes, and sees the others in its district as they would have been
without an intervention. Their residuals come from one row of the table, which keeps whatever
dependence is left.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import networkx as nx
import torch
from torch import Tensor

from ppshap.distributions.gaussian import truncated_normal
from ppshap.fitting.correlated import CorrelatedSystem, Solution, shared_noise
from ppshap.fitting.sample import Moments, Sample
from ppshap.graphs.acyclic import Parents, as_dag, with_ancestors
from ppshap.graphs.identification import tied_to_effect
from ppshap.graphs.projection import Projection
from ppshap.models.confounded import Confounded, RowScore, residual
from ppshap.models.distributions import score_range
from ppshap.models.linear import assembled
from ppshap.models.mechanisms import STANDARD_NORMAL, Equation, Mechanism
from ppshap.models.structural import StructuralModel, natural
from ppshap.noise import seeded_generator
from ppshap.tapes.precision import working_precision

Fit = Callable[[str, frozenset[str]], Mechanism]


@dataclass(frozen=True, eq=False)
class LatentFit:
    """How to build a model of ``graph``, whose nodes without a column are hidden.

    Attributes:
        fit: Gives a node's best mechanism on some parents.
        only_linear: Whether least squares is to be used for two-valued nodes' noise too.
        draw, moments: The mechanisms and moments to use, if they are to be others than the best.
        assumed: The pairs whose confounding is taken as known, and ``given`` their mechanisms.
    """

    graph: Parents
    sample: Sample
    fit: Fit
    only_linear: bool
    draw: Fit | None = None
    moments: Moments | None = None
    assumed: Collection[tuple[str, str]] = ()
    given: Mapping[str, Mechanism] = field(default_factory=dict)

    @cached_property
    def projection(self) -> Projection:
        return Projection.of(self.graph, self.sample.columns).without(self.assumed)

    @cached_property
    def drawn(self) -> nx.DiGraph:
        dag = as_dag(self.graph)
        dag.add_nodes_from(dag.nodes - self.sample.columns.keys(), latent=True)
        return dag

    def model(self) -> StructuralModel:
        return self.assembled(self._mechanisms(self.projection))

    def for_interventions(self, features: Collection[str], site: str | None) -> StructuralModel:
        """Return a model for holding ``features``. Leaving out what cannot matter loosens ties."""
        graph = self.projection.above([site] if site else features)
        others = self.projection.directed.nodes - graph.directed.nodes - self.given.keys()
        mechanisms = {node: self.fit(node, frozenset()) for node in sorted(others)}
        return self.assembled(mechanisms | self._mechanisms(graph, features, site))

    def for_observations(self) -> StructuralModel:
        """Return a model of the same distribution, in which every node has a density."""
        blankets = Projection.of(self.graph, self.sample.columns).pillows()
        mechanisms = {node: self._mechanism(node, blanket) for node, blanket in blankets.items()}
        return assembled(mechanisms, self.sample.columns, self)

    def assembled(self, mechanisms: Mapping[str, Mechanism]) -> StructuralModel:
        return assembled({**mechanisms, **self.given}, self.sample.columns, self)

    def linear_system(self, graph: Projection, nodes: Collection[str]) -> CorrelatedSystem | None:
        """Return the system of some whole districts, if they are linear.

        A two-valued node can lend its noise to later nodes, but has no equation to take in theirs.
        """
        two_valued, blankets = self._two_valued(nodes), graph.pillows()
        early = set(with_ancestors(graph.directed, two_valued))
        order = sorted((n for n in graph.order if n in nodes), key=lambda node: node not in early)
        for i, node in enumerate(order):
            if node in two_valued:
                if any(graph.confounded.has_edge(node, earlier) for earlier in order[:i]):
                    return None
            elif not isinstance(self.fit(node, blankets[node]), Equation):
                return None
        parents = {node: self.sample.distinct(graph.parents(node)) for node in order}
        return CorrelatedSystem(parents, self.moments or self.sample.moments)

    def solved(self, system: CorrelatedSystem, solution: Solution) -> dict[str, Mechanism]:
        """Return the equations. A two-valued node keeps its mechanism, and shares its residual."""
        two_valued, values = self._two_valued(system.nodes), self.sample.values
        equations = system.equations(solution, two_valued)
        mechanisms = dict[str, Mechanism](equations)
        for node in two_valued:
            fitted = self._mechanism(node, self.projection.parents(node))
            with working_precision():
                variance = float((values[node] - fitted.distribution(values).mean).var())
            # So scaled, the residual covaries with the node as its noise in the equation does.
            weight = equations[node].weights[-1] / variance
            mechanisms[shared_noise(node)] = residual(natural(node), fitted, weight)
            mechanisms[natural(node)], mechanisms[node] = fitted, _copy_of(natural(node))
        return mechanisms

    def _two_valued(self, nodes: Collection[str]) -> list[str]:
        return [n for n in nodes if self.only_linear and self.sample.columns[n].is_two_valued]

    def _mechanism(self, node: str, parents: frozenset[str]) -> Mechanism:
        return (self.draw or self.fit)(node, parents)

    def _mechanisms(
        self, graph: Projection, features: Collection[str] = (), site: str | None = None
    ) -> dict[str, Mechanism]:
        mechanisms, blankets = dict[str, Mechanism](), graph.pillows()
        for district in graph.districts:
            if district[0] in self.given:
                continue
            if len(district) == 1:
                mechanisms[district[0]] = self._mechanism(district[0], blankets[district[0]])
            elif system := self.linear_system(graph, district):
                solution = system.best(list(graph.confounded.edges(district)))
                mechanisms |= self.solved(system, solution)
            elif found := tied_to_effect(graph.within(district), features):
                raise ValueError(
                    f"{found.feature!r} is tied to its own effect by {found.path}. The data do "
                    "settle its value, but only by a ratio of fitted densities, which ppshap has "
                    'for linear models alone. Fit with mechanisms="linear", where no node with '
                    "classes is confounded with its causes; or leave it out."
                )
            else:
                mechanisms |= self._by_formula({node: blankets[node] for node in district}, site)
        return mechanisms

    def _by_formula(self, blankets: Parents, site: str | None) -> dict[str, Mechanism]:
        scores = {node: self._scores(node, blanket) for node, blanket in blankets.items()}
        # In order of the first node, the rows gain more from evenly spread noise.
        hidden, rows = shared_noise(next(iter(blankets))), next(iter(scores.values())).argsort()
        mechanisms: dict[str, Mechanism] = {hidden: STANDARD_NORMAL}
        naturals: dict[str, str] = {}
        for node, blanket in blankets.items():
            fitted = self._mechanism(node, blanket)
            score = RowScore((hidden,), scores[node][rows])
            if node == site:  # only its mean is wanted
                mechanisms[node] = Confounded(fitted, None, dict(naturals))
            else:
                mechanisms[natural(node)] = Confounded(fitted, score, dict(naturals))
                mechanisms[node] = _copy_of(natural(node))
                naturals[node] = natural(node)
        return mechanisms

    def _scores(self, node: str, parents: frozenset[str]) -> Tensor:
        """Return the normal score that gives each row's value."""
        values = self.sample.values
        with working_precision():
            low, high = score_range(self.fit(node, parents).distribution(values), values[node])
            u = torch.rand(len(low), generator=seeded_generator(node))
            return truncated_normal(torch.zeros(()), 1.0, low, high, u)


def _copy_of(site: str) -> Equation:
    return Equation((site,), (1.0,), 0.0, 0.0)
