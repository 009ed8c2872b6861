"""The weights that users give to models, graphs, scenarios and orderings."""

from collections.abc import Hashable, Iterable, Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from ppshap.errors import check_among, check_unique, listing

type Weights = ArrayLike | Mapping[Hashable, float] | None


def by_position[T](items: Iterable[T] | Mapping[Hashable, T]) -> dict[Hashable, T]:
    """Return the items by name, or by position if they have no names."""
    return dict(items) if isinstance(items, Mapping) else dict(enumerate(items))


def by_name(weights: Weights, items: object) -> Weights:
    """Return a Series as a mapping, if the items that it weighs have names to match it by."""
    if isinstance(weights, pd.Series) and isinstance(items, Mapping):
        check_unique(weights.index, "weights")
        return weights.to_dict()
    return weights


def probabilities(weights: Weights, names: list[Hashable], kind: str) -> NDArray[np.float64]:
    """Return ``weights``, given in order or by name, scaled to sum to 1."""
    if weights is None:
        weights = np.ones(len(names))
    if isinstance(weights, Mapping):
        check_among(weights, set(names), "weight's name", f"a {kind}")
        if missing := [name for name in names if name not in weights]:
            raise ValueError(f"weights has no entry for {listing(missing)}.")
        weights = [weights[name] for name in names]
    array = np.asarray(weights, dtype=np.float64)
    if array.shape != (len(names),):
        needed = f"one number for each of the {len(names)} models"
        raise ValueError(f"weights has shape {array.shape}, but needs {needed}.")
    if bad := [name for name, w in zip(names, array, strict=True) if not 0 <= w < np.inf]:
        raise ValueError(f"weights is negative or not finite for {kind} {listing(bad)}.")
    if not array.any():
        raise ValueError(f"The weights are all zero. At least one {kind} needs a positive weight.")
    array = array / array.max()
    array /= array.sum()
    array.flags.writeable = False
    return array
