"""The interventional or marginal payoff of a program that cannot be batched."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

import torch
from torch import Tensor

from ppshap.noise import Noise
from ppshap.orderings.players import Players
from ppshap.payoffs.simulated import Simulated, picked, stack_runs
from ppshap.payoffs.targets import Target
from ppshap.programs.circuit import Circuit
from ppshap.programs.handlers import Statement
from ppshap.programs.program import Visitor
from ppshap.programs.simulator import Simulator
from ppshap.proposal import Tilt
from ppshap.rare.suspects import follow_branches


class Looped(Simulated):
    """Runs the model itself for every draw, under ``poutine.do``.

    Args:
        circuit: One recorded run, which tells only what noise is likely to be needed.
        marginal: Whether absent features are held too, at their values in a natural run.
    """

    batch = 64
    max_samples = 2**17

    def __init__(
        self,
        simulator: Simulator,
        target: Target,
        players: Players,
        circuit: Circuit,
        marginal: bool,
    ) -> None:
        super().__init__(simulator, target, players)
        self._noise_sizes = circuit.noise_sizes(range(len(circuit.tape.steps)))
        self._circuit, self._marginal = circuit, marginal
        self.lessons = torch.zeros(len(players), dtype=torch.bool)  # who came before the target

    @property
    def noise_sizes(self) -> dict[Hashable, int]:
        return super().noise_sizes | self._noise_sizes

    def suspects(self) -> list[Tilt]:
        return follow_branches(self._circuit, self.simulator)

    def expected_to_matter(self, lessons: Tensor) -> Tensor:
        return lessons

    def ends(self, rows: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        everyone = self.relevant[:, None].expand(-1, noise.draws)
        return self._natural(noise)[1], self.worth(everyone, rows, noise)

    def worth(self, coalitions: Tensor, rows: Tensor, noise: Noise) -> Tensor:
        features = [self._features(coalition) for coalition in coalitions.T.tolist()]
        absent = self._natural(noise)[0] if self._marginal else [{}] * noise.draws
        runs = _shuffled(
            noise,
            [
                partial(self._run, noise, draw, absent[draw] | self.simulator.at(row, own), row, {})
                for row in rows.tolist()
                for draw, own in enumerate(features)
            ],
        )
        return self._checked(self.target(stack_runs(runs, (len(rows), noise.draws))), rows)

    def _natural(self, noise: Noise) -> tuple[list[dict[str, Tensor]], Tensor]:
        """Return the features and the target of each natural run. All rows share them."""
        if not (scratch := noise.scratch(self)):
            features: list[dict[str, Tensor]] = [{} for _ in range(noise.draws)]
            calls = [partial(self._run, noise, i, {}, 0, own) for i, own in enumerate(features)]
            runs = _shuffled(noise, calls)
            empty = self._checked(self.target(stack_runs(runs, (1, noise.draws))), None)
            scratch.update(features=features, empty=empty)
        return scratch["features"], scratch["empty"]

    def _run(
        self,
        noise: Noise,
        draw: int,
        held: dict[str, Tensor],
        row: int,
        naturals: dict[str, Tensor],
    ) -> list[Tensor]:
        """Return what the target is computed from, and put the features in ``naturals``."""
        awaited, owner, early = set(self.target.sites), self.players.owner, self.lessons.numpy()

        def run(pick: Visitor) -> None:
            def visit(statement: Statement, natural: Tensor) -> None:
                pick(statement, natural)
                if awaited and statement.name in owner:
                    early[owner[statement.name]] = True
                awaited.discard(statement.name)
                if self._marginal and statement.name in self.simulator.held:
                    naturals[statement.name] = natural.detach().clone()

            posterior_draws = self._posterior_draws(noise)
            posterior_draw = int(posterior_draws[draw % len(posterior_draws)])
            self.simulator.run(noise, draw, visit, held, row, posterior_draw)

        return picked(self.target, run, held)


def _shuffled(noise: Noise, runs: Sequence[Callable[[], list[Tensor]]]) -> list[list[Tensor]]:
    """Make the runs in a random order, or a model's own cycle could keep step with the draws."""
    order = torch.randperm(len(runs), generator=noise.generator("order of runs")).tolist()
    results = {i: runs[i]() for i in order}
    return [results[i] for i in range(len(runs))]
