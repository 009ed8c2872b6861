"""All that a back end knows of a model."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import networkx as nx
from torch import Tensor

from ppshap.graphs.acyclic import parents_in
from ppshap.models.background import Background
from ppshap.models.black_box import BlackBox
from ppshap.models.chain import ChainModel
from ppshap.models.columns import Column
from ppshap.models.informed import Informed
from ppshap.models.linear import LinearSEM
from ppshap.models.structural import StructuralModel
from ppshap.programs.isolation import isolated
from ppshap.programs.simulator import Simulator
from ppshap.programs.tracing import traced_graph

type Candidate = Callable[[], object] | Background  # a model as users have it


@dataclass(frozen=True, eq=False)
class Model:
    """The forms that a model has. Each back end looks for the one that it can work with.

    Attributes:
        program, draws: A Pyro program, and the posterior draws of its parameters.
        roles: The sites that the question names, each as a "feature" or the "target".
        columns: Those of the table that it was fitted on.
        structure: Its graph and mechanisms, where they are known without running it.
        linear, chain, reference: The same model as equations, as a chain graph, or as a table.
    """

    program: Callable[[], object] | None = None
    draws: Mapping[str, Tensor] = field(default_factory=dict)
    roles: Mapping[str, str] = field(default_factory=dict)
    columns: Mapping[str, Column] = field(default_factory=dict)
    structure: StructuralModel | ChainModel | None = None
    linear: LinearSEM | None = None
    chain: ChainModel | None = None
    reference: Background | None = None

    @classmethod
    def of(cls, given: Candidate, roles: Mapping[str, str], draws: Mapping[str, Tensor]) -> Model:
        if draws and isinstance(given, Background | ChainModel):
            raise ValueError(f"A {type(given).__name__} takes no posterior_samples.")
        match given:
            case Background():
                return cls(reference=given)
            case Informed() if draws:
                raise ValueError("It already has the posterior_samples that posterior drew.")
            case Informed():
                return cls.of(given.model, roles, given.posterior_samples)
            case BlackBox():
                return cls(given, draws, roles, given.columns)
            case ChainModel():
                return cls(given, {}, roles, given.columns, given, given.as_linear(), given)
            # A subclass may run differently from what its mechanisms say, and so may draws.
            case LinearSEM() if type(given) is LinearSEM and not draws:
                return cls(given, {}, roles, given.columns, given, given)
            case StructuralModel():
                is_plain = type(given) is StructuralModel and not draws
                known = given if is_plain or given.latent_fit else None
                return cls(given, draws, roles, given.columns, known)
        return cls(given, draws, roles)

    @property
    def is_only_a_program(self) -> bool:
        is_plain = isinstance(self.structure, StructuralModel) and not self.structure.latent_fit
        return not (is_plain or self.linear or self.chain or self.reference)

    @cached_property
    def simulator(self) -> Simulator:
        assert self.program is not None
        return Simulator(self.program, self.roles, self.draws)

    @cached_property
    def graph(self) -> nx.DiGraph | None:
        """The graph of the sites that vary, if it can be established."""
        if self.structure:
            return self.structure.drawn
        return None if self.reference else traced_graph(self.simulator)

    def parents(self, graph: nx.DiGraph | None) -> Mapping[str, Collection[str]] | None:
        """Return each node's parents, by its structure or else by a ``graph`` from a trace."""
        if self.structure:
            return self.structure.parents
        return parents_in(graph.subgraph(graph.nodes - self.draws.keys())) if graph else None


def graph_of(given: Candidate) -> nx.DiGraph:
    """Return the graph of all of a model's sites."""
    model = Model.of(given, {}, {})
    with isolated(seed=0):
        if not model.structure and not model.reference:
            sites = dict.fromkeys(model.simulator.statements.keys() - model.draws.keys(), "site")
            model = replace(model, roles=sites)
        if model.graph is None:
            raise ValueError(
                "The model's graph cannot be established, since it branches in Python or leaves "
                "torch. Pass a networkx DiGraph instead."
            )
    return model.graph
