"""A program together with the posterior of its parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from ppshap.programs.handlers import with_values


@dataclass(frozen=True, eq=False)
class Informed:
    """Runs ``model`` with its parameter sites at one of their ``posterior_samples``."""

    model: Callable[[], object]
    posterior_samples: Mapping[str, Tensor]

    def __len__(self) -> int:
        return len(next(iter(self.posterior_samples.values())))

    def __call__(self) -> object:
        draw = pyro.sample("posterior draw", dist.Categorical(torch.ones(len(self))))
        return with_values(self.model, {k: v[draw] for k, v in self.posterior_samples.items()})()
