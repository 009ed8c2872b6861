"""Uniform noise, looked up by name so that different runs and models can share it.

The noise is one scrambled Sobol sequence under independent digital shifts. Each shift is a
*replicate*: it gives an unbiased estimate of its own, and their spread gives the standard error.
"""

import zlib
from collections.abc import Hashable, Mapping
from functools import cached_property
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from ppshap.distributions.quantiles import normal_cdf
from ppshap.proposal import Proposal, Tilted

REPLICATES = 32

# Later Sobol dimensions are no better than pseudo-random numbers, and cost more.
_SOBOL_DIMENSIONS = 512
_BITS = 52
_ONE = 1023 << _BITS  # as a float64
_COMPONENT = "component of the proposal"


def seeded_generator(*parts: object) -> torch.Generator:
    """Return a generator that depends on nothing but the reprs of ``parts``."""
    return torch.Generator().manual_seed(zlib.crc32(repr(parts).encode()))


class NoiseSequence:
    """An endless, reproducible supply of noise.

    Args:
        sizes: How many numbers one draw needs under each name, the most influential first.
            Names left out still get noise, but pseudo-random.
        seed: Chooses the scramble and the shifts.
        proposal: Where to draw more often than chance would. Draws then have weights.
    """

    def __init__(
        self, sizes: Mapping[Hashable, int], seed: int, proposal: Proposal | None = None
    ) -> None:
        self.seed, self.proposal = seed, proposal
        sizes = {_COMPONENT: 1, **sizes} if proposal else sizes
        ends = accumulate(sizes.values())
        self.columns = {
            name: range(end - size, end)
            for (name, size), end in zip(sizes.items(), ends, strict=True)
            if end <= _SOBOL_DIMENSIONS
        }

    @cached_property
    def _scramble(self) -> tuple[Tensor, Tensor]:
        """Sobol's direction numbers, and each replicate's shift."""
        dimensions = max(columns.stop for columns in self.columns.values()) or 1
        engine = SobolEngine(dimensions, scramble=True, seed=self.seed)
        shifts = _random_bits((dimensions, 1, REPLICATES), seeded_generator(self.seed))
        return engine.sobolstate << (_BITS - SobolEngine.MAXBIT), shifts

    def block(self, start: int, stop: int) -> Noise:
        """Return draws ``start`` to ``stop``. Draw ``i`` is in replicate ``i % REPLICATES``."""
        return Noise(self, start, stop)

    def sobol(self, start: int, stop: int, device: torch.device | None) -> Tensor:
        """Return the Sobol part of a block, ``(dimensions, draws)``."""
        index = torch.arange(start // REPLICATES, last := -(-stop // REPLICATES), device=device)
        directions, shifts = (part.to(device) for part in self._scramble)
        points = index.new_zeros(len(directions), len(index))
        for bit in range((last - 1).bit_length()):
            points ^= directions[:, bit, None] * ((index >> bit) & 1)
        bits = (points[..., None] ^ shifts).flatten(1)
        return _to_unit_interval(bits[:, start % REPLICATES :][:, : stop - start])


class Noise:
    """A block of draws. Asking twice for one name gives the same numbers."""

    def __init__(
        self, sequence: NoiseSequence, start: int, stop: int, device: torch.device | None = None
    ) -> None:
        self._sequence, self._span, self._device = sequence, (start, stop), device
        self._moved: dict[torch.device, Noise] = {}
        self._others: dict[tuple[Hashable, int], Tensor] = {}
        self._scratch: tuple[object, dict[str, Any]] = None, {}
        self.draws = stop - start

    @cached_property
    def _sobol(self) -> Tensor:
        return self._sequence.sobol(*self._span, self._device)

    def scratch(self, owner: object) -> dict[str, Any]:
        """Return a place for what ``owner`` derives from this block, until another asks for it."""
        if self._scratch[0] is not owner:
            self._scratch = owner, {}
        return self._scratch[1]

    def on(self, device: torch.device) -> Noise:
        """Return the same numbers, on another device."""
        if device.type == "cpu":
            return self
        return self._moved.setdefault(device, Noise(self._sequence, *self._span, device))

    def generator(self, name: Hashable) -> torch.Generator:
        """Return a fresh generator for randomness whose amount is not known in advance."""
        return seeded_generator(self._sequence.seed, name, self._span)

    @property
    def weights(self) -> Tensor | None:
        """What makes up for the proposal, ``(draws,)``. With none, all draws count alike."""
        return self.tilted.weights if self._sequence.proposal else None

    @cached_property
    def tilted(self) -> Tilted:
        proposal = self._sequence.proposal
        assert proposal
        u = torch.cat([self._plain(k, at.stop - at.start) for k, at in proposal.columns.items()], 1)
        return proposal.tilt(self._plain(_COMPONENT, 1)[:, 0], torch.special.ndtri(u))

    @cached_property
    def _tilted_uniforms(self) -> Tensor:
        return normal_cdf(self.tilted.scores)

    def uniform(self, name: Hashable, size: int) -> Tensor:
        """Return float64 numbers strictly between 0 and 1, ``(draws, size)``."""
        proposal = self._sequence.proposal
        if not proposal or name not in proposal.columns:
            return self._plain(name, size)
        u = self._tilted_uniforms[:, proposal.columns[name]]
        if size <= u.shape[1]:
            return u[:, :size]
        return torch.cat([u, self._plain(name, size)[:, u.shape[1] :]], 1)

    def _plain(self, name: Hashable, size: int) -> Tensor:
        columns = self._sequence.columns.get(name, range(0))
        if 0 < size <= len(columns):
            return self._sobol[columns.start : columns.start + size].T
        if (name, size) not in self._others:
            bits = _random_bits((size, self.draws), self.generator(name))
            self._others[name, size] = _to_unit_interval(bits.to(self._device)).T
        return self._others[name, size]


def _random_bits(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    """Return the bits of floats from 1 up to 2."""
    return torch.randint(_ONE, _ONE + 2**_BITS, shape, generator=generator)


def _to_unit_interval(bits: Tensor) -> Tensor:
    # Cell centres are never 0 or 1, whose quantiles are infinite.
    return bits.view(torch.float64).sub_(1 - 2.0 ** -(_BITS + 1))
