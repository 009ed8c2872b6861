"""Shapley values that respect causal knowledge, and doubt about it."""

from importlib import import_module
from typing import Any

from ppshap.errors import ConvergenceError, NotIdentifiedError, SlowModelWarning, ToleranceWarning
from ppshap.files.reading import read_graph
from ppshap.graphs.chain import ChainGraph
from ppshap.graphs.knowledge import Knowledge
from ppshap.models.background import Background
from ppshap.models.candidates import Candidates
from ppshap.models.linear import LinearSEM
from ppshap.queries.explain import explain
from ppshap.queries.fit import fit
from ppshap.queries.games import shapley
from ppshap.queries.posterior import posterior
from ppshap.queries.sensitivity import sensitivity
from ppshap.queries.structure import (
    average_graph,
    consistent_orderings,
    equivalence_class,
    markov_blanket,
    pearl_verma_graph,
)
from ppshap.results.explanation import Explanation
from ppshap.results.sensitivity import Sensitivity

__all__ = [
    "Background",
    "Candidates",
    "ChainGraph",
    "ConvergenceError",
    "Explanation",
    "Knowledge",
    "LinearSEM",
    "NotIdentifiedError",
    "Sensitivity",
    "SlowModelWarning",
    "ToleranceWarning",
    "average_graph",
    "consistent_orderings",
    "equivalence_class",
    "explain",
    "fit",
    "markov_blanket",
    "pearl_verma_graph",
    "posterior",
    "read_graph",
    "sensitivity",
    "shapley",
]


def __getattr__(name: str) -> Any:
    if name == "plots":  # matplotlib is slow to import
        return import_module("ppshap.plots")
    raise AttributeError(f"module 'ppshap' has no attribute {name!r}")
