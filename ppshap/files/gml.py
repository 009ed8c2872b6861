"""GML, through networkx."""

import re

import networkx as nx

from ppshap.errors import check_unique
from ppshap.graphs.pattern import Pattern, is_true

_QUOTED_FLAG = re.compile(r'\bdirected\s+"(\w+)"')
_DIRECTIONS = {"first": "back", "last": "forward"}


def read(text: str) -> Pattern:
    # networkx takes any text for true.
    text = _QUOTED_FLAG.sub(lambda m: f"directed {is_true(m[1], 'directed'):d}", text)
    try:
        graph = nx.parse_gml(text, label=None)
    except (nx.NetworkXError, AttributeError, IndexError, RecursionError, TypeError) as error:
        raise ValueError(f"It is not valid GML; a position is (line, column): {error}") from None
    names = {n: str(data.get("label", data.get("name", n))) for n, data in graph.nodes.items()}
    check_unique(list(names.values()), "The graph")
    for *_, data in graph.edges(data=True):
        if isinstance(graphics := data.get("graphics"), dict):
            data |= _as_dot(graphics)
    return Pattern.of(nx.relabel_nodes(graph, names))


def _as_dot(graphics: dict[str, object]) -> dict[str, object]:
    """Return DOT's attributes for the arrowheads that an editor such as yEd drew."""
    if graphics.keys() & {"sourceArrow", "targetArrow"}:
        tail, head = (str(graphics.get(key, "none")) for key in ("sourceArrow", "targetArrow"))
        tail, head = ("odot" if "circle" in shape else shape for shape in (tail, head))
        return {"dir": "both", "arrowtail": tail, "arrowhead": head}
    arrow = str(graphics.get("arrow", ""))
    return {"dir": _DIRECTIONS.get(arrow, arrow)} if arrow else {}
