"""One run of a program, with its noise supplied and some of its sites held by ``do``."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pyro.distributions as dist
from pyro.poutine import block
from pyro.poutine.condition_messenger import ConditionMessenger
from pyro.poutine.do_messenger import DoMessenger
from pyro.poutine.messenger import Messenger, block_messengers
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from ppshap.distributions.families import unwrap


@dataclass(frozen=True)
class Statement:
    """A ``pyro.sample`` call, as it looks once the model's own handlers have acted.

    Attributes:
        given: The value that the model supplied, by ``obs=`` or through a handler.
        observed: Whether it is evidence, by ``obs=`` or ``pyro.factor``.
    """

    name: str
    distribution: Any
    given: Tensor | None
    deterministic: bool
    observed: bool
    under_own_do: bool
    infer: Mapping[str, Any]


def run(
    model: Callable[[], Any],
    natural_value: Callable[[Statement], Tensor],
    held: Mapping[str, Tensor],
    passed_on: Callable[[str, Tensor], Tensor],
) -> None:
    """Run ``model`` under ``do(held)``.

    Args:
        natural_value: Gives each site's value, were it not held. Held sites are asked too.
        passed_on: Maps a held site's name and value to what the model goes on with.
    """
    source = _NaturalValues(natural_value)
    with source, _Do(held, source, passed_on):
        model()


def with_values(model: Callable[[], Any], values: Mapping[str, Tensor]) -> Callable[[], Any]:
    """Return ``model`` with some sites set, which outer handlers then do not see."""
    return block(ConditionMessenger(dict(values))(model), hide=list(values))


class _NaturalValues(Messenger):
    def __init__(self, natural_value: Callable[[Statement], Tensor]) -> None:
        super().__init__()
        self.natural_value = natural_value
        self.own_do: str | None = None

    def _pyro_sample(self, msg: dict[str, Any]) -> None:
        if site_is_subsample(msg):
            return
        distribution, given = msg["fn"], msg["value"]
        if shape := (msg["args"] or [msg["kwargs"].get("sample_shape")])[0]:
            distribution = distribution.expand_by(shape)
        inner = unwrap(distribution)
        # `deterministic` and `reparam` both "observe" a Delta, with its likelihood masked out.
        deterministic = isinstance(inner, dist.Delta) and (
            not msg["is_observed"] or inner is not distribution
        )
        statement = Statement(
            name=msg["name"],
            distribution=distribution,
            given=given,
            deterministic=deterministic,
            observed=msg["is_observed"] and not deterministic,
            under_own_do=msg.get("_intervener_id") not in (None, self.own_do),
            infer=msg["infer"] or {},
        )
        msg["value"] = self.natural_value(statement)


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
        source.own_do = self._intervener_id

    def _pyro_sample(self, msg: dict[str, Any]) -> None:
        name = msg["name"]
        # A site under the model's own `do` would recurse; the source reports it instead.
        if name not in self.data or msg.get("_intervener_id") is not None:
            return
        with block_messengers(lambda messenger: messenger is not self.source):
            super()._pyro_sample(msg)
        msg["name"], msg["value"] = name, self.passed_on(name, msg["value"])
