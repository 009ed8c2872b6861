"""The marginal payoff of a predictor on reference rows: classic SHAP."""

from collections.abc import Hashable
from functools import cached_property

import pandas as pd
import torch
from torch import Tensor

from ppshap.noise import Noise
from ppshap.orderings.players import Players
from ppshap.payoffs.payoff import Exact
from ppshap.payoffs.targets import Predictor, check_finite
from ppshap.proposal import Tilt, blind_tilts


class BackgroundPrediction(Exact):
    """The mean prediction over all reference rows, or over one per draw if that is too costly.

    Args:
        table: The rows to explain, followed by the reference rows.
    """

    bounded = False

    def __init__(self, target: Predictor, players: Players, table: pd.DataFrame) -> None:
        self._target, self._index = target, table.index
        self._columns = [table[label].reset_index(drop=True) for label in target.labels]
        self._references = reference = torch.arange(len(target.predictions), len(table))
        self._owners = [players.owner[name] for name in target.sites]
        self.relevant = torch.ones(len(players), dtype=torch.bool)
        self.max_coalitions = min(2**16, max(2**22 // len(reference), 16))
        self.task_rows = max(4, 2**20 // (len(reference) << min(len(players), 20)))
        self.batch = self.batch_draws = max(32, 2**21 // (16 + len(self._columns)))

    @property
    def noise_sizes(self) -> dict[Hashable, int]:
        return {"reference row": 1}

    def suspects(self) -> list[Tilt]:
        return blind_tilts(self.noise_sizes)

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
        return self._predict(coalitions[:, None], rows, self._by_prediction[picks])

    def ends(self, rows: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        return self._base, self._predict(self.relevant[:, None, None], rows, self._references[:1])

    def start(self, base: Tensor, rows: Tensor, noise: Noise) -> Tensor:
        return self.worth(~self.relevant[:, None], rows[:1], noise)

    @cached_property
    def _by_prediction(self) -> Tensor:
        """The reference rows in an order that puts outliers in the tails of the noise."""
        nobody, first = ~self.relevant[:, None, None], torch.tensor([0])
        parts = [self._predict(nobody, first, own)[0] for own in self._references.split(self.batch)]
        deviations = (draws := torch.cat(parts)) - draws.mean(0)
        widest = deviations.abs().argmax(1, keepdim=True)
        return self._references[deviations.gather(1, widest)[:, 0].argsort(stable=True)]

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
        return check_finite(self._target, self._target.predict(columns, shape), self._index, rows)
