"""The marginal payoff of a predictor on reference rows: classic SHAP."""

from collections.abc import Hashable
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ppshap.errors import listing
from ppshap.noise import Noise
from ppshap.orderings.players import Players
from ppshap.payoffs.payoff import Exact
from ppshap.payoffs.targets import Predictor, check_finite


class BackgroundPrediction(Exact):
    """The mean prediction over all reference rows, or over one per draw if that is too costly.

    Args:
        table, reference: The rows and the reference rows, with the same columns.
    """

    bounded = False

    def __init__(
        self, target: Predictor, players: Players, table: pd.DataFrame, reference: pd.DataFrame
    ) -> None:
        self._target, self._index = target, table.index
        self._columns = [_joined(table[label], reference[label]) for label in target.labels]
        self._references = len(table) + torch.arange(len(reference))
        owner = {name: i for i, names in enumerate(players.members) for name in names}
        self._owners = [owner[name] for name in target.sites]
        self.relevant = torch.ones(len(players), dtype=torch.bool)
        self.max_coalitions = min(2**16, max(2**22 // len(reference), 16))
        self.batch = self.batch_draws = max(32, 2**21 // (16 + len(self._columns)))

    @property
    def noise_sizes(self) -> dict[Hashable, int]:
        return {"reference row": 1}

    def exactly(self, coalitions: Tensor, rows: Tensor) -> Tensor:
        pairs = torch.cartesian_prod(rows, torch.arange(coalitions.shape[1])).view(-1, 2)
        means = []
        for part in pairs.split(max(1, self.batch // len(self._references))):
            own, held = part[:, 0], coalitions[:, part[:, 1], None]
            draws = self._predict(held, own, self._references)
            # Where all the predictions agree, so does their mean, bit for bit.
            means.append(draws[:, 0] + (draws - draws[:, :1]).mean(1))
        return torch.cat(means).unflatten(0, (len(rows), -1))

    def worth(self, coalitions: Tensor, rows: Tensor, noise: Noise) -> Tensor:
        picks = (noise.uniform("reference row", 1)[:, 0] * len(self._references)).long()
        return self._predict(coalitions[:, None], rows, self._references[picks])

    def ends(self, rows: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        return self._base, self._predict(self.relevant[:, None, None], rows, self._references[:1])

    def start(self, base: Tensor, rows: Tensor, noise: Noise) -> Tensor:
        return self.worth(~self.relevant[:, None], rows[:1], noise)

    @cached_property
    def _base(self) -> Tensor:
        return self.exactly(~self.relevant[:, None], torch.tensor([0]))

    def _predict(self, held: Tensor, rows: Tensor, references: Tensor) -> Tensor:
        """Predict for ``rows`` by ``references``, to which each player's ``held`` broadcasts."""
        shape, columns = (len(rows), len(references)), {}
        for label, column, owner in zip(
            self._target.labels, self._columns, self._owners, strict=True
        ):
            sources = torch.where(held[owner], rows[:, None], references).expand(shape)
            columns[label] = column.take(sources.flatten().numpy()).reset_index(drop=True)
        return check_finite(
            self._target, self._target.on_columns(columns, shape), self._index, rows
        )


def _joined(own: pd.Series, reference: pd.Series) -> pd.Series:
    """Return the rows' values, then the reference's, in a dtype that changes none of them."""
    if isinstance(reference.dtype, pd.CategoricalDtype):
        if (unseen := ~own.isin(reference.cat.categories)).any():
            raise ValueError(
                f"{own.name!r} is {listing(own[unseen].unique())} in row "
                f"{listing(own.index[unseen])}, which is not a category of the background."
            )
        own = own.astype(object).astype(reference.dtype)
    elif isinstance(own.dtype, pd.CategoricalDtype) and reference.isin(own.cat.categories).all():
        reference = reference.astype(own.dtype)
    elif (own.dtype.kind in "biuf") != (reference.dtype.kind in "biuf"):
        raise TypeError(
            f"{own.name!r} is {own.dtype} in rows, but {reference.dtype} in the background."
        )
    elif (own.dtype.kind == "b") != (reference.dtype.kind == "b"):
        own, reference = own.astype(np.float64), reference.astype(np.float64)
    return pd.concat([own, reference], ignore_index=True)
