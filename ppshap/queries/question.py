"""What is asked of every model alike."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import networkx as nx
import pandas as pd
import torch
from torch import Tensor

from ppshap.graphs.separation import Separation
from ppshap.models.columns import Column
from ppshap.orderings import choices
from ppshap.orderings.players import Players
from ppshap.orderings.stages import Orderings
from ppshap.payoffs.targets import Outcome, Target
from ppshap.queries.rows import encoded, numbers


@dataclass(frozen=True)
class Question:
    table: pd.DataFrame
    players: Players
    target: Target
    payoff: str
    orderings: Any
    tolerance: float
    device: torch.device
    _numbers: dict[int, Mapping[str, Tensor]] = field(default_factory=dict)

    def numbers(self, columns: Mapping[str, Column]) -> Mapping[str, Tensor]:
        """Return the rows as the sites of a model with these fitted ``columns`` hold them."""
        if (key := id(columns) if columns else 0) not in self._numbers:
            self._numbers[key] = numbers(encoded(self.table, columns))
        return self._numbers[key]

    @property
    def site(self) -> str | None:
        return self.target.name if isinstance(self.target, Outcome) else None

    def game_plan(self, graph: nx.DiGraph | None) -> tuple[Orderings, Players]:
        """Return the orderings on a model's graph, and the players less what cannot matter."""
        orderings = choices.resolve(self.orderings, self.players, graph, self.site)
        idle = set(orderings.inert)
        if graph and self.site and self.payoff == "observational":
            reachable = Separation(graph).reachable(self.site, self.players.features)
            idle.update((~self.players.holding(reachable)).nonzero()[0].tolist())
        return orderings, self.players.without(idle)

    def ancestors(self, graph: nx.DiGraph | None) -> Tensor:
        """Return which players can affect the target; NaN if that cannot be established."""
        if self.site and graph:
            return torch.from_numpy(self.players.holding(nx.ancestors(graph, self.site)))
        return torch.full((len(self.players),), torch.nan if self.site else 1.0)
