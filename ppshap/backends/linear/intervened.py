"""Linear models under intervention, which needs only their means."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import networkx as nx
import torch
from torch import Tensor

from ppshap.backends.backend import Evaluation, Problem, draws_that_fit
from ppshap.backends.linear.closed_form import linear_estimate
from ppshap.backends.linear.systems import LinearSystems
from ppshap.games.game import Affine
from ppshap.indices.choices import describe

_MAX_STACKED = 2**26  # numbers in the matrices of models that are solved together


def evaluate(problem: Problem) -> Evaluation | None:
    if not (model := problem.model.linear) or not (systems := _systems([problem])):
        return None
    # A group's value is the sum of its members', unless one path meets it twice.
    groups = [set(names) for names in problem.question.players.members if len(names) > 1]
    adds_up = not any(nx.ancestors(model.graph, n) & group for group in groups for n in group)
    game = LinearEffects(systems, systems.is_additive or (problem.index.uniform and adds_up))
    return Evaluation("linear", game, problem.question.target, problem.graph)


def evaluate_together(problems: Sequence[Problem]) -> Evaluation | None:
    """Return one closed form for many models, if they are linear on the same nodes."""
    question, first = problems[0].question, problems[0].model.linear
    models = [None if problem.model.chain else problem.model.linear for problem in problems]
    if len(problems) == 1 or not first or len(models) * len(first.mechanisms) ** 2 > _MAX_STACKED:
        return None
    alike = all(model and model.mechanisms.keys() == first.mechanisms.keys() for model in models)
    ungrouped = len(question.players) == len(question.players.features)
    qualifies = alike and ungrouped and describe(question.orderings) == "uniform"
    if not qualifies or not (systems := _systems(problems)):
        return None
    game = LinearEffects(systems, is_solved=True)
    return Evaluation("linear", game, question.target, None, systems.ancestors)


def _systems(problems: Sequence[Problem]) -> LinearSystems | None:
    first = problems[0]
    if not first.model.linear or first.world.conditioned:
        return None
    rows, question = first.rows, first.question
    nodes = [p.model.linear and question.target.as_node(p.model.linear) for p in problems]
    if not nodes[0]:
        return None
    models = [node[0] for node in nodes if node]
    return LinearSystems(models, nodes[0][1], question.players, rows, first.world)


class LinearEffects(Affine):
    """The target's mean in the first of ``systems``, and the Shapley values of all of them.

    Args:
        is_solved: Whether those values are the ones asked for.
    """

    def __init__(self, systems: LinearSystems, is_solved: bool) -> None:
        self._systems, self.relevant = systems, systems.ancestors[0]
        self.batch_draws = draws_that_fit(systems.order.shape[1])
        if is_solved:
            self.closed_form = partial(linear_estimate, systems)
        else:
            super().__init__(systems.data[systems.order[0]].T - systems.means[0])
            self._parents = defaultdict[int, list[tuple[int, float]]](list)
            for node, parent in systems.weights[0].nonzero().tolist():
                self._parents[node].append((parent, float(systems.weights[0, node, parent])))

    def exactly(self, coalitions: Tensor, rows: Tensor) -> Tensor:
        owners = self._systems.owners[self._systems.order[0]]
        held = torch.cat([coalitions, torch.zeros_like(coalitions[:1])])[owners]
        reach = torch.zeros(held.shape, dtype=torch.float64)
        reach[-1] = 1
        free = (~held).double()
        for node, parents in reversed(self._parents.items()):
            passed = reach[node] * free[node]
            for parent, weight in parents:
                reach[parent].add_(passed, alpha=weight)
        return (self._systems.means[0, -1] + self.deviations[rows] @ (reach * held))[..., None]
