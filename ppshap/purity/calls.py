"""Watching what a user's code calls, and objecting to all that is not known to be repeatable."""

import sys
import threading
from collections.abc import Callable
from functools import cache, partial
from inspect import CO_OPTIMIZED
from sys import monitoring
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType

from ppshap import obstacles
from ppshap.obstacles import Line, Obstacle, is_users, module_of, package, users_line

# What these return depends on their arguments alone, or they only write a message.
_REPEATABLE = obstacles.NUMERICAL_LIBRARIES.union(
    """
    abc array bisect builtins calendar cmath collections contextlib copy dataclasses datetime
    decimal enum fractions functools graphlib heapq inspect itertools json logging math ntpath
    numbers operator pathlib posixpath pprint py_warnings re statistics string struct textwrap tqdm
    types typing warnings weakref
    """.split()  # noqa: SIM905
)
_EXCEPTIONS = frozenset(
    "_to_dlpack input now open read_bytes read_text seed today utcnow".split()  # noqa: SIM905
)
_HARMLESS = frozenset(["flush", "getenv", "write"])
# Libraries come here for a fresh seed, as `numpy.random.default_rng()` does.
_ENTROPY = frozenset(["random", "secrets"])
_CACHED = type(cache(int))
_TOOL_IDS = (3, 4, 2, 1, 0)  # the first two are reserved for no debugger or profiler

RANDOM = "draws random numbers outside pyro.sample"


class WatchedRun:
    """One run of ``function``.

    Attributes:
        frames: Those of the user's functions, which keep their variables after the run.
        obstacle: The first call that might give another result next time.
    """

    def __init__(self, function: Callable[[], object]) -> None:
        self.frames: list[FrameType] = []
        self.obstacle: Obstacle | None = None
        self._thread = threading.get_ident()
        self._tool = next(tool for tool in _TOOL_IDS if monitoring.get_tool(tool) is None)
        monitoring.use_tool_id(self._tool, "ppshap")
        try:
            monitoring.register_callback(self._tool, monitoring.events.PY_START, self._on_start)
            monitoring.register_callback(self._tool, monitoring.events.CALL, self._on_call)
            monitoring.set_events(self._tool, monitoring.events.PY_START)
            function()
        finally:
            monitoring.free_tool_id(self._tool)

    def _is_watched(self) -> bool:
        return threading.get_ident() == self._thread and not obstacles.inside_step.get()

    def _on_start(self, code: CodeType, offset: int) -> object:
        module = module_of(frame := sys._getframe(1))
        if module not in _ENTROPY and not (is_users(module) and code.co_flags & CO_OPTIMIZED):
            return monitoring.DISABLE
        if not self._is_watched():
            return None
        if module in _ENTROPY:
            self.obstacle = self.obstacle or Obstacle(RANDOM, users_line())
        else:
            self.frames.append(frame)
            monitoring.set_local_events(self._tool, code, monitoring.events.CALL)
        return None

    def _on_call(self, code: CodeType, offset: int, callee: object, first: object) -> None:
        if self.obstacle or not self._is_watched():
            return
        if name := unless_repeatable(callee):
            unknown = f"calls {name}, which may give another result in every run"
            reason = RANDOM if package(name) in _ENTROPY else unknown
            self.obstacle = Obstacle(reason, Line.of(sys._getframe(1)))


def unless_repeatable(callee: object) -> str | None:
    """Return the name of what a call runs, unless it is known or will be watched in its turn."""
    while isinstance(callee, partial | MethodType):
        callee = callee.func if isinstance(callee, partial) else callee.__func__
    if isinstance(callee, _CACHED):
        callee = callee.__wrapped__
    if not isinstance(callee, type) and isinstance(type(callee).__call__, FunctionType):
        callee = type(callee).__call__
    module = home(callee)
    if isinstance(callee, FunctionType | type) and is_users(module):
        return None
    name = getattr(callee, "__name__", type(callee).__name__)
    library = package(module).removeprefix("_")  # the C half of a standard module
    if name in _HARMLESS or (library in _REPEATABLE and name not in _EXCEPTIONS):
        return None
    return f"{library}.{name}"


def home(callee: object) -> str:
    if module := getattr(callee, "__module__", None):
        return module
    owner = getattr(callee, "__objclass__", None) or getattr(callee, "__self__", callee)
    if isinstance(owner, ModuleType):
        return owner.__name__
    # A method that is written in C belongs to the class that defines it, not to a subclass.
    name, classes = getattr(callee, "__name__", ""), type(owner).__mro__
    classes = owner.__mro__ if isinstance(owner, type) else classes
    return next((cls for cls in classes if name in vars(cls)), classes[0]).__module__
