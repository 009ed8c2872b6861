"""What a back end is given, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import networkx as nx
import torch
from torch import Tensor

from ppshap.errors import check_known
from ppshap.games.game import Game
from ppshap.games.players import Players
from ppshap.graphs.separation import Separation
from ppshap.indices import choices
from ppshap.indices.orderings import Orderings
from ppshap.models.model import Model
from ppshap.noise import REPLICATES
from ppshap.obstacles import Obstacle
from ppshap.programs.simulator import Simulator
from ppshap.programs.trace import Trace
from ppshap.programs.tracing import checked_trace
from ppshap.questions.question import Question
from ppshap.targets.target import Target

BATCH_NUMBERS = 2**21  # 16 MB of float64: enough to outweigh the cost of a torch call
OVERHEAD = 16  # about how many numbers a draw takes, besides its features


def draws_that_fit(size: int) -> int:
    """Return how many draws of ``size`` numbers make a batch; at least one per replicate."""
    return max(REPLICATES, BATCH_NUMBERS // size)


class Problem:
    """One question of one model. Whatever several back ends may need is worked out once, here.

    Args:
        is_drawn: Whether the model is one of many draws from a posterior.
    """

    def __init__(self, question: Question, model: Model, is_drawn: bool = False) -> None:
        self.is_drawn = is_drawn
        self.question, self.model, self.world = question, model, question.world

    @cached_property
    def rows(self) -> Mapping[str, Tensor]:
        """Each feature's values, for a model with a structure and one number at each node."""
        assert self.model.structure
        nodes, question = self.model.structure.mechanisms, self.question
        if site := question.target.site:
            check_known(site, nodes, "target", "a node of the model")
        question.players.check_in(nodes, "a node of the model")
        for name, column in (columns := question.numbers(self.model.columns)).items():
            if column.dim() > 1:
                raise ValueError(
                    f"{name!r} needs one number per row, not shape {column.shape[1:]}."
                )
        return columns

    @cached_property
    def simulator(self) -> Simulator:
        """The model as a program that can hold the rows."""
        simulator = self.model.simulator
        simulator.hold(self.question.numbers(self.model.columns), self.question.table.index)
        return simulator

    @cached_property
    def simulated_target(self) -> Target:
        return self.question.target.on_model(self.model, simulated=True)

    @cached_property
    def trace(self) -> tuple[Trace, Obstacle | None]:
        """A record of the program, and why it cannot stand for every run, if it cannot."""
        simulator, target = self.simulator, self.simulated_target
        return checked_trace(simulator, target.read, target.sites)

    @cached_property
    def graph(self) -> nx.DiGraph | None:
        """The model's graph, if it is known or the question is worth a trace to find it."""
        if self.model.structure:
            return self.model.graph
        is_needed = self.world.conditioned or choices.uses_graph(self.question.orderings)
        # The trace holds the rows, so they come first.
        return self.model.graph if is_needed and self.model.program and self.simulator else None

    @cached_property
    def index(self) -> Orderings:
        players, site = self.question.players, self.question.target.site
        return choices.resolve(self.question.orderings, players, self.graph, site)

    @cached_property
    def players(self) -> Players:
        """The question's players, with those that cannot matter holding nothing."""
        players, site, idle = self.question.players, self.question.target.site, {*self.index.inert}
        if self.graph and site and self.world.conditioned:
            reachable = Separation(self.graph).reachable(site, players.features)
            idle.update((~players.holding(reachable)).nonzero()[0].tolist())
        return players.without(idle)

    def ancestors(self, graph: nx.DiGraph | None) -> Tensor:
        """Return which players can affect the target; NaN if that cannot be established."""
        players, site = self.question.players, self.question.target.site
        if site and graph:
            return torch.from_numpy(players.holding(nx.ancestors(graph, site)))
        return torch.full((len(players),), torch.nan if site else 1.0)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A game, and what its back end has learned on the way.

    Attributes:
        method: How the game is evaluated, in words for the result.
        target, graph: The target as the game has it, and the model's graph if it is known.
        ancestors: Which players can affect the target, if the graph does not tell.
        obstacle: Why the model runs one draw at a time, if it does.
        variants: The game at each posterior draw, if there are any.
    """

    method: str
    game: Game
    target: Target
    graph: nx.DiGraph | None
    ancestors: Tensor | None = None
    obstacle: Obstacle | None = None
    variants: Sequence[Game] = ()


type Backend = Callable[[Problem], Evaluation | None]  # None if the problem is not of its kind
