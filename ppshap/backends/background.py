"""The marginal payoff of a predictor on reference rows: classic SHAP."""

from collections.abc import Hashable
from functools import cached_property, partial

import pandas as pd
import torch
from torch import Tensor

from ppshap.backends.backend import OVERHEAD, Evaluation, Problem, draws_that_fit
from ppshap.games.estimate import Estimate, mean
from ppshap.games.game import Exact
from ppshap.games.players import Players
from ppshap.noise import Noise
from ppshap.proposal import Tilt, blind_tilts
from ppshap.targets.target import Target
from ppshap.trees.evaluator import Evaluator
from ppshap.trees.shapley import shapley_values

_MAX_PREDICTIONS, _FEW_COALITIONS = 2**22, 16  # enumerate within either; beyond, sampling wins
_TASK_PREDICTIONS, _MIN_TASK_ROWS = 2**20, 4  # enough to be worth sending to a worker
_FEW_PREDICTIONS = 2**11  # making these takes less time than reading trees and checking them


def evaluate(problem: Problem) -> Evaluation | None:
    question, reference = problem.question, problem.model.reference
    if not reference:
        return None
    is_marginal = problem.world.natural == set(question.players.features)
    if question.target.site or problem.world.conditioned or not is_marginal:
        raise ValueError(
            'A Background has no causal model, so it needs payoff="marginal" and a function as '
            "the target."
        )
    table = reference.beside(question.table).rename(columns=str)
    target, players, rows = question.target, problem.players, len(question.table)
    if (rows * len(reference.table)) << len(players) > _FEW_PREDICTIONS:
        target = target.by_trees(table)
    game, index = BackgroundPrediction(target, players, table, rows), problem.index
    if target.trees and not target.trees.ensemble.link and index.uniform and not index.silent:
        game.closed_form = partial(game.sum_of_trees, target.trees)
    return Evaluation("trees" if game.closed_form else "background", game, target, None)


class BackgroundPrediction(Exact):
    """The mean prediction over all reference rows, or over one per draw if that is too costly.

    Args:
        table: So many ``rows`` to explain, followed by the reference rows.
    """

    bounded = False

    def __init__(self, target: Target, players: Players, table: pd.DataFrame, rows: int) -> None:
        self._target, self._index, self._owner = target, table.index, players.owner
        self._columns = {name: table[name].reset_index(drop=True) for name in target.sites}
        self._references, count = torch.arange(rows, len(table)), len(table) - rows
        self.relevant = torch.ones(len(players), dtype=torch.bool)
        affordable = max(_MAX_PREDICTIONS // count, _FEW_COALITIONS)
        self.max_coalitions = min(self.max_coalitions, affordable)
        self.task_rows = max(_MIN_TASK_ROWS, _TASK_PREDICTIONS // (count << len(players)))
        self.batch = self.batch_draws = draws_that_fit(OVERHEAD + len(self._columns))

    @property
    def noise_sizes(self) -> dict[Hashable, int]:
        return {"reference row": 1}

    def suspects(self) -> list[Tilt]:
        return blind_tilts(self.noise_sizes)

    def exactly(self, coalitions: Tensor, rows: Tensor) -> Tensor:
        pairs = torch.cartesian_prod(rows, torch.arange(coalitions.shape[1])).view(-1, 2)
        means = []
        for part in pairs.split(max(1, self.batch // len(self._references))):
            draws = self._predict(coalitions[:, part[:, 1], None], part[:, 0], self._references)
            # Where all the predictions agree, so does their mean, bit for bit.
            means.append(draws[:, 0] + (draws - draws[:, :1]).mean(1))
        return torch.cat(means).unflatten(0, (len(rows), -1))

    def sum_of_trees(self, trees: Evaluator, rows: Tensor) -> Estimate:
        """Return the Shapley values, in closed form, of a target that is the sum of ``trees``."""
        encoded = trees.ensemble.encoded(list(self._columns.values()))
        assert encoded  # the trees were checked on this table
        own, others = ([x[some.numpy()] for x in encoded] for some in (rows, self._references))
        owners = [self._owner[name] for name in self._columns]
        values = shapley_values(trees.ensemble, own, others, owners, len(self.relevant))
        base, full = mean(torch.from_numpy(trees(others)), 0), torch.from_numpy(trees(own))
        return Estimate.exact(torch.from_numpy(values), base, full)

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
        parts = self._references.split(self.batch)
        draws = torch.cat([self._predict(nobody, first, part)[0] for part in parts])
        deviations = draws - draws.mean(0)
        widest = deviations.abs().argmax(1, keepdim=True)
        return self._references[deviations.gather(1, widest)[:, 0].argsort(stable=True)]

    @cached_property
    def _base(self) -> Tensor:
        return self.exactly(~self.relevant[:, None], torch.tensor([0]))

    def _predict(self, held: Tensor, rows: Tensor, references: Tensor) -> Tensor:
        """Predict for ``rows`` by ``references``, to which each player's ``held`` broadcasts."""
        shape, columns = (len(rows), len(references)), {}
        for name, column in self._columns.items():
            sources = torch.where(held[self._owner[name]], rows[:, None], references).expand(shape)
            taken = column.array.take(sources.flatten().numpy())
            columns[name] = pd.Series(taken, dtype=column.dtype, copy=False)
        return self._target.checked(self._target.of_columns(columns, shape), self._index, rows)
