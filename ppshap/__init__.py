"""Shapley values that respect causal knowledge, and doubt about it."""

from importlib import import_module
from types import ModuleType

from ppshap.api.explain import explain
from ppshap.api.fit import fit
from ppshap.api.posterior import posterior
from ppshap.api.sensitivity import sensitivity
from ppshap.api.shapley import shapley
from ppshap.api.structure import (
    average_graph,
    consistent_orderings,
    equivalence_class,
    markov_blanket,
    pearl_verma_graph,
)
from ppshap.belief.posterior import Posterior
from ppshap.belief.programs import ProgramPosterior
from ppshap.costly.external import external
from ppshap.errors import (
    ConvergenceError,
    NotIdentifiedError,
    RandomnessWarning,
    RunError,
    SlowModelWarning,
    ToleranceWarning,
)
from ppshap.files.reading import read_graph
from ppshap.graphs.chain import ChainGraph
from ppshap.graphs.equivalence import EquivalenceClass
from ppshap.graphs.knowledge import Knowledge
from ppshap.indices.blanket import MarkovBlanket
from ppshap.indices.causal import ConsistentOrderings
from ppshap.models.background import Background
from ppshap.models.black_box import BlackBox
from ppshap.models.candidates import Candidates, DrawnCandidates
from ppshap.models.chain import ChainModel
from ppshap.models.informed import Informed
from ppshap.models.linear import LinearSEM
from ppshap.models.structural import StructuralModel
from ppshap.results.explanation import Explanation
from ppshap.results.sensitivity import Sensitivity

__version__ = "0.1.0"
__all__ = [
    "Background",
    "BlackBox",
    "Candidates",
    "ChainGraph",
    "ChainModel",
    "ConsistentOrderings",
    "ConvergenceError",
    "DrawnCandidates",
    "EquivalenceClass",
    "Explanation",
    "Informed",
    "Knowledge",
    "LinearSEM",
    "MarkovBlanket",
    "NotIdentifiedError",
    "Posterior",
    "ProgramPosterior",
    "RandomnessWarning",
    "RunError",
    "Sensitivity",
    "SlowModelWarning",
    "StructuralModel",
    "ToleranceWarning",
    "average_graph",
    "consistent_orderings",
    "equivalence_class",
    "explain",
    "external",
    "fit",
    "markov_blanket",
    "pearl_verma_graph",
    "posterior",
    "read_graph",
    "sensitivity",
    "shapley",
]


def __getattr__(name: str) -> ModuleType:
    if name == "plots":  # matplotlib is slow to import
        return import_module("ppshap.plots")
    raise AttributeError(f"module 'ppshap' has no attribute {name!r}")
