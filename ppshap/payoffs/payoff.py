"""All that an estimator knows of a payoff."""

from collections.abc import Hashable, Iterator
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from ppshap.noise import Noise


class Payoff(Protocol):
    """Unbiased draws of what coalitions are worth, coupled by shared noise.

    Draws have shape ``(rows, draws, outputs)``, with length 1 along an axis where they are equal.
    ``rows`` arguments hold the positions of the rows wanted.

    Attributes:
        noise_sizes: The noise that one draw needs, by name.
        batch: How many rows times draws to ask for at once.
        max_samples: A default limit on draws per row that suits their cost.
    """

    noise_sizes: dict[Hashable, int]
    batch: int
    max_samples: int

    @property
    def relevant(self) -> Tensor:
        """Which players may change the payoff, ``(players,)``."""

    def ends(self, rows: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """Return draws for the empty coalition, ``(1, draws, outputs)``, and the full one."""

    def worth(self, coalitions: Tensor, rows: Tensor, noise: Noise) -> Tensor:
        """Return draws for ``coalitions``, one per draw: boolean ``(players, draws)``."""


@runtime_checkable
class Flippable(Payoff, Protocol):
    """A payoff that evaluates the neighbours of a coalition for less than the price of each."""

    def flips(
        self, coalitions: Tensor, rows: Tensor, noise: Noise, dtype: torch.dtype
    ) -> Iterator[Tensor]:
        """Yield draws for ``coalitions``, then with each relevant player flipped in turn.

        Args:
            dtype: The precision to compute in. Below float64, an error may be down to rounding.
        """
