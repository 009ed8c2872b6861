"""A program as a tape, with a switch at each site that can be held."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import FrameType
from typing import Any

import networkx as nx
import pyro
import torch
from torch import Tensor
from torch.distributions import Distribution, Transform

from ppshap.noise import Noise
from ppshap.programs import families
from ppshap.programs.generators import model_frames
from ppshap.programs.handlers import Statement
from ppshap.programs.program import Program
from ppshap.tapes.batching import with_rank
from ppshap.tapes.obstacles import Line, Obstacle, users_line
from ppshap.tapes.recorder import Recorder
from ppshap.tapes.tape import Slot, Values, identity

# Maps a site and its natural value to a quantity of interest there, or to None.
Reader = Callable[[Statement, Tensor], Tensor | None]


@dataclass
class TracedSite:
    """Where a site lies on the tape.

    Attributes:
        natural: Its value, were it not held.
        value: What the rest of the model sees: the natural value, or the switch.
        arguments: What its distribution is built from.
        checks: All true wherever those arguments are allowed.
        reading: What the reader made of it.
        end: The length of the tape once the site was done.
    """

    statement: Statement
    line: Line | None
    natural: Slot
    value: Slot
    arguments: list[Slot]
    checks: list[Slot]
    reading: Slot | None
    end: int
    reads_before: int = field(repr=False)


@dataclass(frozen=True)
class Switch:
    """The inputs that hold a site: a ``(1, draws)`` mask, or one bool for all, and the value."""

    mask: Slot
    held: Slot


class Trace:
    """One recorded run, in which ``do`` fires at every site in ``held``.

    Each held value is then blended with the natural one of the same run by a mask, so one replay
    serves many coalitions. ``held`` gives only shapes: the recorded run takes the natural values.
    """

    def __init__(
        self,
        program: Program,
        noise: Noise,
        held: Mapping[str, Tensor],
        parameters: Mapping[str, Tensor],
        read: Reader,
    ) -> None:
        self.recorder = recorder = Recorder()
        self.tape = recorder.tape
        self.sites: dict[str, TracedSite] = {}
        self.noise: dict[Hashable, tuple[Slot, torch.Size]] = {}
        self.switches: dict[str, Switch] = {}
        self.frames: set[FrameType] = set()
        parameters = {name: value.clone() for name, value in parameters.items()}
        self.parameters = {name: recorder.input(value) for name, value in parameters.items()}
        naturals: dict[str, Tensor] = {}

        def uniform(name: Hashable, shape: torch.Size) -> Tensor:
            u = noise.uniform(name, shape.numel())[0].reshape(shape).clone()
            self.noise[name] = recorder.input(u), shape
            return u

        def visit(statement: Statement, value: Tensor) -> None:
            naturals[statement.name] = value
            self.sites[statement.name] = self._site(statement, value, read)
            self.frames.update(model_frames())

        def blend(name: str, held_value: Tensor) -> Tensor:
            switch = Switch(self.tape.add_input(1), self.tape.add_input(held_value.numel()))
            site, value = self.sites[name], naturals[name].detach().clone()
            choose = partial(_choose, rank=value.dim())
            site.value = recorder.step(value, choose, switch.mask, switch.held, site.natural)
            site.end, site.reads_before = len(self.tape.steps), len(recorder.reads)
            self.switches[name] = switch
            return value

        # Validation branches on values. The checks on the tape stand in for it.
        with pyro.validation_enabled(False):
            program.execute(uniform, visit, held, parameters, blend, recorder)

    def _site(self, statement: Statement, value: Tensor, read: Reader) -> TracedSite:
        recorder, distribution = self.recorder, statement.distribution
        arguments = [recorder.varying(tensor) for tensor in _tensors_in(distribution)]
        checks = [recorder.varying(check) for check in families.validity(distribution)]
        # A step of its own tells the site apart from an equal value that reached it.
        natural = recorder.step(value, identity, recorder.slot(value))
        reading = read(statement, value)
        reading_slot = None if reading is None else recorder.slot(reading)
        return TracedSite(
            statement=statement,
            line=users_line(),
            natural=natural,
            value=natural,
            arguments=[slot for slot in arguments if slot is not None],
            checks=[slot for slot in checks if slot is not None],
            reading=reading_slot,
            end=len(self.tape.steps),
            reads_before=len(recorder.reads),
        )

    @cached_property
    def graph(self) -> nx.DiGraph:
        """The sites and their parents. Once a value has left torch, every edge is assumed."""
        names = {site.value: name for name, site in self.sites.items()}
        first_exit = min(self.recorder.exits, default=len(self.tape.steps))
        graph = nx.DiGraph()
        for name, site in self.sites.items():
            if first_exit <= site.natural:
                parents = list(graph)
            else:
                inputs = [*site.arguments, *self.tape.steps[site.natural].inputs]
                parents = [names[s] for s in self.tape.upstream(inputs, names) if s in names]
            graph.add_node(name)
            graph.add_edges_from((parent, name) for parent in parents)
        return graph

    def obstacle(self, outputs: Collection[Slot], end: int) -> Obstacle | None:
        """Return why the first ``end`` steps cannot be trusted to give ``outputs``, if so."""
        exits = [obstacle for at, obstacle in self.recorder.exits.items() if at < end]
        needed = self.tape.upstream(outputs)
        strays = [obstacle for slot, obstacle in self.recorder.strays.items() if slot in needed]
        return next(iter(strays + exits), None)

    def noise_values(self, noise: Noise, needed: Collection[Slot]) -> Values:
        """Return the values of the noise inputs among ``needed``."""
        return {
            slot: noise.uniform(name, shape.numel()).reshape(1, noise.draws, *shape)
            for name, (slot, shape) in self.noise.items()
            if slot in needed
        }


def _choose(mask: Tensor | bool, held: Tensor, natural: Tensor, rank: int) -> Tensor:
    if isinstance(mask, bool):
        return held if mask else natural
    mask = with_rank(mask, rank) if rank else mask
    if natural.dtype == held.dtype == torch.float32:
        # Four times as fast, and exact unless a value is not finite, which float32 may not be.
        return torch.lerp(natural, held, mask.float())
    return torch.where(mask, held, natural)


def _tensors_in(value: Any, depth: int = 6) -> Iterator[Tensor]:
    """Yield the tensors that a distribution holds. Transforms refer to their inverses in cycles."""
    if isinstance(value, Tensor):
        yield value
    elif depth and isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item, depth - 1)
    elif depth and isinstance(value, Distribution | Transform):
        for item in vars(value).values():
            yield from _tensors_in(item, depth - 1)
