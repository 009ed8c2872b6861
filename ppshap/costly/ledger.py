"""All the finished runs of one function."""

import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ppshap.costly.folder import Finished, Folder
from ppshap.costly.habits import Habits
from ppshap.costly.packing import Layout

type Key = tuple[str, bytes]  # a call's digest, and its vector

_SECONDS = 1.0  # of finished runs that a process may lose, if it is killed outright


def keys_of(call: str, inputs: np.ndarray) -> list[Key]:
    vectors = np.ascontiguousarray(inputs).view(f"V{8 * inputs.shape[1]}")
    return [(call, vector) for vector in vectors[:, 0].tolist()]


class Ledger:
    """Only runs of the function with this ``digest`` enter it."""

    def __init__(self, name: str, digest: str, cache: Path | None) -> None:
        self.digest, self.cache = digest, cache
        self.results: dict[Key, np.ndarray] = {}
        self.layouts: dict[str, Layout] = {}
        self.habits: Habits | None = None
        self._folder = cache and Folder(cache, name, digest)
        self._unsaved: list[Finished] = []
        self._saved_at = time.monotonic()

    def load(self) -> None:
        if self._folder:
            for runs in self._folder.unread():
                self._keep(runs)
            if not self.habits and (habits := self._folder.read_habits()):
                self.habits = Habits(**habits)

    def note(self, habits: Habits) -> None:
        self.habits = habits
        if self._folder:
            self._folder.write_habits(habits._asdict())

    def add(self, runs: Finished) -> None:
        self._keep(runs)
        if self._folder:
            self._unsaved.append(runs)
            if time.monotonic() > self._saved_at + _SECONDS:
                self.save()

    def save(self) -> None:
        calls: dict[str, list[Finished]] = {}
        for runs in self._unsaved:
            calls.setdefault(runs.call, []).append(runs)
        for call, parts in calls.items():
            assert self._folder
            inputs, results = (np.vstack(x) for x in zip(*(p[2:] for p in parts), strict=True))
            self._folder.write(Finished(call, self.layouts[call], inputs, results))
        self._unsaved, self._saved_at = [], time.monotonic()

    def get(self, keys: Iterable[Key]) -> np.ndarray:
        return np.array([self.results[key] for key in keys])

    def _keep(self, runs: Finished) -> None:
        self.layouts.setdefault(runs.call, runs.layout)
        self.results.update(zip(keys_of(runs.call, runs.inputs), runs.results, strict=True))
