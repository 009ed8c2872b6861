"""What a function is: its code and all that it can read, so that an edit makes it another."""

import dis
import hashlib
import os
import sys
import sysconfig
from collections.abc import Callable, Collection, Iterator, Mapping, Set
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor

from ppshap.obstacles import is_users, package
from ppshap.purity.bytecode import DRAWING, names_in, nested
from ppshap.purity.state import GENERATORS

type Entries = dict[str, str]  # a digest of each thing within reach, by the path to it
type _Parts = Iterator[tuple[str, object]]

_ATOMS = (type(None), type(...), int, float, complex, str, bytes, np.generic)
_BOOKKEEPERS = frozenset(["_io", "_thread", "logging", "multiprocessing", "threading", "tqdm"])
_INSTALLED = (sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))
_DEEPEST = 40
_CHANCE = "(chance)"
VALUE, GENERATOR = "value ", "generator "  # how the digests of these begin


class Identity:
    """Follows one function through time. What its runs change, like a counter, is no edit."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._first = self._before = entries(function)
        self._own: set[str] = set()

    def before_runs(self, function: Callable[..., Any]) -> str:
        """Return a digest that changes with any edit, and is the same in every process."""
        last, self._before = self._before, entries(function)
        # Anyone else's change to what the runs also write in, such as an array, is an edit.
        self._first = self._first | {p: self._before[p] for p in _edited(last, self._before)}
        now = {path: x for path, x in self._before.items() if not self._is_own(path)}
        return _digest(
            sorted((now | {p: x for p, x in self._first.items() if self._is_own(p)}).items())
        )

    def after_runs(self, function: Callable[..., Any]) -> bool:
        """Note what has changed, and say whether a random generator has."""
        before, now = self._before, entries(function)
        changed = [path for path in before.keys() | now.keys() if before.get(path) != now.get(path)]
        for path in sorted(changed, key=len):
            if not self._is_own(path):
                self._own.add(path)
        self._before = now
        return any(before.get(path, "").startswith(GENERATOR) for path in changed)

    def set_by_others(self, function: Callable[..., Any]) -> list[str]:
        """Return what it reads that has changed since it last ran, unless that may be a count."""
        return _edited(self.values(), entries(function))

    @property
    def may_draw(self) -> bool:
        """Whether any of its code could draw by chance, in whichever runs."""
        found = self._before.items()
        return any(path.endswith(_CHANCE) or x.startswith(GENERATOR) for path, x in found)

    def values(self) -> Entries:
        """Return the numbers, text and code that a faithful copy of the function also reads."""
        found = self._before.items()
        return {path: x for path, x in found if x.startswith(VALUE) and not self._is_own(path)}

    def _is_own(self, path: str) -> bool:
        while path and self._own:
            if path in self._own:
                return True
            path = path.rpartition("/")[0]
        return False


def _edited(before: Entries, now: Entries) -> list[str]:
    changed = [path for path, x in before.items() if x.startswith(VALUE) and now.get(path, x) != x]
    return [path for path in changed if not now[path].removeprefix(VALUE).isdigit()]


def digest_of(value: object) -> str:
    return _digest(sorted(entries(value).items()))


def entries(root: object) -> Entries:
    found: Entries = {}
    seen: dict[tuple[int, Collection[str]], tuple[object, str]] = {}

    def walk(path: str, value: object, names: Collection[str]) -> None:
        if (leaf := _leaf(value)) is not None:
            found[path] = leaf
        elif (key := (id(value), names if isinstance(value, ModuleType) else ())) in seen:
            found[path] = f"as {seen[key][1]}"
        elif path.count("/") < _DEEPEST:
            seen[key] = value, path  # kept alive, so that its id is not reused
            size = len(value) if isinstance(value, list | tuple) else ""
            found[path] = f"{type(value).__qualname__} {size}"
            if isinstance(value, FunctionType):
                names = names_in(value.__code__)
            for name, part in _parts(value, names):
                walk(f"{path}/{name}", part, names)

    walk("function", root, ())
    return found


def _leaf(value: Any) -> str | None:
    """Return the digest of what has no parts to follow."""
    if isinstance(value, _ATOMS):
        return VALUE + (text if len(text := repr(value)) < 64 else _digest(text))
    if isinstance(value, Tensor) and not value.is_sparse:
        value = value.numpy(force=True)
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return VALUE + _digest((value.dtype, value.shape), value.tobytes())
    if isinstance(value, CodeType):
        return VALUE + _digest(_code(value))
    if isinstance(value, GENERATORS):
        return GENERATOR + _digest(_state(value))
    if isinstance(value, Set):
        return _digest(sorted(map(digest_of, value)))
    if isinstance(value, ModuleType):
        return None if _is_editable(value.__name__) else _release(value.__name__)
    if isinstance(value, type) and not _is_editable(value.__module__):
        return f"{value.__qualname__} of {_release(value.__module__)}"
    return "books" if package(type(value).__module__) in _BOOKKEEPERS else None


def _parts(value: Any, names: Collection[str]) -> _Parts:
    if isinstance(value, FunctionType):
        yield from _function_parts(value, names)
    elif isinstance(value, MethodType):
        yield from [("method", value.__func__), ("self", value.__self__)]
    elif isinstance(value, ModuleType):
        yield from ((name, vars(value)[name]) for name in names if name in vars(value))
    elif isinstance(value, type):
        yield "bases", value.__bases__
        for name, member in vars(value).items():
            if callable(member) or not name.startswith(("__", "_abc_")):
                yield name, member
    elif isinstance(value, staticmethod | classmethod | property):
        yield "function", value.fget if isinstance(value, property) else value.__func__
    elif type(value) is dict:
        for key, item in value.items():
            yield repr(key).replace("/", "|") if isinstance(key, _ATOMS) else digest_of(key), item
    elif type(value) in (list, tuple):
        yield from ((str(position), item) for position, item in enumerate(value))
    elif wrapped := getattr(value, "__dict__", {}).get("__wrapped__"):  # as caches and Numba have
        yield "wrapped", wrapped
    else:
        yield "class", type(value)
        try:
            reduced = value.__reduce_ex__(4)
        except Exception:
            reduced = (getattr(value, "__dict__", None),)
        for position, part in enumerate([reduced] if isinstance(reduced, str) else reduced):
            yield str(position), list(part) if isinstance(part, Iterator) else part


def _function_parts(function: FunctionType, names: Collection[str]) -> _Parts:
    code, module = function.__code__, function.__globals__.get("__name__", "")
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet assigned
            yield name, cell.cell_contents
    yield "(defaults)", (function.__defaults__, function.__kwdefaults__)
    if package(module) == "random" or (_is_editable(module) and DRAWING.intersection(names)):
        yield _CHANCE, True
    if not _is_editable(module):
        yield "(code)", f"{code.co_qualname} of {_release(module)}"
        return
    yield "(code)", code
    yield "(attributes)", vars(function)
    texts = {x for part in nested(code) for x in part.co_consts if isinstance(x, str)}
    yield "(environment)", {key: os.environ[key] for key in texts & os.environ.keys()}
    scope = function.__globals__
    yield from ((name, scope[name]) for name in _read(code, "LOAD_GLOBAL") if name in scope)
    yield from ((f"import {name}", _source(name)) for name in _read(code, "IMPORT_NAME"))


def _read(code: CodeType, operation: str) -> list[str]:
    instructions = (x for part in nested(code) for x in dis.get_instructions(part))
    return sorted({x.argval for x in instructions if x.opname == operation})


def _code(code: CodeType) -> object:
    """Return what the code does, but not where it stands in its file."""
    return [
        (part.co_code, part.co_names, part.co_varnames, part.co_exceptiontable, constants)
        for part in nested(code)
        for constants in [[digest_of(x) for x in part.co_consts if not isinstance(x, CodeType)]]
    ]


def _state(generator: Any) -> object:
    generator = getattr(generator, "bit_generator", generator)
    state = generator.get_state() if hasattr(generator, "get_state") else generator.state
    return digest_of(state)


def _source(module: str) -> bytes | None:
    """Return the text of a module that a function imports as it runs."""
    with suppress(ImportError, OSError, ValueError):
        if _is_editable(module) and (spec := find_spec(module)) and spec.origin:
            return Path(spec.origin).read_bytes()
    return None


@cache
def _is_editable(module: str) -> bool:
    file = getattr(sys.modules.get(package(module)), "__file__", None) or ""
    return is_users(module) and not (module != "__main__" and file.startswith(_INSTALLED))


def _release(module: str) -> str:
    library = package(module)
    is_versioned = library != "ppshap"  # the folder's format has a version of its own
    scope: Mapping[str, object] = getattr(sys.modules.get(library), "__dict__", {})
    return f"{module} {scope.get('__version__') if is_versioned else ''}"


def _digest(value: object, data: bytes = b"") -> str:
    return hashlib.blake2b(repr(value).encode() + data, digest_size=16).hexdigest()
