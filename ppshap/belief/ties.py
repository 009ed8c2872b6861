"""Sharing weight among equivalent graphs that a score is too coarse to tell apart.

An edge is covered if its ends have the same other parents. Turning it round gives an equivalent
graph, and the two tie if their scores are within `Score.resolution`. Ties move no weight from one
equivalence class to another.
"""

import random
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from scipy import special

from ppshap.belief.families import Families, Family
from ppshap.belief.score import Score, members, positions_by
from ppshap.graphs.listed import GraphList

_SWEEPS = 24
_NEGLIGIBLE = 25.0  # in log weight

Turnable = Callable[[int, int, Sequence[int]], bool]


def _turnable(score: Score) -> Turnable:
    """Return whether an edge of a graph, given as each node's parents, turns round into a tie."""

    @cache
    def tie(a: int, b: int, shared: int) -> bool:
        forward, backward = (
            score(effect, [shared | 1 << cause, shared]) @ [1, -1]
            for cause, effect in ((a, b), (b, a))
        )
        return abs(forward - backward) < score.resolution(a, b)

    def turnable(cause: int, effect: int, graph: Sequence[int]) -> bool:
        return graph[effect] == graph[cause] | 1 << cause and tie(cause, effect, graph[cause])

    return turnable


def _turn(cause: int, effect: int, graph: list[int]) -> None:
    graph[effect], graph[cause] = graph[cause], graph[cause] | 1 << effect


def tied_evidence(
    graphs: GraphList, log_evidence: np.ndarray, log_prior: np.ndarray, score: Score
) -> np.ndarray:
    """Return the evidence, with graphs that tie at their mean under the prior."""
    if not score.directs:
        return log_evidence
    families = [(score.position[node], score.mask(own)) for node, own in graphs.families]
    # Equivalent graphs have the same sum of any function of each family, less that of its parents.
    marks = [_mark(own | 1 << node) - _mark(own) for node, own in families]
    classes, turnable = graphs.members @ np.array(marks), _turnable(score)
    tied, weights = log_evidence.copy(), log_evidence + log_prior
    weighty = np.isin(classes, classes[weights > weights.max() - _NEGLIGIBLE])
    (order,) = (weighty & np.isfinite(log_prior)).nonzero()
    order = order[np.argsort(-weights[order], kind="stable")]
    for positions in positions_by(classes.__getitem__, order):
        left = {
            i: [own for _, own in sorted(families[j] for j in graphs.positions(i))]
            for i in order[positions]
        }
        while left and weights[best := next(iter(left))] > weights[order[0]] - _NEGLIGIBLE:
            group = [i for i, graph in left.items() if _leads_to(graph, left[best], turnable)]
            tied[group] = special.logsumexp(weights[group]) - special.logsumexp(log_prior[group])
            for i in group:
                del left[i]
    return tied


def _mark(nodes: int) -> int:
    return hash((nodes,)) % 2**40  # small enough to add exactly


def _leads_to(graph: list[int], goal: list[int], turnable: Turnable) -> bool:
    graph = graph.copy()
    while graph != goal:
        wrong = ((a, b) for b, own in enumerate(graph) for a in members(own) if goal[a] >> b & 1)
        if not (edge := next((edge for edge in wrong if turnable(*edge, graph)), None)):
            return False
        _turn(*edge, graph)
    return True


def shuffled(draws: np.ndarray, families: Families, seed: int) -> np.ndarray:
    """Walk each of the ``(..., nodes)`` draws among its ties, by Gibbs steps under the prior."""
    if not families.score.directs:
        return draws
    turnable, uniform = _turnable(families.score), random.Random(seed).random
    walked: list[Family] = []
    for draw in draws.reshape(-1, draws.shape[-1]).tolist():
        graph = [families.listed[own][1] for own in draw]
        edges = [(cause, effect) for effect, own in enumerate(graph) for cause in members(own)]
        for _ in range(_SWEEPS * any(turnable(*edge, graph) for edge in edges)):
            for i, (cause, effect) in enumerate(edges):
                if turnable(cause, effect, graph) and uniform() < families.turning(cause, effect):
                    _turn(cause, effect, graph)
                    edges[i] = effect, cause
        walked += enumerate(graph)
    families.add(walked)
    return np.reshape([families.index[family] for family in walked], draws.shape)
