"""Rival causal stories, each with a weight."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from ppshap.errors import check_known, listing
from ppshap.models.background import Background

Model = Callable[[], Any] | Background
Draw = tuple[Hashable, Callable[[], Model]]


class Candidates:
    """Models to average over: Ancestor Shapley values (Definition 4.1 and Remark D.1).

    Args:
        models: Pyro programs, in a list or by name.
        weights: The belief in each model, in order or by name; uniform by default.

    Attributes:
        models: The programs, in order.
        names: Their names, or their positions if they have none.
        weights: The weights, scaled to sum to 1.
    """

    def __init__(
        self,
        models: Iterable[Model] | Mapping[Hashable, Model],
        weights: ArrayLike | Mapping[Hashable, float] | None = None,
    ) -> None:
        if not isinstance(models, Iterable):
            raise TypeError(f"Candidates takes a list or a mapping of models, not {models!r}.")
        named = dict(models) if isinstance(models, Mapping) else dict(enumerate(models))
        if not named:
            raise ValueError("Candidates needs at least one model.")
        for name, model in named.items():
            if not callable(model) and not isinstance(model, Background):
                raise TypeError(
                    f"Candidate {name!r} is a {type(model).__name__}, "
                    "but must be a Pyro program that takes no arguments."
                )
        self.names = list(named)
        self.models = list(named.values())
        if isinstance(weights, pd.Series) and isinstance(models, Mapping):
            weights = weights.to_dict()
        self.weights = probabilities(weights, self.names, "candidate")

    def __len__(self) -> int:
        return len(self.models)

    def __repr__(self) -> str:
        table = pd.DataFrame({"weight": self.weights}, index=self.names)
        return f"Candidates of {len(self)} models\n{table}"


class DrawnCandidates(Candidates):
    """More models than can be listed. `ppshap.explain` draws as many as its tolerance needs.

    Args:
        stream: Maps a seed to endless draws, each by its weight: a key, and a function that builds
            the model. Given a node too, draws share a key if they agree on its ancestors.
        size: How many graphs there are.
    """

    def __init__(self, stream: Callable[[int, str | None], Iterator[Draw]], size: int) -> None:
        # A sample to look at, which also finds faults early.
        super().__init__([build() for _, build in islice(stream(0, None), 8)])
        self.stream, self.size = stream, size

    def __repr__(self) -> str:
        return f"Candidates drawn from {self.size:,} graphs"


def probabilities(weights: Any, names: list[Hashable], kind: str) -> NDArray[np.float64]:
    """Return ``weights``, given in order or by name, scaled to sum to 1."""
    if weights is None:
        weights = np.ones(len(names))
    if isinstance(weights, Mapping):
        known = set(names)
        for name in weights:
            check_known(name, known, "weight's name", f"a {kind}")
        if missing := [name for name in names if name not in weights]:
            raise ValueError(f"weights has no entry for {listing(missing)}.")
        weights = [weights[name] for name in names]
    array = np.asarray(weights, dtype=np.float64)
    if array.shape != (len(names),):
        raise ValueError(
            f"weights has shape {array.shape}, but needs one number for each of "
            f"the {len(names)} models."
        )
    if bad := [name for name, w in zip(names, array, strict=True) if not 0 <= w < np.inf]:
        raise ValueError(f"weights is negative or not finite for {kind} {listing(bad)}.")
    if not array.any():
        raise ValueError(f"The weights are all zero. At least one {kind} needs a positive weight.")
    array = array / array.max()
    array /= array.sum()
    array.flags.writeable = False
    return array
