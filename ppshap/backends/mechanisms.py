"""A posterior's draw of a fitted model, with features held, by calling its mechanisms on batches.

Such a model gets too few draws to repay recording it. Its code is ppshap's own, which takes batches
and has no chance or memory to look for.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import networkx as nx
import pyro
import torch
from torch import Tensor

from ppshap.backends.backend import Evaluation, Problem
from ppshap.distributions.quantiles import normal_quantile
from ppshap.games.game import Flippable, Flips
from ppshap.graphs.acyclic import with_ancestors
from ppshap.models.distributions import from_score
from ppshap.models.structural import StructuralModel
from ppshap.noise import REPLICATES, Noise
from ppshap.programs.handlers import Statement
from ppshap.tapes.devices import CPU
from ppshap.tapes.precision import working_precision

_AT_ONCE = 2**15  # rows times draws times flips, so that a network's units stay in the cache


def evaluate(problem: Problem) -> Evaluation | None:
    model, world = problem.model.structure, problem.world
    if not (problem.is_drawn and isinstance(model, StructuralModel) and not model.latent_fit):
        return None
    if world.conditioned or world.fixed or not world.shares_noise or problem.question.device != CPU:
        return None
    game = MechanismCalls(model, problem)
    return Evaluation("batched sampling", game, game.target, problem.graph)


class _Flipped(NamedTuple):
    """A value, ``(1 + players, rows, draws, ...)``: as it is, then with each player flipped."""

    values: Tensor
    players: list[int]

    def under(self, players: Sequence[int]) -> Tensor:
        if not self.players or self.players == players:
            return self.values
        place = {player: i for i, player in enumerate(self.players, 1)}
        return self.values[[0, *(place.get(player, 0) for player in players)]]


class MechanismCalls(Flippable):
    """Each mechanism is called once, on all the flips that can reach it."""

    def __init__(self, model: StructuralModel, problem: Problem) -> None:
        self._rows, self._index = problem.rows, problem.question.table.index
        self.target = problem.question.target.on_model(problem.model, simulated=False)
        self._owner, self._natural = problem.players.owner, problem.world.natural
        causes = set(with_ancestors(model.graph, self.target.sites))
        self._mechanisms = {node: model.mechanisms[node] for node in model.nodes if node in causes}
        if self._natural:  # these pass on nothing that a player has changed
            cut = nx.restricted_view(model.graph, [], model.graph.in_edges(self._natural))
            causes = set(with_ancestors(cut, self.target.sites))
        self.relevant = torch.from_numpy(problem.players.holding(causes))
        self.batch = self.batch_draws = max(REPLICATES, _AT_ONCE // (1 + len(self.relevant)))

    @property
    def noise_sizes(self) -> dict[Hashable, int]:
        return {(node, 0): 1 for node in reversed(self._mechanisms)}

    def worth(
        self, coalitions: Tensor, rows: Tensor, noise: Noise, dtype: torch.dtype = torch.float64
    ) -> Tensor:
        return next(
            self.flipped(Flips(coalitions, [], torch.ones(noise.draws)), rows, noise, dtype)
        )

    def flipped(
        self, flips: Flips, rows: Tensor, noise: Noise, dtype: torch.dtype
    ) -> Iterator[Tensor]:
        coalitions, players, _ = flips
        with working_precision(), pyro.validation_enabled(False):
            natural = self._run(coalitions & False, [], rows, noise, {}) if self._natural else {}
            found = self._run(coalitions, players, rows, noise, natural)
        inputs = [found[site].under(players) for site in self.target.sites]
        shape = 1 + len(players), *(max(x.shape[axis] for x in inputs) for axis in (1, 2))
        draws = self.target([x.expand(*shape, *x.shape[3:]).flatten(0, 1) for x in inputs])
        draws = draws.unflatten(0, shape[:2]).transpose(0, 1)
        return iter(self.target.checked(draws, self._index, rows).unbind(1))

    def float32_suffices(self, coalitions: Tensor, rows: Tensor, noise: Noise) -> Tensor:
        return torch.zeros(len(rows), dtype=torch.bool)

    def _run(
        self,
        coalitions: Tensor,
        flipped: list[int],
        rows: Tensor,
        noise: Noise,
        natural: dict[str, _Flipped],
    ) -> dict[str, _Flipped]:
        found: dict[str, _Flipped] = {}
        members = coalitions.sum(1).tolist()
        for node in self._mechanisms:
            player = self._owner.get(node)
            if player is None or not (members[player] or player in flipped):
                found[node] = self._absent(node, found, flipped, noise, natural)
                continue
            given = self._rows[node][None, rows, None].double()
            if members[player] == coalitions.shape[1] and player not in flipped:
                found[node] = _Flipped(given, [])
                continue
            absent = self._absent(node, found, flipped, noise, natural)
            players = [p for p in flipped if p == player or p in absent.players]
            held = coalitions[player] != torch.tensor([-1, *players]).eq(player)[:, None, None]
            found[node] = _Flipped(torch.where(held, given, absent.under(players)), players)
        return found

    def _absent(
        self,
        node: str,
        found: dict[str, _Flipped],
        flipped: list[int],
        noise: Noise,
        natural: dict[str, _Flipped],
    ) -> _Flipped:
        """Return the node where it is not held, or what the target reads of it."""
        if node in natural and node in self._natural:
            return natural[node]
        mechanism = self._mechanisms[node]
        reaching = {player for parent in mechanism.parents for player in found[parent].players}
        players = [player for player in flipped if player in reaching]
        d = mechanism.distribution({p: found[p].under(players) for p in mechanism.parents})
        value = from_score(d, normal_quantile(noise.uniform((node, 0), 1).T[None])).double()
        if node == self.target.site:
            statement = Statement(node, d, d, None, False, False, None, 1.0, {})
            value = self.target.pick(statement, value, None)
            missing = 3 + len(self.target.output_shape) - value.dim()
            value = value[(None,) * missing]  # the mean of a root
        return _Flipped(value, players)
