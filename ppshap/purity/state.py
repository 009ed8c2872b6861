"""Everything that some code can read, as a list that shows whether a run has changed it."""

import gc
import io
import pickle
import random
import weakref
import zlib
from collections import deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from types import FrameType, FunctionType, ModuleType
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ppshap.obstacles import Line, is_users, module_of, package
from ppshap.purity.bytecode import catching_line, names_read
from ppshap.tapes.memory import address

GENERATORS = (
    np.random.Generator,
    np.random.RandomState,
    np.random.BitGenerator,
    np.random.SeedSequence,
    torch.Generator,
)
_ATOMS = (type(None), int, float, complex, str, bytes, np.generic)
# Their objects keep books of their own, which no model computes with.
_BOOKKEEPERS = frozenset(["logging", "ppshap", "pyro", "threading", "tqdm"])
_REFLECTION = frozenset(["__dict__", "attrgetter", "getattr", "vars"])


class Entry(NamedTuple):
    """An object, what it holds apart from other objects, and the last line on the way to it."""

    value: object
    contents: Hashable
    line: Line | None


class State:
    """What ``model``, and the user's code in ``frames``, can reach by the names that it reads."""

    def __init__(self, model: object, frames: Sequence[FrameType]) -> None:
        self._model, self._frames = model, frames
        scopes = {frame.f_code: frame.f_globals for frame in frames}
        self._names = {name: line for code in scopes for name, line in names_read(code).items()}
        self._scopes, self._mentioned = scopes, {name for code in scopes for name in code.co_names}
        self.literals = [x for code in scopes for x in code.co_consts if isinstance(x, float)]
        # Where the code catches an error that a sampled value could cause.
        self.catching = next(filter(None, map(catching_line, scopes)), None)

    def entries(self) -> list[Entry]:
        entries = [Entry(random, random.getstate(), None)]
        seen, pending = set[int](), list(self._roots())
        while pending:
            value, line = pending.pop()
            if isinstance(value, _ATOMS):
                entries.append(Entry(value, value if value == value else "NaN", line))
            elif id(value) not in seen and not isinstance(value, weakref.ref | FrameType):
                seen.add(id(value))
                entries.append(Entry(value, _contents(value), line))
                pending += [(part, nearer or line) for part, nearer in self._parts(value)]
        return entries

    def _roots(self) -> Iterator[tuple[object, Line | None]]:
        yield from ((root, None) for root in (np.random.get_bit_generator(), self._model))
        for code, scope in self._scopes.items():
            yield from _named(scope, names_read(code))
        for frame in self._frames:
            code, variables = frame.f_code, frame.f_locals
            closure = {name: variables.get(name) for name in code.co_freevars}
            yield from _named(closure, names_read(code))
            # What the user's own code passes on, it has reached by one of these routes.
            if not (frame.f_back and is_users(module_of(frame.f_back))):
                arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
                yield from ((variables.get(name), None) for name in arguments)

    def _parts(self, value: object) -> Iterator[tuple[object, Line | None]]:
        kind, parts = type(value), list[object]()
        if isinstance(value, ModuleType | Tensor):
            yield from _named(vars(value), self._names)
        elif isinstance(value, type):
            for cls in (cls for cls in value.__mro__ if is_users(cls.__module__)):
                yield from _named(vars(cls), self._names)
        elif isinstance(value, FunctionType):
            yield from _named(vars(value), self._names)
            parts = [value.__defaults__, value.__kwdefaults__]
        elif isinstance(value, np.ndarray):
            parts = list(value.flat) if value.dtype == object else []
        elif isinstance(value, GENERATORS) or is_opaque(value):
            return
        elif is_users(kind.__module__) and self._goes_by_name(value):
            attributes = vars(value)
            yield from _named(attributes, self._names)
            # Library code reads the private ones that a base class keeps.
            private = (name for name in attributes.keys() - self._mentioned if name.startswith("_"))
            parts = [kind, *(attributes[name] for name in sorted(private))]
        elif isinstance(value, dict):
            parts = [*value, *value.values(), *gc.get_referents(value)]
        elif package(kind.__module__) not in _BOOKKEEPERS or isinstance(value, torch.nn.Module):
            parts = gc.get_referents(value)
        yield from ((part, None) for part in parts)

    def _goes_by_name(self, value: object) -> bool:
        is_container = isinstance(value, Mapping | Sequence | set | deque)
        is_plain = hasattr(value, "__dict__") and not hasattr(value, "__slots__")
        return is_plain and not is_container and _REFLECTION.isdisjoint(self._names)


def is_opaque(value: object) -> bool:
    """Say whether it is an iterator that does not show how far it has got."""
    step = getattr(type(value), "__next__", None)
    is_output = isinstance(value, io.IOBase) and (value.closed or value.writable())
    return step is not None and not isinstance(step, FunctionType) and not is_output


def _named(scope: Mapping[str, object], names: Mapping[str, Line]) -> list[tuple[object, Line]]:
    return [(scope[name], line) for name, line in names.items() if name in scope]


def _contents(value: object) -> Hashable:
    if isinstance(value, GENERATORS):
        return pickle.dumps(value)
    if isinstance(value, Tensor) and address(value):
        flat = value.detach().cpu().resolve_conj().flatten().clone()
        return zlib.crc32(flat.view(torch.uint8).numpy().data)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return zlib.crc32(value.tobytes())
    if isinstance(value, bytearray) or type(value).__module__ == "array":
        return bytes(value)  # type: ignore[call-overload]
    return type(value).__name__
