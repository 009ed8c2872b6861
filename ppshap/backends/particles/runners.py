"""Running a program on particles: standard normal numbers that stand for its noise."""

from collections.abc import Hashable, Sequence
from functools import partial
from itertools import compress, product
from typing import NamedTuple

import torch
from torch import Tensor

from ppshap.backends.simulated import picked, stack_runs
from ppshap.distributions import densities, families
from ppshap.programs.circuit import Check
from ppshap.programs.handlers import Statement
from ppshap.programs.normals import OTHER_NOISE, NormalInputs, OneParticle
from ppshap.programs.program import Visitor
from ppshap.programs.simulator import Simulator
from ppshap.programs.trace import Trace
from ppshap.proposal import lay_out
from ppshap.tapes.tape import Values
from ppshap.targets.target import Target

type _Sizes = dict[tuple[str, int], int]  # of the noise, by site and by its draw


class Cases(NamedTuple):
    """Problems of inference, each on a row and a posterior draw.

    Attributes:
        held, scored: The features that are given, and those among them whose density is
            needed, ``(cases, features)``.
    """

    rows: Tensor
    held: Tensor
    scored: Tensor
    posterior_draws: Tensor

    def select(self, which: Tensor) -> Cases:
        return Cases(*(field[which] for field in self))


class _Particles:
    """Particles are ``(cases, particles, dimensions)``.

    Attributes:
        sites: The site that each dimension is noise for.
        through_uniforms: The dimensions that lose their far tails on the way to a draw.
    """

    def __init__(
        self, simulator: Simulator, target: Target, features: Sequence[str], sizes: _Sizes
    ) -> None:
        self.simulator, self.target, self.features = simulator, target, features
        self.columns: dict[Hashable, slice] = lay_out(dict(sizes.items()))
        self.sites = [site for (site, _), size in sizes.items() for _ in range(size)]
        self.through_uniforms = torch.ones(len(self.sites), dtype=torch.bool)


class ParticleReplay(_Particles):
    """All particles at once, on the tape."""

    def __init__(
        self, simulator: Simulator, trace: Trace, target: Target, features: Sequence[str]
    ) -> None:
        self._circuit = circuit = trace.circuit(target.slots(trace))
        self._densities = [trace.sites[name].readings["log density"] for name in features]
        needed = circuit.tape.upstream([*circuit.outputs, *self._densities])
        super().__init__(simulator, target, features, circuit.noise_sizes(needed))
        self._inputs = NormalInputs(circuit)
        for name, columns in self.columns.items():
            self.through_uniforms[columns] = self._inputs.is_uniform(name)
        plan = self._inputs.plan
        self._checks = [check for check in circuit.checks if needed.intersection(check.results)]
        self._density_plan, self._outcome_plan = plan(self._densities), plan(circuit.outputs)
        self._joint_plan = plan([*self._densities, *circuit.outputs])
        self._check_plan = plan([check.slot for check in self._checks])

    def _values(self, z: Tensor, cases: Cases) -> Values:
        circuit = self._circuit
        values = circuit.tape.constants | self._inputs.values(z, self.columns)
        for name, slot in circuit.parameters.items():
            values[slot] = self.simulator.draws[name][cases.posterior_draws, None]
        held = dict(zip(self.features, cases.held.T[..., None], strict=True))
        for name, switch in circuit.switches.items():
            values[switch.mask] = held.get(name, False)
            values[switch.held] = self.simulator.held[name][cases.rows, None]
        return values

    def log_densities(self, z: Tensor, cases: Cases) -> list[Tensor]:
        values = self._density_plan(self._values(z, cases)) if cases.scored.any() else None
        return [values[slot] if values else z.new_zeros(()) for slot in self._densities]

    def outcome(self, z: Tensor, cases: Cases) -> Tensor:
        values = self._outcome_plan(self._values(z, cases))
        return self.target([values[slot] for slot in self._circuit.outputs])

    def both(self, z: Tensor, cases: Cases) -> tuple[list[Tensor], list[Tensor]]:
        """Return the log densities, and what the target is computed from."""
        values = self._joint_plan(self._values(z, cases))
        return [values[x] for x in self._densities], [values[x] for x in self._circuit.outputs]

    def checks(self, z: Tensor, cases: Cases) -> tuple[list[Check], Values]:
        return self._checks, self._check_plan(self._values(z, cases))


class ParticleLoop(_Particles):
    """One plain run for each particle."""

    def __init__(
        self, simulator: Simulator, trace: Trace, target: Target, features: Sequence[str]
    ) -> None:
        if simulator.unseen:
            raise ValueError(
                "The observational payoff infers a model's noise, so it has to see all of it. "
                f"{simulator.unseen} Draw with pyro.sample, and compute in plain torch."
            )
        sites = simulator.statements
        self._has_mass = {name: families.has_mass(sites[name].density) for name in features}
        noise = trace.circuit([]).noise_sizes(range(len(trace.tape.steps)))
        super().__init__(simulator, target, features, noise | {OTHER_NOISE: 1})

    def _run(self, z: Tensor, cases: Cases, case: int, particle: int, visit: Visitor) -> None:
        held, noise = self._held(cases, case), OneParticle(self.columns, z[case, particle])
        row, draw = int(cases.rows[case]), int(cases.posterior_draws[case])
        # Under a condition, parameters may be invalid where the likelihood is zero anyway.
        self.simulator.run(noise, 0, visit, held, row, draw, validate=not held)

    def _held(self, cases: Cases, case: int) -> dict[str, Tensor]:
        names = [*compress(self.features, cases.held[case].tolist())]
        return self.simulator.at(int(cases.rows[case]), names)

    def log_densities(self, z: Tensor, cases: Cases) -> list[Tensor]:
        logs = {name: z.new_zeros(z.shape[:2]) for name in self.features}
        rows = [self.simulator.as_meant(row) for row in cases.rows.tolist()]

        def score(at: tuple[int, int], site: Statement, natural: Tensor) -> None:
            if site.name in logs:
                if families.has_mass(site.density) != self._has_mass[site.name]:
                    raise densities.mixed_measures(site.name)
                logs[site.name][at] = site.log_density(rows[at[0]][site.name], natural).detach()

        for case, particle in product(*map(range, z.shape[:2])):
            if cases.scored[case].any():
                self._run(z, cases, case, particle, partial(score, (case, particle)))
        return list(logs.values())

    def outcome(self, z: Tensor, cases: Cases) -> Tensor:
        runs = [
            picked(self.target, partial(self._run, z, cases, case, at), self._held(cases, case))
            for case, at in product(*map(range, z.shape[:2]))
        ]
        return self.target(stack_runs(runs, (z.shape[0], z.shape[1])))

    def checks(self, z: Tensor, cases: Cases) -> tuple[list[Check], Values]:
        return [], {}  # natural runs validate themselves


type Runner = ParticleLoop | ParticleReplay
