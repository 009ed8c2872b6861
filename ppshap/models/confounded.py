"""Mechanisms whose noise comes from hidden nodes."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import pyro.distributions as dist
from torch import Tensor
from torch.distributions import Distribution

from ppshap.distributions.quantiles import normal_cdf
from ppshap.models.distributions import from_score
from ppshap.models.mechanisms import Equation, Mechanism, Values


class Score(Hashable, Protocol):
    """A function of some nodes, on the scale of a standard normal."""

    @property
    def parents(self) -> tuple[str, ...]: ...

    def __call__(self, values: Values) -> Tensor: ...


@dataclass(frozen=True, eq=False)
class RowScore:
    """A node's score in the row of the table that a hidden standard normal picks."""

    parents: tuple[str]
    scores: Tensor

    def __call__(self, values: Values) -> Tensor:
        row = (normal_cdf(values[self.parents[0]].double()) * len(self.scores)).long()
        return self.scores[row.clamp(max=len(self.scores) - 1)[..., None]][..., 0]


@dataclass(frozen=True, eq=False)
class _Residual:
    site: str
    mechanism: Mechanism
    weight: float
    description = "residual"
    score = None

    @property
    def parents(self) -> tuple[str, ...]:
        return (self.site, *self.mechanism.parents)

    def distribution(self, values: Values) -> dist.Delta:
        mean = self.mechanism.distribution(values).mean
        return dist.Delta(self.weight * (values[self.site] - mean))


def residual(site: str, mechanism: Mechanism, weight: float) -> Mechanism:
    """Return ``weight`` times how far a site is from its mechanism's mean; linear if that is."""
    if not isinstance(mechanism, Equation):
        return _Residual(site, mechanism, weight)
    weights = (weight, *(-weight * slope for slope in mechanism.weights))
    return Equation((site, *mechanism.parents), weights, -weight * mechanism.intercept, 0.0)


@dataclass(frozen=True, eq=False)
class Confounded:
    """A mechanism at the score that ``noise`` gives, or with independent noise if there is none.

    Attributes:
        sources: The nodes that it reads in place of some of its parents.
    """

    mechanism: Mechanism
    noise: Score | None
    sources: Mapping[str, str] = field(default_factory=dict)

    @property
    def parents(self) -> tuple[str, ...]:
        read = (self.sources.get(name, name) for name in self.mechanism.parents)
        return tuple(dict.fromkeys([*read, *(self.noise.parents if self.noise else ())]))

    @property
    def description(self) -> str:
        return f"{self.mechanism.description}, confounded"

    @property
    def score(self) -> float | None:
        return self.mechanism.score

    def distribution(self, values: Values) -> Distribution:
        inputs = {name: values[self.sources.get(name, name)] for name in self.mechanism.parents}
        d = self.mechanism.distribution(inputs)
        return dist.Delta(from_score(d, self.noise(values)).double()) if self.noise else d
