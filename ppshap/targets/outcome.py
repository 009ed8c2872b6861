"""A site as the target."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np
from torch import Tensor
from torch.nn.functional import one_hot

from ppshap.distributions import families
from ppshap.models.model import Model
from ppshap.programs.handlers import Statement
from ppshap.programs.trace import Trace
from ppshap.tapes.tape import Slot
from ppshap.targets.target import Extensible, Target


class Outcome(Target):
    """Its mean given its parents is steadier than a draw, and serves until `by_draws`."""

    def __init__(self, name: str) -> None:
        self.name = self.site = name
        self.sites, self._reading = [name], "mean"

    def on_model(self, model: Model, simulated: bool) -> Self:
        bound, column = copy.copy(self), model.columns.get(self.name)
        if simulated:
            site, naturals = model.simulator.statements[self.name], model.simulator.naturals
            bound.output_shape = tuple(self.pick(site, naturals[self.name], None).shape)
            bound.is_bounded = families.is_bounded(site.distribution)
        if column and column.output_shape:
            bound.output_shape = column.output_shape
            bound.output_names = list(column.decode(np.arange(*column.output_shape)))
        return bound

    def as_node[M: Extensible](self, model: M) -> tuple[M, str]:
        return model, self.name

    def by_draws(self) -> Self:
        drawn = copy.copy(self)
        drawn._reading = "draw"
        return drawn

    def read(self, statement: Statement, natural: Tensor, held: Tensor | None) -> dict[str, Tensor]:
        if statement.name != self.name:
            return {}
        draw, classes = natural.double(), families.classes(statement.distribution)
        if classes not in (0, 2):
            draw = one_hot(natural.long(), classes).double()
        mean = None if statement.deterministic else families.expectation(statement.distribution)
        return {"mean": draw if mean is None else mean.double(), "draw": draw}

    def slots(self, trace: Trace) -> list[Slot]:
        return [trace.sites[self.name].readings[self._reading]]

    def pick(self, statement: Statement, natural: Tensor, held: Tensor | None) -> Tensor:
        return self.read(statement, natural, held)[self._reading]

    def __call__(self, values: Sequence[Tensor]) -> Tensor:
        return values[0].reshape(*values[0].shape[:2], -1)

    def not_finite_message(self, occasion: str) -> str:
        return (
            f"The mean of the target {self.name!r} is NaN or infinite {occasion}. Either its "
            "distribution has no finite mean, or the model computes an undefined value."
        )
