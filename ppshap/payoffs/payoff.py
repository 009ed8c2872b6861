"""What a payoff says, and all that a back end knows of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class World:
    """The world that a coalition stands for. Its worth is the target's mean there.

    Members take the row's values. An absent feature follows its mechanism, unless it is named here.

    Attributes:
        conditioned: Whether members are observed at those values, and not held by ``do``.
        natural: The features that are held, when absent, at their values in one natural run.
        shares_noise: Whether the rest of the model then runs on that run's noise, or on fresh.
        fixed: The values at which other features are held when absent, as their sites have them.
    """

    conditioned: bool = False
    natural: frozenset[str] = frozenset()
    shares_noise: bool = True
    fixed: Mapping[str, float] = field(default_factory=dict)

    @property
    def always_held(self) -> frozenset[str]:
        """The features that are cut off from their mechanisms, members or not."""
        return self.natural.union(self.fixed)

    @property
    def only_intervenes(self) -> bool:
        return not self.conditioned and not self.always_held

    @property
    def only_conditions(self) -> bool:
        return self.conditioned and not self.always_held


class Payoff(NamedTuple):
    """A name, and the world that it means for some features."""

    name: str
    world: Callable[[Sequence[str]], World]
