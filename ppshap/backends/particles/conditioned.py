"""The observational payoff of any program, by inferring its noise."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice

import networkx as nx
import torch
from torch import Tensor

from ppshap.backends.backend import Evaluation, Problem
from ppshap.backends.particles import weighing
from ppshap.backends.particles.problems import Problems, tilt
from ppshap.backends.particles.runners import Cases, ParticleLoop, ParticleReplay
from ppshap.backends.simulated import Simulated
from ppshap.distributions import families
from ppshap.distributions.densities import mixed_measures
from ppshap.errors import listing
from ppshap.games.game import arrived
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
from ppshap.smc import Inferred, infer
from ppshap.subsets import distinct
from ppshap.targets.target import Target

MAX_DIMENSIONS = 300
_MEMORY = 2**21  # numbers in the particles of one batch
_FOR_MOMENTS = 512  # natural runs; they only set the scale that bias is judged on
_SINK = "\0 target"
# Particles that start this many times too wide find causes as rare as one in a billion.
_WIDENING = 2.5
# In standard deviations: where ordinary particles get scarce, and where uniform noise runs out.
_TAIL, _END = 2.8, 7.0
# Shares of a posterior beyond _TAIL, where the prior has 0.005: in one run, and then in several.
_SUSPECTED, _CONFIRMED, _CONFIRMING_RUNS = 0.015, 0.01, 8
_MOST_GROWTH = 32  # of the particles that are weighed; beyond it, tempering is cheaper
_ROWS = 32  # that are inferred together


def evaluate(problem: Problem) -> Evaluation | None:
    if not problem.world.only_conditions:
        return None
    game = Conditioned(
        problem.simulator, problem.simulated_target, problem.players, problem.question.tolerance
    )
    if not game.bounded:
        refuse_if_heavy(*game.natural_draws)
    return game.evaluation("sequential Monte Carlo", problem.graph, game.obstacle)


class Conditioned(Simulated):
    """Each draw is one whole run of inference."""

    batch_draws = REPLICATES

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
        self.simulations = particles // 2 if self.obstacle else particles
        self.batch = REPLICATES * (1 if self.obstacle else _ROWS)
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
        self._particles = weighing.Particles(self._dimensions)
        rows = torch.arange(len(simulator.index))
        self._widths = torch.cat([self._scout(some, particles) for some in rows.split(_ROWS)])
        self.tuning = torch.full(rows.shape, particles)  # what each row has needed
        self.least_spread = self._natural_moments[2]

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
            z, tilted = tilt(proposal, self._runner, z, generator) if proposal else (z, None)
            posterior_draw = torch.tensor([part % (self.simulator.draw_count or 1)])
            cases = Cases(torch.tensor([0]), nobody, nobody, posterior_draw)
            self._validate(*self._runner.checks(z, cases), None)
            draws = self._checked(self._runner.outcome(z, cases), None)
            yield draws.expand(1, *z.shape[:2], -1), tilted

    def probe(self) -> list[Tensor]:
        z = torch.randn(1, 4, self._dimensions, generator=seeded_generator()).double()
        everyone = torch.ones(1, len(self.players.features), dtype=torch.bool)
        cases = Cases(torch.tensor([0]), everyone, everyone, torch.tensor([0]))
        densities = [log_p.exp() for log_p in self._runner.log_densities(z, cases)]
        return [self._runner.outcome(z, cases._replace(held=~everyone)), *densities]

    @cached_property
    def _natural_moments(self) -> tuple[Tensor, Tensor, Tensor]:
        """The target's standard deviation, mean, and spread as a tally would measure it."""
        draws = torch.cat([draws for draws, _ in self._natural_runs(None, _FOR_MOMENTS)], 2)[0, 0]
        std, mean = torch.std_mean(draws, 0)
        return std, mean, std.minimum(2 * (draws - draws.median(0).values).abs().mean(0))

    def worth(self, coalitions: Tensor, rows: Tensor, noise: Noise) -> Tensor:
        return self._worths(coalitions[None], rows, noise)[0]

    def along(self, order: Tensor, rows: Tensor, noise: Noise) -> Iterator[Tensor]:
        if steps := list(islice(arrived(order, len(self.relevant)), 1, len(order))):
            yield from self._worths(torch.stack(steps), rows, noise)

    def _worths(self, coalitions: Tensor, rows: Tensor, noise: Noise) -> Tensor:
        """Return draws for ``(steps, players, draws)``, with as many particles as they need."""
        membership = torch.from_numpy(self.players.membership).double()
        held = (coalitions.mT.double() @ membership > 0).flatten(0, 1)
        draws = torch.arange(len(held)) % noise.draws
        telling = self._telling(held)
        # Coalitions that tell the same about the target share one inference.
        known, key = noise.scratch(self), repr((rows.tolist(), telling.numpy().tobytes()))
        if key not in known:
            first, which = distinct(
                torch.cat([telling, torch.eye(noise.draws)[draws] > 0], 1).numpy()
            )
            steps = torch.tensor(which).view(len(coalitions), -1)
            known[key] = self._trusted(held[first], draws[first], steps, rows, noise)
        return (
            self._checked(known[key].flatten(1, 2), rows)
            .unflatten(1, (-1, noise.draws))
            .transpose(0, 1)
        )

    def _trusted(
        self, held: Tensor, draws: Tensor, steps: Tensor, rows: Tensor, noise: Noise
    ) -> Tensor:
        """Infer with more and more particles, and return ``(rows, steps, draws, outputs)``.

        Args:
            held, draws: The distinct cases in a row, and the draw that each belongs to.
            steps: Which of them each step of each draw is.
        """
        generator = noise.generator((*rows.tolist(), held.numpy().tobytes()))
        shifts = self._particles.shifts(noise.draws, noise.generator("particles"))
        posterior_draws = self._posterior_draws(noise).expand(noise.draws)[draws]
        natural_std, natural_mean, _ = self._natural_moments
        found = natural_mean.new_empty(len(rows), *steps.shape, len(natural_mean))
        pending = torch.ones(len(rows), dtype=torch.bool)
        while pending.any():
            particles = int(self.tuning[rows[pending]].min())
            (at,) = (pending & (self.tuning[rows] == particles)).nonzero(as_tuple=True)
            problems = self._problems(rows[at], held, posterior_draws, generator)
            problems = problems.widened(self._widths[problems.cases.rows])
            result = self._infer(problems, particles, shifts, draws.repeat(len(at)))
            found[at], discord, _, bias = (x.unflatten(0, (len(at), -1))[:, steps] for x in result)
            scale = torch.maximum(natural_std, (found[at] - natural_mean).abs().mean(2))
            # Players arrive at every step alike, so each bears the steps' average bias.
            is_biased = bias.mean(2).abs().mean(1) > 0.3 * self._tolerance * scale.mean(1)
            pending[at] = is_biased.any(1) | ~(discord.mean(2) <= 1).all(1)
            failed = rows[at[pending[at]]]
            if len(failed) and particles >= self._max_particles:
                raise self._distrust(
                    failed[0],
                    f"independent runs of {particles:,} particles still disagree, so the "
                    "row is very unlikely or its posterior has many narrow modes",
                )
            self.tuning[failed] *= 4
        return found

    def _telling(self, held: Tensor) -> Tensor:
        """Return the held features that say something about the target, given the others."""
        if not self._separation:
            return held
        connected = self._separation.connected(_SINK, self.players.features, held.numpy())
        return held & torch.from_numpy(connected)

    def _requisite(self, held: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features whose likelihood bears on the target, and the noise that does."""
        if not self._separation:
            return held, torch.ones(len(held), self._dimensions, dtype=torch.bool)
        features, sites = self.players.features, self._runner.sites
        scored, free = self._separation.requisite(_SINK, features, held.numpy(), sites)
        return torch.from_numpy(scored), torch.from_numpy(free)

    def _problems(
        self, rows: Tensor, held: Tensor, posterior_draws: Tensor, generator: torch.Generator
    ) -> Problems:
        """Return each of ``held`` in each row, watching for noise that is about to run out."""
        scored, free = self._requisite(held)
        each = torch.arange(len(held)).repeat(len(rows))
        at = rows.repeat_interleave(len(held))
        cases, free = Cases(at, held[each], scored[each], posterior_draws[each]), free[each]
        watched, widths = (
            self._runner.through_uniforms.nonzero()[:, 0],
            torch.ones_like(free).double(),
        )
        return Problems(self._runner, cases, free, widths, watched, _END, self._proposal, generator)

    def _scout(self, rows: Tensor, particles: int) -> Tensor:
        """Refuse an impossible row, and return how wide rare causes need each row's dimensions."""
        alone = torch.eye(len(self.players.features), dtype=torch.bool)
        held = torch.cat([alone.any(0, keepdim=True), alone, ~alone])
        draws = torch.arange(len(held)) % (self.simulator.draw_count or 1)
        problems = self._problems(rows, held, draws, seeded_generator())
        is_whole = torch.arange(len(problems.free)) % len(held) == 0
        # An impossible value need not bear on the target.
        problems.cases.scored[is_whole], problems.free[is_whole] = True, True
        problems = replace(problems, watched=torch.arange(self._dimensions), depth=_TAIL)
        needed = is_whole | (problems.cases.scored.any(1) & problems.free.any(1))
        problems = problems.widened(torch.tensor(_WIDENING)).select(needed)
        result = self._temper(problems, particles)
        for case in (is_whole[needed] & ~result.possible).nonzero():
            if not self._temper(problems.select(case), self._max_particles).possible:
                raise ValueError(
                    f"Row {self._label(problems.cases.rows[case])} is impossible: no run of the "
                    f"model gives these values. {self._hint()}"
                )
        in_tail = (problems.split(result.means)[1] > _SUSPECTED) & problems.free
        (cases,) = in_tail.any(1).nonzero(as_tuple=True)
        # Among many cases and dimensions, a few stray particles are sure to look like a rare cause.
        if len(cases) and not self.obstacle:
            again = problems.widened(torch.where(in_tail, _WIDENING, 1.0))
            again = again.select(cases.repeat_interleave(_CONFIRMING_RUNS))
            shares = again.split(self._temper(again, particles).means)[1]
            in_tail[cases] &= shares.unflatten(0, (len(cases), -1)).mean(1) > _CONFIRMED
        counts = torch.zeros(len(rows), self._dimensions)
        counts.index_add_(0, problems.cases.rows - rows[0], in_tail.to(counts))
        return torch.where(counts > 0, _WIDENING, 1.0)

    def _infer(self, problems: Problems, particles: int, shifts: Tensor, draws: Tensor) -> Inferred:
        """Weigh prior particles where enough of them count, and temper elsewhere."""
        sizes, parts = torch.zeros_like(draws), []
        if not (self.obstacle or self._proposal):
            # Each particle is shown to the target, so a costly one gets fewer.
            most = particles * (2 if self.target.is_opaque else _MOST_GROWTH)
            sizes = weighing.sizes(problems, self._particles, shifts, draws, particles, most)
        for size in sizes.unique().tolist():
            (which,) = (sizes == size).nonzero(as_tuple=True)
            some = problems.select(which)
            if size:
                some = replace(some, watched=some.watched[(some.widths > 1).any(0)[some.watched]])
                result = weighing.weigh(some, self._particles, shifts, draws[which], size)
            else:
                result = self._temper(some, particles)
            (means, beyond), bias = some.split(result.means), some.split(result.bias)[0]
            for case, dimension in (beyond > 0.01).nonzero():
                site = self._runner.sites[some.watched[dimension]]
                reason = f"it puts {site!r} further into its tail than 1e-12"
                raise self._distrust(some.cases.rows[case], reason)
            parts.append((which, result._replace(means=means, bias=bias)))
        return Inferred.gathered(parts)

    def _temper(self, problems: Problems, particles: int) -> Inferred:
        size = max(1, _MEMORY // (2 * particles * (4 + self._dimensions)))
        parts = torch.arange(len(problems.free)).split(size)
        return Inferred.gathered(
            [(x, infer(problems.select(x), particles, problems.generator)) for x in parts]
        )

    def _distrust(self, row: Tensor, reason: str) -> ValueError:
        label = self._label(row)
        return ValueError(f"Inference cannot be trusted in row {label}: {reason}. {self._hint()}")

    def _hint(self) -> str:
        statements = self.simulator.statements
        if fixed := [name for name in self.players.features if statements[name].is_point]:
            return (
                f"{listing(fixed)} is deterministic, and conditioning on a continuous "
                "deterministic site has no density. Give it some noise, or leave it out."
            )
        return 'payoff="interventional" needs no inference.'

    def _label(self, row: Tensor) -> str:
        return listing(self.simulator.index[[int(row)]])
