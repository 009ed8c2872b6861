"""The result of `ppshap.sensitivity`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ppshap.graphs.pattern import Edge
from ppshap.models.candidates import Candidates
from ppshap.models.structural import StructuralModel
from ppshap.results.explanation import Array, Result
from ppshap.weights import Weights, probabilities

LEVEL = 0.01  # the p-value below which a scenario is ruled out


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Result):
    """Values along a sweep of unmeasured confounding.

    A vector or many-class target adds a last axis to every array that has rows.

    Attributes:
        values, stderr: ``(correlations, rows, features)``; NaN where other confounding that is
            estimated has no best fit.
        unconfounded: The values at a correlation of zero, ``(rows, features)``.
        tipping_points: The correlation nearest zero at which a value changes sign, whether or not
            the sweep reaches it, ``(rows, features)``; NaN if there is none.
        rank_changes: The same for the feature with the largest absolute value, ``(rows,)``.
        p_values: For each scenario against the one that fits the data best, ``(correlations,)``.
        yardsticks: The correlation that each measured common cause would leave, were it hidden.
        models: Each scenario's Pyro program.
    """

    correlations: Array
    values: Array
    stderr: Array
    unconfounded: Array
    tipping_points: Array
    rank_changes: Array
    p_values: Array
    yardsticks: pd.Series
    models: list[StructuralModel | None]
    between: list[Edge]

    @property
    def ruled_out(self) -> np.ndarray:
        """Whether the data reject each scenario, at the 1% level."""
        return self.p_values < LEVEL

    def to_candidates(self, weights: Weights | Callable[[Array], Weights] = None) -> Candidates:
        """Return the scenarios, named by correlation, to average a belief over them.

        Args:
            weights: One for each scenario, in order or by correlation; or a function of the
                correlations, such as a density. By default equal, and zero where `ruled_out`.
        """
        given = weights(self.correlations) if callable(weights) else weights
        if given is None and self.ruled_out.all():
            raise ValueError("The data rule out every scenario. Sweep other correlations.")
        names = self.correlations.tolist()
        if isinstance(given, pd.Series) and given.index.dtype.kind == "f":
            given = given.to_dict()
        chances = probabilities(~self.ruled_out if given is None else given, names, "scenario")
        kept = {i: model for i, model in enumerate(self.models) if model}
        return Candidates({names[i]: model for i, model in kept.items()}, chances[list(kept)])

    def summary(self) -> pd.DataFrame:
        """Return one line per row and feature, with its range over the scenarios not ruled out."""
        allowed = self.values[~self.ruled_out] if not self.ruled_out.all() else self.values * np.nan
        columns = {
            "unconfounded": self.unconfounded,
            "lowest": allowed.min(0),
            "highest": allowed.max(0),
            "tipping_point": self.tipping_points,
            "rank_change": np.broadcast_to(self.rank_changes[:, None], self.unconfounded.shape),
        }
        return self._long_table(columns)

    def _parts(self) -> tuple[str, pd.DataFrame, str]:
        pairs = ", ".join(f"{a} <-> {b}" for a, b in self.between)
        causes = ", ".join(f"{key[-1]} {value:.2f}" for key, value in self.yardsticks.items())
        return (
            f"Sensitivity of {self.target!r} to {pairs}, at {len(self.correlations)} correlations "
            f"from {self.correlations.min():.2g} to {self.correlations.max():.2g}",
            self.summary(),
            f"{self.ruled_out.sum()} ruled out by the data"
            + (f"; measured common causes: {causes}" if causes else ""),
        )
