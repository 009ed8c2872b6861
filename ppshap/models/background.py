"""Reference rows that stand in for a model."""

from collections.abc import Mapping
from typing import Any

import pandas as pd


class Background:
    """Rows whose values replace those of absent features, for ``payoff="marginal"``.

    Many rows give classic SHAP values, and one gives a contrast with that row. All are used.

    Args:
        table: A DataFrame; or a Series or a mapping, of one row's values or of columns.
    """

    def __init__(self, table: pd.DataFrame | pd.Series | Mapping[Any, Any]) -> None:
        if isinstance(table, pd.Series | Mapping):
            one_row = not any(pd.api.types.is_list_like(value) for _, value in table.items())
            table = pd.DataFrame([dict(table)] if one_row else dict(table))
        if not isinstance(table, pd.DataFrame):
            raise TypeError(
                f"Background needs named columns, as in a DataFrame, not a {type(table).__name__}."
            )
        if table.empty:
            raise ValueError("The background table is empty.")
        self.table = table.copy()

    def __repr__(self) -> str:
        return f"Background({len(self.table)} rows, {self.table.shape[1]} columns)"
