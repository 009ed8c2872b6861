"""The observational payoff of a discrete network, exactly."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ppshap.backends.backend import BATCH_NUMBERS, Evaluation, Problem
from ppshap.backends.discrete.elimination import Factor, eliminate, elimination_order
from ppshap.distributions import densities, families
from ppshap.errors import listing
from ppshap.games.game import Exact
from ppshap.games.players import Players
from ppshap.graphs.acyclic import with_ancestors
from ppshap.models.mechanisms import Values
from ppshap.noise import NoiseSequence
from ppshap.programs.handlers import Statement
from ppshap.programs.simulator import Simulator
from ppshap.programs.trace import Reader, Trace
from ppshap.programs.tracing import checked_trace
from ppshap.tapes.executor import Plan
from ppshap.targets.target import Target

_MAX_CASES, _MAX_LOOPED_CASES = 2**17, 2**11  # of a site's parents; looped, each costs a run
_MAX_BATCH = 2**12  # pieces of evidence at once
_TASK_BATCHES = _MIN_TASK_ROWS = 4  # enough to be worth sending to a worker
# Maps a site, a reading and each parent's values, (cases, ...), to that reading in each case.
_Lookup = Callable[[str, str, Values], Tensor]


def evaluate(problem: Problem) -> Evaluation | None:
    """Take the problem if all that matters is discrete, and its tables are small."""
    if not problem.world.only_conditions:
        return None
    simulator, target = problem.simulator, problem.simulated_target
    sites = [simulator.statements[name] for name in problem.players.features]
    if simulator.draws or not all(_is_discrete(site) and not site.is_reweighted for site in sites):
        return None
    try:
        game = DiscreteNetwork(simulator, target, problem.players)
    except _NotSmallAndDiscrete:
        return None
    return Evaluation("discrete", game, target, problem.graph)


class _NotSmallAndDiscrete(Exception):
    pass


def _decline_if(condition: object) -> None:
    if condition:
        raise _NotSmallAndDiscrete


class DiscreteNetwork(Exact):
    """E[target | coalition] by variable elimination, with the target as one more factor."""

    max_coalitions = 2**13

    def __init__(self, simulator: Simulator, target: Target, players: Players) -> None:
        self._simulator, self._domains = simulator, dict[str, Tensor]()
        read = partial(_read, target)
        trace, obstacle = checked_trace(simulator, read, simulator.explained)
        _decline_if(obstacle and (simulator.unseen or trace.recorder.strays))
        self._max_cases = _MAX_LOOPED_CASES if obstacle else _MAX_CASES
        lookup = partial(_by_running, simulator, read) if obstacle else partial(_by_replay, trace)
        graph = trace.graph
        needed = set(with_ancestors(graph, players.features))
        # A target with no measured effects enters by its mean, and so need not be discrete.
        by_mean = bool(target.site) and target.site not in needed
        inputs = list(graph.pred[target.name]) if by_mean else target.sites
        self._names = with_ancestors(graph, needed.union(inputs))
        self._factors = [self._site(n, list(graph.pred[n]), lookup) for n in self._names]

        inputs, grid = self._grid(inputs)
        if by_mean:
            distribution = simulator.statements[target.name].distribution
            _decline_if(families.expectation(distribution) is None)
            outcome = target([lookup(target.name, "mean", grid)[None]])[0]
        else:
            outcome = _of_values(simulator, target, grid)[0]
        _decline_if(not outcome.isfinite().all())  # sampling will tell if those cases can arise
        # A last output of 1 sums to the evidence's probability.
        self._anchor = outcome[0]
        table = torch.column_stack([outcome - self._anchor, torch.ones(len(outcome))])
        self._factors.append(self._factor(inputs, len(self._names), table))
        self._order, largest = elimination_order(self._factors, kept=len(self._names))
        _decline_if(largest > BATCH_NUMBERS)
        self.batch = self.batch_draws = min(_MAX_BATCH, BATCH_NUMBERS // largest)
        self.relevant = torch.tensor([bool(names) for names in players.members])
        self.task_rows = max(_MIN_TASK_ROWS, _TASK_BATCHES * self.batch >> int(self.relevant.sum()))

        self._evidence, program = list[tuple[int, int, Tensor]](), simulator.program
        for name, player in players.owner.items():
            held = program.as_meant(name, simulator.held[name])
            matches = _matches(self._domains[name], held, name in program.rounded)
            self._evidence.append((player, self._names.index(name), matches))
        for rows in torch.arange(len(simulator.index)).split(self.batch):
            self.exactly(self.relevant[:, None], rows)  # impossible rows are refused at once

    def _grid(self, names: list[str]) -> tuple[list[str], dict[str, Tensor]]:
        """Return ``names`` in order, and all the combinations of their values."""
        names = sorted(names, key=self._names.index)
        sizes = [len(self._domains[name]) for name in names]
        _decline_if(math.prod(sizes) > self._max_cases)
        indices = torch.from_numpy(np.indices(sizes).reshape(len(sizes), math.prod(sizes)))
        return names, {n: self._domains[n][i] for n, i in zip(names, indices, strict=True)}

    def _factor(self, parents: list[str], variable: int, table: Tensor) -> Factor:
        shape = [len(self._domains[name]) for name in parents]
        table = table.double().expand(math.prod(shape), -1).reshape(*shape, -1, 1)
        return Factor((*map(self._names.index, parents), variable), table)

    def _site(self, name: str, parents: list[str], lookup: _Lookup) -> Factor:
        statement, (parents, grid) = self._simulator.statements[name], self._grid(parents)
        _decline_if(not _is_discrete(statement))
        if _is_fixed(statement):
            values = lookup(name, "value", grid)
            domain = _levels(values)
            _decline_if(len(values) * len(domain) > BATCH_NUMBERS)
            table = _matches(domain, values).T
        else:
            table = lookup(name, "probabilities", grid)
            _decline_if(not ((table >= 0) & (table <= 1)).all())  # sampling will say if it happens
            domain = torch.arange(table.shape[-1]).to(self._simulator.naturals[name].dtype)
        self._domains[name] = domain.double() if domain.is_floating_point() else domain
        return self._factor(parents, self._names.index(name), table)

    def exactly(self, coalitions: Tensor, rows: Tensor) -> Tensor:
        evidence = [
            Factor((variable,), (matches[:, rows, None] | ~coalitions[player]).flatten(1).double())
            for player, variable, matches in self._evidence
        ]
        sums = eliminate([*self._factors, *evidence], self._order)
        sums = sums.T.expand(len(rows) * coalitions.shape[1], -1).unflatten(0, (len(rows), -1))
        if (impossible := (sums[..., -1] == 0).any(1)).any():
            labels = listing(self._simulator.index[rows[impossible].numpy()])
            raise ValueError(f"Row {labels} is impossible: the model gives it probability zero.")
        return self._anchor + sums[..., :-1] / sums[..., -1:]


def _is_fixed(statement: Statement) -> bool:
    return statement.deterministic or statement.given is not None


def _is_discrete(statement: Statement) -> bool:
    return _is_fixed(statement) or families.probabilities(statement.distribution) is not None


def _levels(values: Tensor) -> Tensor:
    """Return the distinct values. Numbers that differ only by rounding are one."""
    if values.dim() > 1:
        return values.unique(dim=0)
    levels = values.unique()
    return levels[torch.cat([torch.tensor([True]), ~densities.same_value(levels[1:], levels[:-1])])]


def _matches(domain: Tensor, values: Tensor, rounded: bool = False) -> Tensor:
    """Return which of ``domain`` each of ``values`` is, ``(domain, values)``."""
    same = densities.same_value(values, domain[:, None], rounded)
    return same.reshape(len(domain), len(values), -1).all(-1)


def _read(
    target: Target, site: Statement, natural: Tensor, held: Tensor | None
) -> dict[str, Tensor]:
    readings = target.read(site, natural, held)
    if _is_fixed(site):
        return readings | {"value": natural}
    chances = families.probabilities(site.distribution)
    return readings if chances is None else readings | {"probabilities": chances}


def _of_values(simulator: Simulator, target: Target, grid: Values) -> Tensor:
    if not target.site:
        return target([grid[name][None] for name in target.sites])
    statement, drawn = simulator.statements[target.name], target.by_draws()
    return target([torch.stack([drawn.pick(statement, x, None) for x in grid[target.name]])[None]])


def _by_replay(trace: Trace, name: str, reading: str, grid: Values) -> Tensor:
    output = trace.sites[name].readings[reading]
    known = {trace.sites[parent].value: values[None] for parent, values in grid.items()}
    plan = Plan(trace.tape, trace.tape.upstream([output], known) - set(known), [output])
    return plan(trace.tape.constants | known)[output][0]


def _by_running(
    simulator: Simulator, read: Reader, name: str, reading: str, grid: Values
) -> Tensor:
    noise, found = NoiseSequence({}, seed=0).block(0, 1), []

    def visit(statement: Statement, natural: Tensor) -> None:
        _decline_if(statement.name not in simulator.statements)  # another branch has other sites
        if statement.name == name:
            found.append(read(statement, natural, None)[reading].detach().clone())

    try:
        for case in range(cases := len(next(iter(grid.values()), [None]))):
            simulator.run(noise, 0, visit, {n: values[case] for n, values in grid.items()}, 0)
        return torch.stack(found).unflatten(0, (cases,))
    except (RuntimeError, ValueError) as error:  # some cases may be ones that never arise
        raise _NotSmallAndDiscrete from error
