"""A user's model as a function of its noise, its parameters and the sites that are held."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Protocol

import numpy as np
import pyro
import torch
from torch import Tensor

from ppshap.distributions import families, samplers
from ppshap.errors import listing
from ppshap.programs import handlers
from ppshap.programs.cutoffs import Ties, as_meant
from ppshap.programs.handlers import Statement
from ppshap.programs.isolation import reseed
from ppshap.tapes.devices import on_cpu
from ppshap.tapes.precision import to_working_precision, working_precision

NamedUniform = Callable[[Hashable, torch.Size], Tensor]
Visitor = Callable[[Statement, Tensor], None]
_unnamed = ContextVar[Callable[[], Tensor]]("unnamed noise")


def unnamed_noise() -> Tensor:
    """Return a uniform number that belongs to no site, ``(1,)``. Runs share it by its turn."""
    return _unnamed.get(lambda: torch.rand(1, dtype=torch.float64))()


class Uniforms(Protocol):
    def uniform(self, name: Hashable, size: int) -> Tensor:
        """Return noise, ``(draws, size)``."""


@dataclass
class Program:
    """A model, run one draw at a time. Faster paths must agree with this one.

    Attributes:
        explained: The features and the target, with their roles.
        redrawn: The ``obs=`` sites that are drawn afresh, as for a new unit.
        known_evidence: The ``obs=`` sites that have been vetted; None before the vetting.
        dtype: Float64, unless the model runs only in float32, as networks do.
        ties: The features' values that lie on one of the model's cut-offs.
        rounded: The sites that get `Statement.rounded`.
    """

    model: Callable[[], Any]
    explained: Mapping[str, str]
    redrawn: set[str]
    known_evidence: set[str] | None = None
    dtype: torch.dtype = torch.float64
    ties: Mapping[str, Ties] = field(default_factory=dict)
    rounded: frozenset[str] = frozenset()

    def run(
        self,
        noise: Uniforms,
        draw: int,
        visit: Visitor,
        held: Mapping[str, Tensor],
        parameters: Mapping[str, Tensor],
        validate: bool = True,
        reseeded: bool = True,
    ) -> None:
        """Run on one draw of ``noise``, then show ``visit`` each site and its natural value."""

        def uniform(name: Hashable, shape: torch.Size) -> Tensor:
            return noise.uniform(name, shape.numel())[draw].reshape(shape)

        def shown(statement: Statement, value: Tensor) -> Tensor:
            visit(statement, value)
            return self.as_meant(statement.name, value)

        def attempt() -> None:
            if reseeded:
                reseed(int(noise.uniform("global generators", 1)[draw] * 2**32))
            with pyro.validation_enabled(validate):
                self.execute(uniform, shown, held, parameters, lambda _, x: _own_copy(x))

        try:
            attempt()
        except (RuntimeError, ValueError) as error:
            mismatch = any(word in str(error).lower() for word in ("double", "float64"))
            if self.dtype == torch.float32 or not mismatch or "constraint" in str(error):
                raise
            self.dtype = torch.float32
            attempt()

    def execute(
        self,
        uniform: NamedUniform,
        visit: Callable[[Statement, Tensor], Tensor],
        held: Mapping[str, Tensor],
        parameters: Mapping[str, Tensor],
        passed_on: Callable[[str, Tensor], Tensor],
        recording: AbstractContextManager[None] | None = None,
    ) -> None:
        """Run under ``do(held)``. The model gets what ``visit`` or ``passed_on`` returns."""
        seen: set[str] = set()

        def natural_value(statement: Statement) -> Tensor:
            self._check(statement, seen)
            seen.add(statement.name)
            if statement.observed and statement.name in self.redrawn:
                statement = _afresh(statement)
            if statement.name in self.rounded:
                statement = replace(statement, rounded=True)
            value = self._value(statement, uniform, parameters)
            # As in Pyro, a deterministic site returns the very tensor that it was given.
            is_given = statement.deterministic and statement.name not in parameters
            return visit(statement, value if is_given else _own_copy(value))

        def held_value(name: str, value: Tensor) -> Tensor:
            return self.as_meant(name, passed_on(name, value))

        turns = count()
        unnamed = _unnamed.set(lambda: uniform(("unnamed noise", next(turns)), torch.Size([1])))
        with unnamed, working_precision(self.dtype), recording or nullcontext(), on_cpu():
            overruled = handlers.run(self.model, natural_value, held, held_value)
        for name in overruled.intersection(self.explained):
            raise ValueError(
                f"The model applies its own poutine.do to the {self.explained[name]} {name!r}, or "
                "another handler that sets its value. Remove that, or explain other sites."
            )
        if missing := [name for name in held if name not in seen]:
            raise ValueError(
                f"Some runs of the model never reach the feature {listing(missing)}, so it cannot "
                "be held. Sample it on every branch, or leave it out of the features."
            )

    def as_meant(self, name: str, value: Tensor) -> Tensor:
        return as_meant(value, self.ties.get(name, {}))

    def _value(
        self, statement: Statement, uniform: NamedUniform, parameters: Mapping[str, Tensor]
    ) -> Tensor:
        name, distribution = statement.name, statement.distribution
        if name in parameters:
            return _fitted(name, parameters[name], distribution)
        if statement.given is not None:
            return torch.as_tensor(statement.given)
        calls = count()
        return samplers.draw(distribution, lambda s: uniform((name, next(calls)), torch.Size(s)))

    def _check(self, statement: Statement, seen: set[str]) -> None:
        name = statement.name
        if name in seen:
            raise ValueError(
                f"The model samples {name!r} twice in one run. Give each site its own name, "
                f'such as f"{name}_{{step}}" in a loop.'
            )
        if statement.informs and not (self.known_evidence is None or name in self.known_evidence):
            raise unanswered_evidence(name)


def unanswered_evidence(name: str) -> ValueError:
    return ValueError(
        f"The model conditions on {name!r} (by obs= or pyro.factor), which informs other sites. "
        "Running a model forward does no inference, so pass posterior_samples={site: draws} "
        "from MCMC or SVI. To explain the prior instead, pass poutine.uncondition(model)."
    )


def _own_copy(value: Tensor) -> Tensor:
    """Return a copy, since a model may write to its values in place."""
    return to_working_precision(value).clone()


def _afresh(statement: Statement) -> Statement:
    """Return an observed site without its data, for as many units as they had."""
    d, data = statement.distribution, torch.as_tensor(statement.given)
    units = data.shape[: data.dim() - len(getattr(d, "event_shape", ()))]
    if units.numel() > 1 and hasattr(d, "batch_shape"):
        d = d.expand(np.broadcast_shapes(units, d.batch_shape))
    return replace(statement, distribution=d, density=d, given=None)


def _fitted(name: str, value: Tensor, distribution: Any) -> Tensor:
    """Return a posterior draw in the shape and dtype that its site has."""
    shape = distribution.shape()
    # Predictive pads its draws with axes of length 1.
    if [n for n in value.shape if n != 1] != [n for n in shape if n != 1]:
        raise ValueError(
            f"One draw of posterior_samples[{name!r}] has shape {tuple(value.shape)}, but the "
            f"site has shape {tuple(shape)}. Draws go along the first axis, with chains joined."
        )
    is_index = isinstance(families.unwrap(distribution), torch.distributions.Categorical)
    value = value if value.shape == shape else value.reshape(shape)
    return value.long() if is_index else value.double()
