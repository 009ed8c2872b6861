"""How results show themselves, in a terminal and in a notebook."""

from abc import ABC, abstractmethod
from html import escape

import pandas as pd

_OPTIONS = {"float_format": "{:.4g}".format, "max_rows": 60, "max_cols": 12}


class Printed(ABC):
    @abstractmethod
    def _parts(self) -> tuple[str, pd.DataFrame, str]:
        """Return a title, a table and a closing line, which may be empty."""

    def __repr__(self) -> str:
        title, table, closing = self._parts()
        return f"{title}\n{table.to_string(**_OPTIONS, min_rows=20)}\n{closing}".rstrip("\n")

    def _repr_html_(self) -> str:
        title, table, closing = self._parts()
        # The classes keep a notebook from reading the text between two dollar signs as TeX.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(title)}</p>'
            f"{table.to_html(**_OPTIONS)}<p>{escape(closing)}</p></div>"
        )
