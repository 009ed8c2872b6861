"""What the formats share: blaming a line, and the spelling of edges."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from ppshap.graphs.pattern import Pattern

MAX_EDGES = 100_000
MARK = re.compile(r"([<o@]?)-+([>o@]?)")
_ENDS = {"": "tail", "<": "arrow", ">": "arrow", "o": "circle", "@": "circle"}


@contextmanager
def on_line(number: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Line {number}: {error}") from None


def ends_of(mark: str) -> tuple[str, str]:
    """Return the two ends of an edge that is written like ``-->`` or ``o-o``."""
    if not (match := MARK.fullmatch(mark)):
        raise ValueError(f"{mark[:40]!r} is not an edge such as -->, --- or <->.")
    return _ENDS[match[1]], _ENDS[match[2]]


def add_edge(pattern: Pattern, a: str, b: str, ends: tuple[str, str]) -> None:
    if sum(map(len, pattern.edges.values())) >= MAX_EDGES:
        raise ValueError(f"The graph has more than {MAX_EDGES:,} edges, which is the limit.")
    pattern.add_by_ends(a, b, *ends)
