"""Models of graphs with hidden nodes, one district of the measured nodes at a time.

A linear district has correlated noise. Any other follows Tian's formula: each node is fitted on
its pillow, and sees the others in its district as they would have been without an intervention.
Their residuals come from one row of the table, which keeps whatever dependence is left.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import networkx as nx
import torch
from torch import Tensor

from ppshap.fitting.correlated import CorrelatedSystem, shared_noise
from ppshap.fitting.sample import Moments, Sample
from ppshap.graphs.equivalence import Parents, as_dag
from ppshap.graphs.identification import tied_to_effect
from ppshap.graphs.projection import Projection
from ppshap.inference.copula import truncated_normal
from ppshap.models.distributions import score_range
from ppshap.models.driven import Driven, RowScore
from ppshap.models.linear import assembled
from ppshap.models.mechanisms import STANDARD_NORMAL, Equation, Mechanism
from ppshap.models.structural import StructuralModel, natural
from ppshap.noise import seeded_generator
from ppshap.tapes.precision import working_precision

Fit = Callable[[str, frozenset[str]], Mechanism]


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to build a model of ``graph``, whose nodes without a column are hidden.

    Attributes:
        fit: Gives a node's best mechanism on some parents.
        draw, moments: The mechanisms and moments to use, if they are to be others than the best.
        assumed: The pairs whose confounding is taken as known, and ``given`` their mechanisms.
    """

    graph: Parents
    sample: Sample
    fit: Fit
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
        graph = Projection.of(self.graph, self.sample.columns)
        mechanisms = {
            node: self._mechanism(node, pillow) for node, pillow in graph.pillows().items()
        }
        return assembled(mechanisms, self.sample.columns, self)

    def with_given(self, given: Mapping[str, Mechanism]) -> Recipe:
        return replace(self, given=given)

    def assembled(self, mechanisms: Mapping[str, Mechanism]) -> StructuralModel:
        return assembled({**mechanisms, **self.given}, self.sample.columns, self)

    def _mechanism(self, node: str, parents: frozenset[str]) -> Mechanism:
        return (self.draw or self.fit)(node, parents)

    def _mechanisms(
        self, graph: Projection, features: Collection[str] = (), site: str | None = None
    ) -> dict[str, Mechanism]:
        mechanisms, pillows = dict[str, Mechanism](), graph.pillows()
        for district in graph.districts:
            if district[0] in self.given:
                continue
            if len(district) == 1:
                mechanisms[district[0]] = self._mechanism(district[0], pillows[district[0]])
            elif all(isinstance(self.fit(node, pillows[node]), Equation) for node in district):
                parents = {node: graph.parents(node) for node in district}
                system = CorrelatedSystem(parents, self.moments or self.sample.moments)
                mechanisms |= system.equations(system.best(list(graph.confounded.edges(district))))
            elif found := tied_to_effect(graph.within(district), features):
                raise ValueError(
                    f"{found.feature!r} is tied to its own effect by {found.path}. The data do "
                    "settle its value, but only by a ratio of fitted densities, which ppshap has "
                    'for linear models alone. Fit with mechanisms="linear", or leave it out.'
                )
            else:
                mechanisms |= self._by_formula({node: pillows[node] for node in district}, site)
        return mechanisms

    def _by_formula(self, pillows: Parents, site: str | None) -> dict[str, Mechanism]:
        scores = {node: self._scores(node, pillow) for node, pillow in pillows.items()}
        # In order of the first node, the rows gain more from evenly spread noise.
        hidden, rows = shared_noise(next(iter(pillows))), next(iter(scores.values())).argsort()
        mechanisms: dict[str, Mechanism] = {hidden: STANDARD_NORMAL}
        naturals: dict[str, str] = {}
        for node, pillow in pillows.items():
            own = self._mechanism(node, pillow)
            driver = RowScore((hidden,), scores[node][rows])
            if node == site:  # only its mean is wanted
                mechanisms[node] = Driven(own, None, dict(naturals))
            else:
                mechanisms[natural(node)] = Driven(own, driver, dict(naturals))
                mechanisms[node] = Equation((natural(node),), (1.0,), 0.0, 0.0)
                naturals[node] = natural(node)
        return mechanisms

    def _scores(self, node: str, parents: frozenset[str]) -> Tensor:
        """Return the normal score that gives each row's value."""
        values = self.sample.values
        with working_precision():
            low, high = score_range(self.fit(node, parents).distribution(values), values[node])
            u = torch.rand(len(low), generator=seeded_generator(node))
            return truncated_normal(torch.zeros(()), 1.0, low, high, u)
