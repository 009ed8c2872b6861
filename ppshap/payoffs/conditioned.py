"""The observational payoff of any program, by sequential Monte Carlo over its noise."""

import math
from dataclasses import dataclass, replace

import networkx as nx
import torch
from torch import Tensor

from ppshap.errors import listing
from ppshap.graphs.acyclic import with_ancestors
from ppshap.graphs.separation import Separation
from ppshap.inference.smc import IMPOSSIBLE, Inferred, infer
from ppshap.noise import REPLICATES, Noise, seeded_generator
from ppshap.orderings.players import Players
from ppshap.payoffs.particles import Cases, ParticleLoop, ParticleReplay
from ppshap.payoffs.simulated import Simulated
from ppshap.payoffs.targets import Outcome, Target
from ppshap.programs import families
from ppshap.programs.handlers import Statement
from ppshap.programs.simulator import Simulator

MAX_DIMENSIONS = 300
_MEMORY = 2**21  # numbers in the particles of one batch
_SINK = "\0 target"


class Conditioned(Simulated):
    """Each draw is one whole run of inference. Rows that prove hard get more particles."""

    batch = batch_draws = REPLICATES

    def __init__(
        self, simulator: Simulator, target: Target, players: Players, tolerance: float
    ) -> None:
        super().__init__(simulator, target, players)
        trace, self.obstacle = simulator.trace(self._read, simulator.explained)
        graph = trace.graph
        measured = graph if self.obstacle else with_ancestors(graph, players.features)
        if isinstance(target, Outcome) and target.name in measured:
            self.target = replace(target, reading="draw")
        kind = ParticleLoop if self.obstacle else ParticleReplay
        self._runner = kind(simulator, trace, self.target, players.features)
        self._separation = None if self.obstacle else self._with_sink(graph)
        self._membership = torch.from_numpy(players.membership)

        dimensions = len(self._runner.sites)
        if dimensions > MAX_DIMENSIONS:
            raise ValueError(
                f"Conditioning this model means inferring {dimensions:,} random numbers, and the "
                f'limit is {MAX_DIMENSIONS}. Use payoff="interventional", or a smaller model.'
            )
        least = max(32, 0.5 / tolerance) if self.obstacle else max(128, 1.28 / tolerance)
        particles = 2 ** math.ceil(math.log2(min(max(least, 6 * dimensions), 4096)))
        self._particles = [particles] * len(simulator.index)
        self._max_particles = max(4 * particles, 2**9 if self.obstacle else 2**15)
        self.simulations = particles // 2
        self.max_samples = 2**10 if self.obstacle else 2**16
        # Visiting every coalition leaves no error from orderings, but takes 32 visits at least.
        self.max_coalitions = int(max(16, len(players) * 0.01 / tolerance**2))
        for row in range(len(simulator.index)):
            self._refuse_if_impossible(row)

    def _read(
        self, statement: Statement, natural: Tensor, held: Tensor | None
    ) -> dict[str, Tensor]:
        if held is None:
            return self.target.read(statement, natural, held)
        return {"log density": families.log_density(statement.distribution, held, natural)}

    def _with_sink(self, graph: nx.DiGraph) -> Separation:
        graph = graph.subgraph(with_ancestors(graph, self.simulator.explained)).copy()
        graph.add_edges_from((name, _SINK) for name in self.target.sites)
        return Separation(graph)

    def natural_draws(self) -> Tensor:
        """Return many plain draws of the target, to judge its tails by; and validate the model."""
        count, generator = 2**12 if self.obstacle else 2**17, seeded_generator()
        nobody = torch.zeros(1, len(self.players.features), dtype=torch.bool)
        draws, dimensions = [], len(self._runner.sites)
        for part in range(max(1, count * dimensions // _MEMORY)):
            size = min(count, _MEMORY // max(1, dimensions))
            z = torch.randn(1, size, dimensions, generator=generator, dtype=torch.float64)
            cases = Cases(
                0, nobody, nobody, torch.tensor([part % (self.simulator.draw_count or 1)])
            )
            self._validate(*self._runner.checks(z, cases), None)
            draws.append(self._checked(self._runner.outcome(z, cases), None).expand(1, size, -1))
        return torch.cat(draws, 1)[0]

    def worth(self, coalitions: Tensor, rows: Tensor, noise: Noise) -> Tensor:
        held = (coalitions.T[..., None] & self._membership).any(1)
        scored, free = self._requisite(held)
        posterior_draws = self._posterior_draws(noise).expand(noise.draws)
        means = []
        for row in rows.tolist():
            generator = noise.generator((row, held.numpy().tobytes()))
            means.append(self._infer(Cases(row, held, scored, posterior_draws), free, generator))
        return self._checked(torch.stack(means), rows)

    def _requisite(self, held: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features whose likelihood bears on the target, and the noise that does."""
        sites = self._runner.sites
        if not self._separation:
            return held, torch.ones(len(held), len(sites), dtype=torch.bool)
        scored, free = self._separation.requisite(_SINK, self.players.features, held.numpy(), sites)
        return torch.from_numpy(scored), torch.from_numpy(free)

    def _infer(self, cases: Cases, free: Tensor, generator: torch.Generator) -> Tensor:
        row = cases.row
        while True:
            result = self._run(cases, free, self._particles[row], generator)
            self._refuse_if_out_of_reach(result, row)
            # The islands' evidence then has a log variance of a half, which the jackknife can mend.
            if result.discord.mean() <= 1:
                return result.means
            if self._particles[row] >= self._max_particles:
                worst = cases.scored[result.discord.argmax()].tolist()
                given = listing(n for n, on in zip(self.players.features, worst, strict=True) if on)
                raise ValueError(
                    f"Inference cannot be trusted in row {self._label(row)}: given {given}, "
                    f"independent runs of {self._max_particles:,} particles still disagree. The "
                    "row is very unlikely, or its posterior has many narrow modes. "
                    + self._no_density_hint()
                )
            self._particles[row] *= 4

    def _run(
        self, cases: Cases, free: Tensor, particles: int, generator: torch.Generator
    ) -> Inferred:
        size = max(1, _MEMORY // (2 * particles * (4 + free.shape[1])))
        parts = [
            infer(_Problems(self._runner, cases.select(part), free[part]), particles, generator)
            for part in torch.arange(len(free)).split(size)
        ]
        return Inferred(*(torch.cat(field) for field in zip(*parts, strict=True)))

    def _refuse_if_impossible(self, row: int) -> None:
        """Score every feature once, since coalitions score only those that bear on the target."""
        held = torch.ones(1, len(self.players.features), dtype=torch.bool)
        free = torch.ones(1, len(self._runner.sites), dtype=torch.bool)
        for particles in (self._particles[row], self._max_particles):
            cases = Cases(row, held, held, torch.zeros(1).long())
            if self._run(cases, free, particles, seeded_generator()).possible.all():
                return
        raise ValueError(
            f"Row {self._label(row)} is impossible: no run of the model can give these values. "
            + self._no_density_hint()
        )

    def _refuse_if_out_of_reach(self, result: Inferred, row: int) -> None:
        # Further out, uniform noise rounds to 1, so the tail beyond would be silently lost.
        beyond = ((result.reach > 7) & self._runner.through_uniforms).any(0).nonzero()
        if len(beyond):
            raise ValueError(
                f"Inference cannot be trusted in row {self._label(row)}: it puts "
                f"{self._runner.sites[beyond[0]]!r} further into its tail than 1 in 10^12."
            )

    def _no_density_hint(self) -> str:
        statements = self.simulator.statements
        if fixed := [name for name in self.players.features if statements[name].deterministic]:
            return (
                f"{listing(fixed)} is deterministic, and conditioning on a continuous "
                "deterministic site has no density. Give it some noise, or leave it out."
            )
        return 'payoff="interventional" needs no inference.'

    def _label(self, row: int) -> str:
        return listing(self.simulator.index[[row]])


@dataclass(frozen=True)
class _Problems:
    runner: ParticleLoop | ParticleReplay
    cases: Cases
    free: Tensor

    def log_likelihood(self, z: Tensor, which: Tensor) -> Tensor:
        cases, total = self.cases.select(which), z.new_zeros(z.shape[:2])
        for scored, log_p in zip(cases.scored.T, self.runner.log_densities(z, cases), strict=True):
            if scored.any():
                # NaN comes of parameters that this particle cannot have. Infinite density is a pole.
                log_p = log_p.nan_to_num(IMPOSSIBLE, 0.0, IMPOSSIBLE).clamp(min=IMPOSSIBLE)
                total.addcmul_(log_p, scored[:, None].double())
        return total

    def outcome(self, z: Tensor, which: Tensor) -> Tensor:
        return self.runner.outcome(z, self.cases.select(which)).expand(*z.shape[:2], -1)
