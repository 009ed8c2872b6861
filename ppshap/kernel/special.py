"""Calling SciPy's special functions from the kernel, for the few lanes that need them."""

import ctypes
from functools import cache

from scipy.special import cython_special

from ppshap.kernel.vectors import Vector

_POINTER = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)


@cache
def _address(name: str, inputs: int) -> int:
    """Cython exports a function of several types under one name for each."""
    signature = f"double ({'double, ' * inputs}int __pyx_skip_dispatch)"
    capsule = next(
        capsule
        for key, capsule in cython_special.__pyx_capi__.items()
        if key.removeprefix("__pyx_fuse_").lstrip("0123456789") == name
        and signature in repr(capsule)
    )
    return _POINTER(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature.encode())


def by_scipy(name: str, wanted: Vector, *inputs: Vector) -> Vector:
    """Return ``scipy.special``'s function of this name in the lanes that are ``wanted``."""
    code, address = wanted.assembly, _address(name, len(inputs))
    bits = f"i{code.width}"

    def first_lanes(_: Vector, left: Vector, results: Vector) -> tuple[Vector, Vector]:
        # A register with no lane left repeats its last, which is cheaper than to ask.
        flags = code.name(
            f"or {bits} {code.name(f'bitcast {left} to {bits}')}, {2 ** (code.width - 1)}"
        )
        lane = f"{bits} {code.name(f'call {bits} @llvm.cttz({bits} {flags}, i1 true)')}"
        arguments = "".join(f"double {code.name(f'extractelement {x}, {lane}')}, " for x in inputs)
        result = code.name(f"call double inttoptr (i64 {address} to ptr)({arguments}i32 0)")
        left = code.vector(f"insertelement {left}, i1 false, {lane}", "i1")
        return left, code.vector(f"insertelement {results}, double {result}, {lane}")

    return code.repeat([wanted, wanted.number(0)], first_lanes)[1]
