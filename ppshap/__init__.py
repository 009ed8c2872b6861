"""Shapley values that respect causal knowledge, and doubt about it."""

from ppshap.errors import SlowModelWarning, ToleranceWarning
from ppshap.models.candidates import Candidates
from ppshap.models.linear import LinearSEM
from ppshap.queries.explain import explain
from ppshap.results.explanation import Explanation

__all__ = [
    "Candidates",
    "Explanation",
    "LinearSEM",
    "SlowModelWarning",
    "ToleranceWarning",
    "explain",
]
