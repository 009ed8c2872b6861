"""Running the user's function, in this process or another."""

import inspect
import pickle
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import torch

from ppshap.costly.habits import generators
from ppshap.costly.identity import Entries, entries
from ppshap.costly.packing import Arguments, Layout, flattened
from ppshap.errors import RunError
from ppshap.obstacles import Line, is_users, module_of
from ppshap.programs.isolation import reseed
from ppshap.tapes.precision import working_precision

USE_RNG = "Give it a parameter named rng, and draw from that or seed with it."
_NO_DROPPING = (
    "Leaving the run out would bias the answer, so make the function return a number there, or "
    "keep its inputs from such values."
)
_checked: set[str] = set()  # the functions that this worker is known to have as the caller does


class Outcome(NamedTuple):
    """What came of one call of the function, on ``(runs, numbers)`` of inputs.

    Attributes:
        problem, line, cause: If it gave no results: what it did, where, and its traceback.
    """

    inputs: np.ndarray
    layout: Layout | None = None
    results: np.ndarray = np.zeros((0, 0))
    problem: str = ""
    line: Line | None = None
    cause: BaseException | None = None
    remedy: str = _NO_DROPPING


@dataclass(frozen=True)
class Job:
    """A call of the function, less the vector of inputs. That ends in a seed between 0 and 1.

    Attributes:
        seeds_globals: Whether the global generators get that seed too.
        guards_globals: Whether it is a failure to draw from them.
        dtype: Torch's default, as the user has it.
    """

    function: Callable[..., Any]
    arguments: Arguments
    vectorized: bool
    takes_rng: bool
    dtype: torch.dtype
    seeds_globals: bool = False
    guards_globals: bool = False

    def __call__(self, inputs: np.ndarray) -> Outcome:
        args, kwargs = self.arguments.of(inputs if self.vectorized else inputs[0])
        seed = int(inputs[0, -1] * 2**52)
        if self.takes_rng:
            kwargs["rng"] = np.random.default_rng(seed)
        if self.seeds_globals:
            reseed(seed % 2**32)
        before = self.guards_globals and generators()
        try:
            with working_precision(self.dtype):
                result = self.function(*args, **kwargs)
        except Exception as error:
            problem = f"raised {type(error).__name__}: {error}"
            return Outcome(inputs, problem=problem, line=_blamed(error), cause=error)
        if before and generators() != before:
            problem = "drew from a global generator, though its first run did not"
            return Outcome(inputs, problem=problem, remedy=USE_RNG)
        try:
            return Outcome(inputs, *flattened(result, len(inputs) if self.vectorized else None))
        except (TypeError, ValueError) as error:
            return Outcome(inputs, problem=f"gave a result that cannot be used. {error}", remedy="")

    def failure(self, outcome: Outcome) -> RunError:
        """Return the error for a failed outcome."""
        x = outcome.inputs
        named = self.arguments.named(self.function, x[0] if len(x) == 1 else x)
        if self.takes_rng:
            named["rng"] = _Seeded(int(x[0, -1] * 2**52))
        shown = ", ".join(f"{name}={value!r:.200}" for name, value in named.items())
        line = outcome.line or definition(self.function)
        error = RunError(
            f"{name_of(self.function)}({shown}) {outcome.problem.rstrip('.')}."
            + (f" See {line}." if line else "")
            + f" {outcome.remedy}".rstrip()
        )
        if self.takes_rng:
            named["rng"] = np.random.default_rng(named["rng"].seed)
        error.inputs, error.__cause__ = named, outcome.cause
        return error


class _Seeded(NamedTuple):
    seed: int

    def __repr__(self) -> str:
        return f"numpy.random.default_rng({self.seed})"


@dataclass(frozen=True, eq=False)
class Errand:
    """A job for a worker, with what the function must read there if it is to be the same one."""

    job: Job
    digest: str
    expected: Entries = field(repr=False)

    def check_travels(self) -> None:
        """Raise if it cannot be sent, since Dask would wait for it forever."""
        try:
            cloudpickle.dumps(self)
        except (TypeError, pickle.PicklingError) as error:
            raise TypeError(
                f"{name_of(self.job.function)} cannot be sent to workers: {error}. Open such "
                "resources inside it, or leave n_jobs out."
            ) from error

    def __call__(self, inputs: np.ndarray) -> Outcome:
        if self.digest not in _checked:
            found = entries(self.job.function)
            if differing := [k for k, x in self.expected.items() if found.get(k, x) != x]:
                raise ValueError(
                    f"{name_of(self.job.function)} reads another {differing[0].partition('/')[2]} "
                    "in a worker than here. A worker imports modules for itself, and misses any "
                    "change to their globals. Bind such values with functools.partial, or leave "
                    "n_jobs out."
                )
            _checked.add(self.digest)
        outcome = self.job(inputs)
        if not outcome.cause:
            return outcome
        # Neither a traceback nor every exception survives a pickle.
        text = "".join(traceback.format_exception(outcome.cause))
        return outcome._replace(cause=RuntimeError(f"In a worker:\n{text}"))


def name_of(function: Callable[..., Any]) -> str:
    while isinstance(function, partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def definition(function: Callable[..., Any]) -> Line | None:
    while isinstance(function, partial):
        function = function.func
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code and Line(code.co_filename, code.co_firstlineno)


def _blamed(error: Exception) -> Line | None:
    stack = traceback.walk_tb(error.__traceback__)
    lines = [Line(f.f_code.co_filename, n) for f, n in stack if is_users(module_of(f))]
    return lines[-1] if lines else None
