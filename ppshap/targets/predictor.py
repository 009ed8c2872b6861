"""A function of the features as the target."""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ppshap.distributions import families
from ppshap.errors import listing
from ppshap.models.columns import Column, narrowed
from ppshap.models.mechanisms import Equation
from ppshap.models.model import Model
from ppshap.programs.handlers import Statement
from ppshap.programs.trace import Trace
from ppshap.tapes.tape import Slot
from ppshap.targets.adapter import Adapter
from ppshap.targets.target import Extensible, Target

_SINK = "\0 prediction"  # a name that no node has
_ROUNDING_64, _ROUNDING_32 = 1e-12, 1e-4  # how far batching can move a prediction, relatively
_NUDGE = 1e-4  # of a column's scale: off a level, but short of a tree's next split
_LONG_STEP = 2.0**50  # swamps an intercept's rounding, and would show any curve
_MAX_CURVE = 1e-5  # the relative departure from a line that float32 can explain


class Predictor(Target):
    """Calls an `Adapter` on tables with the dtypes that it knows."""

    is_opaque = True
    _table: pd.DataFrame
    _labels: list[Hashable]
    _predictions: Tensor  # for the rows, (rows, outputs)

    def __init__(self, adapter: Adapter) -> None:
        self.adapter, self.name, self.may_be_affine = adapter, adapter.name, adapter.may_be_affine
        self.runs_on_device = adapter.is_module
        self._decoders: dict[str, Callable[[np.ndarray], object]] = {}

    def features(
        self, columns: Sequence[Hashable], stated: Sequence[Hashable] | None
    ) -> Sequence[Hashable] | None:
        if self.adapter.by_position and stated is None:
            raise ValueError(
                f"{self.name} takes columns by position. Give their order as features."
            )
        self.adapter.order_is_stated = stated is not None
        names = self.adapter.names(list(map(str, columns)))
        if names and stated is not None and set(names) != set(map(str, stated)):
            raise ValueError(
                f"{self.name} was fitted on {listing(names)}, not on these features. To feed it "
                "other columns than the model has, wrap it in a function."
            )
        return names or stated

    def on_rows(self, table: pd.DataFrame, model: Model) -> Self:
        bound = copy.copy(self)
        bound._table, bound._labels, bound.sites = table, list(table), list(map(str, table))
        first = self._first_predictions(table)
        bound.output_shape = tuple(first.shape[1:]) if first[0].numel() > 1 else ()
        bound.output_names, bound._predictions = self.adapter.classes, first.reshape(len(table), -1)
        bound.checked(bound._predictions[:, None], table.index, torch.arange(len(table)))
        for column in model.columns.values():
            bound._check_takes_fractions(column)
        return bound

    def _first_predictions(self, table: pd.DataFrame) -> Tensor:
        try:
            return self.adapter(table.reset_index(drop=True).copy())
        except (AttributeError, KeyError) as error:
            if isinstance(error, AttributeError) and not isinstance(error.obj, pd.DataFrame):
                raise
            raise ValueError(
                f"{self.name} asks for what it does not get ({error}). It gets only the features, "
                f"{listing(table)}. To read another site too, end the model with "
                'pyro.deterministic("outcome", ...) and pass target="outcome".'
            ) from error

    def on_model(self, model: Model, simulated: bool) -> Self:
        """Discrete features get the dtypes of the model's table, or else of the rows."""
        bound = copy.copy(self._read)
        bound._decoders = {name: column.decode for name, column in model.columns.items()}
        for name, dtype in zip(self.sites, self._table.dtypes, strict=True) if simulated else ():
            natural, site = model.simulator.naturals[name], model.simulator.statements[name]
            if natural.dim():
                raise ValueError(
                    f"A predictor takes one number per feature, but {name!r} is a vector."
                )
            support = families.support(site.distribution)
            if not natural.is_floating_point() or getattr(support, "is_discrete", False):
                bound._decoders.setdefault(name, partial(_restored, dtype=dtype))
        return bound

    def by_trees(self, table: pd.DataFrame) -> Self:
        if not self.adapter.is_trees:
            return self
        bound = copy.copy(self)
        bound.trees = self.adapter.trees(table[self.sites].set_axis(self._labels, axis=1))
        return bound

    @cached_property
    def _read(self) -> Self:
        """Its trees are read once, for all models."""
        return self.by_trees(self._table.rename(columns=str))

    def as_node[M: Extensible](self, model: M) -> tuple[M, str] | None:
        return (model.with_sink(_SINK, self._equation), _SINK) if self._equation else None

    def verified(self, full: Tensor, size: Tensor) -> Tensor:
        """Raise if a row's prediction changed with its batch; else undo any rounding in it."""
        gaps = (full - self._predictions).abs()
        if not self.adapter.is_trees and (gaps > _ROUNDING_32 * size.amax(0)).any():
            raise ValueError(
                f"{self.name} gives a row different predictions in different batches. It must not "
                "be random, sort its rows or use statistics of the batch."
            )
        return self._predictions if (gaps <= _ROUNDING_64 * size).all() else full

    def _check_takes_fractions(self, column: Column) -> None:
        """Raise if a model draws ``column`` as continuous, but this knows only the values in it."""
        if column.kind != "continuous" or column.levels is None or column.name not in self.sites:
            return
        label, levels = self._labels[self.sites.index(column.name)], column.levels.to_numpy()
        probe = self._table.iloc[np.zeros(3 * len(levels), int)].reset_index(drop=True)
        probe[label] = np.concatenate([levels + s * column.scale for s in (0, -_NUDGE, _NUDGE)])
        at, below, above = self.adapter(probe).reshape(3, len(levels), -1)
        if ((below == above) & (below != at)).any():
            raise ValueError(
                f"{self.name} treats {label!r} as categories, but the model draws it as a "
                'continuous number. Fit with mechanisms="auto", or give it a category dtype.'
            )

    @cached_property
    def _equation(self) -> Equation | None:
        """The predictor as a linear function, if it is of a linear kind and behaves as one."""
        if self.output_shape or not self.adapter.may_be_affine:
            return None
        rows = torch.tensor(self._table.to_numpy(np.float64, copy=True))
        steps = _LONG_STEP * rows.abs().amax(0).clamp(min=1)
        points = torch.cat([torch.zeros(1, len(steps)), steps.diag(), -steps[None]])
        at_zero, *moved, opposite = self(list(points.T[..., None]))[:, 0, 0]
        gains = torch.stack(moved) - at_zero
        if not abs(opposite - at_zero + gains.sum()) <= _MAX_CURVE * gains.abs().sum():
            return None
        return Equation(tuple(self.sites), tuple((gains / steps).tolist()), float(at_zero), 0.0)

    def of_columns(self, columns: Mapping[str, pd.Series], shape: Sequence[int]) -> Tensor:
        if self.trees and (
            encoded := self.trees.ensemble.encoded([columns[n] for n in self.sites])
        ):
            return torch.from_numpy(self.trees(encoded)).reshape(*shape, -1)
        table = pd.DataFrame({label: columns[str(label)] for label in self._labels})
        return self.adapter(table).reshape(*shape, -1)

    def slots(self, trace: Trace) -> list[Slot]:
        return [trace.sites[name].value for name in self.sites]

    def pick(self, statement: Statement, natural: Tensor, held: Tensor | None) -> Tensor:
        return natural if held is None else held

    def __call__(self, values: Sequence[Tensor]) -> Tensor:
        values, columns = torch.broadcast_tensors(*values), {}
        if self.adapter.is_module:
            outputs = self.adapter.forward(torch.stack([*values], -1).flatten(0, -2))
            return outputs.to(values[0].device).reshape(*values[0].shape, -1)
        for name, value in zip(self.sites, values, strict=True):
            column = value.flatten().numpy(force=True)
            columns[name] = self._decoders[name](column) if name in self._decoders else column
        return self.of_columns(columns, values[0].shape).to(values[0].device)

    def not_finite_message(self, occasion: str) -> str:
        return f"The target {self.name} returns NaN or infinity {occasion}."


def _restored(
    column: np.ndarray, dtype: np.dtype | pd.CategoricalDtype
) -> np.ndarray | pd.Categorical:
    """Return whole numbers in the user's dtype, unless some would not survive that."""
    if isinstance(dtype, pd.CategoricalDtype):
        codes = dtype.categories.astype(np.float64).get_indexer(column)
        return pd.Categorical.from_codes(codes, dtype=dtype) if codes.min() >= 0 else column
    return narrowed(column, dtype)
