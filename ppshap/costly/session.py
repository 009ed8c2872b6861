"""The runs that one call of `ppshap.explain` makes: their limit, their count and their workers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from itertools import takewhile
from types import TracebackType
from typing import Any, Self

import joblib
import numpy as np
import torch
from tqdm.auto import tqdm

from ppshap.costly.job import Errand, Outcome
from ppshap.errors import OutOfRuns
from ppshap.programs.workers import parallel

current = ContextVar["Session | None"]("session", default=None)


class Session:
    """A context in which external functions draw on one budget.

    Attributes:
        runs: How many runs have been made.
        spent: How many would have been, had none been kept from before. The limit and every
            decision go by this, so that an answer does not depend on what a cache held.
        accounts: What it has opened for each function.
        cleanup: What is to be done when it ends, however it does.
        failure: The first failed run. Code that tries things may catch it, but cannot lose it.
        refusal: Likewise, the last request that the limit did not allow.
    """

    def __init__(self, limit: int | None, n_jobs: int | None, progress: bool | None) -> None:
        self.limit, self._n_jobs, self._progress = limit, n_jobs, progress
        self.runs = self.spent = 0
        self.dtype = torch.get_default_dtype()
        self.accounts: dict[object, Any] = {}
        self.cleanup = ExitStack()
        self.failure: Exception | None = None
        self.refusal: OutOfRuns | None = None
        self._bar: tqdm | None = None

    def __enter__(self) -> Self:
        self.cleanup.enter_context(current.set(self))
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        at: TracebackType | None,
    ) -> None:
        self.cleanup.__exit__(kind, error, at)
        if self.failure and (error is None or isinstance(error, Exception)):
            error = self.failure
        if error and self.runs:
            error.add_note("The runs that finished are kept, and the next call will reuse them.")
        if self.failure and error is self.failure:
            raise self.failure.with_traceback(
                None
            ) from self.failure.__cause__  # to the caller's line

    @property
    def left(self) -> float:
        return float("inf") if self.limit is None else self.limit - self.spent

    @property
    def workers(self) -> int:
        return joblib.effective_n_jobs(self._n_jobs)

    def spend(self, runs: int) -> None:
        """Set runs aside, before any of them is made."""
        if self.failure:
            raise self.failure
        if runs > self.left:
            self.refusal = OutOfRuns(f"max_runs={self.limit:,} is too few even to check the model.")
            raise self.refusal
        self.spent += runs

    def outcomes(
        self, errand: Errand, batches: Sequence[np.ndarray], goes_on: Callable[[], bool]
    ) -> Iterator[Outcome]:
        """Yield each batch's outcome as it comes. Once told to stop, finish only those begun."""
        bar, total = self._progress_bar(), self.runs + sum(map(len, batches))
        bar.total = max(total, self.limit or 0)
        wanted = takewhile(lambda _: goes_on(), batches)
        if len(batches) == 1 or self.workers == 1:
            outcomes = map(errand.job, wanted)
        else:
            errand.check_travels()
            workers = parallel(self._n_jobs, "generator_unordered")
            outcomes = workers(map(joblib.delayed(errand), wanted))
        for outcome in outcomes:
            self.runs += len(outcome.inputs)
            yield outcome
            bar.update(len(outcome.inputs))

    def _progress_bar(self) -> tqdm:
        if self._bar is None:
            delay, hidden = 0 if self._progress else 3, self._progress is False
            bar = tqdm(desc="ppshap", unit=" runs", leave=False, delay=delay, disable=hidden)
            self._bar = self.cleanup.enter_context(bar)
        return self._bar
