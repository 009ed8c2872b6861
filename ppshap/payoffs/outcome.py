"""A site as the thing to explain."""

from dataclasses import dataclass

import pandas as pd
from torch import Tensor

from ppshap.errors import listing
from ppshap.programs import families
from ppshap.programs.handlers import Statement


@dataclass(frozen=True)
class Outcome:
    """The site ``name``, read as its mean given its parents: unbiased, and steadier than a draw."""

    name: str

    def read(self, statement: Statement, value: Tensor) -> Tensor | None:
        if statement.name != self.name:
            return None
        mean = None if statement.deterministic else families.expectation(statement.distribution)
        return (value if mean is None else mean).double()

    def check_finite(self, draws: Tensor, index: pd.Index, rows: Tensor | None) -> Tensor:
        """Return ``draws``, or raise naming the rows in which one is NaN or infinite."""
        if not draws.sum().isfinite():
            raise ValueError(
                f"The mean of the target {self.name!r} is NaN or infinite "
                f"{occasion(draws.isfinite(), index, rows)}. Either its distribution has no "
                "finite mean, or the model computes an undefined value."
            )
        return draws


def occasion(allowed: Tensor, index: pd.Index, rows: Tensor | None) -> str:
    """Say in which of ``rows`` some draw is not allowed. None stands for natural runs."""
    if rows is None:
        return "in natural runs of the model"
    bad = rows[~allowed.flatten(1).all(1).expand(len(rows))]
    return f"when features are held as in row {listing(index[bad.numpy()])}"
