"""All that an estimator knows of how coalitions are weighted."""

from collections.abc import Hashable
from typing import NamedTuple, Protocol

from torch import Tensor

from ppshap.noise import Noise


class Table(NamedTuple):
    """Values as a linear map: ``weights @ worth(coalitions)``.

    Attributes:
        coalitions: Boolean ``(players, coalitions)``, from the empty one to the full one.
        weights: ``(players, coalitions)``.
    """

    coalitions: Tensor
    weights: Tensor


class Index(Protocol):
    """Weights on what each player adds to each coalition."""

    @property
    def silent(self) -> frozenset[int]:
        """The players that are known to add nothing wherever they arrive."""

    @property
    def blocks(self) -> list[list[int]] | None:
        """A few sets of players that arrive in turn, each in uniform order, if that is all."""

    @property
    def noise_sizes(self) -> dict[Hashable, int]:
        """The noise that `sample` needs, by name."""

    def table(self, relevant: Tensor, limit: int) -> Table | None:
        """Return the exact weights, or None if they take more than ``limit`` coalitions."""

    def sample(self, noise: Noise) -> Tensor:
        """Return a time of arrival for each player and draw, ``(players, draws)``."""
