"""What keeps code from being batched, and which line of the user's is to blame."""

import linecache
import sys
from traceback import walk_stack
from types import FrameType
from typing import NamedTuple

_LIBRARIES = {"numpy", "ppshap", "pyro", "scipy", "torch", *sys.stdlib_module_names}


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        source = linecache.getline(self.file, self.number).strip()
        return f"{self.file}, line {self.number}" + (f": `{source}`" if source else "")


class Obstacle(NamedTuple):
    """Why a tape would not stand for every run."""

    reason: str
    line: Line | None

    def __str__(self) -> str:
        return f"{self.line or 'It'} {self.reason}."


def is_users(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES


def users_line() -> Line | None:
    """Return the innermost running line that belongs to no numerical library."""
    lines = (Line(f.f_code.co_filename, n) for f, n in walk_stack(sys._getframe()) if is_users(f))
    return next(lines, None)
