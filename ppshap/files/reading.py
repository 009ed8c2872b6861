"""Telling a file's format from its text."""

import os
import re
import unicodedata
from collections.abc import Callable
from functools import partial
from pathlib import Path

import networkx as nx

from ppshap.errors import check_limit, prefixed
from ppshap.files import arrows, gml, tables, tetrad
from ppshap.graphs.acyclic import causal_order
from ppshap.graphs.pattern import Pattern

MAX_BYTES, MAX_LINES = 2_000_000, 100_000
_SYMBOL_LENGTH = 2  # names this short, such as x and X, are often meant to differ

_FORMATS: list[tuple[str, Callable[[str], Pattern]]] = [
    (r"^[ \t]*graph[ \t]+(nodes|edges)[ \t]*:", tetrad.read),
    (r"\A(?:\s|(?:#|creator\b|version\b).*)*+graph\s*\[", gml.read),
    (r"^[ \t]*(strict[ \t]+)?(p?dag|[mp]ag|(di)?graph)\b[^\n,;{]*+\s*+\{", arrows.read),
    (r"^[^\n,;\t]*[^\n,;\t <-] *(->|<-|--|@-|-@|o-[>o-])", arrows.read),
]


def read_graph(path: str | os.PathLike[str], *, rows_are: tables.Role | None = None) -> nx.DiGraph:
    """Read DAGitty, Tetrad text, DOT, GML, or a CSV edge list or adjacency table, in UTF-8.

    Each arc has a ``kind``. An "undirected" or "bidirected" edge is an arc each way. Nodes that
    the file marks as unmeasured have ``latent=True``.

    Args:
        rows_are: Whether an adjacency table's rows are "causes" or "effects". A table of weights
            needs this, unless its corner cell says so. Other formats give their own directions.
    """
    if rows_are not in (None, "causes", "effects"):
        raise ValueError(f'rows_are must be "causes" or "effects", not {rows_are!r}.')
    path = Path(path)
    check_limit(path.name, path.stat().st_size, "bytes", MAX_BYTES)
    try:
        if "\0" in (text := path.read_text(encoding="utf-8-sig")):
            raise UnicodeError
    except UnicodeError:
        raise ValueError(f"{path.name} is not UTF-8 text. Save it again as UTF-8.") from None
    with prefixed(f"Cannot read {path.name}."):
        check_limit("It", text.count("\n"), "lines", MAX_LINES)
        readers = (read for sign, read in _FORMATS if re.search(sign, text, re.I | re.M))
        pattern = next(readers, partial(tables.read, rows_are=rows_are))(text)
        if not pattern.nodes:
            raise ValueError("It has no nodes.")
        _check_spelling(pattern)
        causal_order(pattern.directed_part())
        return pattern.to_networkx()


def _check_spelling(pattern: Pattern) -> None:
    """Raise if one node seems to be spelt in two ways, which would split its edges between them."""
    spellings: dict[str, str] = {}
    for name in pattern.nodes:
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if len(plain) > _SYMBOL_LENGTH and (first := spellings.setdefault(plain, name)) != name:
            raise ValueError(f"{first!r} and {name!r} look like one node. Spell them alike.")
