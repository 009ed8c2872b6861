"""The mechanism of a binary column that stands for one level of a category."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

import pyro.distributions as dist
import torch

from ppshap.models.mechanisms import Mechanism, Values


@dataclass(frozen=True)
class Dummy:
    """Whether a category is at one level, given the dummies of some others.

    Attributes:
        others: The level of each of those dummies.
    """

    category: Mechanism
    level: int
    others: Mapping[str, int]

    @property
    def parents(self) -> tuple[str, ...]:
        return (*self.category.parents, *self.others)

    @property
    def description(self) -> str:
        return f"{self.category.description}, one-hot"

    @property
    def score(self) -> float | None:
        return self.category.score

    def distribution(self, values: Values) -> dist.Bernoulli:
        logits = cast(dist.Categorical, self.category.distribution(values)).logits
        taken = self.others.values()
        barred = torch.tensor([-math.inf if i in taken else 0.0 for i in range(logits.shape[-1])])
        chance = (logits + barred).softmax(-1)[..., self.level]
        for other in self.others:
            chance = chance * (1 - values[other])
        return dist.Bernoulli(chance)
