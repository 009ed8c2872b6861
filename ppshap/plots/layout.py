"""A layered drawing of a DAG, after Sugiyama: causes to the left, and few crossings."""

from collections.abc import Hashable
from itertools import pairwise

import networkx as nx
import numpy as np
from scipy import optimize

from ppshap.graphs.pattern import Edge

_SWEEPS = 12
_WAYPOINT = 0.35  # the height that a passing edge needs, beside a node's 1


def layered(dag: nx.DiGraph) -> tuple[dict[str, np.ndarray], dict[Edge, np.ndarray]]:
    """Return each node's place, and the points that each edge passes through."""
    depth = {n: i for i, layer in enumerate(nx.topological_generations(dag)) for n in layer}
    for node in reversed(list(depth)):  # a cause with more effects than causes moves up to them
        if dag.out_degree(node) > dag.in_degree(node):
            depth[node] = min(depth[effect] for effect in dag.succ[node]) - 1
    paths = {
        (a, b): [a, *((a, b, i) for i in range(depth[a] + 1, depth[b])), b] for a, b in dag.edges
    }
    links = nx.Graph(link for path in paths.values() for link in pairwise(path))
    links.add_nodes_from(dag)
    layers: list[list[Hashable]] = [[] for _ in range(max(depth.values()) + 1)]
    for item in links:
        layers[depth[item] if item in dag else item[2]].append(item)

    height = {item: float(i) for layer in layers for i, item in enumerate(layer)}
    for sweep in range(_SWEEPS):
        for layer in filter(None, layers[:: (-1) ** sweep]):
            wanted = {i: np.mean([height[near] for near in links[i]] or height[i]) for i in layer}
            layer.sort(key=wanted.__getitem__)
            # As near to their neighbours as keeping apart allows.
            sizes = np.array([1 if item in dag else _WAYPOINT for item in layer])
            offsets = sizes.cumsum() - sizes / 2
            placed = optimize.isotonic_regression([wanted[item] for item in layer] - offsets).x
            height.update(zip(layer, placed + offsets, strict=True))
    places = {item: np.array([x, height[item]]) for x, layer in enumerate(layers) for item in layer}
    routes = {edge: np.array([places[item] for item in path]) for edge, path in paths.items()}
    return {node: places[node] for node in dag}, routes
