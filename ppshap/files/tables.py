"""Edge lists and adjacency tables, as spreadsheets save them."""

import csv
import io
import math
import re
from contextlib import suppress
from typing import Literal

from ppshap.errors import check_unique, prefixed
from ppshap.graphs.pattern import ANSWERS, FORWARD, KIND_KEYS, KINDS, MARK, NEITHER, Pattern

Row = tuple[int, list[str]]  # a line number and its cells
Role = Literal["causes", "effects"]

_MAX_TITLE_LINES = 10
# Columns for the cause and the effect, the least ambiguous first.
_ENDS = [
    *[("cause", "effect"), ("from", "to"), ("parent", "child"), ("source", "target")],
    *[("src", "dst"), ("tail", "head"), ("node1", "node2")],
]
_ROLES: dict[str, Role] = {
    **{cause: "causes" for cause, _ in _ENDS},
    **{effect: "effects" for _, effect in _ENDS},
    "children": "effects",
}
_STRENGTHS = ("weight", "score", "strength", "value", "probability")
_NOT_DATA = ("# ", "sep=")  # a comment, and Excel's line that names the separator
_ENTRIES = {**ANSWERS, "": False, "-": False, "x": True}
_HOW_TO_SETTLE = (
    "Write cause\\effect in the corner cell if rows are causes, or effect\\cause if they are "
    'effects, as in LiNGAM. Or pass rows_are="causes" or rows_are="effects".'
)


def read(text: str, rows_are: Role | None) -> Pattern:
    rows = max((_rows(text, separator) for separator in "\t;,"), key=_wide_rows)
    if not _wide_rows(rows):
        rows = [(number, cells[0].split()) for number, cells in rows]
    for start in range(min(len(rows), _MAX_TITLE_LINES)):
        table = _without_blank_columns(rows[start:])
        while not table[0][1][-1]:  # R's header has no corner, so it ends a cell early
            table[0][1].pop()
        header = ["".join(filter(str.isalnum, cell.lower())) for cell in table[0][1]]
        if _is_matrix(table):
            pattern = _matrix(table, rows_are)
        elif any(set(pair) <= set(header) for pair in _ENDS):
            pattern = _edge_list(table[1:], header)
        else:
            continue
        for number, cells in rows[:start]:  # titles, unless they speak of a node
            if pattern.nodes.keys() & cells:
                raise ValueError(f"Line {number}: {cells[:8]} stands above the header.")
        return pattern
    titles = next((i for i, (_, cells) in enumerate(rows) if sum(map(bool, cells)) > 1), 0)
    return _without_header(_without_blank_columns(rows[titles:]))


def _rows(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise ValueError(f"Line {reader.line_num}: {error}.") from None
    return [(n, cells) for n, cells in rows if any(cells) and not cells[0].startswith(_NOT_DATA)]


def _wide_rows(rows: list[Row]) -> int:
    return sum(len(cells) > 1 for _, cells in rows)


def _without_blank_columns(rows: list[Row]) -> list[Row]:
    used = {i for _, cells in rows for i, cell in enumerate(cells) if cell}
    return [(n, [cell for i, cell in enumerate(cells) if i in used]) for n, cells in rows]


def _edge_list(rows: list[Row], header: list[str]) -> Pattern:
    pattern, ends = Pattern(), next(pair for pair in _ENDS if set(pair) <= set(header))
    for number, cells in rows:
        with prefixed(f"Line {number}:"):
            if any(cells[len(header) :]):
                raise ValueError(f"It has {len(cells)} cells, but the header has {len(header)}.")
            row = dict(zip(header, cells, strict=False))
            cause, effect = (row.pop(word, "") for word in ends)
            strength = next((row[word] for word in _STRENGTHS if word in row), "")
            for cell in list(row.values()):  # an edge's kind counts under any heading
                if cell.lower() in KINDS or MARK.fullmatch(cell):
                    key = "kind" if cell.isalpha() else "mark"
                    row[key] = row.get(key) or cell
            # In a list of edges, such a column can only be meant for their kinds.
            row["kind"] = next(filter(None, map(row.get, KIND_KEYS)), "")
            if not (cause and effect):
                raise ValueError(f"An edge needs a cause and an effect, but it has {cells}.")
            if strength and _number(strength) == 0:
                raise ValueError(f"{cause} -> {effect} has weight 0. Delete it if it is no edge.")
            pattern.add_edge(cause, effect, row, FORWARD)
    return pattern


def _without_header(rows: list[Row]) -> Pattern:
    if not rows:
        return Pattern()
    number, first = rows[0]
    top, side = set(first[1:]), {cells[0] for _, cells in rows[1:]}
    if len(first) > 2 and (not first[0] or len(top & side) > 2):
        raise ValueError(
            f"Line {number}: an adjacency table needs the same names along its top and its side, "
            f"once each, but differs in {sorted(top ^ side)[:8]}."
        )
    marked = len(first) == 3 and MARK.fullmatch(first[1])
    # A first line whose names occur nowhere else may as well be a header in other words.
    is_edge = len(first) == 2 and any(set(first) & set(cells) for _, cells in rows[1:])
    if not (marked or is_edge):
        raise ValueError(
            f"Line {number}: {first[:8]} is not understood. An edge list needs a header such as "
            "cause,effect; an adjacency table needs the same names along its top and its side."
        )
    return _edge_list(rows, ["cause", "kind", "effect"] if marked else ["cause", "effect"])


def _is_matrix(rows: list[Row]) -> bool:
    (_, header), body = rows[0], rows[1:]
    names = header[len(header) - len(body) :]
    if len(header) - len(body) not in (0, 1) or not body:
        return False
    labelled = {name.casefold() for name in names} == {cells[0].casefold() for _, cells in body}
    # Two lines of an edge list can look like the labels of a matrix, but are too short.
    labelled = labelled and len(body[0][1]) > len(names) > 1
    return labelled or (len(names) == len(header) and all(set(c) <= {"0", "1"} for _, c in body))


def _matrix(rows: list[Row], rows_are: Role | None) -> Pattern:
    """Any entry but 0 is an edge, from row to column unless the corner or ``rows_are`` differs."""
    (_, header), body = rows[0], rows[1:]
    names = header[len(header) - len(body) :]
    check_unique([name.casefold() for name in names], "The header")
    spelt = {name.casefold(): name for name in names}
    labelled = spelt.keys() == {cells[0].casefold() for _, cells in body}
    entries: dict[tuple[str, str], tuple[int, float]] = {}
    for name, (number, cells) in zip(names, body, strict=True):
        with prefixed(f"Line {number}:"):
            row, cells = (spelt[cells[0].casefold()], cells[1:]) if labelled else (name, cells)
            if len(cells) != len(names):
                raise ValueError(f"It has {len(cells)} entries, but there are {len(names)} nodes.")
            values = zip(names, map(_number, cells), strict=True)
            entries |= {(row, column): (number, value) for column, value in values if value}
    for (a, b), (number, value) in entries.items():
        back = entries.get((b, a), (0, 0))[1]
        # Half each way is an edge that is certain, in a table of probabilities.
        if back and a != b and (value, back) not in [(1, 1), (0.5, 0.5)]:
            raise ValueError(
                f"Line {number}: {a} to {b} is {value:g} and {b} to {a} is {back:g}: a cycle, or a "
                "code for edge marks, such as a PAG's circles. Use 1 for row -> column, and 1 both "
                "ways for an undirected edge."
            )
    with prefixed(f"Line {rows[0][0]}:"):
        rows_are = _role_of_rows(header[0] if len(header) > len(names) else "", rows_are)
        if not rows_are and any(value != 1 for _, value in entries.values()):
            raise ValueError(f"A table of weights may run either way. {_HOW_TO_SETTLE}")
    pattern = Pattern(dict.fromkeys(names))
    for (a, b), (number, _) in entries.items():
        with prefixed(f"Line {number}:"):
            cause, effect = (b, a) if rows_are == "effects" else (a, b)
            pattern.add_edge(cause, effect, {}, NEITHER if (b, a) in entries else FORWARD)
    return pattern


def _role_of_rows(corner: str, stated: Role | None) -> Role | None:
    r"""Read a corner that names the rows, as ``cause`` does, or rows then columns: ``to\from``."""
    words = re.findall(r"[^\s\\/|_.:-]+", corner.lower())
    match [_ROLES.get(word.removesuffix("s")) for word in words]:
        case [role] | [role, "causes" | "effects"] as roles if role and roles.count(role) == 1:
            if stated not in (None, role):
                raise ValueError(f"{corner!r} says that rows are {role}, but rows_are={stated!r}.")
            return role
    hints = (word.removesuffix("s") in _ROLES for word in re.findall("[a-z]+", corner.lower()))
    if not stated and any(hints):
        raise ValueError(f"{corner[:40]!r} does not say clearly what rows are. {_HOW_TO_SETTLE}")
    return stated


def _number(cell: str) -> float:
    """Read an entry. Its size does not matter, so either decimal mark will do."""
    text = cell.lower().replace(",", ".").replace("\N{MINUS SIGN}", "-")
    with suppress(ValueError):
        if math.isfinite(value := float(_ENTRIES.get(text, text))):
            return value
    raise ValueError(f"{cell[:40]!r} is not a number.")
