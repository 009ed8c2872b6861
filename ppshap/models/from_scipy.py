"""A SciPy distribution of one number, as a site of a Pyro program."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pyro.distributions as dist
import torch
from scipy import stats
from torch import Tensor
from torch.distributions import constraints

from ppshap.tapes.opaque import as_one_step


class FromSciPy(dist.TorchDistribution):
    """Takes a frozen one, such as ``stats.norm(0, 1)``, or one such as ``stats.Normal()``."""

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, given: Any, batch_shape: tuple[int, ...] = ()) -> None:
        self._given, self._quantile = given, getattr(given, "ppf", None) or given.icdf
        self._low, self._high = map(float, given.support())
        self.is_whole = False
        if self._is_discrete():
            quantiles = self._quantile(np.linspace(1e-6, 1 - 1e-6, 101))
            self.is_whole = bool((quantiles == quantiles.round()).all())
        super().__init__(torch.Size(batch_shape), validate_args=False)

    @classmethod
    def checked(cls, name: object, given: Any) -> Self:
        is_family = isinstance(given, stats.rv_continuous | stats.rv_discrete) and given.numargs
        if is_family or not (hasattr(given, "support") and {"ppf", "icdf"} & set(dir(given))):
            raise TypeError(
                f"The input {name!r} needs a distribution such as scipy.stats.norm(0, 1), not "
                f"{given!r:.60}. Bind a constant with functools.partial, and give dependent inputs "
                "as a Pyro model."
            )
        if np.ndim(median := given.median()) or not math.isfinite(median):
            raise ValueError(
                f"The distribution of {name!r} must be of one number, with valid parameters."
            )
        return cls(given)

    def _is_discrete(self) -> bool:
        median = self._given.median()
        return hasattr(self._given, "pmf") and bool(self._given.pmf(median) > 0)

    @property
    def support(self) -> constraints.Constraint:
        if self.is_whole:
            return constraints.integer_interval(self._low, self._high)
        if math.isfinite(self._high):
            is_bounded = math.isfinite(self._low)
            bounded = constraints.interval(self._low, self._high)
            return bounded if is_bounded else constraints.less_than(self._high)
        return constraints.greater_than_eq(self._low) if self._low > -math.inf else constraints.real

    def expand(self, batch_shape: tuple[int, ...], _instance: object = None) -> FromSciPy:
        return FromSciPy(self._given, batch_shape)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        u = torch.rand(self._extended_shape(sample_shape), dtype=torch.float64)
        return self.icdf(u.clamp(min=2.0**-53))

    def icdf(self, value: Tensor) -> Tensor:
        return _elementwise(self._quantile, value)

    def log_prob(self, value: Tensor) -> Tensor:
        return _elementwise(
            self._given.logpmf if self._is_discrete() else self._given.logpdf, value
        )


def _elementwise(function: Callable[[np.ndarray], Any], x: Tensor) -> Tensor:
    step = partial(_applied, function)
    step.__name__ = function.__name__  # type: ignore[attr-defined]
    return as_one_step(step, x)


def _applied(function: Callable[[np.ndarray], Any], x: Tensor) -> Tensor:
    found = function(x.double().numpy(force=True))
    return torch.tensor(found, dtype=torch.float64, device=x.device)
