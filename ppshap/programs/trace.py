"""A program as a tape, with a switch at each site that can be held."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import networkx as nx
import pyro
import torch
from torch import Tensor
from torch.distributions import Distribution, Transform

from ppshap.distributions import families
from ppshap.obstacles import Line, Obstacle, users_line
from ppshap.programs.circuit import Check, Circuit, Switch
from ppshap.programs.handlers import Statement
from ppshap.programs.program import Program, Uniforms
from ppshap.tapes.recorder import Recorder
from ppshap.tapes.tape import Slot, Step

# Maps a site, its natural value and, for a feature, the row's value to quantities of interest.
Reader = Callable[[Statement, Tensor, Tensor | None], dict[str, Tensor]]


def read_nothing(statement: Statement, natural: Tensor, held: Tensor | None) -> dict[str, Tensor]:
    return {}


def read_density(statement: Statement, natural: Tensor, held: Tensor | None) -> dict[str, Tensor]:
    if held is None:
        return {}
    return {"log density": statement.log_density(held, natural)}


@dataclass
class TracedSite:
    """Where a site lies on the tape.

    Attributes:
        natural: Its value, were it not held.
        value: What the rest of the model sees: the natural value, or the switch.
        arguments: What its distribution is built from.
        checks: All true wherever those arguments are allowed.
        readings: What the reader made of it.
        end: The length of the tape once the site was done.
    """

    statement: Statement
    line: Line | None
    natural: Slot
    value: Slot
    arguments: list[Slot]
    checks: list[Slot]
    readings: dict[str, Slot]
    end: int


class Trace:
    """One recorded run, in which ``do`` fires at every site in ``held``.

    Each held value is then blended with the natural one of the same run by a mask, so one replay
    serves many coalitions. The recorded run itself goes on with the natural values.
    """

    def __init__(
        self,
        program: Program,
        noise: Uniforms,
        held: Mapping[str, Tensor],
        parameters: Mapping[str, Tensor],
        read: Reader,
        leftovers: Iterable[tuple[Tensor, Obstacle]],
    ) -> None:
        self.recorder = recorder = Recorder()
        self.tape = recorder.tape
        self.sites: dict[str, TracedSite] = {}
        self._noise: dict[Hashable, tuple[Slot, torch.Size]] = {}
        self._switches: dict[str, Switch] = {}
        held, parameters = ({k: v.clone() for k, v in x.items()} for x in (held, parameters))
        self._parameters = {name: recorder.define(x, "input") for name, x in parameters.items()}
        held_slots = {name: recorder.define(x, "input") for name, x in held.items()}
        for tensor, obstacle in leftovers:
            recorder.stray(tensor, obstacle)
        naturals: dict[str, Tensor] = {}

        def uniform(name: Hashable, shape: torch.Size) -> Tensor:
            u = noise.uniform(name, shape.numel())[0].reshape(shape).clone()
            self._noise[name] = recorder.define(u, "input"), shape
            return u

        def visit(statement: Statement, value: Tensor) -> Tensor:
            name = statement.name
            row = program.as_meant(name, held[name]) if name in held else None
            self.sites[name], naturals[name] = self._site(statement, value, row, read)
            return naturals[name]

        def blend(name: str, _: Tensor) -> Tensor:
            site = self.sites[name]
            inputs = self.tape.add(Step("input", dtype=torch.bool)), held_slots[name]
            value, site.value = recorder.stand_in(naturals[name], "switch", *inputs, site.natural)
            site.end = len(self.tape.steps)
            self._switches[name] = Switch(*inputs, site.value)
            return value

        # Validation branches on values. The checks on the tape stand in for it.
        with pyro.validation_enabled(False):
            program.execute(uniform, visit, held, parameters, blend, recorder.recording())

    def _site(
        self, statement: Statement, value: Tensor, held: Tensor | None, read: Reader
    ) -> tuple[TracedSite, Tensor]:
        recorder, distribution = self.recorder, statement.distribution
        hidden = [] if statement.density is distribution else [statement.density]
        tensors = _tensors_in([distribution, *hidden, statement.mask, statement.scale])
        arguments = [recorder.varying(tensor) for tensor in tensors]
        checks = [recorder.varying(check) for check in families.validity(distribution)]
        # A step of its own tells the site apart from an equal value that reached it.
        value, natural = recorder.stand_in(value, "copy", recorder.slot(value))
        readings = read(statement, value, held)
        site = TracedSite(
            statement=statement,
            line=users_line(),
            natural=natural,
            value=natural,
            arguments=[slot for slot in arguments if slot is not None],
            checks=[slot for slot in checks if slot is not None],
            readings={name: recorder.slot(reading) for name, reading in readings.items()},
            end=len(self.tape.steps),
        )
        return site, value

    def circuit(self, outputs: list[Slot]) -> Circuit:
        checks = [
            Check(slot, (site.natural, *site.readings.values()), name, site.line)
            for name, site in self.sites.items()
            for slot in site.checks
        ]
        return Circuit(self.tape, self._noise, self._parameters, self._switches, checks, outputs)

    @cached_property
    def seen_graph(self) -> nx.DiGraph:
        """The sites, with the edges that show on the tape."""
        names = {site.value: name for name, site in self.sites.items()}
        graph = nx.DiGraph()
        for name, site in self.sites.items():
            inputs = [*site.arguments, *self.tape.steps[site.natural].inputs]
            graph.add_node(name)
            graph.add_edges_from(
                (names[slot], name) for slot in self.tape.upstream(inputs, names) if slot in names
            )
        return graph

    @cached_property
    def graph(self) -> nx.DiGraph:
        """The sites, with every edge assumed from where a value first leaves torch."""
        graph, names = self.seen_graph.copy(), list(self.sites)
        first_exit = min(self.recorder.exits, default=len(self.tape.steps))
        for position, (name, site) in enumerate(self.sites.items()):
            if first_exit <= site.natural:
                graph.add_edges_from((earlier, name) for earlier in names[:position])
        return graph

    @cached_property
    def drawn(self) -> set[Slot]:
        """Where the sites that have noise of their own lie."""
        sites = [site for site in self.sites.values() if not site.statement.deterministic]
        return {slot for site in sites for slot in (site.natural, site.value)}

    def obstacle(self, outputs: Collection[Slot], end: int) -> Obstacle | None:
        """Return why the first ``end`` steps cannot be trusted to give ``outputs``, if so."""
        exits = [obstacle for at, obstacle in self.recorder.exits.items() if at < end]
        needed = self.tape.upstream(outputs)
        strays = [obstacle for slot, obstacle in self.recorder.strays.items() if slot in needed]
        # A later branch cannot change the outputs, but it may lead to evidence about them.
        return next(iter(strays + exits + self.recorder.branches), None)


def _tensors_in(value: Any, depth: int = 7) -> Iterator[Tensor]:
    """Yield the tensors that a distribution holds. Transforms refer to their inverses in cycles."""
    if isinstance(value, Tensor):
        yield value
    elif depth and isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item, depth - 1)
    elif depth and isinstance(value, Distribution | Transform):
        for item in vars(value).values():
            yield from _tensors_in(item, depth - 1)
