"""Choosing, for each model, the fastest way to the answer that is known to be right."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import networkx as nx
from torch import Tensor

from ppshap.errors import check_known
from ppshap.estimators.estimate import Estimate
from ppshap.estimators.game import Game
from ppshap.estimators.linear import linear_estimate
from ppshap.estimators.tails import refuse_if_heavy
from ppshap.fitting.hidden import Recipe
from ppshap.graphs.equivalence import parents_in
from ppshap.models.background import Background
from ppshap.models.chain import ChainModel
from ppshap.models.columns import Column
from ppshap.models.linear import LinearSEM
from ppshap.models.structural import StructuralModel
from ppshap.obstacles import Obstacle
from ppshap.orderings import choices
from ppshap.orderings.stages import Orderings
from ppshap.payoffs.background import BackgroundPrediction
from ppshap.payoffs.chain import ChainPayoff, LinearChainPayoff
from ppshap.payoffs.conditioned import Conditioned
from ppshap.payoffs.discrete import DiscreteNetwork
from ppshap.payoffs.gaussian import GaussianOutcome, GaussianPrediction
from ppshap.payoffs.linear import LinearEffects, LinearSystems
from ppshap.payoffs.looped import Looped
from ppshap.payoffs.payoff import Exact, Payoff
from ppshap.payoffs.replayed import Replayed
from ppshap.payoffs.simulated import Simulated
from ppshap.payoffs.targets import Outcome, Predictor
from ppshap.programs.simulator import Simulator
from ppshap.queries.question import Question

_PREDICTION = "\0 prediction"
_MAX_STACKED = 2**26  # numbers in the matrices of linear models that are solved together


@dataclass(frozen=True, eq=False)
class Method:
    """How one model is explained, or a whole stack of linear ones.

    Attributes:
        source: A game, or a function from row positions to the answer in closed form.
        ancestors: Which players can affect the target, ``(players,)`` or ``(models, players)``.
        obstacle: Why the model runs one draw at a time, if it does.
        variants: The game at each posterior draw, if there are any.
        graphs: Each model's parents, if they are known.
    """

    name: str
    source: Game | Callable[[Tensor], Estimate]
    ancestors: Tensor
    output_shape: tuple[int, ...] = ()
    obstacle: Obstacle | None = None
    variants: Sequence[Game] = ()
    graphs: Sequence[Mapping[str, Collection[str]] | None] = (None,)


def needs_running(model: Any, has_draws: bool) -> bool:
    """Say whether ``model`` is sure to be treated as a general Pyro program."""
    if isinstance(model, Background):
        return False
    # A subclass may run differently from what its coefficients say.
    return has_draws or not (type(model) is LinearSEM or isinstance(model, ChainModel))


def columns_of(model: Any) -> Mapping[str, Column]:
    """Return the columns that a model was fitted on, if it was."""
    model = model.program.model if isinstance(model, Simulator) else model
    return model.columns if isinstance(model, StructuralModel | ChainModel) else {}


def choose(model: Any, question: Question) -> Method:
    if isinstance(model, Background):
        method = _for_background(model, question)
    elif isinstance(model, Simulator):
        method = _for_program(model, question)
    elif isinstance(model, ChainModel):
        method = replace(_for_chain(model, question), graphs=[parents_in(model.graph)])
    else:
        method = replace(_for_linear(model, question), graphs=[model.parents])
    if isinstance(question.target, Predictor):
        return replace(method, output_shape=question.target.output_shape)
    return method


def stacked(models: Sequence[Any], question: Question) -> Method | None:
    """Return one closed form for all of ``models``, if they are linear on the same nodes."""
    first, players = models[0], question.players
    if not all(
        type(m) is LinearSEM and m.mechanisms.keys() == first.mechanisms.keys() for m in models
    ):
        return None
    plain = (
        len(players) == len(players.features) and choices.describe(question.orderings) == "uniform"
    )
    small = len(models) * len(first.mechanisms) ** 2 <= _MAX_STACKED
    solvable = question.payoff != "observational" and _is_affine(question)
    if len(models) == 1 or not (plain and small and solvable):
        return None
    _check_nodes(first, question)
    method = _closed_form(_systems(models, question), question)
    return replace(method, graphs=[model.parents for model in models])


def _method(kind: str, payoff: Payoff, orderings: Orderings, ancestors: Tensor) -> Method:
    game = Game(payoff, orderings)
    if not isinstance(payoff, Exact):
        return Method(kind, game, ancestors)
    if game.table is None:
        return Method(f"sampled orderings of {kind} payoffs", game, ancestors)
    return Method(f"exact {kind}", game, ancestors)


def _for_program(simulator: Simulator, question: Question) -> Method:
    target, observational = question.target, question.payoff == "observational"
    simulator.hold(question.numbers(columns_of(simulator)), question.table.index)
    if isinstance(target, Predictor):
        target = target.on_sites(simulator).on_columns(columns_of(simulator))
    needs_graph = observational or choices.uses_graph(question.orderings)
    recipe = getattr(simulator.program.model, "recipe", None)
    drawn = recipe.drawn if isinstance(recipe, Recipe) else None
    graph = drawn or (simulator.graph if needs_graph else None)
    orderings, players = question.game_plan(graph)

    payoff: Payoff | None = None
    if not observational:
        trace, obstacle = simulator.trace(target.read, target.sites)
        circuit, marginal = trace.circuit(target.slots(trace)), question.payoff == "marginal"
        if obstacle:
            kind, payoff = "sampling", Looped(simulator, target, players, circuit, marginal)
        else:
            circuit, graph = circuit.marginal() if marginal else circuit, drawn or trace.graph
            kind = "batched sampling"
            payoff = Replayed(simulator, target, players, circuit, question.device)
    elif payoff := DiscreteNetwork.of(simulator, target, players):
        kind, obstacle = "discrete", None
    else:
        kind = "sequential Monte Carlo"
        payoff = Conditioned(simulator, target, players, question.tolerance)
        obstacle = payoff.obstacle
        if not payoff.bounded:
            refuse_if_heavy(*payoff.natural_draws)

    kind += " one draw at a time" if obstacle else ""
    method = _method(kind, payoff, orderings, question.ancestors(graph))
    if isinstance(payoff, Simulated):
        draws = range(simulator.draw_count)
        method = replace(method, variants=[Game(payoff.given(d), orderings) for d in draws])
    if isinstance(target, Outcome):
        statement, natural = simulator.statements[target.name], simulator.naturals[target.name]
        method = replace(method, output_shape=target.pick(statement, natural, None).shape)
    units = parents_in(graph.subgraph(graph.nodes - simulator.draws.keys())) if graph else None
    return replace(method, obstacle=obstacle, graphs=[units])


def _as_program(model: Any, question: Question) -> Method:
    roles = dict.fromkeys([*question.players.features, *question.target.sites], "feature")
    return _for_program(Simulator(model, roles, {}), question)


def _check_nodes(model: LinearSEM | ChainModel, question: Question) -> Mapping[str, Tensor]:
    """Raise unless the model has the target and the features; return the latter's values."""
    nodes = model.mechanisms
    if question.site:
        check_known(question.site, nodes, "target", "a node of the model")
    question.players.check_in(nodes, "a node of the model")
    columns = question.numbers(model.columns)
    for name, column in columns.items():
        if column.dim() > 1:
            raise ValueError(f"{name!r} needs one number per row, not shape {column.shape[1:]}.")
    return columns


def _is_affine(question: Question) -> bool:
    return isinstance(question.target, Outcome) or question.target.equation is not None


def _with_target(model: LinearSEM, question: Question) -> tuple[LinearSEM, str]:
    """Return the model and the node to explain. An affine predictor is one more node."""
    if isinstance(question.target, Outcome):
        return model, question.target.name
    assert question.target.equation
    mechanisms = {**model.mechanisms, _PREDICTION: question.target.equation}
    return LinearSEM.of(mechanisms, {}), _PREDICTION


def _systems(models: Sequence[LinearSEM], question: Question) -> LinearSystems:
    extended, targets = zip(*(_with_target(model, question) for model in models), strict=True)
    return LinearSystems(
        extended, targets[0], question.players, question.numbers(models[0].columns)
    )


def _closed_form(systems: LinearSystems, question: Question) -> Method:
    source = partial(linear_estimate, systems, question.payoff == "marginal")
    return Method("exact linear", source, systems.ancestors)


def _for_linear(model: LinearSEM, question: Question) -> Method:
    target, columns = question.target, _check_nodes(model, question)
    observational = question.payoff == "observational"
    if not (model.is_gaussian if observational else _is_affine(question)):
        return _as_program(model, question)
    orderings, players = question.game_plan(model.drawn)
    ancestors = question.ancestors(model.drawn)
    if isinstance(target, Predictor) and not _is_affine(question):
        prediction = GaussianPrediction(model, target, players, columns, question.table.index)
        return _method("Gaussian sampling", prediction, orderings, ancestors)
    if observational:
        outcome = GaussianOutcome(*_with_target(model, question), players, columns)
        return _method("Gaussian", outcome, orderings, ancestors)
    system = _systems([model], question)
    # A group's value is the sum of its members', unless one path meets it twice.
    groups = [set(names) for names in players.members if len(names) > 1]
    adds_up = not any(nx.ancestors(model.graph, name) & group for group in groups for name in group)
    if question.payoff == "marginal" or (orderings.uniform and adds_up):
        return _closed_form(system, question)
    return _method("linear", LinearEffects(system), orderings, ancestors)


def _for_chain(model: ChainModel, question: Question) -> Method:
    target, columns, linear = question.target, _check_nodes(model, question), model.as_linear()
    if question.payoff != "interventional":
        if not linear and question.payoff == "observational":
            raise ValueError(
                'The observational payoff of a chain graph needs mechanisms="linear" and '
                "continuous columns. It does not depend on the causal story, so fit any DAG that "
                "has the same edges instead."
            )
        return _for_linear(linear, question) if linear else _as_program(model, question)
    orderings, players = question.game_plan(model.graph)
    shape: tuple[int, ...] = ()
    if isinstance(target, Outcome):
        shape = model.columns[target.name].output_shape
    elif linear and target.equation:
        model, target = model.with_sink(_PREDICTION, target.equation), Outcome(_PREDICTION)
    else:
        target = target.on_columns(model.columns)
    kind = LinearChainPayoff if linear and isinstance(target, Outcome) else ChainPayoff
    payoff = kind(model, target, players, columns, question.table.index)
    name = "chain graph" if kind is LinearChainPayoff else "chain graph sampling"
    ancestors = payoff.relevant if question.site else question.ancestors(None)
    return replace(_method(name, payoff, orderings, ancestors), output_shape=shape)


def _for_background(model: Background, question: Question) -> Method:
    if not isinstance(question.target, Predictor) or question.payoff != "marginal":
        raise ValueError(
            'A Background has no causal model, so it needs payoff="marginal" and a function as '
            "the target."
        )
    orderings, players = question.game_plan(None)
    payoff = BackgroundPrediction(question.target, players, model.beside(question.table))
    return _method("background", payoff, orderings, question.ancestors(None))
