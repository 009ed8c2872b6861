"""GML, through networkx."""

import networkx as nx

from ppshap.errors import check_unique
from ppshap.graphs.pattern import Pattern


def read(text: str) -> Pattern:
    try:
        graph = nx.parse_gml(text, label=None)
    except (nx.NetworkXError, AttributeError, IndexError, RecursionError, TypeError) as error:
        raise ValueError(f"It is not valid GML; a position is (line, column): {error}") from None
    names = {
        node: str(own.get("label", own.get("name", node))) for node, own in graph.nodes.items()
    }
    check_unique(list(names.values()), "The graph")
    return Pattern.of(nx.relabel_nodes(graph, names))
