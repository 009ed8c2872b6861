"""The likelihood of a table's rows under a program, given the noise of its other sites."""

import math
from collections.abc import Collection
from itertools import product

import networkx as nx
import torch
from pyro.distributions import Unit
from torch import Tensor

from ppshap.errors import listing
from ppshap.graphs.acyclic import with_ancestors
from ppshap.programs.handlers import Statement
from ppshap.programs.normals import OTHER_NOISE, NormalInputs, OneParticle
from ppshap.programs.simulator import Simulator
from ppshap.programs.trace import read_density
from ppshap.programs.tracing import checked_trace
from ppshap.proposal import lay_out
from ppshap.smc import IMPOSSIBLE

_BATCH = 2**17  # rows times draws: enough to outweigh the cost of a torch call


class Likelihood:
    """Each row's log density, given the noise of the parameters and of its hidden sites.

    Args:
        simulator: It holds the table's columns.
        parameters: The sites that all rows share.

    Attributes:
        hidden_sites: The other sites that bear on the columns. Each row has its own.
        shared, hidden: How many standard normal numbers each of the two kinds takes.
        obstacle: Why the program runs one draw at a time, if it does.
    """

    def __init__(self, simulator: Simulator, parameters: Collection[str]) -> None:
        self._simulator, self.rows, columns = simulator, len(simulator.index), list(simulator.held)
        trace, self.obstacle = checked_trace(simulator, read_density, [*columns, *parameters])
        if self.obstacle and (parameters or simulator.unseen):
            raise ValueError(
                "Integrating out a model's parameters needs it to run in batches, and any "
                f"likelihood needs to see all its noise. {self.obstacle} Compute with torch "
                "operations, and draw only with pyro.sample."
            )
        sites, self._circuit = trace.sites, trace.circuit([])
        _check_roles(trace.seen_graph, simulator, parameters)
        needed = sites if self.obstacle else with_ancestors(trace.graph, columns)
        simulator.check_drawn_as_scored(set(needed).difference(columns))
        sizes = self._circuit.noise_sizes(range(len(trace.tape.steps)))
        free = {name: size for name, size in sizes.items() if name[0] not in columns}
        shared = {name: size for name, size in free.items() if name[0] in parameters}
        hidden = {k: size for k, size in free.items() if k[0] in needed and k not in shared}
        self.hidden_sites = list(dict.fromkeys(site for site, _ in hidden))
        hidden |= {OTHER_NOISE: 1} if hidden and self.obstacle else {}
        self._shared, self._hidden = lay_out(shared), lay_out(hidden)
        self.shared, self.hidden = sum(shared.values()), sum(hidden.values())

        self._inputs = NormalInputs(self._circuit)
        self._densities = {name: sites[name].readings["log density"] for name in columns}
        # A column stands in for its own natural draw, which is needed only if it is computed.
        switches = self._circuit.switches.items()
        self._held = {slot: name for name, s in switches for slot in (s.held, s.value)}
        self._held |= {sites[n].natural: n for n in columns if not sites[n].statement.deterministic}
        self._plan = self._inputs.plan(self._densities.values(), self._held)
        self._parameters = {name: sites[name].natural for name in parameters}

    def parameters(self, shared: Tensor) -> dict[str, Tensor]:
        """Return the sites' values at ``(draws, dimensions)``."""
        values = self._circuit.tape.constants | self._inputs.values(shared[None], self._shared)
        values = self._inputs.plan(self._parameters.values())(values)
        return {name: values[slot][0] for name, slot in self._parameters.items()}

    def __call__(self, rows: Tensor, shared: Tensor, hidden: Tensor) -> Tensor:
        """Map ``(particles, shared)`` and ``(rows, points, hidden)`` to a value for each triple."""
        shape = len(rows), len(shared), hidden.shape[1]
        if self.obstacle:
            return self._looped(rows, hidden)[:, None]
        held = {slot: self._simulator.held[name][rows, None] for slot, name in self._held.items()}
        values = self._circuit.tape.constants | held
        values |= self._inputs.values(shared.repeat_interleave(shape[2], 0)[None], self._shared)
        values |= self._inputs.values(hidden.repeat(1, shape[1], 1), self._hidden)
        values = self._plan(values)
        total = sum((values[slot] for slot in self._densities.values()), shared.new_zeros(()))
        return self._finite(total).expand(shape[0], shape[1] * shape[2]).reshape(shape)

    def batches(self, draws: int) -> tuple[Tensor, ...]:
        """Return the rows in groups of a size that suits this many draws for each."""
        return torch.arange(self.rows).split(max(1, _BATCH // draws))

    def _looped(self, rows: Tensor, hidden: Tensor) -> Tensor:
        simulator, total = self._simulator, hidden.new_zeros(hidden.shape[:2])

        def score(site: Statement, natural: Tensor) -> None:
            if site.name in held:
                total[at] += site.log_density(row[site.name], natural).detach()
            elif not (self.hidden or site.deterministic or site.name in simulator.statements):
                raise ValueError(
                    f"Only some runs have the hidden site {site.name!r}. Give it to all."
                )

        for at in product(*map(range, total.shape)):
            position, noise = int(rows[at[0]]), OneParticle(self._hidden, hidden[at])
            held, row = simulator.at(position, simulator.held), simulator.as_meant(position)
            simulator.run(noise, 0, score, held, position, validate=False)
        return self._finite(total)

    def _finite(self, total: Tensor) -> Tensor:
        # NaN comes of parameters that this particle cannot have.
        total = total.nan_to_num(IMPOSSIBLE, math.inf, IMPOSSIBLE)
        if total.amax() == math.inf:
            raise ValueError("The density of a row is infinite, so it cannot be compared.")
        return total


def _check_roles(graph: nx.DiGraph, simulator: Simulator, parameters: Collection[str]) -> None:
    for name, site in simulator.statements.items():
        if isinstance(site.distribution, Unit):
            raise ValueError(
                f"pyro.factor({name!r}) leaves the program unnormalised, so it has no likelihood "
                "to compare. Put the belief in weights= instead."
            )
    for name in parameters:
        sites, above = simulator.statements, nx.ancestors(graph, name)
        varying = {n for n in above if n in simulator.held or not sites[n].deterministic}
        if sites[name].deterministic:
            raise ValueError(f"The parameter {name!r} is deterministic. Name the sites behind it.")
        if per_row := sorted(varying.difference(parameters)):
            raise ValueError(
                f"The parameter {name!r} is shared by all rows, but depends on {listing(per_row)}, "
                "of which each row has its own. List those among the parameters too."
            )
