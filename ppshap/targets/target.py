"""All that a back end knows of a target."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Protocol, Self

import pandas as pd
import torch
from torch import Tensor

from ppshap.errors import listing
from ppshap.models.mechanisms import Equation
from ppshap.models.model import Model
from ppshap.programs.handlers import Statement
from ppshap.programs.trace import Trace
from ppshap.tapes.tape import Slot
from ppshap.trees.evaluator import Evaluator


class Extensible(Protocol):
    def with_sink(self, node: str, equation: Equation) -> Self: ...


class Target(ABC):
    """A function of some sites, which is bound first to the rows and then to each model.

    Attributes:
        site: The site that it is, if it is one.
        sites: Those that it is computed from.
        is_opaque: Whether it is the user's code, which no tape records and is costly to call.
        runs_on_device: Whether it computes where its inputs are.
        may_be_affine: Whether it is worth asking `as_node`.
        output_shape, output_names: Those of its value in one run, and any names that they have.
        is_bounded: Whether it is known to have no tails.
        trees: The trees that it is evaluated by, if it is.
    """

    name: str
    site: str | None = None
    sites: list[str]
    is_opaque = False
    runs_on_device = True
    may_be_affine = True
    output_shape: tuple[int, ...] = ()
    output_names: list[Hashable] | None = None
    is_bounded = False
    trees: Evaluator | None = None

    def features(
        self, columns: Sequence[Hashable], stated: Sequence[Hashable] | None
    ) -> Sequence[Hashable] | None:
        """Return the columns that it needs as features, in order, or else those ``stated``."""
        return stated

    def on_rows(self, table: pd.DataFrame, model: Model) -> Self:
        """Return it for these rows, whose columns are in the order of `features`."""
        return self

    @abstractmethod
    def on_model(self, model: Model, simulated: bool) -> Self:
        """Return it for one model, which is to be run as a program if ``simulated``."""

    def by_trees(self, table: pd.DataFrame) -> Self:
        """Return it with its `trees`, if it has any that hold for the `sites` in this table."""
        return self

    @abstractmethod
    def as_node[M: Extensible](self, model: M) -> tuple[M, str] | None:
        """Return a model in which it is a node with a linear mechanism, and that node's name."""

    def by_draws(self) -> Self:
        """Return it without any shortcut through a mean, which observed effects would spoil."""
        return self

    def read(self, statement: Statement, natural: Tensor, held: Tensor | None) -> dict[str, Tensor]:
        """Return what a trace must keep of a site for `slots`."""
        return {}

    @abstractmethod
    def slots(self, trace: Trace) -> list[Slot]:
        """Return where its inputs lie on a tape, one for each of `sites`."""

    @abstractmethod
    def pick(self, statement: Statement, natural: Tensor, held: Tensor | None) -> Tensor:
        """Return the input from one of `sites`, in a plain run."""

    @abstractmethod
    def __call__(self, values: Sequence[Tensor]) -> Tensor:
        """Map its batched inputs to ``(rows, draws, outputs)``."""

    def of_columns(self, columns: Mapping[str, pd.Series], shape: Sequence[int]) -> Tensor:
        """Do the same for flat columns of a table, which stand for ``shape``."""
        return self([torch.tensor(columns[name].to_numpy()).view(*shape) for name in self.sites])

    def verified(self, full: Tensor, size: Tensor) -> Tensor:
        """Return the full coalition's worth, after any check. ``size`` is each value's scale."""
        return full

    @abstractmethod
    def not_finite_message(self, occasion: str) -> str: ...

    def checked(self, draws: Tensor, index: pd.Index, rows: Tensor | None) -> Tensor:
        """Return ``draws``, or raise naming the rows in which one is NaN or infinite."""
        if not draws.sum().isfinite():
            raise ValueError(self.not_finite_message(occasion(draws.isfinite(), index, rows)))
        return draws


def occasion(allowed: Tensor, index: pd.Index, rows: Tensor | None) -> str:
    """Say in which of ``rows`` some draw is not allowed. None stands for natural runs."""
    if rows is None:
        return "in natural runs of the model"
    bad = rows.cpu()[~allowed.flatten(1).all(1).expand(len(rows)).cpu()]
    return f"when features are as in row {listing(index[bad.numpy()])}"
