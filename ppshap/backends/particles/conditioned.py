"""The observational payoff of any program, by sequential Monte Carlo over its noise."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import networkx as nx
import torch
from torch import Tensor

from ppshap.backends.backend import Evaluation, Problem
from ppshap.backends.particles.runners import Cases, ParticleLoop, ParticleReplay
from ppshap.backends.simulated import Simulated
from ppshap.distributions import families
from ppshap.distributions.densities import mixed_measures
from ppshap.errors import listing
from ppshap.games.players import Players
from ppshap.games.tails import refuse_if_heavy
from ppshap.graphs.acyclic import with_ancestors
from ppshap.graphs.separation import Separation
from ppshap.noise import REPLICATES, Noise, seeded_generator
from ppshap.programs.handlers import Statement
from ppshap.programs.simulator import Simulator
from ppshap.programs.trace import read_density
from ppshap.programs.tracing import checked_trace
from ppshap.proposal import Proposal, Tilted
from ppshap.rare.effects import effects_of, proposal_from
from ppshap.rare.suspects import find_suspects, follow_branches
from ppshap.smc import IMPOSSIBLE, Inferred, infer
from ppshap.targets.target import Target

MAX_DIMENSIONS = 300
_MEMORY = 2**21  # numbers in the particles of one batch
_FOR_MOMENTS = 512  # natural runs; they only set the scale that bias is judged on
_SINK = "\0 target"
# Particles that start this many times too wide find causes as rare as one in a billion.
_WIDENING = 2.5
# In standard deviations: where ordinary particles get scarce, and where uniform noise runs out.
_TAIL, _END = 2.8, 7.0


def evaluate(problem: Problem) -> Evaluation | None:
    if not problem.world.only_conditions:
        return None
    game = Conditioned(
        problem.simulator, problem.simulated_target, problem.players, problem.question.tolerance
    )
    if not game.bounded:
        refuse_if_heavy(*game.natural_draws)
    return game.evaluation("sequential Monte Carlo", problem.graph, game.obstacle)


@dataclass(frozen=True)
class _Effort:
    """How many particles to use, and how wide to start in each dimension."""

    particles: int
    widths: Tensor


class Conditioned(Simulated):
    """Each draw is one whole run of inference."""

    batch = batch_draws = REPLICATES

    def __init__(
        self, simulator: Simulator, target: Target, players: Players, tolerance: float
    ) -> None:
        super().__init__(simulator, target, players)
        for name in players.features:
            d = families.unwrap(simulator.statements[name].density)
            parts = [getattr(d, part, d) for part in ("component0", "component1")]  # MaskedMixture
            if len(set(map(families.has_mass, parts))) > 1:
                raise mixed_measures(name)
        trace, self.obstacle = checked_trace(simulator, self._read, simulator.explained)
        graph = trace.graph
        measured = graph if self.obstacle else with_ancestors(graph, players.features)
        simulator.check_drawn_as_scored(set(measured).difference(simulator.held))
        if target.site in measured:
            self.target = target.by_draws()
        kind = ParticleLoop if self.obstacle else ParticleReplay
        self._runner = kind(simulator, trace, self.target, players.features)
        self._separation = None if self.obstacle else self._with_sink(graph)
        self._tolerance, self._dimensions = tolerance, len(self._runner.sites)
        if self._dimensions > MAX_DIMENSIONS:
            raise ValueError(
                f"Conditioning this model means inferring {self._dimensions:,} random numbers, and "
                f'the limit is {MAX_DIMENSIONS}. Use payoff="interventional", or a smaller model.'
            )

        least = max(32, 0.5 / tolerance) if self.obstacle else max(128, 1.28 / tolerance)
        particles = 2 ** math.ceil(math.log2(min(max(least, 6 * self._dimensions), 4096)))
        self._max_particles = max(4 * particles, 2**9 if self.obstacle else 2**13)
        self.simulations = particles // 2
        self.max_samples = 2**10 if self.obstacle else 2**16
        # Visiting every coalition leaves no error from orderings, but takes 32 visits at least.
        self.max_coalitions = int(max(16, len(players) * 0.01 / tolerance**2))
        circuit = trace.circuit(self.target.slots(trace))
        tilts = (
            follow_branches(circuit, simulator)
            if self.obstacle
            else find_suspects(circuit, simulator, target.is_opaque)
        )
        tilts = [tilt for tilt in tilts if tilt.scores.keys() <= self._runner.columns.keys()]
        self._proposal = proposal_from(effects_of(tilts, self._natural_runs))
        self._widths = [self._scout(row, particles) for row in range(len(simulator.index))]
        self.tuning = torch.full((len(self._widths),), particles)  # what each row has needed

    def _read(
        self, statement: Statement, natural: Tensor, held: Tensor | None
    ) -> dict[str, Tensor]:
        read = self.target.read if held is None else read_density
        return read(statement, natural, held)

    def _with_sink(self, graph: nx.DiGraph) -> Separation:
        graph = graph.subgraph(with_ancestors(graph, self.simulator.explained)).copy()
        graph.add_edges_from((name, _SINK) for name in self.target.sites)
        return Separation(graph)

    @cached_property
    def natural_draws(self) -> tuple[Tensor, Tensor | None]:
        """Many draws of the target, ``(draws, outputs)``, and any `Tilted.true_tails`."""
        count = 2**10 if self.obstacle else 2**17
        parts = list(self._natural_runs(self._proposal, count))
        plain = [tilted.true_tails for _, tilted in parts if tilted]
        return torch.cat([draws for draws, _ in parts], 2)[0, 0], torch.cat(
            plain
        ) if plain else None

    def _natural_runs(
        self, proposal: Proposal | None, count: int
    ) -> Iterator[tuple[Tensor, Tilted | None]]:
        generator, parts = seeded_generator(), max(1, count * self._dimensions // _MEMORY)
        nobody = torch.zeros(1, len(self.players.features), dtype=torch.bool)
        for part in range(parts):
            z = torch.randn(1, count // parts, self._dimensions, generator=generator).double()
            z, tilted = _tilt(proposal, self._runner, z, generator) if proposal else (z, None)
            posterior_draw = torch.tensor([part % (self.simulator.draw_count or 1)])
            cases = Cases(0, nobody, nobody, posterior_draw)
            self._validate(*self._runner.checks(z, cases), None)
            draws = self._checked(self._runner.outcome(z, cases), None)
            yield draws.expand(1, *z.shape[:2], -1), tilted

    def probe(self) -> list[Tensor]:
        z = torch.randn(1, 4, self._dimensions, generator=seeded_generator()).double()
        everyone = torch.ones(1, len(self.players.features), dtype=torch.bool)
        cases = Cases(0, everyone, everyone, torch.tensor([0]))
        densities = [log_p.exp() for log_p in self._runner.log_densities(z, cases)]
        return [self._runner.outcome(z, cases._replace(held=~everyone)), *densities]

    @cached_property
    def _natural_moments(self) -> tuple[Tensor, Tensor]:
        parts = [draws for draws, _ in self._natural_runs(None, _FOR_MOMENTS)]
        return torch.std_mean(torch.cat(parts, 2)[0, 0], 0)

    def worth(self, coalitions: Tensor, rows: Tensor, noise: Noise) -> Tensor:
        held = (coalitions.T[..., None] & torch.from_numpy(self.players.membership)).any(1)
        scored, free = self._requisite(held)
        posterior_draws = self._posterior_draws(noise).expand(noise.draws)
        means = []
        for row in rows.tolist():
            generator = noise.generator((row, held.numpy().tobytes()))
            means.append(self._means(Cases(row, held, scored, posterior_draws), free, generator))
        return self._checked(torch.stack(means), rows)

    def _requisite(self, held: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features whose likelihood bears on the target, and the noise that does."""
        if not self._separation:
            return held, torch.ones(len(held), self._dimensions, dtype=torch.bool)
        features, sites = self.players.features, self._runner.sites
        scored, free = self._separation.requisite(_SINK, features, held.numpy(), sites)
        return torch.from_numpy(scored), torch.from_numpy(free)

    def _scout(self, row: int, particles: int) -> Tensor:
        """Refuse an impossible row, and return how wide its rare causes need each dimension."""
        alone = torch.eye(len(self.players.features), dtype=torch.bool)
        held = torch.cat([alone.any(0, keepdim=True), alone, ~alone])
        scored, free = self._requisite(held)
        scored[0], free[0] = True, True  # an impossible value need not bear on the target
        draws = torch.arange(len(held)) % (self.simulator.draw_count or 1)
        cases, widths = Cases(row, held, scored, draws), torch.full(free[0].shape, _WIDENING)
        result = self._infer(cases, free, _Effort(particles, widths), seeded_generator())
        if not result.possible[0]:
            effort, first = _Effort(self._max_particles, widths), torch.tensor([0])
            if not self._infer(
                cases.select(first), free[first], effort, seeded_generator()
            ).possible:
                raise ValueError(
                    f"Row {self._label(row)} is impossible: no run of the model gives these "
                    f"values. {self._hint()}"
                )
        in_tail = (self._split(result.means)[1] * free).amax(0) > 0.015  # 3 times the prior's
        return torch.where(in_tail, widths, 1.0)

    def _means(self, cases: Cases, free: Tensor, generator: torch.Generator) -> Tensor:
        """Infer with more and more particles, until the result can be trusted."""
        natural_std, natural_mean = self._natural_moments
        while True:
            effort = _Effort(int(self.tuning[cases.row]), self._widths[cases.row])
            result = self._infer(cases, free, effort, generator)
            means, _, beyond = self._split(result.means)
            if len(lost := ((beyond > 0.01) & self._runner.through_uniforms).any(0).nonzero()):
                site = self._runner.sites[lost[0]]
                raise self._distrust(cases, f"it puts {site!r} further into its tail than 1e-12")
            scale = torch.maximum(natural_std, (means - natural_mean).abs().mean(0))
            bias = self._split(result.bias)[0].mean(0).abs()
            if result.discord.mean() <= 1 and (bias <= 0.3 * self._tolerance * scale).all():
                return means
            if effort.particles >= self._max_particles:
                raise self._distrust(
                    cases,
                    f"independent runs of {effort.particles:,} particles still disagree, so the "
                    "row is very unlikely or its posterior has many narrow modes",
                )
            self.tuning[cases.row] *= 4

    def _infer(
        self, cases: Cases, free: Tensor, effort: _Effort, generator: torch.Generator
    ) -> Inferred:
        size = max(1, _MEMORY // (2 * effort.particles * (4 + self._dimensions)))
        widths = torch.where(free, effort.widths, 1.0).double()
        parts = [
            infer(
                _Problems(
                    self._runner,
                    cases.select(part),
                    free[part],
                    widths[part],
                    self._proposal,
                    generator,
                ),
                effort.particles,
                generator,
            )
            for part in torch.arange(len(free)).split(size)
        ]
        return Inferred(*(torch.cat(field) for field in zip(*parts, strict=True)))

    def _split(self, outcomes: Tensor) -> tuple[Tensor, ...]:
        """Return the target's part of `_Problems.outcome`, and the shares past the two depths."""
        depths = [self._dimensions] * 2
        return outcomes.split([outcomes.shape[1] - sum(depths), *depths], 1)

    def _distrust(self, cases: Cases, reason: str) -> ValueError:
        label = self._label(cases.row)
        return ValueError(f"Inference cannot be trusted in row {label}: {reason}. {self._hint()}")

    def _hint(self) -> str:
        statements = self.simulator.statements
        if fixed := [name for name in self.players.features if statements[name].is_point]:
            return (
                f"{listing(fixed)} is deterministic, and conditioning on a continuous "
                "deterministic site has no density. Give it some noise, or leave it out."
            )
        return 'payoff="interventional" needs no inference.'

    def _label(self, row: int) -> str:
        return listing(self.simulator.index[[row]])


@dataclass(frozen=True)
class _Problems:
    """Cases whose noise is ``widths`` times the particles, with the likelihood making up for it."""

    runner: ParticleLoop | ParticleReplay
    cases: Cases
    free: Tensor
    widths: Tensor
    proposal: Proposal | None
    generator: torch.Generator

    def log_likelihood(self, z: Tensor, which: Tensor) -> Tensor:
        cases = self.cases.select(which)
        widths = self.widths[which]
        total = z.new_zeros(z.shape[:2])
        if (widths > 1).any():
            total -= (z.square() @ (widths.square() - 1)[..., None])[..., 0] / 2
            z = z * widths[:, None]
        return total + self._log_density(z, cases)

    def _log_density(self, z: Tensor, cases: Cases) -> Tensor:
        total, densities = z.new_zeros(z.shape[:2]), self.runner.log_densities(z, cases)
        for name, scored, log_p in zip(
            self.runner.features, cases.scored.T, densities, strict=True
        ):
            if scored.any():
                # NaN comes of parameters that this particle cannot have.
                log_p = log_p.nan_to_num(IMPOSSIBLE, math.inf, IMPOSSIBLE).clamp(min=IMPOSSIBLE)
                if log_p.amax() == math.inf:
                    raise ValueError(f"The density of {name!r} is infinite at the row's value.")
                total.addcmul_(log_p, scored[:, None].double())
        return total

    def outcome(self, z: Tensor, which: Tensor) -> Tensor:
        z, cases = z * self.widths[which, None], self.cases.select(which)
        target = self.runner.outcome(z, cases).expand(*z.shape[:2], -1)
        if self.proposal:
            target = self._with_rare_events(self.proposal, z, cases, target)
        return torch.cat([target, z.abs() > _TAIL, z.abs() > _END], -1)

    def _with_rare_events(
        self, proposal: Proposal, z: Tensor, cases: Cases, target: Tensor
    ) -> Tensor:
        """Leave the part of the mean that lies in rare events to copies that are sent there."""
        moved, tilted = _tilt(proposal, self.runner, z, self.generator)
        weights, plain = tilted.weights.view(z.shape[:2]), proposal.shares[-1]
        ordinary = plain * proposal.weights(z[..., _dimensions_of(proposal, self.runner)])
        ratios = (self._log_density(moved, cases) - self._log_density(z, cases)).exp()
        rare = (weights * (1 - plain * weights) * ratios)[..., None]
        centre = target.median(1, keepdim=True).values
        copies = torch.where(rare > 0, self.runner.outcome(moved, cases) - centre, 0.0)
        return centre + ordinary[..., None] * (target - centre) + rare * copies


def _dimensions_of(proposal: Proposal, runner: ParticleLoop | ParticleReplay) -> list[int]:
    starts = {name: runner.columns[name].start for name in proposal.columns}
    return [starts[k] + i for k, at in proposal.columns.items() for i in range(at.stop - at.start)]


def _tilt(
    proposal: Proposal, runner: ParticleLoop | ParticleReplay, z: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tilted]:
    """Return particles in which the proposal's dimensions are drawn afresh, from it."""
    moved, dimensions = z.clone(), _dimensions_of(proposal, runner)
    choice = torch.rand(z.shape[0] * z.shape[1], generator=generator, dtype=z.dtype)
    fresh = torch.randn(len(choice), len(dimensions), generator=generator, dtype=z.dtype)
    tilted = proposal.tilt(choice, fresh)
    moved[..., dimensions] = tilted.scores.view(*z.shape[:2], -1)
    return moved, tilted
