"""What kind of thing each column of a table is, and the numbers that stand for it in a model."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from pandas.api.extensions import ExtensionDtype
from torch import Tensor
from torch.nn.functional import one_hot

from ppshap.errors import listing

MAX_CATEGORIES = 200
_FEW_VALUES = 8
_MAX_SPAN = 1e140  # sums of squares, and ratios of two columns, must stay finite
_ROWS_PER_LEVEL = 5  # with fewer, a repeated value may be chance
_MAX_WHOLE = 2**50  # near this size, every float64 is a whole number
_MAX_COUNT_MEAN = 10  # positive whole numbers that are larger, with no zero, are hardly counts
_ANY_TEXT = 20  # with more values than this, text that seldom repeats is no category


class OneHot(NamedTuple):
    """The dummies of one category. If they are ``complete``, no level was dropped."""

    names: tuple[str, ...]
    complete: bool

    def check(self, rows: pd.DataFrame) -> None:
        """Raise if a row is at two levels, or at none where it must be at one."""
        dummies = rows[[label for label in rows if str(label) in self.names]]
        least = self.complete and dummies.shape[1] == len(self.names)
        if len(bad := rows.index[~dummies.sum(axis=1).between(int(least), 1)]):
            raise ValueError(
                f"{'Exactly' if self.complete else 'At most'} one of {listing(self.names)} must "
                f"be 1, as in the table, but that is not so in row {listing(bad)}."
            )

    def refusal(self, problem: str) -> ValueError:
        return ValueError(
            f"{listing(self.names)} exclude each other in the data, as one category's dummies "
            f"do, but {problem}. Replace them with one categorical column; see pd.from_dummies."
        )


@dataclass(frozen=True, eq=False)
class Column:
    """A node of a fitted model. A category's site holds its position among ``levels``.

    Attributes:
        kind: "continuous"; "count" or "integer"; "binary"; "few-valued", for other numbers with
            at most 8 values; or "categorical".
        low, high: Natural bounds that the data keep to: 0 and 1, or none.
        one_hot: The dummies that it is one of, if any.
    """

    label: Hashable
    dtype: np.dtype | ExtensionDtype
    kind: str
    levels: pd.Index | None = None
    low: float = -math.inf
    high: float = math.inf
    centre: float = 0.0
    scale: float = 1.0
    median: float = 0.0
    spread: float = 1.0
    one_hot: OneHot | None = None

    @classmethod
    def of(cls, series: pd.Series, as_continuous: bool) -> Column:
        label, dtype = series.name, series.dtype
        if dtype.kind in "mMc":
            raise TypeError(f"{label!r} is {dtype}. Convert it to numbers, like days since a date.")
        if dtype.kind not in "biuf":
            if series.infer_objects().dtype.kind in "biuf":
                return cls.of(series.infer_objects(), as_continuous)
            return cls(label, dtype, "categorical", _categories(series))
        x = series.to_numpy(np.float64)
        values, quartiles = np.unique(x), np.quantile(x, [0.25, 0.5, 0.75])
        if (span := float(values[-1]) - float(values[0])) and not 1 / _MAX_SPAN < span < _MAX_SPAN:
            raise ValueError(
                f"{label!r} spans {span:.3g}, so its variance is beyond float64. Change its unit."
            )
        scale = float(x.std()) or 1.0
        spread = float(quartiles[2] - quartiles[0]) or scale
        shape = float(x.mean()), scale, float(quartiles[1]), spread
        most_levels = len(x) / _ROWS_PER_LEVEL
        whole, few = (values == values.round()).all(), len(values) <= min(_FEW_VALUES, most_levels)
        two_valued = len(values) == 2 and (few or set(values) == {0, 1})
        if as_continuous and dtype.kind != "b" and not two_valued:
            codes = pd.Index(values) if len(values) <= min(MAX_CATEGORIES, most_levels) else None
            return cls(label, dtype, "continuous", codes, -math.inf, math.inf, *shape)
        kind = "continuous"
        if set(values) <= {0, 1}:
            kind = "binary"
        elif few and not (values == np.arange(len(values))).all():
            kind = "few-valued"
        elif whole and abs(values).max() < _MAX_WHOLE:
            is_count = values[0] == 0 or (values[0] > 0 and x.mean() < _MAX_COUNT_MEAN)
            kind = "count" if is_count else "integer"
        low = 0.0 if values[0] >= 0 else -math.inf
        # Small numbers are shares only if they come near 1; otherwise their unit is just large.
        high = 1.0 if low == 0 and 0.5 < values[-1] <= 1 else math.inf
        levels = pd.Index(values) if few else None
        return cls(label, dtype, kind, levels, low, high, *shape)

    @property
    def name(self) -> str:
        return str(self.label)

    @property
    def is_whole(self) -> bool:
        return self.kind in ("count", "integer", "binary")

    @property
    def only_classes(self) -> bool:
        """Whether nothing but a choice among `classes` can describe it."""
        return self.kind in ("binary", "categorical", "few-valued")

    @property
    def is_two_valued(self) -> bool:
        """Whether it is one of two numbers, so that its mean settles its distribution."""
        return self.kind in ("binary", "few-valued") and len(self.classes) == 2

    @property
    def is_discrete(self) -> bool:
        """Whether it has few enough values to be treated as classes."""
        return self.kind == "binary" or (self.kind != "continuous" and self.levels is not None)

    @property
    def classes(self) -> Tensor:
        """The values that the site of a discrete column takes."""
        if self.levels is None or self.kind == "binary":
            return torch.arange(2, dtype=torch.float64)
        if self.kind == "categorical":
            return torch.arange(len(self.levels), dtype=torch.float64)
        return torch.tensor(self.levels.to_numpy(np.float64))

    def codes(self, values: Tensor) -> Tensor:
        """Return the positions of a site's values among `classes`."""
        edges = (self.classes[1:] + self.classes[:-1]) / 2
        return torch.bucketize(values.double().contiguous(), edges)

    @property
    def output_shape(self) -> tuple[int, ...]:
        """That of the node as a target: one probability for each of more than two classes."""
        classes = len(self.levels) if self.kind == "categorical" and self.levels is not None else 0
        return (classes,) if classes not in (0, 2) else ()

    def encode(self, series: pd.Series) -> pd.Series:
        """Return the site's values, or raise naming the rows that it cannot take."""
        if self.kind == "categorical" and self.levels is not None:
            codes = self.levels.get_indexer(series.astype(object))
            self._require(series, codes >= 0, f"one of its categories, {listing(self.levels)}")
            return pd.Series(codes, series.index)
        if series.dtype.kind not in "biuf":
            self._require(series, [isinstance(v, Real | np.bool_) for v in series], "a number")
        x = series.astype(np.float64)
        if self.kind == "few-valued" and self.levels is not None:
            if self.dtype == np.float32:
                x = x.astype(np.float32).astype(np.float64)
            self._require(series, x.isin(self.levels), f"one of {listing(self.levels)}")
        elif self.is_whole:
            self._require(series, x == x.round(), "a whole number, as in the table")
        self._require(series, x.between(self.low, self.high), f"in [{self.low:g}, {self.high:g}]")
        return x

    def _require(self, series: pd.Series, allowed: ArrayLike, expected: str) -> None:
        if (bad := series[~np.asarray(allowed)]).size:
            raise ValueError(
                f"{self.label!r} is {listing(bad.unique())} in row {listing(bad.index)}, "
                f"but must be {expected}."
            )

    def decode(self, values: np.ndarray) -> np.ndarray | pd.Series:
        """Return a site's values as the table had them."""
        if self.kind == "categorical" and self.levels is not None:
            return pd.Series(self.levels.take(values.astype(np.intp)), dtype=self.dtype)
        if self.kind == "continuous" or self.dtype.kind == "f":
            return values
        return narrowed(values, self.dtype)

    def inputs(self, value: Tensor, curved: bool) -> Tensor:
        """Return what a mechanism sees of this parent, along a new last axis.

        Args:
            curved: Whether to add a version that is logarithmic in the tails.
        """
        if self.kind == "categorical" and self.levels is not None:
            return one_hot(value.long(), len(self.levels)).to(torch.get_default_dtype())
        terms = [(value - self.centre) / self.scale]
        if curved and self.kind == "few-valued" and self.levels is not None:
            terms += [(value == level).to(value.dtype) for level in self.levels[1:]]
        elif curved and self.kind != "binary":
            terms.append(((value - self.median) / self.spread).asinh())
        return torch.stack(terms, -1)


def narrowed(values: np.ndarray, dtype: np.dtype | ExtensionDtype) -> np.ndarray | pd.Series:
    """Return ``values`` in a table's ``dtype``, or as they are if some would not survive that."""
    cast = values.astype(getattr(dtype, "numpy_dtype", dtype))
    return pd.Series(cast, dtype=dtype) if (cast == values).all() else values


def _categories(series: pd.Series) -> pd.Index:
    """Return the values that occur, in the dtype's order if it has one, else sorted."""
    levels = pd.Categorical(series).remove_unused_categories().categories
    if len(levels) > MAX_CATEGORIES or (len(levels) > max(_ANY_TEXT, len(series) / 2)):
        odd = series[pd.to_numeric(series.astype(object), errors="coerce").isna()]
        hint = "Drop it, or merge categories."
        if len(odd) < len(series) / 2:
            hint = "Convert it with pd.to_numeric"
            hint += f"; row {listing(odd.index)} has {listing(odd.unique())}." if len(odd) else "."
        raise ValueError(
            f"{series.name!r} is text, with {len(levels):,} values in {len(series):,} rows: too "
            f"many for categories, whose limit is {MAX_CATEGORIES}. {hint}"
        )
    return levels
