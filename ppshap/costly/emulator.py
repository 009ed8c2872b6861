"""Imitating a function from some of its runs. No answer relies on the imitation being good."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ppshap.costly.process import Process, first_settings, tuned, with_mixtures

_FEW_RUNS, _MANY_RUNS = 256, 512  # to tune on: without mixtures of the inputs, and with them
_MOST_MIXED = 24  # inputs
_WORTH_MIXING = 0.7  # the share of the misses that may be left, since more settings flatter a fit
_NARROW = 20  # a ratio of extremes within which a logarithm does no harm, and makes products sums
_FARTHEST = 1e3  # standard deviations


class _Scale:
    """Standardises columns, after taking the logarithm of those that are ``logged``."""

    def __init__(self, x: np.ndarray, logged: np.ndarray) -> None:
        self._logged, self._centre, self._spread = logged, 0.0, 1.0
        self._least = np.where(logged, x.min(0) * 1e-3, -np.inf)
        x = self(x)
        self._centre, self._spread = x.mean(0), np.where(np.ptp(x, axis=0) > 0, x.std(0), 1.0)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        x = np.maximum(x, self._least)
        return (np.log(x, out=x, where=self._logged) - self._centre) / self._spread

    def undone(self, z: np.ndarray) -> np.ndarray:
        x = z * self._spread + self._centre
        return np.exp(np.minimum(x, 700), out=x, where=self._logged)


class _Fit(NamedTuple):
    """A process, the scale of its results, and its held-out misses as a share of their variance."""

    misses: float
    process: Process
    scale: _Scale
    kind: tuple[bool, bool]  # whether results are logged, and whether inputs are mixed


class Emulator:
    """Fitted to ``(runs, inputs)`` and ``(runs, results)``.

    Args:
        earlier: One fitted to fewer of the runs, whose settings are the place to start.

    Attributes:
        held_out: What it would predict for each run, had it not seen that run's inputs.
    """

    def __init__(self, x: np.ndarray, y: np.ndarray, earlier: Emulator | None = None) -> None:
        _, first, inverse = np.unique(x, axis=0, return_index=True, return_inverse=True)
        order = np.argsort(first)  # so that the first few are as evenly spread as the runs were
        self._varying: np.ndarray = np.flatnonzero(np.ptp(x, axis=0))
        place, x = np.argsort(order)[inverse], x[first[order]][:, self._varying]
        means = np.zeros((len(x), y.shape[1]))
        np.add.at(means, place, y / np.bincount(place)[place, None])
        self._inputs, self._bounds = _Scale(x, _suits_logarithm(x)), _bounds(y)
        self._settings: dict[tuple[bool, bool], np.ndarray] = {}
        if earlier and len(earlier._varying) == len(self._varying):
            self._settings = earlier._settings
        self._fit = self._best(self._inputs(x), means)
        self.held_out = self._results(self._fit.scale, self._fit.process.held_out)[place]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        z = np.nan_to_num(self._inputs(x[:, self._varying])).clip(-_FARTHEST, _FARTHEST)
        with np.errstate(all="ignore"):
            return self._results(self._fit.scale, np.nan_to_num(self._fit.process(z)))

    def _results(self, scale: _Scale, standardised: np.ndarray) -> np.ndarray:
        return scale.undone(standardised).clip(*self._bounds)

    def _best(self, z: np.ndarray, y: np.ndarray) -> _Fit:
        """Try the results and their logarithms, and then mix the inputs for the better of those."""
        spread, inputs = np.where(np.ptp(y, axis=0) > 0, y.std(0), 1.0), z.shape[1]

        def fit(scale: _Scale, kind: tuple[bool, bool], start: np.ndarray) -> _Fit:
            runs, steps = (_MANY_RUNS, 60) if kind[1] else (_FEW_RUNS, 25)
            start = self._settings.get(kind, start)
            self._settings[kind] = settings = tuned(z[:runs], scale(y)[:runs], start, steps)
            process = Process(z, scale(y), settings)
            misses = (self._results(scale, process.held_out) - y) / spread
            return _Fit(np.square(misses).mean(), process, scale, kind)

        fits = [fit(x, (logged, False), first_settings(inputs)) for logged, x in _scales(y)]
        best = min(fits, key=lambda fit: fit.misses)
        if 1 < inputs <= _MOST_MIXED and len(z) >= 2 * inputs**2:
            start = with_mixtures(best.process.settings, inputs)
            mixed = fit(best.scale, (best.kind[0], True), start)
            return mixed if mixed.misses < _WORTH_MIXING * best.misses else best
        return best


def _scales(y: np.ndarray) -> Iterator[tuple[bool, _Scale]]:
    positive = (y > 0).all(0)
    yield False, _Scale(y, positive & False)
    if positive.any():
        yield True, _Scale(y, positive)


def _suits_logarithm(x: np.ndarray) -> np.ndarray:
    def skew(logged: np.ndarray) -> np.ndarray:
        return abs((_Scale(x, logged)(x) ** 3).mean(0))

    positive = (x > 0).all(0)
    return positive & ((x.max(0) < _NARROW * x.min(0)) | (skew(positive) < skew(positive & False)))


def _bounds(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the limits of its results, which the rest of the model may rely on."""
    low, high = y.min(0), y.max(0)
    room = np.where((y == y.round()).all(0), 0.0, high - low)  # whole numbers may be positions
    least = np.where(low >= 0, np.maximum(low - room, low / 16), low - room)
    return least, high + room
