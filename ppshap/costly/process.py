"""Regression by a Gaussian process, on inputs that it learns to bend, weigh and mix.

The kernel is 1 / (1 + distance² / 2), which allows for several scales and needs no exponential.
"""

import numpy as np
from scipy import linalg, optimize

_LEAST_NOISE = 1e-11  # as a share of the process's variance; enough to keep the algebra sound
_PRIOR = 0.05  # the pull of bends and mixtures towards none, against a run's evidence
_CHUNK = 2**15  # numbers, which stay in the processor's cache
_BEND, _MIX = 0.1, 0.3  # the units of those settings, which make the search's steps alike


def first_settings(inputs: int) -> np.ndarray:
    """Return the log of the noise, each input's log weight, and its bend. Mixtures may follow."""
    return np.concatenate([[-7.0], np.full(inputs, -1.5), np.zeros(inputs)])


def with_mixtures(settings: np.ndarray, inputs: int) -> np.ndarray:
    return np.pad(settings, (0, 1 + inputs * (2 + inputs) - len(settings)))


class Process:
    """The posterior mean, given standardised ``(runs, inputs)`` and ``(runs, results)``.

    Attributes:
        held_out: What it would predict for each run, had it not seen that one.
    """

    def __init__(self, z: np.ndarray, y: np.ndarray, settings: np.ndarray) -> None:
        self.settings, points = settings, _Warp(z, settings).points
        self._right = _right(points)
        inverse, _, self._coefficients = _solved(_kernel(points), settings[0], y)
        self.held_out = y - self._coefficients / inverse.diagonal()[:, None]

    def __call__(self, z: np.ndarray) -> np.ndarray:
        left, step = _left(_Warp(z, self.settings).points), max(1, _CHUNK // len(self.held_out))
        chunks = (left[i : i + step] @ self._right for i in range(0, len(z), step))
        return np.vstack([np.reciprocal(x, out=x) @ self._coefficients for x in chunks])


def tuned(z: np.ndarray, y: np.ndarray, start: np.ndarray, steps: int) -> np.ndarray:
    """Return settings that raise the marginal likelihood. All results share them."""
    y, inputs = y[:, np.ptp(y, axis=0) > 0], z.shape[1]
    prior = np.where(np.arange(len(start)) > inputs, _PRIOR, 0.0)

    def loss(settings: np.ndarray) -> tuple[float, np.ndarray]:
        points = (warp := _Warp(z, settings)).points
        inverse, volume, solution = _solved(kernel := _kernel(points), settings[0], y)
        variances = (y * solution).mean(0)
        pull = (solution / variances) @ solution.T / y.shape[1] - inverse
        pairs = pull * kernel * kernel
        by_point = 2 * (pairs.sum(1)[:, None] * points - pairs @ points)
        gradient = np.append(-np.exp(settings[0]) * pull.trace(), warp.pulled_back(by_point))
        value = len(z) * np.log(variances).mean() + volume + prior @ settings**2
        return value / len(z), (gradient[: len(start)] + 2 * prior * settings) / len(z)

    if not y.size:
        return start
    bounds = [(np.log(_LEAST_NOISE), 3.0)] + [(-9.0, 3.0)] * inputs + [(-1.9, 1.9)] * inputs
    bounds += [(-30.0, 30.0)] * (len(start) - len(bounds))
    options = {"maxfun": steps, "ftol": 1e-6}
    return optimize.minimize(loss, start, jac=True, bounds=bounds, options=options).x


class _Warp:
    """The inputs as the kernel sees them."""

    def __init__(self, z: np.ndarray, settings: np.ndarray) -> None:
        count = z.shape[1]
        weights, bends, mixtures = np.split(settings[1:], [count, 2 * count])
        self._curves = _BEND * np.exp(weights) * z * z / np.sqrt(1 + z * z / 9)
        self._bent = z * np.exp(weights) + bends * self._curves
        self._across, self._mixing = _MIX * (1 - np.eye(count)), np.eye(count)
        if mixtures.size:
            self._mixing += self._across * mixtures.reshape(count, count)
        self.points = self._bent @ self._mixing

    def pulled_back(self, by_point: np.ndarray) -> np.ndarray:
        """Turn a gradient by the points into one by the weights, bends and mixtures."""
        by_bent, by_mixture = by_point @ self._mixing.T, self._bent.T @ by_point * self._across
        by_weight, by_bend = (by_bent * self._bent).sum(0), (by_bent * self._curves).sum(0)
        return np.concatenate([by_weight, by_bend, by_mixture.ravel()])


def _left(a: np.ndarray) -> np.ndarray:
    return np.column_stack([-a, 1 + 0.5 * np.square(a).sum(1), np.ones(len(a))])


def _right(b: np.ndarray) -> np.ndarray:
    return np.vstack([b.T, np.ones(len(b)), 0.5 * np.square(b).sum(1)])


def _kernel(points: np.ndarray) -> np.ndarray:
    return 1 / (_left(points) @ _right(points))


def _solved(
    kernel: np.ndarray, noise: float, y: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray]:
    """Return the covariance's inverse, its log determinant, and the former times ``y``."""
    for jitter in np.exp(np.arange(noise, noise + 60, 2)):
        factor, failed = linalg.lapack.dpotrf(kernel + jitter * np.eye(len(y)), lower=True)
        if not failed:
            break
    lower, _ = linalg.lapack.dpotri(factor, lower=True)
    solution = linalg.cho_solve((factor, True), y, check_finite=False)
    return lower + np.tril(lower, -1).T, 2 * np.log(factor.diagonal()).sum(), solution
