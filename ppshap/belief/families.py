"""The sets of parents that a search over all DAGs considers, each with its posterior weight."""

import math
from collections import Counter
from collections.abc import Iterable
from itertools import combinations

import numpy as np

from ppshap.belief.score import Score, members
from ppshap.graphs.knowledge import Knowledge

Family = tuple[int, int]  # a node, and its parents as a bit mask

_FIRST_FAMILIES = 50_000
_ALWAYS_LISTED = 80  # all the families of five nodes, whose DAGs are enumerated
_REVERSED_GRAPHS = 64  # about so many graphs have their edges' reversals listed


class Families:
    """Every set of parents that knowledge allows, or if those are too many, a list that grows.

    Args:
        odds: The prior log odds of each edge, ``(causes, effects)``.

    Attributes:
        listed, weights: The families, and the log of their prior times their likelihood.
        complete: Whether all are listed.
    """

    def __init__(self, score: Score, knowledge: Knowledge, odds: np.ndarray) -> None:
        self.score, self._odds, names = score, odds.T.tolist(), score.nodes
        self.nodes = range(len(names))
        self.required = [score.mask({a for a, b in knowledge.required if b == n}) for n in names]
        allowed = [score.mask(a for a in names if a != n and knowledge.allows(a, n)) for n in names]
        self._optional = [allowed[node] & ~self.required[node] for node in self.nodes]
        self.listed: list[Family] = []
        self.weights = np.empty(0)
        self.index: dict[Family, int] = {}
        counts = [mask.bit_count() for mask in self._optional]

        def count(size: int) -> int:
            return sum(math.comb(options, k) for options in counts for k in range(size + 1))

        self.complete = count(size := len(names)) <= max(score.affordable, _ALWAYS_LISTED)
        if not self.complete:
            most = min(score.affordable, _FIRST_FAMILIES)
            size = next(size for size in self.nodes[1:] if count(size + 1) > most)
        self.add(
            (node, self.required[node] + sum(bits))
            for node in self.nodes
            for k in range(size + 1)
            for bits in combinations([1 << p for p in members(self._optional[node])], k)
        )

    def add(self, families: Iterable[Family]) -> None:
        new: list[list[int]] = [[] for _ in self.nodes]
        for node, parents in dict.fromkeys(families):
            if (node, parents) not in self.index:
                new[node].append(parents)
        weights, start = [self.weights], len(self.listed)
        for node, sets in enumerate(new):
            if sets:
                weights.append(self.score(node, sets) + self.prior(node, sets))
                self.listed += [(node, parents) for parents in sets]
        self.index.update(zip(self.listed[start:], range(start, len(self.listed)), strict=True))
        self.weights = np.concatenate(weights)

    def turning(self, cause: int, effect: int) -> float:
        """Return the prior chance that an edge runs the other way."""
        if self.required[effect] >> cause & 1 or not self._optional[cause] >> effect & 1:
            return 0.0
        return 1 / (1 + math.exp(self._odds[effect][cause] - self._odds[cause][effect]))

    def prior(self, node: int, sets: list[int]) -> list[float]:
        odds = self._odds[node]
        if len(set(odds)) == 1:
            return [odds[0] * parents.bit_count() for parents in sets]
        return [sum(odds[parent] for parent in members(parents)) for parents in sets]

    def grow(self, graphs: np.ndarray) -> np.ndarray:
        """List what one change to these graphs would need, and return a guess at each one's use.

        Args:
            graphs: Each node's family, ``(graphs, nodes)``.
        """
        additions, others = list[tuple[Family, int, int]](), Counter[Family]()
        for visited, count in Counter(graphs.ravel().tolist()).items():
            node, parents = self.listed[visited]
            others[node, parents] += count
            for other in members(self._optional[node]):
                if parents >> other & 1:
                    others[node, parents ^ 1 << other] += count
                else:
                    additions.append(((node, parents | 1 << other), visited, count))
        for graph in graphs[:: 1 + len(graphs) // _REVERSED_GRAPHS].tolist():
            others.update(self._reversals([self.listed[family][1] for family in graph]))
        self.add([*others, *(family for family, _, _ in additions)])

        use = np.zeros(len(self.listed))
        use[[self.index[family] for family in others]] = list(others.values())
        if additions:
            new, old, counts = np.array([(self.index[f], v, c) for f, v, c in additions]).T
            acceptance = np.exp(np.minimum(self.weights[new] - self.weights[old], 0))
            np.add.at(use, new, counts * acceptance)
        return use / len(graphs)

    def _reversals(self, graph: list[int]) -> Iterable[Family]:
        """Yield the families that keep the distribution when an edge is turned round."""
        for effect, parents in enumerate(graph):
            for cause in members(parents):
                both = (parents | graph[cause]) & ~(1 << cause)
                for node, mask in ((effect, both), (cause, both | 1 << effect)):
                    yield node, mask & self._optional[node] | self.required[node]
