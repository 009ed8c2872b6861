"""What a function's bytecode shows about all of its runs."""

import dis
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from types import CodeType

from ppshap.obstacles import Line

_ADDING = frozenset(["+=", "-=", "*=", "/=", "append", "extend"])
# Errors that come of names and types, which are the same on every draw.
_NOT_BY_VALUES = frozenset(
    """
    AttributeError ImportError KeyError KeyboardInterrupt ModuleNotFoundError NotImplementedError
    StopIteration TypeError
    """.split()  # noqa: SIM905
)
# Code that has one of these names may draw by chance.
DRAWING = frozenset(
    "default_rng rand rand_like randint randn randn_like random rvs sample urandom".split()  # noqa: SIM905
)


def nested(code: CodeType) -> Iterator[CodeType]:
    """Yield the code, and that of every function that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def names_in(code: CodeType) -> tuple[str, ...]:
    """Return the globals and attributes that it names, at any depth."""
    return tuple(sorted({name for part in nested(code) for name in part.co_names}))


@lru_cache(4096)
def names_read(code: CodeType) -> dict[str, Line]:
    """Return each name with its first line. A tally or a log that is only added to is not read."""
    starts = [
        (x, (x.positions.lineno, x.positions.col_offset))
        for x in dis.get_instructions(code)
        if x.positions
    ]
    # The names on the left of `+=` or `.append` begin where that operation does.
    additions = {
        start
        for x, start in starts
        if {"BINARY_OP": x.argrepr, "LOAD_ATTR": x.argval}.get(x.opname) in _ADDING
    }
    names: dict[str, Line] = {}
    for x, (number, column) in starts:
        is_read = x.opname.startswith(("LOAD", "IMPORT")) and isinstance(x.argval, str)
        if is_read and (column is None or (number, column) not in additions):
            names.setdefault(x.argval, Line(code.co_filename, number or code.co_firstlineno))
    return names


@lru_cache(4096)
def catching_line(code: CodeType) -> Line | None:
    """Return where the code catches an error that may depend on a value: a branch in disguise."""
    for before, x in pairwise(dis.get_instructions(code)):
        is_bare = (before.opname, x.opname) == ("PUSH_EXC_INFO", "POP_TOP")
        is_named = x.opname == "CHECK_EXC_MATCH" and before.argval not in _NOT_BY_VALUES
        if is_bare or is_named or x.argval == "suppress":
            return Line(code.co_filename, x.line_number or code.co_firstlineno)
    return None
