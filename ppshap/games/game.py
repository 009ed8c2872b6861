"""All that an estimator knows of a game."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from ppshap.games.estimate import Estimate
from ppshap.noise import Noise, NoiseSequence
from ppshap.proposal import Tilt
from ppshap.tapes.devices import CPU


class Game(ABC):
    """Unbiased draws of what coalitions are worth, coupled by shared noise where they can be.

    Draws have shape ``(rows, draws, outputs)``, with length 1 along an axis where they are equal.
    Coalitions are boolean ``(players, draws)``. ``rows`` holds the positions of the rows wanted.

    Attributes:
        relevant: Which players may change the game, ``(players,)``.
        batch, batch_draws: The most rows times draws, and the most draws, to ask for at once.
        max_samples: A default limit on draws per row that suits their cost.
        simulations: How many independent runs of a model one draw is worth.
        least_spread: What is known of the spread of those runs, which draws may hide.
        max_coalitions: Up to this many, visiting every coalition beats sampling orderings.
        bounded: Whether the target is known to have no tails.
        device: Where its draws are.
        closed_form: Maps rows to their values, where those need no estimator.
        tuning: What its draws have taught it, in numbers that only grow. The estimator pools them
            between rounds, so that they do not depend on which worker drew what.
    """

    relevant: Tensor
    batch = 2**16
    batch_draws = 2**16
    max_samples = 2**22
    simulations = 1
    least_spread = torch.zeros(())
    max_coalitions = 0
    bounded = False
    device = CPU
    closed_form: Callable[[Tensor], Estimate] | None = None
    tuning = torch.zeros(0)

    @property
    def noise_sizes(self) -> dict[Hashable, int]:
        """The noise that one draw needs, by name."""
        return {}

    def suspects(self) -> Sequence[Tilt]:
        """Return where in its noise a rare event may be."""
        return ()

    def expected_to_matter(self, tuning: Tensor) -> Tensor:
        """Return the relevant players, less any that runs have shown to come too late."""
        return self.relevant

    def spanning(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the rows to work on, and any matrix that turns their gains into those wanted."""
        return rows, None

    def probe(self) -> Sequence[Tensor]:
        """Return a few quick draws, which any faithful copy of the game would reproduce."""
        return self.ends(torch.tensor([0]), NoiseSequence({}, 0).block(0, 4))

    @abstractmethod
    def ends(self, rows: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """Return draws for the empty coalition, ``(1, draws, outputs)``, and the full one."""

    @abstractmethod
    def along(self, order: Tensor, rows: Tensor, noise: Noise) -> Iterator[Tensor]:
        """Yield draws after each arrival but the last. ``order`` is ``(arrivals, draws)``."""

    def start(self, base: Tensor, rows: Tensor, noise: Noise) -> Tensor:
        """Return draws for the empty coalition on the noise that `along` uses."""
        return base


class Pointwise(Game):
    """A game that takes each coalition by itself."""

    @abstractmethod
    def worth(self, coalitions: Tensor, rows: Tensor, noise: Noise) -> Tensor:
        """Return draws for ``coalitions``, one coalition per draw."""

    def ends(self, rows: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        everyone = self.relevant[:, None].expand(-1, noise.draws)
        return self.worth(everyone & False, rows[:1], noise), self.worth(everyone, rows, noise)

    def along(self, order: Tensor, rows: Tensor, noise: Noise) -> Iterator[Tensor]:
        for coalitions in islice(arrived(order, len(self.relevant)), 1, len(order)):
            yield self.worth(coalitions, rows, noise)


def arrived(order: Tensor, players: int) -> Iterator[Tensor]:
    """Yield the empty coalitions, and those after each of the ``(arrivals, draws)``."""
    yield (coalitions := torch.zeros(players, order.shape[1], dtype=torch.bool))
    for newcomers in order:
        yield (coalitions := coalitions.scatter(0, newcomers[None], True))


class Gains(NamedTuple):
    """What one batch of draws comes to.

    Attributes:
        sums: ``(players, rows, replicates, outputs)``.
        squares: The squared norm of each draw's gains, ``(rows, draws)``.
        differences: How many gains were not zero, ``(players, rows)``.
        ranges: From the least gain to the greatest, ``(players, rows, outputs)``. Like
            ``differences``, it is known only for the players that are counted.
    """

    sums: Tensor
    squares: Tensor
    differences: Tensor
    ranges: Tensor


class Flips(NamedTuple):
    """A coalition for each draw, and the relevant players to flip in or out of it.

    Attributes:
        scales: What each draw's gains are multiplied by.
    """

    coalitions: Tensor
    players: list[int]
    scales: Tensor


class Flippable(Pointwise):
    """A game that evaluates the neighbours of a coalition for less than the price of each.

    Attributes:
        gains_batch: The most rows times draws for `gains`, if that is more than ``batch``.
    """

    gains_batch = 0

    @abstractmethod
    def worth(
        self, coalitions: Tensor, rows: Tensor, noise: Noise, dtype: torch.dtype = torch.float64
    ) -> Tensor:
        """Below float64, draws may be NaN, and an error may be down to rounding."""

    @abstractmethod
    def flipped(
        self, flips: Flips, rows: Tensor, noise: Noise, dtype: torch.dtype
    ) -> Iterator[Tensor]:
        """Yield draws for the coalitions, then with each of the players flipped."""

    def gains(
        self, flips: Flips, rows: Tensor, noise: Noise, dtype: torch.dtype, counting: bool
    ) -> Gains | None:
        """Return what `flipped` comes to, if the game has a quicker way to that."""
        return None

    @abstractmethod
    def float32_suffices(self, coalitions: Tensor, rows: Tensor, noise: Noise) -> Tensor:
        """Try float32 on a few draws, and return the rows in which it does no harm."""


class Exact(Pointwise):
    """A game that can be had without noise.

    Attributes:
        task_rows: How many rows to give a worker at once. By default they share their work.
    """

    task_rows = 2**31
    batch = batch_draws = 2**14
    max_coalitions = 2**16
    bounded = True

    @abstractmethod
    def exactly(self, coalitions: Tensor, rows: Tensor) -> Tensor:
        """Return the worth of ``(players, coalitions)``, as ``(rows, coalitions, outputs)``."""

    def worth(self, coalitions: Tensor, rows: Tensor, noise: Noise) -> Tensor:
        return self.exactly(coalitions, rows)

    def ends(self, rows: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        everyone = self.relevant[:, None]
        return self.exactly(everyone & False, rows[:1]), self.exactly(everyone, rows)


class Affine(Exact):
    """A game that is affine in the row, so that a few rows answer for any number.

    Attributes:
        deviations: The rows, from their means, and then a basis of such rows.
    """

    def __init__(self, deviations: Tensor) -> None:
        scales = deviations.abs().amax(0)
        self._coordinates = (deviations / scales).nan_to_num()
        self._basis = len(deviations) + torch.arange(len(scales))
        self.deviations = torch.cat([deviations, scales.diag()])

    def spanning(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        if len(rows) <= len(self._basis) or not len(self._basis):
            return rows, None
        return self._basis, self._coordinates[rows]
