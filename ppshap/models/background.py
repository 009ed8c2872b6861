"""Reference rows that stand in for a model."""

from collections.abc import Hashable, Mapping
from contextlib import suppress

import pandas as pd

from ppshap.errors import check_among, check_complete, check_unique, listing, wrong_type


class Background:
    """Rows whose values replace those of absent features, for ``payoff="marginal"``.

    Many rows give classic SHAP values, and one gives a contrast with that row. All are used.

    Args:
        table: A DataFrame; or a Series or a mapping, of one row's values or of columns.
    """

    def __init__(self, table: pd.DataFrame | pd.Series | Mapping[Hashable, object]) -> None:
        if isinstance(table, pd.Series | Mapping):
            one_row = not any(pd.api.types.is_list_like(value) for _, value in table.items())
            table = pd.DataFrame([dict(table)] if one_row else dict(table))
        if not isinstance(table, pd.DataFrame):
            raise wrong_type("Background needs named columns, as in a DataFrame", table)
        if table.empty:
            raise ValueError("The background table is empty.")
        self.table = table.copy()

    def beside(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return ``rows`` followed by the reference rows, in dtypes that change no value."""
        table = self.table.rename(columns=str)
        names = [str(label) for label in rows]
        check_among(names, table.columns, "feature", "a column of the background")
        table = table[names]
        check_unique(table.columns, "The background")
        check_complete(table, "the background's row")
        joined = {label: _joined(column, table[str(label)]) for label, column in rows.items()}
        return pd.DataFrame(joined).set_axis(rows.index.append(table.index))

    def __repr__(self) -> str:
        return f"Background({len(self.table)} rows, {self.table.shape[1]} columns)"


def _joined(rows: pd.Series, reference: pd.Series) -> pd.Series:
    """Join two columns in the reference's dtype, or else the rows', if that loses nothing."""
    name, dtypes = rows.name, (reference.dtype, rows.dtype)
    categories = [list(d.categories) for d in dtypes if isinstance(d, pd.CategoricalDtype)]
    if isinstance(reference.dtype, pd.CategoricalDtype):
        if (unseen := ~rows.isin(categories[0])).any():
            raise ValueError(
                f"{name!r} is {listing(rows[unseen].unique())} in row "
                f"{listing(rows.index[unseen])}, which is not a category of the background."
            )
        if len(categories[0]) == len(categories[-1]) and categories[0] != categories[-1]:
            raise ValueError(
                f"rows and the background order the categories of {name!r} differently."
            )
    elif not categories and (rows.dtype.kind in "biuf") != (reference.dtype.kind in "biuf"):
        raise TypeError(f"{name!r} is {dtypes[1]} in rows, but {dtypes[0]} in the background.")
    values = pd.concat([rows.astype(object), reference.astype(object)], ignore_index=True)
    for dtype in dtypes:
        with suppress(TypeError, ValueError, OverflowError):
            if isinstance(dtype, pd.CategoricalDtype) and not values.isin(dtype.categories).all():
                continue
            if ((cast := values.astype(dtype)).astype(object) == values).all():
                return cast
    return values.infer_objects()
