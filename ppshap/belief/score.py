"""What a search over graphs needs to know of the data. Sets of nodes are bit masks."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from ppshap.fitting.sample import Sample


class Score(ABC):
    """The log marginal likelihood of a node given its parents, up to a constant for each node.

    Attributes:
        affordable: How many sets of parents it can score in a few seconds.
        directs: Whether equivalent graphs can get different scores.
    """

    affordable = 2**18
    directs = False

    def __init__(self, sample: Sample) -> None:
        self.sample, self.nodes = sample, list(sample.columns)
        self.position = {node: i for i, node in enumerate(self.nodes)}

    @abstractmethod
    def __call__(self, node: int, parents: Sequence[int]) -> np.ndarray:
        """Score each of some sets of parents."""

    def resolution(self, a: int, b: int) -> float:
        """Return the least difference that is taken to direct an edge between two nodes."""
        return 0.0

    def mask(self, names: Iterable[str]) -> int:
        return sum(1 << self.position[name] for name in names)


class JointScore(Score):
    """A ratio of joint evidences, ``p(node, parents) / p(parents)``. Equivalent graphs then tie."""

    def __init__(self, sample: Sample) -> None:
        super().__init__(sample)
        self._known = {0: 0.0}

    @abstractmethod
    def _evidence(self, sets: list[list[int]]) -> Sequence[float]: ...

    def __call__(self, node: int, parents: Sequence[int]) -> np.ndarray:
        known, families = self._known, [mask | 1 << node for mask in parents]
        if new := [mask for mask in dict.fromkeys([*parents, *families]) if mask not in known]:
            known.update(zip(new, self._evidence(list(map(members, new))), strict=True))
        return np.array([known[mask] for mask in families]) - [known[mask] for mask in parents]


def members(mask: int) -> list[int]:
    found = []
    while mask:
        found.append((mask & -mask).bit_length() - 1)
        mask &= mask - 1
    return found


def positions_by[T](key: Callable[[T], Hashable], items: Iterable[T]) -> Iterable[list[int]]:
    """Return the positions of the items, in groups that share a key."""
    groups = defaultdict[Hashable, list[int]](list)
    for position, item in enumerate(items):
        groups[key(item)].append(position)
    return groups.values()
