"""Writing LLVM's vector assembly with Python's operators and torch's names."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial, partialmethod
from typing import ClassVar

from llvmlite import binding as llvm

type Operand = Vector | float
PART = "§"  # in a line of assembly, where the number of each part goes


@cache
def register_bytes() -> int:
    features = llvm.get_host_cpu_features()
    return 64 if features.get("avx512f") else 32 if features.get("avx") else 16


class Assembly:
    """The body of a function on floats of ``bits``, which takes ``lanes`` of them at a time.

    Each operation is written once for each register that those fill. The copies are independent,
    which hides the latency of a long polynomial.
    """

    def __init__(self, bits: int, lanes: int) -> None:
        self.bits, self.float = bits, "float" if bits == 32 else "double"
        self.width = register_bytes() * 8 // bits
        self.parts = range(lanes // self.width)
        self.lines: list[str] = []
        self.block = "%start"

    def type(self, element: str) -> str:
        return f"<{self.width} x {element}>"

    def write(self, line: str, at: int | None = None) -> None:
        parts, at = self.parts if PART in line else [0], len(self.lines) if at is None else at
        self.lines[at:at] = [line.replace(PART, str(part)) for part in parts]

    def name(self, expression: str) -> str:
        """Return a name for the result, which has parts only if the expression has."""
        name = f"%v{len(self.lines)}" + f".{PART}" * (PART in expression)
        self.write(f"{name} = {expression}")
        return name

    def vector(self, expression: str, element: str | None = None) -> Vector:
        return Vector(self, self.name(expression), element or self.float)

    def constant(self, value: float, element: str) -> Vector:
        if element == "float":
            value = struct.unpack("f", struct.pack("f", value))[0]
        text = int(value) if element[0] == "i" else f"0x{struct.pack('>d', value).hex()}"
        return Vector(self, f"splat ({element} {text})", element)

    def enter(self, block: str) -> None:
        self.write(f"{block[1:]}:")
        self.block = block

    def carry(self, top: int, x: Vector, first: str, later: Vector) -> None:
        """Define ``x`` at the top of a loop that has just ended, for its first and later turns."""
        self.write(f"{x.name} = phi {x.type} {first}, [{later.name}, {self.block}]", top)

    def repeat(
        self, state: Sequence[Vector], step: Callable[..., Sequence[Vector]]
    ) -> list[Vector]:
        """Apply ``step`` to its count from 1 and the state, while any lane's first item is true."""
        before, label = self.block, f"%loop{len(self.lines)}"
        self.write(f"br label {label}")
        self.enter(label)
        top = len(self.lines)
        now = [Vector(self, f"{label}.{i}.{PART}", x.element) for i, x in enumerate(state)]
        count = Vector(self, f"{label}.count", self.float)
        either, *others = (
            Vector(self, now[0].name.replace(PART, str(part)), "i1") for part in self.parts
        )
        for other in others:
            either |= other
        more = self.name(f"call i1 @llvm.vector.reduce.or({either})")
        self.write(f"br i1 {more}, label {label}.step, label {label}.end")
        self.enter(f"{label}.step")
        after = *step(count, *now), count + 1
        self.write(f"br label {label}")
        for x, first, later in zip([*now, count], [*state, count.number(1)], after, strict=True):
            self.carry(top, x, f"[{first.name}, {before}]", later)
        self.enter(f"{label}.end")
        return now


@dataclass(frozen=True, eq=False)
class Vector:
    """Floats, their bits as integers, or truths. As in torch, truths are also 0 and 1.

    Attributes:
        methods: The functions that are also its methods, by name.
    """

    assembly: Assembly
    name: str
    element: str
    methods: ClassVar[dict[str, Callable[..., Vector]]] = {}

    @property
    def type(self) -> str:
        return self.assembly.type(self.element)

    @property
    def is_double(self) -> bool:
        return self.assembly.bits == 64

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __getattr__(self, name: str) -> Callable[..., Vector]:
        if name not in self.methods:
            raise AttributeError(name)
        return partial(self.methods[name], self)

    def number(self, x: Operand) -> Vector:
        """Return ``x`` as numbers that this vector can be combined with."""
        if not isinstance(x, Vector):
            element = self.assembly.float if self.element == "i1" else self.element
            return self.assembly.constant(x, element)
        return x.where(1.0, 0.0) if x.element == "i1" else x

    def truth(self) -> Vector:
        return self if self.element == "i1" else self.compare("une", 0)

    def where(self, then: Operand, otherwise: Operand) -> Vector:
        like = next((x for x in (then, otherwise) if isinstance(x, Vector)), self.truth())
        a, b = like.number(then), like.number(otherwise)
        return self.assembly.vector(f"select {self.truth()}, {a}, {b}", a.element)

    def apply(self, instruction: str, other: Operand, swapped: bool = False) -> Vector:
        a, b = (self.number(x) for x in ((other, self) if swapped else (self, other)))
        return self.assembly.vector(f"{instruction} {a}, {b.name}", a.element)

    def compare(self, predicate: str, other: Operand) -> Vector:
        a, b = self.number(self), self.number(other)
        return self.assembly.vector(f"fcmp {predicate} {a}, {b.name}", "i1")

    def logic(self, instruction: str, other: Vector) -> Vector:
        return self.assembly.vector(f"{instruction} {self.truth()}, {other.truth().name}", "i1")

    def intrinsic(self, name: str, *others: Operand) -> Vector:
        operands = ", ".join(str(self.number(x)) for x in (self, *others))
        return self.assembly.vector(f"call {self.number(0).type} @llvm.{name}({operands})")

    def reinterpreted(self) -> Vector:
        """Return the bits of floats, or the floats of bits."""
        x, assembly = self.number(self), self.assembly
        element = f"i{assembly.bits}" if x.element == assembly.float else assembly.float
        return assembly.vector(f"bitcast {x} to {assembly.type(element)}", element)

    def __neg__(self) -> Vector:
        return self.assembly.vector(f"fneg {self.number(self)}")

    def __invert__(self) -> Vector:
        return self.logic("xor", self.assembly.constant(1, "i1"))

    # "contract" lets a product and a sum become one instruction, with one rounding.
    __add__ = __radd__ = partialmethod(apply, "fadd contract")
    __mul__ = __rmul__ = partialmethod(apply, "fmul contract")
    __sub__ = partialmethod(apply, "fsub contract")
    __rsub__ = partialmethod(apply, "fsub contract", swapped=True)
    __truediv__ = partialmethod(apply, "fdiv")
    __rtruediv__ = partialmethod(apply, "fdiv", swapped=True)
    __lt__, __le__ = partialmethod(compare, "olt"), partialmethod(compare, "ole")
    __gt__, __ge__ = partialmethod(compare, "ogt"), partialmethod(compare, "oge")
    __and__, __or__ = partialmethod(logic, "and"), partialmethod(logic, "or")
    __lshift__, __rshift__ = partialmethod(apply, "shl"), partialmethod(apply, "lshr")
