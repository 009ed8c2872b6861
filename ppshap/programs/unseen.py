"""Finding what a tape would freeze unnoticed: NumPy's and Python's randomness, and TorchScript."""

import pickle
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType, ModuleType
from typing import Any

import numpy as np
import torch

from ppshap.tapes.obstacles import Line, Obstacle, is_users

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)
_SCRIPTS = (torch.jit.ScriptFunction, torch.jit.ScriptModule)


def unseen_work(run: Callable[[], Any]) -> Obstacle | None:
    """Run a model twice, and say if it uses something that the recorder cannot follow."""
    frames: list[FrameType] = []

    def collect(frame: FrameType, event: str, argument: Any) -> None:
        if is_users(frame) or frame.f_code.co_name == "rvs":  # SciPy's hold their generator
            frames.append(frame)

    def states_after_run() -> set[bytes]:
        frames.clear()
        with _stepping(collect):
            run()
        return _states(frames)

    # The first run may import modules that have generators of their own.
    if states_after_run() != (second := states_after_run()) and second != states_after_run():
        return Obstacle("draws random numbers outside pyro.sample", _first_random_line(run))
    for frame in frames:
        if any(issubclass(type(value), _SCRIPTS) for value in _visible(frame)):
            line = Line(frame.f_code.co_filename, frame.f_code.co_firstlineno)
            return Obstacle("calls TorchScript, which cannot be recorded", line)
    return None


@contextmanager
def _stepping(callback: Callable[..., Any]) -> Iterator[None]:
    debugger = sys.gettrace()
    sys.settrace(callback)
    try:
        yield
    finally:
        sys.settrace(debugger)


def _visible(frame: FrameType) -> Iterator[Any]:
    """Yield what the code of a frame can name: its variables, and their attributes or entries."""
    names = {*frame.f_code.co_names, *(c for c in frame.f_code.co_consts if isinstance(c, str))}
    scopes = [frame.f_locals, {name: frame.f_globals.get(name) for name in names}]
    for _ in range(3):
        values = [value for scope in scopes for value in scope.values()]
        yield from values
        inner = [_contents(value) for value in values if not isinstance(value, ModuleType)]
        scopes = [{name: scope[name] for name in names & scope.keys()} for scope in inner if scope]


def _contents(value: Any) -> dict[Any, Any]:
    attributes = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return {**attributes, **value._modules} if isinstance(value, torch.nn.Module) else attributes


def _states(frames: Iterable[FrameType]) -> set[bytes]:
    found = {id(v): v for f in frames for v in _visible(f) if issubclass(type(v), _GENERATORS)}
    states = [np.random.get_state(), random.getstate(), *map(_state, found.values())]
    return {pickle.dumps(state) for state in states}


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, torch.Generator):
        return generator.get_state().tolist()
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def _first_random_line(run: Callable[[], Any]) -> Line | None:
    """Step through ``run`` and return the first line of the user's that moves a generator."""
    found: list[Line] = []
    previous: dict[FrameType, tuple[int, set[bytes]]] = {}

    def step(frame: FrameType, event: str, argument: Any) -> Any:
        if found or not is_users(frame):
            return None
        states = _states([frame])
        number, before = previous.get(frame, (0, states))
        if before - states:
            found.append(Line(frame.f_code.co_filename, number))
        previous[frame] = frame.f_lineno, states
        return step

    with _stepping(step):
        run()
    return found[0] if found else None
