"""The rows to explain, from whichever form the user has them in."""

from collections.abc import Hashable, Mapping, Sequence, Set
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from ppshap.errors import check_among, check_complete, check_unique, not_finite, wrong_type
from ppshap.games.players import Players
from ppshap.models.columns import Column

type Rows = pd.DataFrame | pd.Series | Mapping[Hashable, object]
type _Shapes = Mapping[str, tuple[int, ...]]  # of each feature, to tell one vector from a column


def feature_labels(
    rows: Rows, features: Sequence[Hashable] | None, target: str | None
) -> list[Hashable]:
    """Return the columns that are players, in the order of ``rows``."""
    if not isinstance(rows, pd.DataFrame | pd.Series | Mapping):
        forms = 'a DataFrame, a Series or a mapping such as {"rain": 3.0}'
        raise wrong_type(f"rows must name its features: pass {forms}", rows)
    labels = list(rows.keys())
    if features is not None:
        if isinstance(features, str):
            raise TypeError(f"features must be a list of names, such as [{features!r}].")
        wanted, names = [str(feature) for feature in features], dict.fromkeys(map(str, labels))
        check_unique(wanted, "features")
        check_among(wanted, names, "required feature", "a column of rows")
        labels = [label for label in labels if str(label) in set(wanted)]
    labels = [label for label in labels if str(label) != target]
    check_unique([str(label) for label in labels], "rows")
    if not labels:
        raise ValueError("rows has no features to explain. A column for the target is ignored.")
    return labels


def as_table(rows: Rows, labels: Sequence[Hashable], shapes: _Shapes) -> pd.DataFrame:
    """Return one column per feature, with an array in each cell of a vector feature."""
    table = rows[list(labels)] if isinstance(rows, pd.DataFrame) else _joined(rows, labels, shapes)
    if not len(table):
        raise ValueError("rows is empty.")
    check_complete(table, "row")
    return table


def encoded(table: pd.DataFrame, columns: Mapping[str, Column]) -> pd.DataFrame:
    """Return the table with each fitted column as its site holds it."""
    if not columns:
        return table
    held = {k: columns[str(k)].encode(v) if str(k) in columns else v for k, v in table.items()}
    return pd.DataFrame({label: series.array for label, series in held.items()}, table.index)


def as_fitted(table: pd.DataFrame, columns: Mapping[str, Column]) -> pd.DataFrame:
    """Return the table in the dtypes that a model was fitted on."""
    table = encoded(table, columns).copy()
    for one_hot in dict.fromkeys(c.one_hot for c in columns.values() if c.one_hot):
        one_hot.check(table)
    for label in table.columns:
        if column := columns.get(str(label)):
            table[label] = pd.Series(column.decode(table[label].to_numpy())).array
    return table


def numbers(table: pd.DataFrame) -> dict[str, Tensor]:
    """Return each column as finite float64, ``(rows, *shape)``."""
    return {str(label): torch.tensor(_numbers(label, column)) for label, column in table.items()}


def as_data(table: pd.DataFrame, players: Players) -> np.ndarray:
    """Return each player's value: float64 if all are numbers, else objects; a tuple for a group."""
    table = table.rename(columns=str)
    if len(players) < table.shape[1]:
        parts = (table[names] for names in players.members)
        columns = [x.apply(tuple, axis=1) if x.shape[1] > 1 else x.iloc[:, 0] for x in parts]
        return np.column_stack([column.to_numpy(object) for column in columns])
    numeric = all(pd.api.types.is_numeric_dtype(dtype) for dtype in table.dtypes)
    return table.to_numpy(np.float64 if numeric else object, copy=True)


class _Repeated(list[ArrayLike]):
    """A single value, which stands for every row."""


def _joined(rows: Rows, labels: Sequence[Hashable], shapes: _Shapes) -> pd.DataFrame:
    columns = {label: _column(label, rows[label], shapes.get(str(label), ())) for label in labels}
    lengths = {k: len(v) for k, v in columns.items() if not isinstance(v, _Repeated)}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The columns of rows have different lengths: {lengths}.")
    count = max(lengths.values(), default=1)
    for label, column in columns.items():
        if isinstance(column, _Repeated):
            if count > 1 and np.shape(column[0]) == (count,):
                raise ValueError(
                    f"The {count} numbers of {label!r} could be one vector, or one number for "
                    "each row. Give a whole vector for each row, or use a DataFrame."
                )
            columns[label] = column * count
    table = pd.DataFrame(columns)
    if isinstance(rows, pd.Series) and rows.name is not None and count == 1:
        table.index = pd.Index([rows.name], tupleize_cols=False)
    return table


def _column(label: Hashable, value: Any, shape: tuple[int, ...]) -> pd.Series | list[ArrayLike]:
    if isinstance(value, pd.Series | pd.api.extensions.ExtensionArray):
        return value
    if isinstance(value, Mapping):
        return pd.Series(value)  # as DataFrame.to_dict gives them
    if isinstance(value, Set):
        raise TypeError(f"The values of {label!r} are a set, which has no order. Pass a list.")
    if isinstance(value, Tensor):
        value = value.numpy(force=True)
    if not pd.api.types.is_list_like(value):
        return _Repeated([value[()] if isinstance(value, np.ndarray) else value])
    cells = list(value)
    if shape and len(cells) == shape[0] and np.shape(cells[0]) == shape[1:]:
        return _Repeated([np.asarray(value)])
    if shape and cells and not np.shape(cells[0]) and np.prod(shape) > 1:
        raise ValueError(
            f"{label!r} has {len(cells)} numbers, but the site has shape {shape}. Give one value "
            "of that shape, or one for each row."
        )
    return cells


def _numbers(label: Hashable, column: pd.Series) -> NDArray[np.float64]:
    if column.dtype.kind in "biuf":
        array = column.to_numpy(np.float64)
    else:
        cells = [c.numpy(force=True) if isinstance(c, Tensor) else c for c in column]
        for row, cell in zip(column.index, cells, strict=True):
            if not isinstance(cell, Real) and np.asarray(cell).dtype.kind not in "biuf":
                raise TypeError(
                    f"{label!r} is {cell!r} in row {row!r}, but the model's sites hold numbers. "
                    "Give a category as the number that the model uses for it."
                )
        if len({np.shape(cell) for cell in cells}) > 1:
            raise ValueError(f"The values of {label!r} differ in shape from row to row.")
        array = np.array(cells, dtype=np.float64)
    if not (finite := np.isfinite(array).reshape(len(array), -1).all(1)).all():
        raise not_finite(label, column.index[~finite])
    return np.ascontiguousarray(array)
