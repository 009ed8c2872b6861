"""Feeding a program standard normal numbers that stand for its noise."""

from collections.abc import Collection, Hashable, Mapping

import torch
from torch import Tensor

from ppshap.distributions.quantiles import normal_cdf, normal_quantile
from ppshap.kernel.plan import VectorPlan
from ppshap.noise import seeded_generator
from ppshap.programs.circuit import Circuit
from ppshap.tapes.tape import Slot, Values

OTHER_NOISE = ("other noise", 0)


class NormalInputs:
    """A normal draw is the particle itself, with no need to go through a uniform and back."""

    def __init__(self, circuit: Circuit) -> None:
        self._circuit, steps = circuit, enumerate(circuit.tape.steps)
        self._normals = {s.inputs[0]: slot for slot, s in steps if s.function is normal_quantile}

    def is_uniform(self, name: Hashable) -> bool:
        return self._circuit.noise[name][0] not in self._normals

    def values(self, z: Tensor, columns: Mapping[Hashable, slice]) -> Values:
        """Return the inputs for ``(rows, draws, dimensions)``."""
        by_dimension, values = z.permute(2, 0, 1).contiguous(), {}
        for name, dimensions in columns.items():
            slot, shape = self._circuit.noise[name]
            x = by_dimension[dimensions].permute(1, 2, 0).reshape(*z.shape[:2], *shape)
            values[self._normals.get(slot, slot)] = normal_cdf(x) if self.is_uniform(name) else x
        return values

    def plan(self, outputs: Collection[Slot], given: Collection[Slot] = ()) -> VectorPlan:
        tape, known = self._circuit.tape, {*self._normals.values(), *given}
        return VectorPlan(
            self._circuit.lowering, tape.upstream(outputs, known) - known, set(outputs)
        )


class OneParticle:
    """A particle as noise. One of its numbers seeds whatever the recorded run did not need."""

    def __init__(self, columns: Mapping[Hashable, slice], z: Tensor) -> None:
        self._columns, self._uniforms = columns, normal_cdf(z)[None]

    def uniform(self, name: Hashable, size: int) -> Tensor:
        recorded = self._uniforms[:, self._columns.get(name, slice(0))]
        if recorded.shape[1] >= size:
            return recorded[:, :size]
        generator = seeded_generator(name, self._uniforms[0, -1:].tolist())
        return torch.rand(1, size, generator=generator, dtype=torch.float64)
