"""Turning LLVM's assembly into functions for this processor, and running those on its cores."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch
from llvmlite import binding as llvm

_LOCK = threading.Lock()


@cache
def _engine() -> llvm.ExecutionEngine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    processor = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(*processor, jit=True)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


def compiled(assembly: str, names: Iterable[str]) -> list[int]:
    """Return the addresses of these functions, which last as long as the process.

    No optimiser runs but the code generator's, so vectors and loops stay as they are written.
    """
    module = llvm.parse_assembly(assembly)
    module.verify()
    with _LOCK:
        _engine().add_module(module)
        _engine().finalize_object()
        return [_engine().get_function_address(name) for name in names]


def on_cores[T](function: Callable[[T], object], jobs: Sequence[T], threads: int = 0) -> None:
    """Share the jobs among threads, by default as many as torch's. Ctypes releases the GIL."""
    if (threads := min(len(jobs), threads or torch.get_num_threads())) <= 1:
        for job in jobs:
            function(job)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(function, jobs))
