"""What keeps code from being batched, and which line of the user's is to blame."""

import linecache
import sys
from contextvars import ContextVar
from traceback import walk_stack
from types import FrameType
from typing import NamedTuple

NUMERICAL_LIBRARIES = frozenset(
    "narwhals networkx numpy opt_einsum pandas ppshap pyro scipy sklearn torch".split()  # noqa: SIM905
)
_LIBRARIES = NUMERICAL_LIBRARIES | sys.stdlib_module_names | {"tqdm"}

# Whether the running code is inside one step of a tape, which every replay runs afresh.
inside_step = ContextVar("inside_step", default=False)


class Line(NamedTuple):
    file: str
    number: int

    @classmethod
    def of(cls, frame: FrameType) -> Line:
        return cls(frame.f_code.co_filename, frame.f_lineno)

    def __str__(self) -> str:
        source = linecache.getline(self.file, self.number).strip()
        return f"{self.file}, line {self.number}" + (f": `{source}`" if source else "")


class Obstacle(NamedTuple):
    """Why a tape would not stand for every run."""

    reason: str
    line: Line | None

    def __str__(self) -> str:
        return f"{self.line or 'It'} {self.reason}."


def package(module: object) -> str:
    return str(module).partition(".")[0]


def is_users(module: object) -> bool:
    """Say whether the module of this name is outside the libraries that ppshap knows."""
    return package(module) not in _LIBRARIES


def module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


def users_line() -> Line | None:
    """Return the innermost running line that belongs to no known library."""
    frames = (frame for frame, _ in walk_stack(sys._getframe()))
    return next((Line.of(frame) for frame in frames if is_users(module_of(frame))), None)
