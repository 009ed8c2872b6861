"""A table as numbers, and least squares on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import lapack
from torch import Tensor

from ppshap.errors import listing
from ppshap.models.columns import Column, OneHot
from ppshap.models.mechanisms import Equation

_COLLINEAR = 1e-6  # a parent with less of its standard deviation left is determined by the others
_NOISELESS = 1e-14  # a smaller unexplained share of variance is only rounding


class Moments(NamedTuple):
    """All that a linear model needs of a table. With correlations, units do not matter."""

    position: dict[str, int]
    means: np.ndarray
    stds: np.ndarray
    correlation: np.ndarray


@dataclass(frozen=True, eq=False)
class Sample:
    """Each column's values as its site holds them, and the table's row that each came from."""

    columns: Mapping[str, Column]
    values: Mapping[str, Tensor]
    origins: Tensor

    def __len__(self) -> int:
        return len(self.origins)

    def take(self, rows: Tensor) -> Sample:
        values = {name: column[rows] for name, column in self.values.items()}
        return Sample(self.columns, values, self.origins[rows])

    @cached_property
    def varying(self) -> set[str]:
        return {name for name, values in self.values.items() if (values != values[0]).any()}

    @cached_property
    def one_hots(self) -> list[OneHot]:
        return list(dict.fromkeys(c.one_hot for c in self.columns.values() if c.one_hot))

    def distinct(self, parents: frozenset[str]) -> frozenset[str]:
        """Return the parents, less one dummy of each complete set, which the rest determine."""
        complete = (one_hot.names for one_hot in self.one_hots if one_hot.complete)
        return parents.difference(names[-1] for names in complete if parents.issuperset(names))

    @cached_property
    def moments(self) -> Moments:
        data = torch.stack(list(self.values.values()), 1).numpy()
        means = data[0] + (data - data[0]).mean(0)  # exact for a constant column
        centred = data - means
        stds = np.sqrt(np.square(centred).sum(0) / max(1, len(data) - 1))
        scores = centred / np.where(stds > 0, stds, 1)
        position = {name: i for i, name in enumerate(self.values)}
        return Moments(position, means, stds, scores.T @ scores / max(1, len(data) - 1))

    def equation(self, node: str, parents: Sequence[str]) -> Equation:
        """Return the least-squares equation. All graphs of one class get the same covariance."""
        position, means, stds, correlation = self.moments
        y, x = position[node], [position[parent] for parent in parents]
        if not x:
            return Equation((), (), float(means[y]), float(stds[y]))
        if len(self) <= len(x) + 1:
            raise ValueError(
                f"{node!r} has {len(x)} parents, {listing(parents)}, but there are only "
                f"{len(self)} rows. It needs at least {len(x) + 2}."
            )
        factor, slopes, failure = lapack.dposv(correlation[x][:, x], correlation[x, y])
        if failure or factor.diagonal().min() < _COLLINEAR:
            at = failure - 1 if failure else int(factor.diagonal().argmin())
            raise redundant_parent(node, parents[at], parents[:at] if stds[x[at]] else [])
        weights = slopes * stds[y] / stds[x]
        unexplained = correlation[y, y] - slopes @ correlation[x, y]
        std = stds[y] * unexplained**0.5 if unexplained > _NOISELESS else 0.0
        intercept = float(means[y] - weights @ means[x])
        # Generalised cross-validation: leaving one row out, at no further cost.
        score = float(1 - unexplained * ((len(self) - 1) / (len(self) - 1 - len(x))) ** 2)
        return Equation(tuple(parents), tuple(weights.tolist()), intercept, float(std), score)


def redundant_parent(node: str, parent: str, others: Sequence[str]) -> ValueError:
    problem = f"is determined by {listing(others)}" if others else "is constant"
    return ValueError(
        f"{parent!r} {problem} in the data, so its own effect on {node!r} cannot be learned. "
        "Remove that edge, or one of the columns."
    )
