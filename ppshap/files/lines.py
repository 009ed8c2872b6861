"""What the formats share: blaming a line, and the limit on edges."""

from collections.abc import Iterator
from contextlib import contextmanager

from ppshap.graphs.pattern import Attributes, Ends, Pattern

MAX_EDGES = 100_000


@contextmanager
def on_line(number: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Line {number}: {error}") from None


def add_edge(pattern: Pattern, a: str, b: str, attributes: Attributes, usual: Ends) -> None:
    if sum(map(len, pattern.edges.values())) >= MAX_EDGES:
        raise ValueError(f"The graph has more than {MAX_EDGES:,} edges, which is the limit.")
    pattern.add_edge(a, b, attributes, usual)
