"""A program under intervention, one draw at a time."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ppshap.backends.backend import Evaluation, Problem
from ppshap.backends.simulated import Simulated, picked, stack_runs
from ppshap.games.players import Players
from ppshap.noise import Noise
from ppshap.payoffs.payoff import World
from ppshap.programs.circuit import Circuit
from ppshap.programs.handlers import Statement
from ppshap.programs.program import Visitor
from ppshap.programs.simulator import Simulator
from ppshap.proposal import Tilt
from ppshap.rare.suspects import follow_branches
from ppshap.targets.target import Target


def evaluate(problem: Problem) -> Evaluation | None:
    if problem.world.conditioned:
        return None
    trace, obstacle = problem.trace
    game = Looped(
        problem.simulator,
        problem.simulated_target,
        problem.players,
        trace.circuit([]),
        problem.world,
    )
    return game.evaluation("sampling", problem.graph, obstacle)


class _Apart(NamedTuple):
    """Other noise, for a natural run that shares none with the rest."""

    noise: Noise

    def uniform(self, name: Hashable, size: int) -> Tensor:
        return self.noise.uniform(("natural run", name), size)


class Looped(Simulated):
    """Runs the model itself for every draw, under ``poutine.do``.

    Args:
        circuit: One recorded run, which tells only what noise is likely to be needed.
    """

    batch = 64
    max_samples = 2**17

    def __init__(
        self,
        simulator: Simulator,
        target: Target,
        players: Players,
        circuit: Circuit,
        world: World,
    ) -> None:
        super().__init__(simulator, target, players)
        self._noise_sizes = circuit.noise_sizes(range(len(circuit.tape.steps)))
        self._circuit, self._world = circuit, world
        naturals = simulator.naturals
        self._fixed = {name: torch.full_like(naturals[name], x) for name, x in world.fixed.items()}
        self.tuning = torch.zeros(len(players), dtype=torch.bool)  # who came before the target

    @property
    def noise_sizes(self) -> dict[Hashable, int]:
        return super().noise_sizes | self._noise_sizes

    def suspects(self) -> list[Tilt]:
        return follow_branches(self._circuit, self.simulator)

    def expected_to_matter(self, tuning: Tensor) -> Tensor:
        return tuning

    def ends(self, rows: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        everyone, scratch = self.relevant[:, None].expand(-1, noise.draws), noise.scratch(self)
        if "empty" not in scratch:  # all rows share it
            scratch["empty"] = self._worth(everyone & False, None, noise)
        return scratch["empty"], self.worth(everyone, rows, noise)

    def worth(self, coalitions: Tensor, rows: Tensor, noise: Noise) -> Tensor:
        return self._worth(coalitions, rows, noise)

    def _worth(self, coalitions: Tensor, rows: Tensor | None, noise: Noise) -> Tensor:
        features = [self._features(coalition) for coalition in coalitions.T.tolist()]
        absent, positions = self._absent(noise), [0] if rows is None else rows.tolist()
        runs = [
            partial(self._run, noise, draw, absent[draw] | self.simulator.at(row, members), row, {})
            for row in positions
            for draw, members in enumerate(features)
        ]
        values = stack_runs(_shuffled(noise, runs), (len(positions), noise.draws))
        return self._checked(self.target(values), rows)

    def _absent(self, noise: Noise) -> list[dict[str, Tensor]]:
        """Return, for each draw, where absent features are held."""
        if "absent" not in (scratch := noise.scratch(self)):
            found: list[dict[str, Tensor]] = [{} for _ in range(noise.draws)]
            if self._world.natural:
                _shuffled(
                    noise,
                    [partial(self._run, noise, i, {}, 0, x, True) for i, x in enumerate(found)],
                )
            scratch["absent"] = [naturals | self._fixed for naturals in found]
        return scratch["absent"]

    def _run(
        self,
        noise: Noise,
        draw: int,
        held: dict[str, Tensor],
        row: int,
        naturals: dict[str, Tensor],
        is_natural_run: bool = False,
    ) -> list[Tensor]:
        """Return what the target is computed from, and put the features in ``naturals``."""
        awaited, owner, early = set(self.target.sites), self.players.owner, self.tuning.numpy()

        def run(pick: Visitor) -> None:
            def visit(statement: Statement, natural: Tensor) -> None:
                pick(statement, natural)
                if awaited and statement.name in owner:
                    early[owner[statement.name]] = True
                awaited.discard(statement.name)
                if is_natural_run and statement.name in self._world.natural:
                    naturals[statement.name] = natural.detach().clone()

            posterior_draws = self._posterior_draws(noise)
            posterior_draw = int(posterior_draws[draw % len(posterior_draws)])
            source = _Apart(noise) if is_natural_run and not self._world.shares_noise else noise
            self.simulator.run(source, draw, visit, held, row, posterior_draw)

        return picked(self.target, run, held)


def _shuffled(noise: Noise, runs: Sequence[Callable[[], list[Tensor]]]) -> list[list[Tensor]]:
    """Make the runs in a random order, or a model's own cycle could keep step with the draws."""
    order = torch.randperm(len(runs), generator=noise.generator("order of runs")).tolist()
    results = {i: runs[i]() for i in order}
    return [results[i] for i in range(len(runs))]
