"""What is asked of every model alike."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd
import torch
from torch import Tensor

from ppshap.errors import check_limit
from ppshap.games.players import Players
from ppshap.indices import choices
from ppshap.indices.blanket import MarkovBlanket
from ppshap.models.candidates import for_each
from ppshap.models.columns import Column
from ppshap.models.model import Candidate, Model
from ppshap.payoffs.payoff import Payoff, World
from ppshap.questions.identification import Identifier, check_not_wrapped
from ppshap.questions.rows import Rows, as_fitted, as_table, encoded, feature_labels, numbers
from ppshap.targets.target import Target

MAX_VALUES = 2**28  # in a result; they and their errors take 4 GB


@dataclass(frozen=True)
class Question:
    """The rows, in the dtypes of the models' data, and all else that defines their values."""

    table: pd.DataFrame
    players: Players
    target: Target
    payoff: str
    world: World
    orderings: choices.Choice
    tolerance: float
    device: torch.device
    _numbers: dict[int, Mapping[str, Tensor]] = field(default_factory=dict)

    def numbers(self, columns: Mapping[str, Column]) -> Mapping[str, Tensor]:
        """Return the rows as the sites of a model with these fitted ``columns`` hold them."""
        if (key := id(columns) if columns else 0) not in self._numbers:
            self._numbers[key] = numbers(encoded(self.table, columns))
        return self._numbers[key]


@dataclass(eq=False)
class Request:
    """The arguments of `ppshap.explain`. Only a model can say how the rows are to be read."""

    rows: Rows
    target: Target
    payoff: Payoff
    orderings: choices.Choice
    features: Sequence[Hashable] | None
    groups: Mapping[Hashable, Sequence[Hashable]] | None
    draws: Mapping[str, Tensor]
    device: torch.device

    def __post_init__(self) -> None:
        site, orderings = self.target.site, self.orderings
        features = self.target.features(list(getattr(self.rows, "keys", list)()), self.features)
        predicted = orderings.target if isinstance(orderings, MarkovBlanket) else None
        self._labels = feature_labels(self.rows, features, site or predicted)
        # The target may need the same columns in another order.
        by_name = {str(label): label for label in self._labels}
        self._inputs = [by_name[str(f)] for f in features or self._labels if str(f) in by_name]
        self._players = Players.of(self._labels, self.groups)
        self._world = self.payoff.world(self._players.features)
        self._roles = dict.fromkeys(self._players.features, "feature")
        self._roles |= {site: "target"} if site else {}
        self._identify = Identifier(self._players, site, self._world)
        # A site, if models that agree on its ancestors have the same values.
        by_causes = not (choices.uses_graph(orderings) or self._world.conditioned)
        self.only_causes_of = site if by_causes else None

    def put_to(
        self, candidates: Mapping[Hashable, Candidate], tolerance: float
    ) -> tuple[Question, dict[Hashable, Model]]:
        models = for_each(candidates, self._model)
        first = next(iter(models.values()))
        naturals = first.simulator.naturals if first.is_only_a_program else {}
        table = as_table(self.rows, self._labels, {k: tuple(v.shape) for k, v in naturals.items()})
        if first.reference:
            table = first.reference.beside(table).iloc[: len(table)].set_axis(table.index)
        table = as_fitted(table, first.columns) if first.columns else table
        draws = sum(len(next(iter(model.draws.values()), [0])) for model in models.values())
        shape = draws, len(table), len(self._players)
        result = "A result for {:,} models or draws, {:,} rows and {:,} features".format(*shape)
        check_limit(result, math.prod(shape), "values", MAX_VALUES, "Explain fewer rows at a time.")
        target = self.target.on_rows(table[self._inputs], first)
        settings = self.payoff.name, self._world, self.orderings, tolerance, self.device
        return Question(table, self._players, target, *settings), models

    def _model(self, candidate: Candidate) -> Model:
        model = Model.of(self._identify(candidate), self._roles, self.draws)
        if model.is_only_a_program:
            check_not_wrapped(model.simulator)
        return model
