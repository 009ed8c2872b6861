"""A program under intervention, one draw at a time."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import chain, compress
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

type _Sites = dict[str, Tensor]


def evaluate(problem: Problem) -> Evaluation | None:
    if problem.world.conditioned:
        return None
    trace, obstacle = problem.trace
    simulator, target = problem.simulator, problem.simulated_target
    game = Looped(simulator, target, problem.players, trace.circuit([]), problem.world)
    return game.evaluation("sampling", problem.graph, obstacle)


class _IndependentNoise(NamedTuple):
    """For a natural run that shares no noise with the rest."""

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
        self, simulator: Simulator, target: Target, players: Players, circuit: Circuit, world: World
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
            scratch["empty"] = self.worth(everyone & False, None, noise)
        return scratch["empty"], self.worth(everyone, rows, noise)

    def worth(self, coalitions: Tensor, rows: Tensor | None, noise: Noise) -> Tensor:
        features = [[*chain(*compress(self.players.members, c))] for c in coalitions.T.tolist()]
        absent, positions = self._absent(noise), [0] if rows is None else rows.tolist()
        runs = [
            partial(self._run, noise, draw, absent[draw] | self.simulator.at(row, members), row)
            for row in positions
            for draw, members in enumerate(features)
        ]
        values = stack_runs(_shuffled(noise, runs), (len(positions), noise.draws))
        return self._checked(self.target(values), rows)

    def _absent(self, noise: Noise) -> list[_Sites]:
        """Return, for each draw, where absent features are held."""
        if "absent" not in (scratch := noise.scratch(self)):
            found: list[_Sites] = [{} for _ in range(noise.draws)]
            if self._world.natural:
                runs = [partial(self._run, noise, i, {}, 0, x) for i, x in enumerate(found)]
                _shuffled(noise, runs)
            scratch["absent"] = [naturals | self._fixed for naturals in found]
        return scratch["absent"]

    def _run(
        self, noise: Noise, draw: int, held: _Sites, row: int, naturals: _Sites | None = None
    ) -> list[Tensor]:
        """Return what the target is computed from. A natural run also fills in ``naturals``."""
        awaited, owner, early = set(self.target.sites), self.players.owner, self.tuning.numpy()

        def run(pick: Visitor) -> None:
            def visit(statement: Statement, natural: Tensor) -> None:
                pick(statement, natural)
                if awaited and statement.name in owner:
                    early[owner[statement.name]] = True
                awaited.discard(statement.name)
                if naturals is not None and statement.name in self._world.natural:
                    naturals[statement.name] = natural.detach().clone()

            posterior_draws = self._posterior_draws(noise)
            posterior_draw = int(posterior_draws[draw % len(posterior_draws)])
            is_shared = naturals is None or self._world.shares_noise
            source = noise if is_shared else _IndependentNoise(noise)
            self.simulator.run(source, draw, visit, held, row, posterior_draw)

        return picked(self.target, run, held)


def _shuffled(noise: Noise, runs: Sequence[Callable[[], list[Tensor]]]) -> list[list[Tensor]]:
    """Make the runs in a random order, or a model's own cycle could keep step with the draws."""
    order = torch.randperm(len(runs), generator=noise.generator("order of runs")).tolist()
    results = {i: runs[i]() for i in order}
    return [results[i] for i in range(len(runs))]
