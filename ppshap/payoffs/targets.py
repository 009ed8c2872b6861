"""What is explained: a site's outcome, or a function's prediction."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ppshap.errors import listing
from ppshap.programs import families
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
        if isinstance(d, torch.distributions.Categorical) and d.param_shape[-1] != 2:
            draw = one_hot(natural, d.param_shape[-1]).double()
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
    """A function of the features. It gets a DataFrame; a torch module gets a tensor.

    Args:
        table: The rows to explain, with their columns in the order that the function expects.

    Attributes:
        output_shape: That of one prediction.
    """

    def __init__(self, function: Any, table: pd.DataFrame) -> None:
        self.function, self.labels, self._dtypes = function, list(table), list(table.dtypes)
        self.name = getattr(function, "__name__", type(function).__name__)
        self.sites = [str(label) for label in self.labels]
        self._whole: set[str] = set()
        first = self.predict(table.reset_index(drop=True).copy())
        self.output_shape = tuple(first.shape[1:]) if first[0].numel() > 1 else ()
        check_finite(self, first.reshape(len(table), 1, -1), table.index, torch.arange(len(table)))

    def on_sites(self, simulator: Simulator) -> "Predictor":
        """Return this predictor for one program, whose discrete features get their dtypes back."""
        bound = copy.copy(self)
        bound._whole = set()
        for name in self.sites:
            natural, support = (
                simulator.naturals[name],
                families.support(simulator.statements[name].distribution),
            )
            if natural.dim():
                raise ValueError(
                    f"A predictor takes one number per feature, but {name!r} is a vector."
                )
            if not natural.is_floating_point() or (support and support.is_discrete):
                bound._whole.add(name)
        return bound

    def predict(self, table: pd.DataFrame) -> Tensor:
        if isinstance(self.function, torch.nn.Module):
            weights = next(self.function.parameters(), torch.zeros((), dtype=torch.float64))
            inputs = torch.tensor(table.to_numpy(np.float64), device=weights.device)
            with torch.no_grad():
                result = self.function(inputs.to(weights.dtype))
        else:
            result = self.function(table)
        array = np.asarray(result.numpy(force=True) if isinstance(result, Tensor) else result)
        if array.dtype.kind not in "biuf" or array.shape[:1] != (len(table),):
            raise TypeError(
                f"The target {self.name} must return a number or a vector for each of the "
                f"{len(table)} rows it is given, but returned {array.dtype} of shape {array.shape}."
            )
        return torch.tensor(np.ascontiguousarray(array), dtype=torch.float64)

    def on_columns(self, columns: Mapping[Hashable, Any], shape: Sequence[int]) -> Tensor:
        """Predict for flat ``columns`` that stand for ``(rows, draws)``."""
        return self.predict(pd.DataFrame(columns)).reshape(*shape, -1)

    def read(self, statement: Statement, natural: Tensor, held: Tensor | None) -> dict[str, Tensor]:
        return {}

    def slots(self, trace: Trace) -> list[Slot]:
        return [trace.sites[name].value for name in self.sites]

    def pick(self, statement: Statement, natural: Tensor, held: Tensor | None) -> Tensor:
        return natural if held is None else held

    def __call__(self, values: Sequence[Tensor]) -> Tensor:
        values, columns = torch.broadcast_tensors(*values), {}
        for label, dtype, value in zip(self.labels, self._dtypes, values, strict=True):
            column = value.flatten().numpy(force=True)
            columns[label] = _restored(column, dtype) if str(label) in self._whole else column
        return self.on_columns(columns, values[0].shape)

    def complaint(self, occasion: str) -> str:
        return f"The target {self.name} returns NaN or infinity {occasion}."


Target = Outcome | Predictor


def _restored(column: np.ndarray, dtype: Any) -> Any:
    """Return whole numbers in the user's dtype, unless some would not survive that."""
    if isinstance(dtype, pd.CategoricalDtype):
        codes = dtype.categories.astype(np.float64).get_indexer(column)
        return pd.Categorical.from_codes(codes, dtype=dtype) if codes.min() >= 0 else column
    cast = column.astype(getattr(dtype, "numpy_dtype", dtype))
    return pd.Series(cast, dtype=dtype) if (cast == column).all() else column


def check_finite(target: Target, draws: Tensor, index: pd.Index, rows: Tensor | None) -> Tensor:
    """Return ``draws``, or raise naming the rows in which one is NaN or infinite."""
    if not draws.sum().isfinite():
        raise ValueError(target.complaint(occasion(draws.isfinite(), index, rows)))
    return draws


def occasion(allowed: Tensor, index: pd.Index, rows: Tensor | None) -> str:
    """Say in which of ``rows`` some draw is not allowed. None stands for natural runs."""
    if rows is None:
        return "in natural runs of the model"
    bad = rows[~allowed.flatten(1).all(1).expand(len(rows))]
    return f"when features are as in row {listing(index[bad.numpy()])}"
