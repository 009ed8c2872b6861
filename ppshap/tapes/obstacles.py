"""What keeps code from being batched, and which line of the user's is to blame."""

import linecache
import sys
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

_LIBRARIES = {"contextlib", "functools", "numpy", "ppshap", "pyro", "random", "scipy", "torch"}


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


def is_users(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES


def running_frames() -> Iterator[FrameType]:
    """Yield the frames on the stack, innermost first."""
    frame = sys._getframe().f_back
    while frame:
        yield frame
        frame = frame.f_back


def users_line() -> Line | None:
    """Return the innermost running line that belongs to no numerical library."""
    frames = filter(is_users, running_frames())
    return next((Line(frame.f_code.co_filename, frame.f_lineno) for frame in frames), None)
