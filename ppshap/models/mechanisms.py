"""How a node's distribution follows from its parents."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.nn.functional import linear, silu

from ppshap.distributions.quantiles import from_numpy
from ppshap.models.columns import Column
from ppshap.models.distributions import Numbered

Values = Mapping[str, Tensor]
Columns = Mapping[str, Column]
Family = Callable[[Tensor], Distribution]  # of a function's outputs


class Mechanism(Protocol):
    """A node's distribution, as a function of its parents' values.

    Attributes:
        score: How much of the node it explains in rows held out, if it was fitted.
    """

    @property
    def parents(self) -> tuple[str, ...]: ...

    @property
    def description(self) -> str: ...

    @property
    def score(self) -> float | None: ...

    def distribution(self, values: Values) -> Distribution: ...


class Equation(NamedTuple):
    """A linear mean with Gaussian noise; or a choice of two ``levels`` that has that mean."""

    parents: tuple[str, ...]
    weights: tuple[float, ...]
    intercept: float
    std: float
    score: float | None = None
    levels: tuple[float, ...] = ()

    @property
    def description(self) -> str:
        if self.levels:
            return "frequencies"
        return "linear, Gaussian noise" if self.parents else "Gaussian"

    def distribution(self, values: Values) -> Distribution:
        mean = torch.tensor(self.intercept, dtype=torch.float64)
        for parent, weight in zip(self.parents, self.weights, strict=True):
            mean = mean + weight * values[parent]
        if not self.levels:
            return dist.Normal(mean, self.std) if self.std else dist.Delta(mean)
        low, high = self.levels
        chance = ((mean - low) / (high - low)).clamp(0, 1)
        if self.levels == (0, 1):
            return dist.Bernoulli(chance)
        logits = torch.stack([1 - chance, chance], -1).log()
        return Numbered(logits, torch.tensor(self.levels, dtype=torch.float64))


STANDARD_NORMAL = Equation((), (), 0.0, 1.0)


@dataclass(frozen=True)
class Network:
    """A linear map of the parents, plus a small neural network of them if it has ``layers``."""

    parents: Sequence[Column]
    curved: bool
    direct: tuple[Tensor, Tensor]
    layers: Sequence[tuple[Tensor, Tensor]] = ()

    def __call__(self, values: Values) -> Tensor:
        if not self.parents:
            return self.direct[1]
        return self.forward(design(self.parents, values, self.curved))

    def forward(self, inputs: Tensor, affine: Callable[..., Tensor] = linear) -> Tensor:
        hidden, direct = self.hidden(inputs, affine), affine(inputs, *self.direct)
        return direct + affine(hidden, *self.layers[-1]) if self.layers else direct

    def hidden(self, inputs: Tensor, affine: Callable[..., Tensor] = linear) -> Tensor:
        for layer in self.layers[:-1]:
            inputs = silu(affine(inputs, *layer))
        return inputs


def design(parents: Sequence[Column], values: Values, curved: bool) -> Tensor:
    present = torch.broadcast_tensors(*(values[parent.name].double() for parent in parents))
    inputs = [parent.inputs(value, curved) for parent, value in zip(parents, present, strict=True)]
    return torch.cat(inputs, -1).double()


@dataclass(frozen=True)
class Lookup:
    """A row of ``table`` for each combination of discrete parents."""

    parents: Sequence[Column]
    table: Tensor

    def __call__(self, values: Values) -> Tensor:
        cell = torch.tensor(0)
        for parent in self.parents:
            cell = cell * len(parent.classes) + parent.codes(values[parent.name])
        return self.table[cell[..., None]][..., 0, :]


@dataclass(frozen=True)
class Regressor:
    """A scikit-learn regressor of the parents, which it gets as the table had them."""

    parents: Sequence[Column]
    estimator: Any

    def __call__(self, values: Values) -> Tensor:
        columns = [values[parent.name] for parent in self.parents]
        return from_numpy(self.predict)(*columns)[..., None]

    def predict(self, *columns: np.ndarray) -> np.ndarray:
        return np.asarray(self.estimator.predict(as_frame(self.parents, columns)), float).ravel()


def as_frame(columns: Sequence[Column], values: Sequence[np.ndarray]) -> pd.DataFrame:
    return pd.DataFrame({c.label: c.decode(v) for c, v in zip(columns, values, strict=True)})


@dataclass(frozen=True)
class Learned:
    """A function of the parents, and the distribution that its outputs are parameters of."""

    function: Network | Lookup | Regressor
    family: Family
    description: str
    score: float | None = None

    @property
    def parents(self) -> tuple[str, ...]:
        return tuple(parent.name for parent in self.function.parents)

    def distribution(self, values: Values) -> Distribution:
        return self.family(self.function(values))


Fitted = Equation | Learned
