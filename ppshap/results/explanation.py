"""The result of `ppshap.explain`."""

import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ppshap.errors import check_known, listing
from ppshap.graphs.pattern import Edge
from ppshap.printing import Printed
from ppshap.results.averaging import central_interval
from ppshap.results.edges import rank_edges

Array = NDArray[np.float64]

_MAX_SHRINK = 3  # standard errors by which Monte Carlo noise may have moved a model's value
# Where each field keeps its rows. The others are the same for every row.
ROW_AXES = {
    **dict.fromkeys(["data", "index", "num_samples", "values", "stderr", "spread_stderr"], 0),
    **dict.fromkeys(["base_values", "base_stderr", "full_values", "full_stderr"], 0),
    **dict.fromkeys(["intervenability", "intervenability_stderr"], 0),
    **dict.fromkeys(["model_values", "model_stderr", "model_base_values"], 1),
}


@dataclass(frozen=True, eq=False, repr=False)
class Result(Printed):
    """The names along a result's axes of rows, features and outputs."""

    index: pd.Index
    feature_names: list[Hashable]
    output_names: list[Hashable] | None
    target: str

    def output_position(self, output: Hashable | None) -> tuple[int, ...]:
        """Return the index into the axis of outputs; empty if there is no such axis."""
        if (names := self.output_names) is None and output is None:
            return ()
        if names is None or output is None:
            has = f"the outputs {listing(names)}. Choose one as output" if names else "one output"
            raise ValueError(f"The target has {has}.")
        check_known(output, names, "output", "one of the target's")
        return (names.index(output),)

    def _long_table(self, columns: dict[str, Array]) -> pd.DataFrame:
        """Return one line for each row, feature and output."""
        levels = {"row": self.index.to_flat_index(), "feature": self.feature_names}
        levels |= {} if self.output_names is None else {"output": self.output_names}
        index = pd.MultiIndex.from_product(list(levels.values()), names=list(levels))
        return pd.DataFrame({name: array.ravel() for name, array in columns.items()}, index)


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Result):
    """Shapley values with their Monte Carlo errors. Index it to select rows.

    A vector or many-class target adds a last axis, named by ``output_names``, to every array
    that has a rows axis except ``data``.

    Attributes:
        values, stderr: ``(rows, features)``. The error is zero where the value is exact.
        base_values, full_values: The worth of no feature and of all, ``(rows,)``. Their
            difference is the sum of ``values``.
        intervenability: The weighted mean over models of ``abs(full - base)``, ``(rows,)``.
        model_values, model_stderr: Each model's own answer, ``(models, rows, features)``.
            With ``posterior_samples``, each draw is a model.
        spread_stderr: The Monte Carlo error in how far the models lie from their average.
        ancestor_probability: The weight of the models in which each feature can affect the
            target, ``(features,)``; NaN if a model's graph cannot be established.
        edges, model_edges: The edges of all the models, and whether each model has each,
            ``(models, edges)``; NaN if its graph cannot be established.
        members: The sites that each of ``feature_names`` stands for; several for a group.
        num_samples: The draws of noise that each row took; zero when exact.
        payoff, orderings, estimator: How the values were computed.
        runs: How many runs of external functions the whole call made, less any kept from before.
    """

    values: Array
    stderr: Array
    base_values: Array
    base_stderr: Array
    full_values: Array
    full_stderr: Array
    intervenability: Array
    intervenability_stderr: Array
    model_values: Array
    model_stderr: Array
    model_base_values: Array
    spread_stderr: Array
    num_samples: NDArray[np.int64]
    data: np.ndarray
    model_weights: Array
    model_names: list[Hashable]
    ancestor_probability: Array
    edges: list[Edge]
    model_edges: Array
    members: list[list[str]]
    payoff: str
    orderings: str
    estimator: str
    runs: int = 0

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: int | slice | Sequence[int] | np.ndarray) -> Explanation:
        """Select rows by position, slice or mask. One row keeps its axis."""
        positions = np.atleast_1d(np.arange(len(self))[rows])
        selected = {k: getattr(self, k).take(positions, axis=axis) for k, axis in ROW_AXES.items()}
        return replace(self, **selected)

    def for_output(self, output: Hashable | None) -> Explanation:
        """Select one class or entry of the target, and drop that axis."""
        if not (last := self.output_position(output)):
            return self
        arrays = ROW_AXES.keys() - {"data", "index", "num_samples"}
        selected = {name: getattr(self, name)[(..., *last)] for name in arrays}
        return replace(self, **selected, output_names=None, target=f"{self.target}[{output}]")

    def interval(self, prob: float = 0.9) -> tuple[Array, Array]:
        """Return the central ``prob`` interval over models and posterior draws, as (lower, upper).

        The ends are weighted inverse-CDF quantiles, after taking out the part of the spread that
        is Monte Carlo error. This is doubt about the model; ``stderr`` is doubt about the sum.
        """
        if len(self.model_weights) == 1:
            raise ValueError(
                "An interval shows how models disagree, and there is only one. Explain "
                "Candidates([...]) or pass posterior_samples. For Monte Carlo error, see stderr."
            )
        return central_interval(self._denoised(), self.model_weights, prob)

    def _denoised(self) -> Array:
        """Shrink the models towards their average, each by no more than its own error allows."""
        deviations = self.model_values - self.values
        variance = np.tensordot(self.model_weights, deviations**2, 1)
        noise = self.spread_stderr**2 / np.where(variance > 0, variance, np.inf)
        excess = deviations * (1 - np.sqrt(1 - noise.clip(max=1)))
        limit = _MAX_SHRINK * self.model_stderr
        return self.model_values - excess.clip(-limit, limit)

    def uncertain_edges(self) -> pd.DataFrame:
        """Rank the edges in doubt by how much of the values' variance settling each would remove.

        To settle an edge is to learn whether it runs forward, runs backward or is absent. The
        variance is that over models, summed over features and averaged over rows.
        """
        if len(self.model_weights) == 1:
            raise ValueError(
                "One model leaves no edge in doubt. Explain a posterior or Candidates."
            )
        if not self.edges or np.isnan(self.model_edges).any():
            raise ValueError("Edges cannot be ranked: a model has none, or its graph is not known.")
        return rank_edges(self._denoised(), self.model_weights, self.edges, self.model_edges)

    def to_frame(self) -> pd.DataFrame:
        """Return the values with one column per feature, or per feature and output."""
        columns = pd.Index(self.feature_names, name="feature", tupleize_cols=False)
        if (outputs := self.output_names) is not None:
            columns = pd.MultiIndex.from_product([columns, outputs], names=["feature", "output"])
        return pd.DataFrame(self.values.reshape(len(self), -1), self.index, columns, copy=True)

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """Return one line per row and feature: the value, the doubt about it and its error."""
        columns = {"value": self.values}
        if len(self.model_weights) > 1:
            columns["lower"], columns["upper"] = self.interval(prob)
            columns["p_positive"] = np.tensordot(self.model_weights, self._denoised() > 0, 1)
        by_feature = self.ancestor_probability.reshape(-1, *[1] * (self.values.ndim - 2))
        columns["p_ancestor"] = np.broadcast_to(by_feature, self.values.shape)
        columns["stderr"] = self.stderr
        return self._long_table(columns)

    def importance(self, prob: float = 0.9) -> pd.DataFrame:
        """Return one line per feature: the mean size of its values, with the doubt about that."""
        signs = np.where(self.values < 0, -1, 1)
        columns = {"value": abs(self.values).mean(0)}
        if len(self.model_weights) > 1:
            by_model = (self._denoised() * signs).mean(1)
            ends = central_interval(by_model, self.model_weights, prob)
            columns["lower"], columns["upper"] = ends
        columns["stderr"] = self.stderr.mean(0)  # a bound, since rows share their noise
        return self[:1]._long_table(columns).droplevel("row")

    def to_shap(self, prob: float = 0.9) -> Any:
        """Return a ``shap.Explanation``, with `interval` as its bounds if there is one."""
        arrays = {"values": self.values, "base_values": self.base_values, "error_std": self.stderr}
        if len(self.model_weights) > 1:
            # A mean can lie outside its quantiles, but shap draws bounds as distances from it.
            lower, upper = self.interval(prob)
            arrays["lower_bounds"] = np.minimum(lower, self.values)
            arrays["upper_bounds"] = np.maximum(upper, self.values)
        # shap's plots write to their input, and take no tuple or array as a feature's value.
        as_scalars = np.frompyfunc(lambda cell: cell if np.isscalar(cell) else str(cell), 1, 1)
        return _library("shap").Explanation(
            data=as_scalars(self.data) if self.data.dtype == object else self.data.copy(),
            feature_names=list(map(str, self.feature_names)),
            output_names=self.output_names and list(map(str, self.output_names)),
            **{field: array.copy() for field, array in arrays.items()},
        )

    def to_shapiq(self, row: int = 0, output: Hashable | None = None) -> Any:
        """Return one row's ``shapiq.InteractionValues``."""
        e = self[operator.index(row)].for_output(output)
        draws, base, count = int(e.num_samples[0]), float(e.base_values[0]), len(e.feature_names)
        return _library("shapiq").InteractionValues(
            np.append(base, e.values[0]),
            index="SV",
            min_order=0,
            max_order=1,
            n_players=count,
            interaction_lookup={(): 0} | {(i,): i + 1 for i in range(count)},
            estimated=bool(e.stderr.any()) or draws > 0,
            estimation_budget=draws or None,
            baseline_value=base,
        )

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self.__post_init__()  # arrays come out of a pickle writeable

    def _parts(self) -> tuple[str, pd.DataFrame, str]:
        models = len(self.model_weights)
        title = (
            f"Explanation of {self.target!r}: {self.payoff} payoff, {self.orderings} orderings, "
            + (f"{models} models, " if models > 1 else "")
            + self.estimator
            + (f", {self.runs:,} runs" if self.runs else "")
        )
        if len(self) == 1 and self.output_names is None:
            table = self.summary().droplevel("row").rename_axis(None)
            table.insert(0, "data", self.data[0])
            return title, table, f"base {self.base_values[0]:.4g}, full {self.full_values[0]:.4g}"
        table = self.to_frame().rename_axis(columns=lambda name: None)
        return title, table, f"largest stderr {self.stderr.max(initial=0):.2g}"


def _library(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        error.add_note(f"to_{name} needs that package: pip install {name}")
        raise
