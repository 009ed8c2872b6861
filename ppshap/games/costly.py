"""A game whose draws cost runs of a simulator."""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from ppshap.games.game import Game, Pointwise
from ppshap.noise import Noise


class Imitation(NamedTuple):
    """A cheap game on the same noise as a costly one, and some evidence of how like it is.

    Attributes:
        worths: The real game at the points studied, ``(points, outputs)``.
        misses: How far off it would be at each, had it not seen that one.
    """

    game: Pointwise
    worths: Tensor
    misses: Tensor

    @property
    def missed(self) -> tuple[float, float]:
        """The worst output's mean square miss, and the mean size of a miss, in units of spread."""
        misses = (self.misses / self.worths.std(0, correction=0)).nan_to_num(0, 0, 0)
        return float(misses.square().mean(0).max()), float(misses.abs().mean())


class Costly(Pointwise):
    """Asking it for more than the limit on runs allows raises `OutOfRuns`.

    Attributes:
        runs_per_point: The most that one coalition's worth takes, for one row and one draw.
        full_is_fixed: Whether no noise reaches the full coalition.
    """

    runs_per_point: int
    full_is_fixed: bool

    @property
    @abstractmethod
    def spent(self) -> int:
        """The runs that the whole call has taken so far."""

    @abstractmethod
    def price(self, work: Callable[[Game], object]) -> int:
        """Return how many more runs ``work`` would take, without making any."""

    @abstractmethod
    def imitation(self, coalitions: Tensor, rows: Tensor, noise: Noise) -> Imitation:
        """Study one coalition and one row for each draw, and return what is learned from them."""
