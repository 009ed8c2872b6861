"""A Pyro model made of a plain function and its inputs' distributions."""

import inspect
import os
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from ppshap.costly.external import External
from ppshap.costly.job import name_of
from ppshap.costly.packing import Coded, parameters
from ppshap.errors import check_among, check_complete, check_unique, listing, wrong_type
from ppshap.models.columns import Column
from ppshap.models.from_scipy import FromSciPy
from ppshap.programs.opaque import site_values

_KINDS = "a mapping from names to distributions, a DataFrame or a Pyro model"
_ROW = "row of the table"


class BlackBox:
    """A function's inputs as sites, and its value as the site "output", or one site for each key.

    Args:
        function, vectorized, cache: As for `ppshap.external`. It gets its inputs by name.
        inputs: Independent SciPy or Pyro distributions by name; a table of typical inputs, whose
            rows are drawn whole; or a Pyro model, whose sites the function's parameters name.

    Attributes:
        columns: Those of the table that hold text or categories.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        inputs: Mapping[str, Any] | pd.DataFrame | Callable[[], object],
        *,
        vectorized: bool = False,
        cache: str | os.PathLike[str] | None = None,
    ) -> None:
        self.function, self.inputs = function, inputs
        self._external = External(function, vectorized, cache)
        self.columns: dict[str, Column] = {}
        self._draw: Callable[[], dict[str, Any]]
        if isinstance(inputs, pd.DataFrame):
            self._check_names(list(map(str, inputs.columns)))
            self._draw = self._from_table(inputs)
        elif isinstance(inputs, Mapping):
            self._check_names(list(map(str, inputs)))
            self._draw = partial(
                _independent, {str(k): _distribution(k, d) for k, d in inputs.items()}
            )
        elif callable(inputs):
            self._draw = partial(self._from_model, inputs)
        else:
            raise wrong_type(f"inputs must be {_KINDS}", inputs)

    def __call__(self) -> Any:
        result = self._external(**(inputs := self._draw()))
        if isinstance(result, tuple):
            if len({part.shape for part in result}) > 1:
                raise ValueError("The function's results differ in shape. Return them as a dict.")
            result = torch.stack(result)
        named = result if isinstance(result, dict) else {"output": result}
        if clashes := [name for name in named if name in inputs]:
            raise ValueError(f"{listing(clashes)} names both an input and a result. Rename one.")
        sites = {name: pyro.deterministic(str(name), value) for name, value in named.items()}
        return sites if named is result else sites["output"]

    def __repr__(self) -> str:
        return f"BlackBox({name_of(self.function)})"

    def _takes(self) -> Collection[str] | None:
        """Return the names that the function takes, or None if it takes any."""
        known = parameters(self.function)
        is_open = not known or any(p.kind is p.VAR_KEYWORD for p in known.values())
        return None if is_open else [name for name in known if name != "rng"]

    def _check_names(self, names: list[str]) -> None:
        function = name_of(self.function)
        check_unique(names, "inputs")
        if (taken := self._takes()) is not None:
            check_among(names, taken, "input", f"a parameter of {function}")
        required = [
            name
            for name, p in parameters(self.function).items()
            if p.default is inspect.Parameter.empty
            and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        ]
        if missing := [name for name in required if name not in (*names, "rng")]:
            raise ValueError(
                f"{function} needs {listing(missing)}, which inputs lacks. Add it there, or bind a "
                "constant with functools.partial."
            )
        if not names:
            raise ValueError(f"inputs names nothing that {function} takes.")

    def _from_model(self, model: Callable[[], object]) -> dict[str, Any]:
        sites, taken = site_values(model), self._takes()
        inputs = {name: x for name, x in sites.items() if taken is None or name in taken}
        self._check_names(list(inputs))
        return inputs

    def _from_table(self, table: pd.DataFrame) -> Callable[[], dict[str, Any]]:
        if table.empty:
            raise ValueError("The table of inputs is empty.")
        check_complete(table, "the inputs' row")
        columns = {}
        for label, series in table.infer_objects().items():
            if series.dtype.kind in "biuf":
                dtype = {"b": bool, "f": np.float64}.get(series.dtype.kind, np.int64)
                columns[str(label)] = torch.tensor(series.to_numpy(dtype))
            else:
                codes, levels = pd.factorize(series)
                self.columns[str(label)] = Column(
                    label, series.dtype, "categorical", pd.Index(list(levels))
                )
                columns[str(label)] = torch.tensor(codes)
        labels = {name: tuple(x.levels) for name, x in self.columns.items() if x.levels is not None}
        return partial(_one_row, columns, labels, len(table))


def _distribution(name: object, given: Any) -> Any:
    if isinstance(given, torch.distributions.Distribution | dist.Distribution):
        if not callable(given):
            raise TypeError(f"The input {name!r} needs pyro.distributions, not torch's own.")
        return given
    return FromSciPy.checked(name, given)


def _independent(distributions: Mapping[str, Any]) -> dict[str, Tensor]:
    drawn = {name: pyro.sample(name, d) for name, d in distributions.items()}
    is_whole = {name for name, d in distributions.items() if getattr(d, "is_whole", False)}
    return {name: x.long() if name in is_whole else x for name, x in drawn.items()}


def _one_row(
    columns: Mapping[str, Tensor], labels: Mapping[str, tuple[object, ...]], count: int
) -> dict[str, Any]:
    position = pyro.sample(_ROW, dist.Uniform(*torch.tensor([0, count], dtype=torch.float64)))
    row = position.long().clamp(max=count - 1)[None]
    drawn = {k: pyro.deterministic(k, x.index_select(0, row)[0]) for k, x in columns.items()}
    return {name: Coded(x, labels[name]) if name in labels else x for name, x in drawn.items()}
