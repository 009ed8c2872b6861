"""A function outside torch, as one step of a Pyro program."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import update_wrapper
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from ppshap.costly import session
from ppshap.costly.account import Account, History
from ppshap.costly.identity import Identity
from ppshap.costly.job import Job, Outcome, name_of
from ppshap.costly.ledger import Key, Ledger, keys_of
from ppshap.costly.packing import Layout, pack, parameters
from ppshap.errors import wrong_type
from ppshap.programs.program import unnamed_noise
from ppshap.tapes.opaque import as_one_step, unrecorded

_histories = WeakKeyDictionary[Callable[..., Any], History]()


def external(
    function: Callable[..., Any],
    *,
    vectorized: bool = False,
    cache: str | os.PathLike[str] | None = None,
) -> External:
    """Wrap any Python function for use inside a Pyro model, which then calls it on tensors.

    Args:
        function: Gets Python numbers and NumPy arrays for those, and a ``numpy.random.Generator``
            if it has a parameter named ``rng``. It returns a number, an array, or a mapping or
            tuple of those, which the model gets as tensors.
        vectorized: Whether it takes and returns arrays with a leading axis of runs.
        cache: A folder that keeps finished runs for other processes.
    """
    return External(function, vectorized, cache)


class External:
    """What `external` returns."""

    def __init__(
        self, function: Callable[..., Any], vectorized: bool, cache: str | os.PathLike[str] | None
    ) -> None:
        if not callable(function) or isinstance(function, External):
            raise wrong_type("function must be a plain Python function", function)
        if not isinstance(cache, str | os.PathLike | None):
            raise wrong_type("cache must be the path of a folder", cache)
        update_wrapper(self, function, ("__name__", "__doc__"), ())
        self.function, self.vectorized = function, bool(vectorized)
        self.cache = None if cache is None else Path(cache).expanduser().resolve()
        self._takes_rng = "rng" in parameters(function)
        self._history: History | None = None
        self._ledger: Ledger | None = None

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return External, (self.function, self.vectorized, self.cache)

    def __repr__(self) -> str:
        return f"external({name_of(self.function)})"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments, pieces = pack(args, kwargs)
        takes_rng = self._takes_rng and "rng" not in kwargs
        job = Job(self.function, arguments, self.vectorized, takes_rng, torch.get_default_dtype())
        zero = torch.zeros(1, dtype=torch.float64)
        x = torch.cat([*pieces, unnamed_noise() if takes_rng else zero], -1)
        account = None
        if opened := session.current.get():
            with unrecorded():
                account, job = self._account(opened), replace(job, dtype=opened.dtype)
                account.check_call()
                habits = account.vet(job, x.detach().clone().numpy()[None])
            job = replace(
                job,
                seeds_globals=habits.is_unruly,
                guards_globals=not (habits.uses_globals or habits.is_unruly),
            )
            if habits.is_unruly and not takes_rng:
                x = torch.cat([*pieces, unnamed_noise()], -1)
        result = as_one_step(call := Call(job, account), x)
        assert call.layout
        return call.layout.of(result.to(torch.get_default_dtype()))

    def _account(self, opened: session.Session) -> Account:
        key = id(self.function), self.vectorized, self.cache
        if key not in opened.accounts:
            history = self._history = self._history or _history_of(self.function)
            settings = f"{'v' * self.vectorized}{opened.dtype.itemsize}"
            account = Account(opened, self.function, history, self._ledger, self.cache, settings)
            opened.accounts[key], self._ledger = account, account.ledger
        return opened.accounts[key]


def _history_of(function: Callable[..., Any]) -> History:
    with suppress(TypeError):  # not every callable can be a weak key
        if function not in _histories:
            _histories[function] = History(Identity(function))
        return _histories[function]
    return History(Identity(function))


@dataclass(eq=False)
class Call:
    """The step on a tape, from ``(rows, draws, inputs)`` to ``(rows, draws, results)``.

    Attributes:
        account: None outside `ppshap.explain`, where the function simply runs.
        layout, example: Those of its first result.
    """

    job: Job
    account: Account | None
    layout: Layout | None = None
    example: Tensor | None = None

    def __post_init__(self) -> None:
        self.__name__ = name_of(self.job.function)

    def __call__(self, x: Tensor) -> Tensor:
        inputs = x.double().flatten(0, 1).numpy(force=True)
        if self.account:
            results = self.account.results(self.job, inputs)
            self.layout = self.account.ledger.layouts[self.job.arguments.digest]
        else:
            results = np.vstack([self._plainly(self.job(run)) for run in inputs[:, None]])
        y = torch.from_numpy(results).unflatten(0, x.shape[:2]).to(x.device)
        self.example = y[0, 0].clone() if self.example is None else self.example
        return y

    def unpaid(self, x: Tensor) -> set[tuple[Account, Key]]:
        """Return the runs that these inputs would add to the session's."""
        account = self.account
        assert account
        keys = keys_of(self.job.arguments.digest, x.double().flatten(0, 1).numpy())
        return {(account, key) for key in keys if key not in account.asked}

    def _plainly(self, outcome: Outcome) -> np.ndarray:
        if outcome.layout is None:
            raise outcome.cause or self.job.failure(outcome)
        self.layout = outcome.layout
        return outcome.results
