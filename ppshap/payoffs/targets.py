"""What is explained: a site's outcome, or a function's prediction."""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ppshap.distributions import families
from ppshap.errors import listing
from ppshap.models.columns import Column, narrowed
from ppshap.models.mechanisms import Equation
from ppshap.payoffs.predictors import Adapter
from ppshap.programs.handlers import Statement
from ppshap.programs.simulator import Simulator
from ppshap.programs.trace import Trace
from ppshap.tapes.tape import Slot


@dataclass(frozen=True)
class Outcome:
    """A site.

    Attributes:
        reading: Its "mean" given its parents is steadier than a "draw", and serves unless some of
            its effects have been observed.
    """

    name: str
    reading: str = "mean"

    @property
    def sites(self) -> list[str]:
        return [self.name]

    def read(self, statement: Statement, natural: Tensor, held: Tensor | None) -> dict[str, Tensor]:
        if statement.name != self.name:
            return {}
        d = families.unwrap(statement.distribution)
        draw = natural.double()
        if (classes := families.classes(d)) not in (0, 2):
            draw = one_hot(natural.long(), classes).double()
        mean = None if statement.deterministic else families.expectation(d)
        return {"mean": draw if mean is None else mean.double(), "draw": draw}

    def slots(self, trace: Trace) -> list[Slot]:
        return [trace.sites[self.name].readings[self.reading]]

    def pick(self, statement: Statement, natural: Tensor, held: Tensor | None) -> Tensor:
        """Return what `slots` would hold for one of `sites`, in a plain run."""
        return self.read(statement, natural, held)[self.reading]

    def __call__(self, values: Sequence[Tensor]) -> Tensor:
        """Map the batched values of `slots` to ``(rows, draws, outputs)``."""
        return values[0].reshape(*values[0].shape[:2], -1)

    def complaint(self, occasion: str) -> str:
        return (
            f"The mean of the target {self.name!r} is NaN or infinite {occasion}. Either its "
            "distribution has no finite mean, or the model computes an undefined value."
        )


class Predictor:
    """A function of the features.

    Args:
        table: The rows to explain, with their columns in the order that the function expects.

    Attributes:
        predictions: For those rows, ``(rows, outputs)``.
        output_shape: That of one prediction.
    """

    def __init__(self, adapter: Adapter, table: pd.DataFrame) -> None:
        self.adapter, self.name, self._table = adapter, adapter.name, table
        self.labels, self.sites = list(table), [str(label) for label in table]
        self._decoders: dict[str, Callable[[np.ndarray], Any]] = {}
        first = adapter(table.reset_index(drop=True).copy())
        self.output_shape = tuple(first.shape[1:]) if first[0].numel() > 1 else ()
        self.predictions = first.reshape(len(table), -1)
        check_finite(self, self.predictions[:, None], table.index, torch.arange(len(table)))

    def on_sites(self, simulator: Simulator) -> Predictor:
        """Return this predictor for one program, whose discrete features get the rows' dtypes."""
        bound = copy.copy(self)
        bound._decoders = {}
        for name, dtype in zip(self.sites, self._table.dtypes, strict=True):
            natural, d = simulator.naturals[name], simulator.statements[name].distribution
            if natural.dim():
                raise ValueError(
                    f"A predictor takes one number per feature, but {name!r} is a vector."
                )
            if not natural.is_floating_point() or getattr(
                families.support(d), "is_discrete", False
            ):
                bound._decoders[name] = partial(_restored, dtype=dtype)
        return bound

    def on_columns(self, columns: Mapping[str, Column]) -> Predictor:
        """Return this predictor for a fitted model, whose features get the table's dtypes."""
        bound = copy.copy(self)
        bound._decoders = self._decoders | {name: own.decode for name, own in columns.items()}
        return bound

    def check_takes_fractions(self, column: Column) -> None:
        """Raise if a model draws ``column`` as continuous, but this knows only its own values."""
        if column.kind != "continuous" or column.levels is None or column.name not in self.sites:
            return
        label, levels = self.labels[self.sites.index(column.name)], column.levels.to_numpy()
        probe = self._table.iloc[np.zeros(3 * len(levels), int)].reset_index(drop=True)
        probe[label] = np.concatenate([levels + step * column.scale for step in (0, -1e-4, 1e-4)])
        at, below, above = self.adapter(probe).reshape(3, len(levels), -1)
        if ((below == above) & (below != at)).any():
            raise ValueError(
                f"{self.name} treats {label!r} as categories, but the model draws it as a "
                'continuous number. Fit with mechanisms="auto", or give it a category dtype.'
            )

    @cached_property
    def equation(self) -> Equation | None:
        """The predictor as a linear function, if it is of a linear kind and behaves as one."""
        if self.output_shape or not self.adapter.may_be_affine:
            return None
        rows = torch.tensor(self._table.to_numpy(np.float64, copy=True))
        # Steps this long swamp the intercept's rounding, and would show any curve.
        steps = 2.0**50 * rows.abs().amax(0).clamp(min=1)
        points = torch.cat([torch.zeros(1, len(steps)), steps.diag(), -steps[None]])
        at_zero, *moved, opposite = self(list(points.T[..., None]))[:, 0, 0]
        gains = torch.stack(moved) - at_zero
        if not abs(opposite - at_zero + gains.sum()) <= 1e-5 * gains.abs().sum():
            return None
        return Equation(tuple(self.sites), tuple((gains / steps).tolist()), float(at_zero), 0.0)

    def predict(self, columns: Mapping[Hashable, Any], shape: Sequence[int]) -> Tensor:
        """Predict for flat ``columns`` that stand for ``(rows, draws)``."""
        return self.adapter(pd.DataFrame(columns)).reshape(*shape, -1)

    def read(self, statement: Statement, natural: Tensor, held: Tensor | None) -> dict[str, Tensor]:
        return {}

    def slots(self, trace: Trace) -> list[Slot]:
        return [trace.sites[name].value for name in self.sites]

    def pick(self, statement: Statement, natural: Tensor, held: Tensor | None) -> Tensor:
        return natural if held is None else held

    def __call__(self, values: Sequence[Tensor]) -> Tensor:
        values, columns = torch.broadcast_tensors(*values), {}
        if self.adapter.is_module:
            outputs = self.adapter.forward(torch.stack([*values], -1).flatten(0, -2))
            return outputs.to(values[0].device).reshape(*values[0].shape, -1)
        for label, name, value in zip(self.labels, self.sites, values, strict=True):
            column = value.flatten().numpy(force=True)
            columns[label] = self._decoders[name](column) if name in self._decoders else column
        return self.predict(columns, values[0].shape).to(values[0].device)

    def complaint(self, occasion: str) -> str:
        return f"The target {self.name} returns NaN or infinity {occasion}."


Target = Outcome | Predictor


def _restored(column: np.ndarray, dtype: Any) -> Any:
    """Return whole numbers in the user's dtype, unless some would not survive that."""
    if isinstance(dtype, pd.CategoricalDtype):
        codes = dtype.categories.astype(np.float64).get_indexer(column)
        return pd.Categorical.from_codes(codes, dtype=dtype) if codes.min() >= 0 else column
    return narrowed(column, dtype)


def check_finite(target: Target, draws: Tensor, index: pd.Index, rows: Tensor | None) -> Tensor:
    """Return ``draws``, or raise naming the rows in which one is NaN or infinite."""
    if not draws.sum().isfinite():
        raise ValueError(target.complaint(occasion(draws.isfinite(), index, rows)))
    return draws


def occasion(allowed: Tensor, index: pd.Index, rows: Tensor | None) -> str:
    """Say in which of ``rows`` some draw is not allowed. None stands for natural runs."""
    if rows is None:
        return "in natural runs of the model"
    bad = rows.cpu()[~allowed.flatten(1).all(1).expand(len(rows)).cpu()]
    return f"when features are as in row {listing(index[bad.numpy()])}"
