"""Choosing, for one model, the fastest way to the answer that is known to be right."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import networkx as nx
import pandas as pd
import torch
from torch import Tensor

from ppshap.errors import check_known
from ppshap.estimators.enumeration import enumerate_values
from ppshap.estimators.estimate import Estimate
from ppshap.estimators.game import Game
from ppshap.estimators.linear import linear_estimate
from ppshap.estimators.tails import refuse_if_heavy
from ppshap.graphs.separation import Separation
from ppshap.models.background import Background
from ppshap.models.linear import LinearSEM
from ppshap.orderings import choices
from ppshap.orderings.players import Players
from ppshap.orderings.stages import Orderings
from ppshap.payoffs.background import BackgroundPrediction
from ppshap.payoffs.conditioned import Conditioned
from ppshap.payoffs.discrete import DiscreteNetwork
from ppshap.payoffs.gaussian import GaussianOutcome, GaussianPrediction
from ppshap.payoffs.linear import LinearEffects
from ppshap.payoffs.looped import Looped
from ppshap.payoffs.payoff import Exact, Payoff
from ppshap.payoffs.replayed import Replayed
from ppshap.payoffs.simulated import Simulated
from ppshap.payoffs.targets import Outcome, Predictor, Target
from ppshap.programs.simulator import Simulator
from ppshap.queries.rows import check_complete, numbers
from ppshap.tapes.obstacles import Obstacle


@dataclass(frozen=True)
class Question:
    """What is asked of every model alike."""

    table: pd.DataFrame
    players: Players
    target: Target
    payoff: str
    orderings: Any
    tolerance: float

    @cached_property
    def columns(self) -> Mapping[str, Tensor]:
        return numbers(self.table)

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


@dataclass(frozen=True, eq=False)
class Method:
    """How one model is explained.

    Attributes:
        source: A game to sample, or a function from row positions to the exact answer.
        obstacle: Why the model runs one draw at a time, if it does.
        variants: The game at each posterior draw, if there are any.
    """

    name: str
    source: Game | Callable[[Tensor], Estimate]
    ancestors: Tensor
    output_shape: tuple[int, ...] = ()
    obstacle: Obstacle | None = None
    variants: Sequence[Game] = ()


def needs_running(model: Any, payoff: str, predicts: bool, has_draws: bool) -> bool:
    """Say whether ``model`` has to be treated as a general Pyro program."""
    # A subclass may run differently from what its coefficients say.
    if type(model) is LinearSEM and not has_draws:
        return predicts and payoff != "observational"
    return not isinstance(model, Background)


def choose(model: Any, question: Question) -> Method:
    if isinstance(model, Simulator):
        method = _for_program(model, question)
    elif isinstance(model, Background):
        method = _for_background(model, question)
    else:
        method = _for_linear(model, question)
    if isinstance(question.target, Predictor):
        return replace(method, output_shape=question.target.output_shape)
    return method


def _method(kind: str, payoff: Payoff, orderings: Orderings, ancestors: Tensor) -> Method:
    game = Game(payoff, orderings)
    if not isinstance(payoff, Exact):
        return Method(kind, game, ancestors)
    if game.table is None:
        return Method(f"sampled orderings of {kind} payoffs", game, ancestors)
    return Method(f"exact {kind}", partial(enumerate_values, payoff, game.table), ancestors)


def _for_program(simulator: Simulator, question: Question) -> Method:
    target, observational = question.target, question.payoff == "observational"
    simulator.hold(question.columns, question.table.index)
    if isinstance(target, Predictor):
        target = target.on_sites(simulator)
    needs_graph = observational or choices.uses_graph(question.orderings)
    graph = simulator.graph if needs_graph else None
    orderings, players = question.game_plan(graph)

    payoff: Payoff | None = None
    if not observational:
        trace, obstacle = simulator.trace(target.read, target.sites)
        circuit, marginal = trace.circuit(target.slots(trace)), question.payoff == "marginal"
        if obstacle:
            kind, payoff = "sampling", Looped(simulator, target, players, circuit, marginal)
        else:
            circuit, graph = circuit.marginal() if marginal else circuit, trace.graph
            kind, payoff = "batched sampling", Replayed(simulator, target, players, circuit)
    elif payoff := DiscreteNetwork.of(simulator, target, players):
        kind, obstacle = "discrete", None
    else:
        kind = "sequential Monte Carlo"
        payoff = Conditioned(simulator, target, players, question.tolerance)
        obstacle = payoff.obstacle
        if not payoff.bounded:
            refuse_if_heavy(payoff.natural_draws)

    kind += " one draw at a time" if obstacle else ""
    method = _method(kind, payoff, orderings, question.ancestors(graph))
    if isinstance(payoff, Simulated):
        draws = range(simulator.draw_count)
        method = replace(method, variants=[Game(payoff.given(d), orderings) for d in draws])
    if isinstance(target, Outcome):
        example = target.pick(
            simulator.statements[target.name], simulator.naturals[target.name], None
        )
        method = replace(method, output_shape=example.shape)
    return replace(method, obstacle=obstacle)


def _for_linear(model: LinearSEM, question: Question) -> Method:
    target, columns = question.target, question.columns
    if question.site:
        check_known(question.site, model.graph, "target", "a node of the model")
    question.players.check_in(model.graph, "a node of the model")
    for name, column in columns.items():
        if column.dim() > 1:
            raise ValueError(f"{name!r} needs one number per row, not shape {column.shape[1:]}.")
    orderings, players = question.game_plan(model.graph)
    ancestors = question.ancestors(model.graph)
    if isinstance(target, Predictor):
        prediction = GaussianPrediction(model, target, players, columns, question.table.index)
        return _method("Gaussian sampling", prediction, orderings, ancestors)
    if question.payoff == "observational":
        outcome = GaussianOutcome(model, target.name, players, columns)
        return _method("Gaussian", outcome, orderings, ancestors)
    effects = LinearEffects(model, target.name, players, columns, question.payoff == "marginal")
    if effects.marginal or (orderings.uniform and not effects.groups_share_paths):
        return Method("exact linear", partial(linear_estimate, effects), ancestors)
    return _method("linear", effects, orderings, ancestors)


def _for_background(model: Background, question: Question) -> Method:
    if not isinstance(question.target, Predictor) or question.payoff != "marginal":
        raise ValueError(
            'A Background has no causal model, so it needs payoff="marginal" and a function as '
            "the target."
        )
    reference = model.table.rename(columns=str)
    question.players.check_in(list(reference), "a column of the background")
    reference = reference[question.target.sites]
    check_complete(reference, "the background's row")
    orderings, players = question.game_plan(None)
    reference = reference.set_axis(question.target.labels, axis=1)
    payoff = BackgroundPrediction(question.target, players, question.table, reference)
    return _method("background", payoff, orderings, question.ancestors(None))
