"""Whether a function has chance of its own, told without running it twice on the same inputs."""

import os
import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Real
from sys import monitoring
from types import CodeType
from typing import NamedTuple

import numpy as np
import pyro
import torch

from ppshap.obstacles import Line, is_users, module_of

_GLOBAL_SEEDERS = (np.random.seed, random.seed, torch.manual_seed, pyro.set_rng_seed)
_MAKERS = (np.random.default_rng, np.random.RandomState, np.random.PCG64, random.Random)
_SEEDERS = frozenset(map(id, _GLOBAL_SEEDERS + _MAKERS))
_UNSEEN = frozenset(map(id, (os.system, os.urandom)))
_ROUNDING = 1e-8  # the most that a change in the last bit of the inputs should do, relatively


class Habits(NamedTuple):
    """What a function's first runs showed.

    Attributes:
        is_unruly: Whether it is random other than through ``rng``.
        uses_globals: Whether it seeds a generator, or draws from a global one.
        complaint: What the user should know of that.
        trials: How many runs it took to find out, besides those that were wanted anyway.
    """

    is_unruly: bool
    uses_globals: bool
    complaint: str
    trials: int


@dataclass
class Sightings:
    """What one run did.

    Attributes:
        seeds: Each number that the user's code seeded a generator with, and where.
        entropy: Where it made a generator without one.
        drew: Whether a global generator moved.
        goes_outside: Whether it asked another process, or the system, for anything.
    """

    seeds: dict[object, Line] = field(default_factory=dict)
    entropy: Line | None = None
    drew: bool = False
    goes_outside: bool = False


@contextmanager
def watching() -> Iterator[Sightings]:
    seen, thread, before = Sightings(), threading.get_ident(), (generators(), random.getstate())

    def on_call(code: CodeType, offset: int, callee: object, first: object) -> object:
        if threading.get_ident() != thread:
            return None
        module = module_of(frame := sys._getframe(1))
        seen.goes_outside |= module == "subprocess" or id(callee) in _UNSEEN
        if id(callee) not in _SEEDERS or not is_users(module):
            return monitoring.DISABLE
        if first is None or first is monitoring.MISSING:
            seen.entropy = Line.of(frame)
        elif isinstance(first, Real):
            seen.seeds[first] = Line.of(frame)
        return None

    with _monitored(on_call):
        yield seen
    seen.drew = before != (generators(), random.getstate())


@contextmanager
def _monitored(on_call: Callable[..., object]) -> Iterator[None]:
    tool = next(tool for tool in (4, 3, 2, 1, 0) if monitoring.get_tool(tool) is None)
    monitoring.use_tool_id(tool, "ppshap")
    try:
        monitoring.register_callback(tool, monitoring.events.CALL, on_call)
        monitoring.set_events(tool, monitoring.events.CALL)
        monitoring.restart_events()
        yield
    finally:
        monitoring.free_tool_id(tool)


def generators() -> tuple[object, ...]:
    """Return the state of NumPy's and torch's global generators."""
    _, key, *position = np.random.get_state()
    return np.asarray(key).tobytes(), *position, torch.get_rng_state().numpy().tobytes()


def nudged(x: np.ndarray) -> np.ndarray:
    """Change the last bit of each input that is not a round number, which might be looked up."""
    is_round = np.array([float(f"{number:.12g}") == number for number in x.flat]).reshape(x.shape)
    is_round[:, -1] = True  # the seed
    return np.where(is_round, x, np.nextafter(x, 0))


def differ(a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape != b.shape or bool(abs(a - b).max() > _ROUNDING * abs(a).max())
