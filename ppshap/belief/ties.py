"""Sharing weight among equivalent graphs that a score is too coarse to tell apart.

An edge is covered if its ends have the same other parents. Turning it round gives an equivalent
graph, and the two tie if their scores are within `Score.resolution`. Ties move no weight from one
equivalence class to another.
"""

import random
from collections.abc import Callable
from functools import cache, reduce
from operator import or_

import networkx as nx
import numpy as np

from ppshap.belief.families import Families, Family
from ppshap.belief.score import Score, members, positions_by
from ppshap.graphs.listed import GraphList

_SWEEPS = 24
_NEGLIGIBLE = 25.0  # in log weight
_MOST_BETWEEN = 10_000  # graphs to pass through that were not given

Graph = tuple[int, ...]  # each node's parents
Turnable = Callable[[int, int, Graph], bool]


def _turnable(score: Score) -> Turnable:
    """Return a test of whether a graph has an edge that turns round into a tie."""

    @cache
    def tie(a: int, b: int, shared: int) -> bool:
        forward = score(b, [shared | 1 << a, shared]) @ [1, -1]
        backward = score(a, [shared | 1 << b, shared]) @ [1, -1]
        return abs(forward - backward) < score.resolution(a, b)

    def turnable(cause: int, effect: int, graph: Graph) -> bool:
        return graph[effect] == graph[cause] | 1 << cause and tie(cause, effect, graph[cause])

    return turnable


def _turned(cause: int, effect: int, graph: Graph) -> Graph:
    turned = list(graph)
    turned[effect], turned[cause] = graph[cause], graph[cause] | 1 << effect
    return tuple(turned)


def tied_evidence(
    graphs: GraphList, log_evidence: np.ndarray, log_prior: np.ndarray, score: Score
) -> np.ndarray:
    """Return the evidence, with graphs that tie at their mean under the prior."""
    if not score.directs:
        return log_evidence
    families = [(score.position[node], score.mask(names)) for node, names in graphs.families]
    # Equivalent graphs have the same sum of any function of each family, less that of its parents.
    marks = [_mark(mask | 1 << node) - _mark(mask) for node, mask in families]
    classes, turnable = graphs.members @ np.array(marks), _turnable(score)
    tied, weights = log_evidence.copy(), log_evidence + log_prior
    weighty = np.isin(classes, classes[weights > weights.max() - _NEGLIGIBLE])
    (kept,) = (weighty & np.isfinite(log_prior)).nonzero()
    for positions in positions_by(classes.__getitem__, kept):
        listed = [sorted(families[j] for j in graphs.positions(i)) for i in kept[positions]]
        labels = _labels([tuple(mask for _, mask in graph) for graph in listed], turnable)
        for group in (kept[positions][alike] for alike in positions_by(tuple, labels)):
            total, prior = np.logaddexp.reduce([weights[group], log_prior[group]], 1)
            tied[group] = total - prior
    return tied


def _mark(nodes: int) -> int:
    return random.Random(nodes).getrandbits(40)  # small enough to add exactly


def _labels(graphs: list[Graph], turnable: Turnable) -> list[list[int]]:
    """Label equivalent graphs alike if ties join them, turning only edges that they differ on."""
    anywhere = [reduce(or_, parents) for parents in zip(*graphs, strict=True)]
    edges = ((a, b) for b, mask in enumerate(anywhere) for a in members(mask))
    differing = nx.DiGraph((a, b) for a, b in edges if anywhere[a] >> b & 1)
    labels: list[list[int]] = [[] for _ in graphs]
    # Parts that share no node turn independently, so their combinations need not be visited.
    for part in nx.weakly_connected_components(differing):
        variants = [tuple(mask * (i in part) for i, mask in enumerate(graph)) for graph in graphs]
        joined = _joined(variants, list(differing.edges(part)), turnable)
        for so_far, label in zip(labels, joined, strict=True):
            so_far.append(label)
    return labels


def _joined(graphs: list[Graph], edges: list[tuple[int, int]], turnable: Turnable) -> list[int]:
    labels: dict[Graph, int] = {}
    for label, start in enumerate(graphs):
        waiting = [start] if labels.setdefault(start, label) == label else []
        while waiting:
            graph = waiting.pop()
            for edge in edges:
                if turnable(*edge, graph) and (turned := _turned(*edge, graph)) not in labels:
                    labels[turned] = label
                    waiting.append(turned)
            if len(labels) > len(graphs) + _MOST_BETWEEN:
                raise ValueError(
                    f"Over {_MOST_BETWEEN:,} graphs that fit as well lie between the candidates, "
                    "which is the limit for telling whether they tie. Direct their densest part "
                    'alike, or pass mechanisms="linear".'
                )
    return [labels[graph] for graph in graphs]


def shuffled(draws: np.ndarray, families: Families, seed: int) -> np.ndarray:
    """Walk each of the ``(..., nodes)`` draws among its ties, by Gibbs steps under the prior."""
    if not families.score.directs:
        return draws
    turnable, uniform = _turnable(families.score), random.Random(seed).random
    walked: list[Family] = []
    for draw in draws.reshape(-1, draws.shape[-1]).tolist():
        graph = tuple(families.listed[family][1] for family in draw)
        edges = [(cause, effect) for effect, mask in enumerate(graph) for cause in members(mask)]
        for _ in range(_SWEEPS * any(turnable(*edge, graph) for edge in edges)):
            for i, (cause, effect) in enumerate(edges):
                if turnable(cause, effect, graph) and uniform() < families.turning(cause, effect):
                    graph, edges[i] = _turned(cause, effect, graph), (effect, cause)
        walked += enumerate(graph)
    families.add(walked)
    return np.reshape([families.index[family] for family in walked], draws.shape)
