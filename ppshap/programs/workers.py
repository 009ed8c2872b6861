"""Running tasks through joblib, on workers that see a model as its caller does."""

import io
import os
import pickle
import threading
import uuid
import weakref
from collections.abc import Callable, Generator, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import cloudpickle
import joblib
import pyro
import torch
from torch import Tensor

from ppshap.programs.isolation import isolated
from ppshap.tapes.precision import working_precision

_ATTEMPTS = 4  # workers that keep dying will not recover
_TOLERANCE = 1e-4  # relative; allows for float32 rounding on another machine
_HOST = uuid.uuid4()
# The caller holds the usual lock while it waits, so threads in its process need their own.
_TURNS = threading.Lock()
_unpickled: dict[uuid.UUID, Any] = {}  # the last job's shared data and parameter store


class Workers[Shared]:
    """Runs tasks in this process or on joblib's workers, with the same results.

    Args:
        shared: What every task needs. A worker unpacks it once.
        probe: A quick computation on it, which each worker must reproduce.
    """

    def __init__(
        self, shared: Shared, probe: Callable[[Shared], list[Tensor]], n_jobs: int | None
    ) -> None:
        self._shared, self._probe, self._n_jobs = shared, probe, n_jobs

    def map[Task, Result](
        self, function: Callable[[Shared, Task], Result], tasks: Sequence[Task]
    ) -> Generator[Result]:
        """Yield the results in order. Those of a worker that dies are computed again."""
        if len(tasks) <= 1 or joblib.effective_n_jobs(self._n_jobs) == 1:
            yield from (function(self._shared, task) for task in tasks)
            return
        done = 0
        for attempt in range(1, _ATTEMPTS + 1):
            calls = [joblib.delayed(self._job.run)(function, task) for task in tasks[done:]]
            try:
                for result in parallel(self._n_jobs, "generator")(calls):
                    done += 1
                    yield result
                return
            except BrokenProcessPool:
                if attempt == _ATTEMPTS:
                    raise

    @cached_property
    def _job(self) -> _Job[Shared]:
        buffer, store = io.BytesIO(), pyro.get_param_store().get_state()
        try:
            _Pickler(buffer).dump((self._shared, store))
        except (TypeError, pickle.PicklingError) as error:
            raise TypeError(
                f"The model or the target cannot be sent to workers: {error}. Open such resources "
                "inside it, or leave n_jobs out."
            ) from error
        return _Job(buffer.getvalue(), self._probe, self._probe(self._shared))


def parallel(n_jobs: int | None, return_as: str) -> joblib.Parallel:
    """Return the chosen backend's workers, which yield results as they come if they can."""
    backend, _ = joblib.parallel.get_active_backend()
    if isinstance(backend, joblib.parallel.MultiprocessingBackend):
        # Its pool would import torch anew in each round, and wait forever for a dead worker.
        return joblib.Parallel(joblib.effective_n_jobs(n_jobs), "loky", return_as=return_as)
    streams = backend.supports_return_generator
    return joblib.Parallel(n_jobs, return_as=return_as if streams else "list")


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: object) -> object:
        if type(value) is weakref.ref:  # as every pyro.param has, to its unconstrained self
            return (weakref.ref, (value(),)) if value() is not None else (type(None), ())
        return super().reducer_override(value)


class _Job[Shared]:
    def __init__(
        self, contents: bytes, probe: Callable[[Shared], list[Tensor]], expected: list[Tensor]
    ) -> None:
        self.contents, self.probe, self.expected = contents, probe, [x.cpu() for x in expected]
        self.key, self.sender = uuid.uuid4(), (_HOST, os.getpid())
        self.dtype = torch.get_default_dtype()

    def run[Task, Result](self, function: Callable[[Shared, Task], Result], task: Task) -> Result:
        at_home = self.sender == (_HOST, os.getpid())
        with _TURNS, nullcontext() if at_home else isolated(0), working_precision(self.dtype):
            shared, store = _unpickled.get(self.key) or pickle.loads(self.contents)
            with pyro.get_param_store().scope(store):
                if self.key not in _unpickled:
                    self._check(shared)
                    _unpickled.clear()
                    _unpickled[self.key] = shared, store
                return function(shared, task)

    def _check(self, shared: Shared) -> None:
        for found, expected in zip(self.probe(shared), self.expected, strict=True):
            if (found.cpu() - expected).abs().max() > _TOLERANCE * expected.abs().max():
                raise ValueError(
                    "The model or the target gives other results in a worker than here. A worker "
                    "imports modules afresh, and misses any change to their globals. Bind such "
                    "values with functools.partial, or leave n_jobs out."
                )
