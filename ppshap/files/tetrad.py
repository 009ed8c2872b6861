"""Tetrad's text format, which causal-learn prints too."""

import re

from ppshap.errors import check_among, listing, prefixed, warn
from ppshap.graphs.pattern import Pattern, ends_of

_MAX_LINE = 2000  # characters of an edge's line that are read, since the patterns backtrack
_HEADING = re.compile(r"(graph +(?:node +)?\w+|\w+ +triples[^:]*):(.*)", re.I)
_MARK = re.compile(r"\s([<o-]-+[>o]?|->)\s")
# What Tetrad adds after an edge: bootstrap frequencies, and properties such as "dd" and "pl".
_NOTES = re.compile(r"\s\[.*|(\s(dd|pd|nl|pl))+$")


def read(text: str) -> Pattern:
    pattern, section, ambiguous = Pattern(), "", dict[int, str]()
    for number, line in enumerate(text.split("\n"), 1):
        line = " ".join(line.split())
        with prefixed(f"Line {number}:"):
            if heading := _HEADING.fullmatch(line):
                section, line = heading[1].lower(), heading[2].strip()
            if not line:
                continue
            if section == "graph nodes":
                _read_nodes(pattern, line)
            elif section == "graph edges" or _MARK.search(line):
                _read_edge(pattern, line, section)
            elif section.startswith("ambiguous"):
                ambiguous[number] = line
            # What is left is a title, or scores under "Graph Attributes".
    if ambiguous:
        warn(
            f"The triple {listing(ambiguous.values())}, from line {min(ambiguous)} on, is called "
            "ambiguous. Edges are read as drawn: it is a collider only if both arrows say so.",
            UserWarning,
        )
    return pattern


def _read_nodes(pattern: Pattern, line: str) -> None:
    if _MARK.search(line):
        raise ValueError('This edge needs the heading "Graph Edges:" above it.')
    for name in filter(None, map(str.strip, re.split("[;,]", line))):
        if name.startswith("[") and name.endswith("]"):
            raise ValueError(f"{name} is a selection node. ppshap does not model selection bias.")
        if name.startswith("(") and name.endswith(")"):
            pattern.latent[name := name[1:-1]] = None
        pattern.nodes[name] = None


def _read_edge(pattern: Pattern, line: str, section: str) -> None:
    parts = _MARK.split(re.sub(r"^\d+[.)] ?(?=\S+.* )", "", _NOTES.sub("", line[:_MAX_LINE])))
    if len(parts) != 3 or section != "graph edges":
        raise ValueError(f'Expected an edge, "a --> b", under "Graph Edges:", not {line[:80]!r}.')
    a, mark, b = parts
    check_among((a, b), pattern.nodes, "node", 'listed under "Graph Nodes:"')
    pattern.add_edge(a, b, {}, ends_of(mark))
