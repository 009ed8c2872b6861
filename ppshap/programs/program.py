"""A user's model as a function of its noise, its parameters and the sites that are held."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import pyro
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ppshap.errors import listing
from ppshap.noise import Noise
from ppshap.programs import families, handlers
from ppshap.programs.handlers import Statement
from ppshap.programs.isolation import reseed, working_precision
from ppshap.tapes.batching import map_nested, to_working_precision

NamedUniform = Callable[[Hashable, torch.Size], Tensor]
Visitor = Callable[[Statement, Tensor], None]


@dataclass
class Program:
    """A model, run one draw at a time in float64. Faster paths must agree with this one.

    Attributes:
        redraws_observed: Whether ``obs=`` sites are drawn afresh, as for a new unit.
        known_evidence: The ``obs=`` sites that have been vetted; None before the vetting.
    """

    model: Callable[[], Any]
    redraws_observed: bool = False
    known_evidence: set[str] | None = None
    _mixes_precisions: bool = field(default=False, init=False)

    def run(
        self,
        noise: Noise,
        draw: int,
        visit: Visitor,
        held: Mapping[str, Tensor],
        parameters: Mapping[str, Tensor],
    ) -> None:
        """Run on one draw of ``noise``, with validation; show ``visit`` each natural value."""

        def uniform(name: Hashable, shape: torch.Size) -> Tensor:
            return noise.uniform(name, shape.numel())[draw].reshape(shape)

        def attempt() -> None:
            reseed(int(noise.uniform("global generators", 1)[draw] * 2**32))
            with pyro.validation_enabled(True):
                self.execute(uniform, visit, held, parameters)

        try:
            attempt()
        except RuntimeError:
            # Promotion slows every torch call, so only models that fail without it get it.
            if self._mixes_precisions:
                raise
            self._mixes_precisions = True
            attempt()

    def execute(
        self,
        uniform: NamedUniform,
        visit: Visitor,
        held: Mapping[str, Tensor],
        parameters: Mapping[str, Tensor],
        passed_on: Callable[[str, Tensor], Tensor] = lambda name, value: value.clone(),
        mode: TorchFunctionMode | None = None,
    ) -> None:
        """Run under ``do(held)``. Values are cloned, since a model may write to them in place."""
        seen: set[str] = set()

        def natural_value(statement: Statement) -> Tensor:
            self._check(statement, seen)
            seen.add(statement.name)
            value = to_working_precision(self._value(statement, uniform, parameters)).clone()
            visit(statement, value)
            return value

        promotion = _Promotion() if self._mixes_precisions else nullcontext()
        with working_precision(), promotion, mode or nullcontext():
            handlers.run(self.model, natural_value, held, passed_on)
        if missing := [name for name in held if name not in seen]:
            raise ValueError(
                f"Some runs of the model never reach the feature {listing(missing)}, so it cannot "
                "be held. Sample it on every branch, or leave it out of the features."
            )

    def _value(
        self, statement: Statement, uniform: NamedUniform, parameters: Mapping[str, Tensor]
    ) -> Tensor:
        name, distribution = statement.name, statement.distribution
        if name in parameters and not statement.deterministic:
            return _shaped(name, parameters[name], distribution.shape())
        if statement.given is not None and not (statement.observed and self.redraws_observed):
            return torch.as_tensor(statement.given)
        calls = count()
        return families.draw(distribution, lambda s: uniform((name, next(calls)), torch.Size(s)))

    def _check(self, statement: Statement, seen: set[str]) -> None:
        name = statement.name
        if name in seen:
            raise ValueError(
                f"The model samples {name!r} twice in one run. Give each site its own name, "
                f'such as f"{name}_{{step}}" in a loop.'
            )
        vetted = self.known_evidence is None or name in self.known_evidence
        if statement.observed and not vetted and not self.redraws_observed:
            raise unanswered_evidence(name)


def unanswered_evidence(name: str) -> ValueError:
    return ValueError(
        f"The model conditions on {name!r} (by obs= or pyro.factor), which informs other sites. "
        "Running a model forward does no inference, so pass posterior_samples={site: draws} "
        "from MCMC or SVI. To explain the prior instead, pass poutine.uncondition(model)."
    )


def _shaped(name: str, value: Tensor, shape: torch.Size) -> Tensor:
    if value.shape == shape:
        return value
    # Predictive pads its draws with axes of length 1.
    if value.squeeze().shape != torch.Size(n for n in shape if n != 1):
        raise ValueError(
            f"One draw of posterior_samples[{name!r}] has shape {tuple(value.shape)}, but the "
            f"site has shape {tuple(shape)}. Draws go along the first axis, with chains joined."
        )
    return value.reshape(shape)


class _Promotion(TorchFunctionMode):
    """Lets a model's float32 tensors, such as a network's weights, meet float64 values."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        try:
            return func(*args, **(kwargs or {}))
        except RuntimeError:
            args, kwargs = map_nested(to_working_precision, (args, kwargs or {}))
            return func(*args, **kwargs)
