"""A Gaussian process that imitates a function. Nothing relies on its being good."""

import numpy as np
from scipy import linalg, optimize

_TUNING_RUNS, _TUNING_STEPS = 320, 30
_LEAST_NOISE = 1e-11  # as a share of the process's variance; enough to keep the algebra sound
_CHUNK = 2**15  # numbers, which stay in the processor's cache


class Emulator:
    """Fitted to ``(runs, inputs)`` and ``(runs, results)``, whose columns share one kernel.

    Args:
        earlier: One fitted to fewer of the runs, whose settings are the place to start.

    Attributes:
        held_out: What it would predict for each run, had it not seen that run's inputs.
    """

    def __init__(self, x: np.ndarray, y: np.ndarray, earlier: Emulator | None = None) -> None:
        _, first, inverse = np.unique(x, axis=0, return_index=True, return_inverse=True)
        order = np.argsort(first)  # so that the first few are as evenly spread as the runs were
        place = np.argsort(order)[inverse]
        means = np.zeros((len(first), y.shape[1]))
        np.add.at(means, place, y / np.bincount(place)[place, None])
        self._inputs = _Scale(x := x[first[order]], _is_skewed(x))
        z, positive = self._inputs(x), (y > 0).all(0)
        self._bounds = _bounds(y)
        fits = []
        for logged in [positive & False, positive][: 1 + positive.any()]:
            scale, tuned = _Scale(means, logged), earlier and earlier._tuned.get(logged.any())
            start = tuned if tuned is not None else np.append(np.full(z.shape[1], -1.5), -7.0)
            fits.append(fit := _Fit(z, scale, scale(means), _tuned(z, scale(means), start)))
            fit.held_out = fit.held_out.clip(*self._bounds)
        self._tuned = {bool(i): fit.settings for i, fit in enumerate(fits)}
        spread = means.std(0) + (np.ptp(means, axis=0) == 0)
        self._fit = min(fits, key=lambda fit: np.square((fit.held_out - means) / spread).sum())
        self.held_out = self._fit.held_out[place]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self._fit(np.nan_to_num(self._inputs(x)).clip(-1e6, 1e6)).clip(*self._bounds)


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


class _Fit:
    """The posterior mean. ``settings`` are the logs of each input's weight, and of the noise."""

    def __init__(self, z: np.ndarray, scale: _Scale, y: np.ndarray, settings: np.ndarray) -> None:
        self.settings, self._scale, self._weights = settings, scale, np.exp(settings[:-1])
        self._points = z * self._weights
        inverse, _, self._coefficients = _solved(
            _kernel(self._points, self._points), settings[-1], y
        )
        self.held_out = scale.undone(y - self._coefficients / inverse.diagonal()[:, None])

    def __call__(self, z: np.ndarray) -> np.ndarray:
        left, right = _left(z * self._weights), _right(self._points)
        step = max(1, _CHUNK // len(self._points))
        parts = [
            np.exp(k := left[i : i + step] @ right, out=k) @ self._coefficients
            for i in range(0, len(z), step)
        ]
        return self._scale.undone(np.vstack(parts))


def _left(a: np.ndarray) -> np.ndarray:
    return np.column_stack([a, -0.5 * np.square(a).sum(1), np.ones(len(a))])


def _right(b: np.ndarray) -> np.ndarray:
    return np.vstack([b.T, np.ones(len(b)), -0.5 * np.square(b).sum(1)])


def _kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.exp(_left(a) @ _right(b))


def _solved(
    kernel: np.ndarray, noise: float, y: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray]:
    """Return the covariance's inverse, its log determinant, and the former times ``y``."""
    while True:
        factor, failed = linalg.lapack.dpotrf(kernel + np.exp(noise) * np.eye(len(y)), lower=True)
        if not failed:
            break
        noise += 2
    lower, _ = linalg.lapack.dpotri(factor, lower=True)
    solution = linalg.cho_solve((factor, True), y, check_finite=False)
    return lower + np.tril(lower, -1).T, 2 * np.log(factor.diagonal()).sum(), solution


def _tuned(z: np.ndarray, y: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Maximise the marginal likelihood of the first runs."""
    z, y = z[:_TUNING_RUNS], y[:_TUNING_RUNS, np.ptp(y[:_TUNING_RUNS], axis=0) > 0]

    def loss(settings: np.ndarray) -> tuple[float, np.ndarray]:
        points = z * np.exp(settings[:-1])
        inverse, volume, solution = _solved(kernel := _kernel(points, points), settings[-1], y)
        variances = (y * solution).mean(0)
        pull = (solution / variances) @ solution.T / y.shape[1] - inverse
        pairs = pull * kernel
        by_input = 2 * (pairs.sum(1) @ np.square(points) - (points * (pairs @ points)).sum(0))
        gradient = np.append(by_input, -np.exp(settings[-1]) * pull.trace()) / len(z)
        return np.log(variances).mean() + volume / len(z), gradient

    if not y.size:
        return start
    bounds = [(-9.0, 3.0)] * z.shape[1] + [(np.log(_LEAST_NOISE), 3.0)]
    options = {"maxfun": _TUNING_STEPS, "ftol": 1e-4}
    return optimize.minimize(loss, start, jac=True, bounds=bounds, options=options).x


def _is_skewed(x: np.ndarray) -> np.ndarray:
    """Return which columns are more nearly symmetric on a log scale."""

    def skew(x: np.ndarray) -> np.ndarray:
        z = _Scale(x, np.zeros(x.shape[1], bool))(x)
        return abs((z**3).mean(0))

    positive = (x > 0).all(0)
    return positive & (skew(np.log(np.where(positive, x, 1.0))) < skew(x))


def _bounds(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the limits of its results, which the rest of the model may rely on."""
    low, high = y.min(0), y.max(0)
    room = np.where((y == y.round()).all(0), 0.0, high - low)  # whole numbers may be positions
    return np.where(low >= 0, np.maximum(low - room, low / 16), low - room), high + room
