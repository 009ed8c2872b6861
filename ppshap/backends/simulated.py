"""What the games that run a Pyro program share."""

import copy
from collections.abc import Callable, Hashable, Mapping

import networkx as nx
import torch
from torch import Tensor

from ppshap.backends.backend import Evaluation
from ppshap.errors import listing
from ppshap.games.game import Pointwise
from ppshap.games.players import Players
from ppshap.noise import Noise
from ppshap.obstacles import Obstacle
from ppshap.programs.circuit import Check
from ppshap.programs.handlers import Statement
from ppshap.programs.program import Visitor
from ppshap.programs.simulator import Simulator
from ppshap.tapes.tape import Values
from ppshap.targets.target import Target, occasion


class Simulated(Pointwise):
    """A game of a program, averaged over its posterior draws if it has any."""

    def __init__(self, simulator: Simulator, target: Target, players: Players) -> None:
        self.simulator, self.target, self.players = simulator, target, players
        self.relevant = torch.tensor([bool(names) for names in players.members])
        self._posterior_draw: int | None = None
        self.bounded = target.is_bounded

    def evaluation(
        self, method: str, graph: nx.DiGraph | None, obstacle: Obstacle | None
    ) -> Evaluation:
        variants = [copy.copy(self) for _ in range(self.simulator.draw_count)]
        for draw, variant in enumerate(variants):
            variant._posterior_draw = draw
        method += " one draw at a time" if obstacle else ""
        return Evaluation(method, self, self.target, graph, None, obstacle, variants)

    @property
    def noise_sizes(self) -> dict[Hashable, int]:
        return {"posterior draw": 1} if self.simulator.draws else {}

    def _posterior_draws(self, noise: Noise) -> Tensor:
        if self._posterior_draw is not None or not self.simulator.draws:
            return torch.tensor([self._posterior_draw or 0])
        return (noise.uniform("posterior draw", 1)[:, 0] * self.simulator.draw_count).long()

    def _checked(self, draws: Tensor, rows: Tensor | None) -> Tensor:
        return self.target.checked(draws, self.simulator.index, rows)

    def _validate(self, checks: list[Check], values: Values, rows: Tensor | None) -> None:
        for check in checks:
            if not values[check.slot].all():
                raise ValueError(
                    f"The distribution of {check.site!r} gets a parameter that is NaN or out of "
                    f"range {occasion(values[check.slot], self.simulator.index, rows)}. "
                    f"See {check.line}."
                )


def picked(
    target: Target, run: Callable[[Visitor], None], held: Mapping[str, Tensor]
) -> list[Tensor]:
    """Return the values that ``target`` is computed from, in one plain run."""
    found: dict[str, Tensor] = {}

    def visit(statement: Statement, natural: Tensor) -> None:
        if (name := statement.name) in target.sites:
            found[name] = target.pick(statement, natural, held.get(name)).detach().clone()

    run(visit)
    if missing := [name for name in target.sites if name not in found]:
        raise ValueError(f"Some runs of the model never reach the site {listing(missing)}.")
    return [found[name] for name in target.sites]


def stack_runs(runs: list[list[Tensor]], shape: tuple[int, int]) -> list[Tensor]:
    """Turn the results of plain runs into batches that lead with ``shape``."""
    if len({tuple(value.shape for value in run) for run in runs}) > 1:
        raise ValueError("The target changes its shape between runs.")
    return [torch.stack(values).double().unflatten(0, shape) for values in zip(*runs, strict=True)]
