"""What is known of a graph before the data."""

from collections.abc import Collection, Hashable, Iterable
from itertools import chain

from ppshap.errors import check_among, check_unique, wrong_type
from ppshap.graphs.pattern import Edge

Groups = Iterable[Collection[Hashable]]
Pairs = Iterable[tuple[Hashable, Hashable]]


class Knowledge:
    """Constraints on the direction of edges.

    Args:
        tiers: Lists of nodes in order of time. No edge runs to an earlier tier. A node in no
            tier is free, so a path through it still can.
        required, forbidden: ``(cause, effect)`` edges.
    """

    def __init__(self, tiers: Groups = (), required: Pairs = (), forbidden: Pairs = ()) -> None:
        self.tiers = name_lists(tiers, "tiers")
        self.required, self.forbidden = _edges(required, "required"), _edges(forbidden, "forbidden")
        self._tier = {node: i for i, tier in enumerate(self.tiers) for node in tier}
        self._banned = {*self.forbidden, *((b, a) for a, b in self.required)}
        for a, b in self.required:
            if not self.allows(a, b):
                raise ValueError(f"The edge {a} -> {b} is required, but also ruled out.")

    def allows(self, cause: str, effect: str) -> bool:
        backwards = self._tier.get(cause, -1) > self._tier.get(effect, len(self.tiers))
        return not backwards and (cause, effect) not in self._banned

    def check_in(self, nodes: Collection[str]) -> None:
        named = chain(*self.tiers, *self.required, *self.forbidden)
        check_among(named, nodes, "node in the knowledge,", "in the graph")

    def __repr__(self) -> str:
        edges = f"required={self.required}, forbidden={self.forbidden}"
        return f"Knowledge(tiers={self.tiers}, {edges})"


def check_knowledge(knowledge: object) -> Knowledge:
    if not isinstance(knowledge, Knowledge | None):
        raise wrong_type("knowledge must be a ppshap.Knowledge", knowledge)
    return knowledge or Knowledge()


def name_lists(groups: Groups, what: str) -> list[list[str]]:
    """Return lists of names in which no name stands twice."""
    groups = list(groups)
    if not all(isinstance(g, Collection) and not isinstance(g, str) and len(g) for g in groups):
        raise TypeError(f'{what} must be lists of nodes, such as [["age"], ["diet", "sport"]].')
    names = [sorted(map(str, g)) if isinstance(g, set) else list(map(str, g)) for g in groups]
    check_unique([name for group in names for name in group], what)
    return names


def _edges(edges: Pairs, what: str) -> list[Edge]:
    edges = list(edges)
    if not all(isinstance(edge, tuple | list) and len(edge) == 2 for edge in edges):
        raise TypeError(f'{what} must be a list of (cause, effect) pairs: [("age", "diet")].')
    return [(str(a), str(b)) for a, b in edges]
