"""A program made ready for one question: checked, traced and, if the trace agrees, batched."""

import inspect
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from types import FrameType
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from ppshap.errors import check_known, listing
from ppshap.noise import Noise, NoiseSequence
from ppshap.programs import support
from ppshap.programs.agreement import disagreement
from ppshap.programs.evidence import check_evidence
from ppshap.programs.generators import first_random_line, generator_states, model_frames
from ppshap.programs.handlers import Statement
from ppshap.programs.program import Program
from ppshap.programs.trace import Reader, Trace
from ppshap.tapes.obstacles import Obstacle

_PILOT_DRAWS = 16


class Simulator:
    """A model whose features can be held at the values of some rows.

    Args:
        explained: The features and the target, by role. Each must be a site.
        draws: Posterior draws of parameter sites, ``(draws, *shape)``.

    Attributes:
        statements, naturals: Each site and its value in one natural run.
        held: Each feature's values, ``(rows, *shape)``; set by `hold`.
    """

    def __init__(
        self, model: Callable[[], Any], explained: Mapping[str, str], draws: Mapping[str, Tensor]
    ) -> None:
        _check_callable(model)
        self.program = Program(model, redraws_observed=bool(draws))
        self.explained, self.draws = explained, dict(draws)
        self.pilot_noise = NoiseSequence({}, seed=0).block(0, _PILOT_DRAWS)
        self.statements: dict[str, Statement] = {}
        self.naturals: dict[str, Tensor] = {}
        self.held: dict[str, Tensor] = {}
        self.index = pd.Index([])
        self._frames: set[FrameType] = set()
        self._pilot()

    def _pilot(self) -> None:
        def visit(statement: Statement, value: Tensor) -> None:
            self.statements[statement.name] = statement
            self.naturals[statement.name] = value.detach().clone()
            self._frames.update(model_frames())

        self.run(self.pilot_noise, 0, visit)
        for name, role in self.explained.items():
            place = "a pyro.sample or pyro.deterministic site that every run of the model reaches"
            check_known(name, self.statements, role, place)
            if self.statements[name].under_own_do:
                raise ValueError(
                    f"The model applies its own poutine.do to the {role} {name!r}. "
                    "Remove that intervention, or explain other sites."
                )
        for name in self.draws.keys() & self.statements.keys():
            draws = self.draws.pop(name)
            # Deterministic sites are recomputed, as they may depend on features.
            if not self.statements[name].deterministic:
                self.draws[name] = draws.reshape(len(draws), *self.naturals[name].shape)

    @property
    def draw_count(self) -> int:
        return len(next(iter(self.draws.values()), [None]))

    def hold(self, columns: Mapping[str, Tensor], index: pd.Index) -> None:
        """Take the rows to explain, and raise if a site could not have its value."""
        self.index = index
        self.held = {
            name: support.cast(
                name, column, self.naturals[name], self.statements[name].distribution, index
            )
            for name, column in columns.items()
        }
        for name, held in self.held.items():
            distribution = self.statements[name].distribution
            support.check_support(name, held, distribution, self._distributions(name), index)

    def _distributions(self, name: str) -> Callable[[int], list[Any]]:
        def at(row: int) -> list[Any]:
            found = []

            def visit(statement: Statement, value: Tensor) -> None:
                if statement.name == name:
                    found.append(statement.distribution)

            for draw in range(_PILOT_DRAWS):
                with suppress(ValueError):  # the row may well be invalid; that is being decided
                    self.run(self.pilot_noise, draw, visit, self.held if draw % 2 else (), row)
            return found

        return at

    def run(
        self,
        noise: Noise,
        draw: int,
        visit: Callable[[Statement, Tensor], None],
        coalition: Collection[str] = (),
        row: int = 0,
        posterior_draw: int = 0,
    ) -> None:
        """Run one draw with the features in ``coalition`` held at their values in ``row``."""
        held = {name: self.held[name][row] for name in coalition}
        parameters = {name: draws[posterior_draw] for name, draws in self.draws.items()}
        try:
            self.program.run(noise, draw, visit, held, parameters)
        except Exception as error:
            if not held:
                raise
            raise ValueError(
                f"The model fails with {listing(held)} held as in row {self.index[row]!r}: {error}"
            ) from error

    def trace(self, read: Reader, outputs: Collection[str]) -> tuple[Trace, Obstacle | None]:
        """Record the model, and say what keeps the tape from standing in for it, if anything.

        Args:
            read: Picks out what is wanted of each site.
            outputs: The sites that the tape must get right.
        """
        held = {name: values[0] for name, values in self.held.items()}
        parameters = {name: draws[0] for name, draws in self.draws.items()}
        states = generator_states(self._frames)
        trace = Trace(self.program, self.pilot_noise, held, parameters, read)
        obstacle = None
        if generator_states(trace.frames) != states:
            line = first_random_line(lambda: self.run(self.pilot_noise, 0, lambda *_: None))
            obstacle = Obstacle("draws random numbers outside pyro.sample", line)

        check_evidence(trace, self.draws, self.explained, graph_is_known=not trace.recorder.exits)
        self.program.known_evidence = {n for n, s in self.statements.items() if s.observed}
        self._check_deterministic_features(trace)
        return trace, obstacle or disagreement(self, trace, read, outputs)

    def _check_deterministic_features(self, trace: Trace) -> None:
        """Raise if the model computes with a feature's value from before ``do`` replaced it."""
        values = {site.value for site in trace.sites.values()}
        for name in self.held:
            site = trace.sites[name]
            if site.statement.deterministic:
                later = set(trace.recorder.reads[site.reads_before :])
                originals = set(trace.tape.steps[site.natural].inputs) - values
                if originals & later:
                    raise ValueError(
                        f"The model goes on with the value it passed to pyro.deterministic"
                        f"({name!r}, ...), so holding {name!r} would not reach what follows. Use "
                        f"the returned value: `x = pyro.deterministic({name!r}, ...)`. "
                        f"See {site.line}."
                    )


def _check_callable(model: Any) -> None:
    if not callable(model):
        raise TypeError(
            f"model must be a Pyro program or Candidates, not a {type(model).__name__}."
            + (" Wrap several in Candidates(...)." if isinstance(model, list | dict) else "")
        )
    try:
        inspect.signature(model.forward if isinstance(model, torch.nn.Module) else model).bind()
    except TypeError as error:
        raise TypeError(
            f"The model must run with no arguments, but is {error}. "
            "Bind them with functools.partial(model, ...)."
        ) from None
