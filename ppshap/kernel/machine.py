"""An interpreter whose every instruction works on a tile of draws, in the processor's cache.

An instruction is the address of a routine, then where its result goes, then its operands. Each
routine ends by jumping to the next. Routines are compiled when first needed and then serve every
model, since they hold no constants of one.
"""

import ctypes
import math
from collections.abc import Callable, Collection, Iterator
from functools import cache
from itertools import count
from typing import Literal, NamedTuple

from ppshap.kernel.native import compiled
from ppshap.kernel.vectors import PART, Assembly, Vector

LANES = 32  # draws come in multiples of this, and are reduced to this many totals

type Operation = Callable[..., Vector]
# Operands are a tile in a register, a tile of an array, or one number for the whole tile.
type Tree = Literal["register", "array", "number"] | tuple[Operation, *tuple[Tree, ...]]
# Results go to a register, or to an array: stored, added, or reduced over the draws.
type Outlet = Literal["register", "store", "add", "sum", "max"]

_STATE = "ptr %registers, ptr %numbers, ptr %arrays, i64 %row, i64 %draw, i64 %bytes"
_STEP_BYTES = 128  # four of AVX2's sixteen registers; more would spill
_names = count()


class Routine(NamedTuple):
    outlet: Outlet
    tree: Tree
    bits: int


_addresses: dict[Routine, int] = {}


def addresses(routines: Collection[Routine]) -> list[int]:
    if new := {x: f"routine{next(_names)}" for x in routines if x not in _addresses}:
        assembly = "\n".join(_Writer(routine).function(name) for routine, name in new.items())
        _addresses.update(zip(new, compiled(assembly, new.values()), strict=True))
    return [_addresses[routine] for routine in routines]


class _Writer:
    """Writes one routine."""

    def __init__(self, routine: Routine) -> None:
        self._outlet, self._tree, bits = routine
        self._reduces = self._outlet in ("sum", "max")
        self._step = LANES * bits // 8 if self._reduces else _STEP_BYTES
        self._code, self._words = Assembly(bits, self._step * 8 // bits), count(1)

    def function(self, name: str) -> str:
        code, outlet = self._code, self._outlet
        target = self._address("register" if outlet == "register" else "array", self._reduces)
        operands = [(kind, self._address(kind)) for kind in _leaves(self._tree)]
        numbers = {at: self._spread(at) for kind, at in operands if kind == "number"}
        code.write("br label %tile")
        code.enter("%tile")
        top = len(code.lines)
        total = Vector(code, f"%total.{PART}", code.float)
        values = (numbers.get(at) or self._load(self._place(at)) for _, at in operands)
        result = total.number(_evaluate(self._tree, values))
        if self._reduces:
            result = self._merged(total, result)
            empty = total.number(0 if outlet == "sum" else -math.inf)
            code.carry(top, total, f"[{empty.name}, %start]", result)
        else:
            place = self._place(target)
            result = self._load(place) + result if outlet == "add" else result
            code.write(f"store {result}, ptr {place}, align 4")
        code.write(f"%at = phi i64 [0, %start], [%later, {code.block}]", top)
        code.write(f"%later = add i64 %at, {self._step}")
        code.write(f"br i1 {code.name('icmp ult i64 %later, %bytes')}, label %tile, label %end")
        code.enter("%end")
        if self._reduces:
            self._deposit(result, target)
        following = code.name(f"getelementptr i64, ptr %code, i64 {next(self._words)}")
        routine = code.name(f"load ptr, ptr {following}")
        code.write(f"musttail call void {routine}(ptr {following}, {_STATE})")
        body = "\n".join(code.lines)
        return f"define void @{name}(ptr %code, {_STATE}) nounwind {{\nstart:\n{body}\nret void\n}}"

    def _address(self, kind: str, whole_row: bool = False) -> str:
        """Return where the next word of the instruction points."""
        name = self._code.name
        word = self._word("%code", next(self._words))
        at = name(f"getelementptr i8, ptr %{kind}s, i64 {word}")
        if kind != "array":
            return at
        # An array is its first address, and the bytes from one row to the next.
        offset = name(f"mul i64 %row, {self._word(at, 1)}")
        offset = offset if whole_row else name(f"add i64 {offset}, %draw")
        return name(f"getelementptr i8, ptr {name(f'load ptr, ptr {at}')}, i64 {offset}")

    def _word(self, start: str, position: int) -> str:
        at = self._code.name(f"getelementptr i64, ptr {start}, i64 {position}")
        return self._code.name(f"load i64, ptr {at}")

    def _place(self, tile: str) -> str:
        at = self._code.name(f"getelementptr i8, ptr {tile}, i64 %at")
        return self._code.name(f"getelementptr {self._floats}, ptr {at}, i64 {PART}")

    @property
    def _floats(self) -> str:
        return self._code.type(self._code.float)

    def _load(self, place: str) -> Vector:
        return self._code.vector(f"load {self._floats}, ptr {place}, align 4")

    def _spread(self, at: str) -> Vector:
        code, floats = self._code, self._floats
        number = code.name(f"load {code.float}, ptr {at}")
        first = code.name(f"insertelement {floats} poison, {code.float} {number}, i32 0")
        mask = f"{code.type('i32')} zeroinitializer"
        return code.vector(f"shufflevector {floats} {first}, {floats} poison, {mask}")

    def _merged(self, a: Vector, b: Vector) -> Vector:
        return a + b if self._outlet == "sum" else (b > a).where(b, a)

    def _deposit(self, totals: Vector, target: str) -> None:
        """Merge a tile's totals into those of the array, which are in float64."""
        code, doubles = self._code, self._code.type("double")
        if not totals.is_double:
            totals = code.vector(f"fpext {totals} to {doubles}", "double")
        place = code.name(f"getelementptr {doubles}, ptr {target}, i64 {PART}")
        before = code.vector(f"load {doubles}, ptr {place}, align 8", "double")
        code.write(f"store {self._merged(before, totals)}, ptr {place}, align 8")


def _leaves(tree: Tree) -> list[str]:
    return [tree] if isinstance(tree, str) else [x for part in tree[1:] for x in _leaves(part)]


def _evaluate(tree: Tree, operands: Iterator[Vector]) -> Vector:
    if isinstance(tree, str):
        return next(operands)
    return tree[0](*[_evaluate(part, operands) for part in tree[1:]])


_DRIVER = f"""
define void @stop(ptr %code, {_STATE}) {{
  ret void
}}
define void @run(ptr %shared, ptr %by_row, ptr %registers, ptr %table, ptr %arrays, i64 %stride,
                 i64 %first_row, i64 %end_row, i64 %first_draw, i64 %end_draw, i64 %tile) {{
start:
  %once = load ptr, ptr %shared
  %often = load ptr, ptr %by_row
  br label %tiles
tiles:
  %draw = phi i64 [%first_draw, %start], [%next_draw, %done]
  %left = sub i64 %end_draw, %draw
  %bytes = call i64 @llvm.umin(i64 %left, i64 %tile)
  call void %once(ptr %shared, ptr %registers, ptr %table, ptr %arrays,
                  i64 0, i64 %draw, i64 %bytes)
  br label %rows
rows:
  %row = phi i64 [%first_row, %tiles], [%next_row, %rows]
  %offset = mul i64 %row, %stride
  %numbers = getelementptr i8, ptr %table, i64 %offset
  call void %often(ptr %by_row, {_STATE})
  %next_row = add i64 %row, 1
  %more_rows = icmp ult i64 %next_row, %end_row
  br i1 %more_rows, label %rows, label %done
done:
  %next_draw = add i64 %draw, %bytes
  %more_draws = icmp ult i64 %next_draw, %end_draw
  br i1 %more_draws, label %tiles, label %end
end:
  ret void
}}
"""


class Driver(NamedTuple):
    """``run`` takes each tile through the code that rows share, and then through each row's.

    Attributes:
        stop: The routine that ends a list of instructions.
    """

    run: Callable[..., None]
    stop: int


@cache
def driver() -> Driver:
    run, stop = compiled(_DRIVER, ["run", "stop"])
    return Driver(ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5, *[ctypes.c_int64] * 6)(run), stop)
