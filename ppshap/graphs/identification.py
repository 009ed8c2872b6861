"""Whether data on the measured nodes settle what an intervention does."""

from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple

import networkx as nx

from ppshap.graphs.pattern import hidden_cause
from ppshap.graphs.projection import Projection


class Confounding(NamedTuple):
    """A feature, an effect of it in the same district, and the bidirected path between them."""

    feature: str
    effect: str
    path: str


def find_hedge(graph: Projection, held: list[str], goal: Collection[str]) -> Confounding | None:
    """Return why P(goal | do(held)) is not identified, if it is not (Tian and Pearl's algorithm).

    What blocks a coalition also blocks one of its players alone (Witter et al., 2026), so it is
    enough to ask this of each player.
    """
    reaching = graph.within(graph.directed.nodes - set(held)).above(set(goal).difference(held))
    for wanted in reaching.districts:
        known = graph.within(graph.district(wanted[0]))
        while len((above := known.above(wanted)).directed) > len(wanted):
            if len(above.directed) == len(known.directed):
                return tied_to_effect(known, held)
            known = above.within(above.district(wanted[0]))
    return None


def tied_to_effect(graph: Projection, features: Collection[str]) -> Confounding | None:
    """Return a feature that is in one district with its child, if there is one."""
    pairs = [(a, b) for a, b in graph.directed.edges if a in features and b in graph.district(a)]
    return min((_path(graph, *pair) for pair in pairs), key=lambda c: len(c.path), default=None)


def find_clash(graph: Projection, features: Collection[str], target: str) -> Confounding | None:
    """Return confounding across the natural run and the held one in the marginal payoff."""
    between = graph.within(graph.directed.nodes - set(features)).above([target]).directed
    inputs = {parent for node in between for parent in graph.parents(node) if parent in features}
    moved = set().union(*(nx.descendants(graph.directed, name) for name in inputs))
    graph = graph.above([target])
    for source in graph.above(inputs if len(inputs) > 1 else []).order:
        for node in sorted(moved.intersection(between, graph.district(source)) - {source}):
            return _path(graph, source, node)
    return None


def _path(graph: Projection, feature: str, effect: str) -> Confounding:
    path = feature
    for a, b in pairwise(nx.shortest_path(graph.confounded, feature, effect)):
        cause = graph.confounded[a][b]["cause"]
        path += f" <-> {b}" if cause == hidden_cause(a, b) else f" <- {cause} -> {b}"
    return Confounding(feature, effect, path)
