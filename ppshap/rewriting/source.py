"""From a running function to its rewritten code, by way of its source."""

import ast
import dis
import linecache
from functools import lru_cache
from types import CodeType, FunctionType
from warnings import catch_warnings

from ppshap.purity.bytecode import nested
from ppshap.rewriting.syntax import ADDED, RUNTIME, rewritten


class Source:
    """Pairs each function's code with a rewritten one, which calls on ``runtime``."""

    def __init__(self, runtime: object) -> None:
        self._runtime = runtime
        self._twins: dict[CodeType, CodeType | None] = {}
        self._originals: dict[CodeType, CodeType] = {}

    def twin(self, function: FunctionType) -> FunctionType | None:
        """Return None if its source is not at hand, or has been edited since it was loaded."""
        if (code := function.__code__) in self._originals:  # it was defined by rewritten code
            return function
        if code not in self._twins:
            self._twins[code] = None
            self._rewrite(code)
        return twin and _with_code(function, twin) if (twin := self._twins[code]) else None

    def original(self, function: FunctionType) -> FunctionType:
        return _with_code(function, self._originals.get(function.__code__, function.__code__))

    def _rewrite(self, code: CodeType) -> None:
        text = "".join(linecache.getlines(code.co_filename))
        plain, changed = _compiled(text, code.co_filename, code.co_firstlineno)
        fresh = _by_place(plain).get(_place(code))
        if fresh and _operations(fresh) == _operations(code):
            twins, originals = _by_place(self._bound(changed)), _by_place(code)
            for place, original in originals.items():
                if original and (twin := twins.get(place)):
                    self._twins[original], self._originals[twin] = twin, original

    def _bound(self, code: CodeType) -> CodeType:
        def bound(x: object) -> object:
            return (
                self._bound(x) if isinstance(x, CodeType) else self._runtime if x == RUNTIME else x
            )

        return code.replace(co_consts=tuple(map(bound, code.co_consts)))


@lru_cache(64)
def _compiled(text: str, file: str, line: int) -> tuple[CodeType, CodeType]:
    """Return the module as it is, and with the statement around ``line`` rewritten."""
    with catch_warnings(action="ignore"):
        module = ast.parse(text)
        plain = compile(module, file, "exec", dont_inherit=True)
        module.body = [x for x in module.body if (x.end_lineno or 0) >= line][:1]
        return plain, compile(rewritten(module), file, "exec", dont_inherit=True)


def _place(code: CodeType) -> tuple[str, int]:
    return code.co_name, code.co_firstlineno


def _by_place(code: CodeType) -> dict[tuple[str, int], CodeType | None]:
    """Return None for a line with several lambdas, which cannot be told apart."""
    found: dict[tuple[str, int], CodeType | None] = {}
    for x in nested(code):
        if ADDED not in x.co_varnames:
            found[_place(x)] = None if _place(x) in found else x
    return found


def _operations(code: CodeType) -> list[object]:
    """Leave out what depends on whether the function was compiled with the rest of its file."""
    return [
        (
            x.opname,
            None if x.jump_target is not None or isinstance(x.argval, CodeType) else repr(x.argval),
        )
        for part in nested(code)
        for x in dis.get_instructions(part)
        if x.opname not in ("EXTENDED_ARG", "PUSH_NULL")
    ]


def _with_code(function: FunctionType, code: CodeType) -> FunctionType:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple(cells[name] for name in code.co_freevars)
    defaults = function.__defaults__, closure, function.__kwdefaults__
    return FunctionType(code, function.__globals__, function.__name__, *defaults)
