"""Finding randomness from NumPy and Python, which a tape would freeze into a constant."""

import pickle
import random
import sys
from collections.abc import Callable, Iterable
from itertools import takewhile
from types import FrameType
from typing import Any

import numpy as np

from ppshap.programs import handlers
from ppshap.tapes.obstacles import Line, is_users, running_frames

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def model_frames() -> Iterable[FrameType]:
    """Return the user's frames between the current ``pyro.sample`` and the start of the run."""
    inside = takewhile(lambda frame: frame.f_code is not handlers.run.__code__, running_frames())
    return filter(is_users, inside)


def generator_states(frames: Iterable[FrameType]) -> set[bytes]:
    """Return the states of the global generators, and of those that ``frames`` can see."""
    visible: list[Any] = []
    for frame in frames:
        visible += [*frame.f_locals.values(), *frame.f_globals.values()]
        visible += getattr(frame.f_locals.get("self"), "__dict__", {}).values()
    own = [_state(value) for value in visible if issubclass(type(value), _GENERATORS)]
    return {pickle.dumps(state) for state in [np.random.get_state(), random.getstate(), *own]}


def first_random_line(run: Callable[[], Any]) -> Line | None:
    """Step through ``run`` and return the first line of the user's that moves a generator."""
    found: list[Line] = []
    previous: dict[FrameType, tuple[int, set[bytes]]] = {}

    def step(frame: FrameType, event: str, argument: Any) -> Any:
        if found or not is_users(frame):
            return None
        states = generator_states([frame])
        number, before = previous.get(frame, (0, states))
        if before - states:
            found.append(Line(frame.f_code.co_filename, number))
        previous[frame] = frame.f_lineno, states
        return step

    debugger = sys.gettrace()
    sys.settrace(step)
    try:
        run()
    finally:
        sys.settrace(debugger)
    return found[0] if found else None


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()
