"""Shapley values that respect causal knowledge, and doubt about it."""

from ppshap.errors import SlowModelWarning, ToleranceWarning
from ppshap.models.background import Background
from ppshap.models.candidates import Candidates
from ppshap.models.linear import LinearSEM
from ppshap.queries.explain import explain
from ppshap.queries.games import shapley
from ppshap.queries.structure import (
    average_graph,
    consistent_orderings,
    markov_blanket,
    pearl_verma_graph,
)
from ppshap.results.explanation import Explanation

__all__ = [
    "Background",
    "Candidates",
    "Explanation",
    "LinearSEM",
    "SlowModelWarning",
    "ToleranceWarning",
    "average_graph",
    "consistent_orderings",
    "explain",
    "markov_blanket",
    "pearl_verma_graph",
    "shapley",
]
