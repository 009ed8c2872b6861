"""Shorthand for writing LLVM's assembly, and for calling it on arrays."""

import ctypes
from collections.abc import Callable

import numpy as np

from ppshap.kernel.native import compiled


def loop(i: str, start: object, stop: object, body: str, step: int = 1, carried: str = "") -> str:
    """Return a counted loop. The phi nodes in ``carried`` come from ``i.enter`` and ``i.end``."""
    return f"""
        br label %{i}.enter
    {i}.enter:
        br label %{i}.test
    {i}.test:
        %{i} = phi i64 [{start}, %{i}.enter], [%{i}.next, %{i}.end]
        {carried}
        %{i}.more = icmp slt i64 %{i}, {stop}
        br i1 %{i}.more, label %{i}.body, label %{i}.done
    {i}.body:
        {body}
        br label %{i}.end
    {i}.end:
        %{i}.next = add i64 %{i}, {step}
        br label %{i}.test
    {i}.done:
    """


def at(name: str, kind: str, array: str, index: object) -> str:
    return f"%{name} = getelementptr {kind}, ptr %{array}, i64 {index}\n"


def load(name: str, kind: str, array: str, index: object) -> str:
    """Return ``name = array[index]``, whose address is then ``name.at``."""
    return at(f"{name}.at", kind, array, index) + f"%{name} = load {kind}, ptr %{name}.at\n"


def load_index(name: str, kind: str, array: str, index: object) -> str:
    """Do the same for a narrow unsigned integer, and widen it."""
    return load(f"{name}.raw", kind, array, index) + f"%{name} = zext {kind} %{name}.raw to i64\n"


def splat(name: str, kind: str, lanes: int, scalar: str) -> str:
    vector, zeros = f"<{lanes} x {kind}>", f"<{lanes} x i32> zeroinitializer"
    return f"""
        %{name}.one = insertelement {vector} poison, {kind} %{scalar}, i64 0
        %{name} = shufflevector {vector} %{name}.one, {vector} poison, {zeros}
    """


def function(name: str, assembly: str) -> Callable[..., None]:
    """Compile a function of pointers and i64, to be called on contiguous arrays and integers."""
    native = ctypes.CFUNCTYPE(None)(*compiled(assembly, [name]))

    def call(*arguments: np.ndarray | int) -> None:
        native(*(ctypes.c_void_p(x if isinstance(x, int) else x.ctypes.data) for x in arguments))

    return call
