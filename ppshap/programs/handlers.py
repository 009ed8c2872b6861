"""One run of a program, with its noise supplied and some of its sites held by ``do``."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from traceback import walk_stack, walk_tb
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro.poutine import block
from pyro.poutine.condition_messenger import ConditionMessenger
from pyro.poutine.do_messenger import DoMessenger
from pyro.poutine.messenger import Messenger, block_messengers
from pyro.poutine.reparam_messenger import ReparamMessenger
from pyro.poutine.runtime import _PYRO_STACK
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from ppshap.distributions import densities
from ppshap.distributions.families import unwrap
from ppshap.obstacles import Line

type Message = dict[str, Any]
_ORIGINAL = "ppshap: distribution before reparam"


@dataclass(frozen=True)
class Statement:
    """A ``pyro.sample`` call, as it looks once the model's own handlers have acted.

    Attributes:
        density: What scores its value. That is ``distribution``, or the one that ``reparam`` hid.
        given: The value that the model supplied, by ``obs=`` or through a handler.
        observed: Whether it has data, by ``obs=`` or ``pyro.factor``.
        mask, scale: What the model's handlers do to its log density.
        rounded: Whether float32 has a part in its value, so that equal values may not look it.
    """

    name: str
    distribution: Any
    density: Any
    given: Tensor | None
    deterministic: bool
    observed: bool
    mask: Tensor | bool | None
    scale: Tensor | float
    infer: Mapping[str, Any]
    rounded: bool = False

    @property
    def informs(self) -> bool:
        """Whether it is evidence about other sites."""
        return self.observed and densities.mask_of(self.density, self.mask) is not False

    @property
    def is_point(self) -> bool:
        """Whether its parents settle its value, so that it has no density of its own."""
        return self.deterministic and self.density is self.distribution

    @property
    def is_reweighted(self) -> bool:
        """Whether inference would score it otherwise than it is drawn."""
        unscaled = not isinstance(self.scale, Tensor) and self.scale == 1
        plain = unscaled and densities.mask_of(self.density, self.mask) is True
        return not plain and not self.is_point

    def log_density(self, value: Tensor, natural: Tensor) -> Tensor:
        """Return the log density at ``value``. ``natural`` is any draw of the site."""
        if self.is_point:
            return densities.same_value(value, natural, self.rounded).all().double().log()
        try:
            return densities.log_density(self.density, value, natural, self.mask, self.scale)
        except NotImplementedError:
            raise ValueError(
                f"{self.name!r} has no density to condition on: {self.density}."
            ) from None


def run(
    model: Callable[[], object],
    natural_value: Callable[[Statement], Tensor],
    held: Mapping[str, Tensor],
    passed_on: Callable[[str, Tensor], Tensor],
) -> set[str]:
    """Run ``model`` under ``do(held)``, and return the sites that its own handlers overrule.

    Args:
        natural_value: Gives each site's value, were it not held. Held sites are asked too.
        passed_on: Maps a held site's name and value to what the model goes on with.
    """
    source = _NaturalValues(natural_value)
    try:
        with source, _Do(held, source, passed_on):
            model()
    except AttributeError as error:
        *callers, (frame, _) = walk_tb(error.__traceback__)
        if frame.f_code is not pyro.deterministic.__code__:
            raise
        caller, number = callers[-1]
        raise TypeError(
            f"pyro.deterministic needs a tensor, but gets a {type(error.obj).__name__}. Pass "
            f"torch.as_tensor(value). See {Line(caller.f_code.co_filename, number)}."
        ) from None
    # ChiRho's `do`, for one, replaces a value after it has been sampled.
    replaced = (name for name, (msg, x) in source.answers.items() if msg["value"] is not x)
    return source.overruled.union(replaced)


def with_values(model: Callable[[], object], values: Mapping[str, Tensor]) -> Callable[[], object]:
    """Return ``model`` with some sites set, which outer handlers then do not see."""
    return block(ConditionMessenger(dict(values))(model), hide=list(values))


class _NaturalValues(Messenger):
    def __init__(self, natural_value: Callable[[Statement], Tensor]) -> None:
        super().__init__()
        self.natural_value = natural_value
        self.intervener: str | None = None
        self.overruled: set[str] = set()
        self.answers: dict[str, tuple[Message, Tensor]] = {}

    def _pyro_sample(self, msg: Message) -> None:
        if site_is_subsample(msg):
            return
        _note_reparam(msg)
        distribution, given = _bound(msg), msg["value"]
        inner = unwrap(distribution)
        # `deterministic` and `reparam` both "observe" a Delta, with its likelihood masked out.
        deterministic = isinstance(inner, dist.Delta) and (
            not msg["is_observed"] or densities.mask_of(distribution, None) is False
        )
        observed = msg["is_observed"] and not deterministic
        replayed = given is not None and not msg["is_observed"]
        if replayed or msg.get("_intervener_id") not in (None, self.intervener):
            self.overruled.add(msg["name"])
        density = msg.get(_ORIGINAL, distribution) if deterministic else distribution
        scoring = msg["mask"], msg["scale"], msg["infer"] or {}
        statement = Statement(
            msg["name"], distribution, density, given, deterministic, observed, *scoring
        )
        msg["value"] = self.natural_value(statement)
        self.answers[msg["name"]] = msg, msg["value"]


def _bound(msg: Message) -> Any:
    """Return the site's distribution, with the further arguments of ``pyro.sample`` applied."""
    function, args, kwargs = msg["fn"], msg["args"], msg["kwargs"]
    if not (args or kwargs):
        return function
    if type(function).__call__ is dist.TorchDistribution.__call__:  # which takes a sample_shape
        return function.expand_by(torch.Size(*args, *kwargs.values()))
    return partial(function, *args, **kwargs)


def _note_reparam(msg: Message) -> None:
    """Keep the distribution that ``reparam`` is about to replace, which it tells to no handler."""
    if any(isinstance(handler, ReparamMessenger) for handler in _PYRO_STACK):
        for frame, _ in walk_stack(sys._getframe()):
            if frame.f_code is ReparamMessenger._pyro_sample.__code__:
                outer = frame.f_locals["msg"]
                outer.setdefault(_ORIGINAL, outer["fn"])


class _Do(DoMessenger):
    """``poutine.do``, kept from sending its copy of a site through the model's handlers again."""

    def __init__(
        self,
        held: Mapping[str, Tensor],
        source: _NaturalValues,
        passed_on: Callable[[str, Tensor], Tensor],
    ) -> None:
        super().__init__(held)
        self.source, self.passed_on = source, passed_on
        source.intervener = self._intervener_id

    def _pyro_sample(self, msg: Message) -> None:
        name = msg["name"]
        # A site under the model's own `do` would recurse; the source reports it instead.
        if name not in self.data or msg.get("_intervener_id") is not None:
            return
        with block_messengers(lambda messenger: messenger is not self.source):
            super()._pyro_sample(msg)
        msg["name"], msg["value"] = name, self.passed_on(name, msg["value"])
        self.source.answers[name] = msg, msg["value"]
