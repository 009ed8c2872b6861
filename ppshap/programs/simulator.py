"""A program made ready for one question: checked, traced and, if the trace agrees, batched."""

import inspect
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import networkx as nx
import pandas as pd
import torch
from torch import Tensor

from ppshap.errors import check_known, listing
from ppshap.noise import NoiseSequence
from ppshap.programs import evidence, support
from ppshap.programs.agreement import disagreement
from ppshap.programs.handlers import Statement
from ppshap.programs.program import Program, Uniforms, Visitor
from ppshap.programs.trace import Reader, Trace, read_nothing
from ppshap.programs.unseen import unseen_work
from ppshap.tapes.obstacles import Obstacle

_PILOT_DRAWS = 16


class Simulator:
    """A model whose features can be held at the values of some rows.

    Args:
        explained: The features and the target, with their roles. Each must be a site.
        draws: Posterior draws of parameter sites, ``(draws, *shape)``.

    Attributes:
        statements, naturals: Each site and its value in one natural run.
        held: Each feature's values, ``(rows, *shape)``; set by `hold`.
        unseen: Whatever the model does that a tape would miss.
    """

    def __init__(
        self, model: Callable[[], Any], explained: Mapping[str, str], draws: Mapping[str, Tensor]
    ) -> None:
        _check_callable(model)
        self.program = Program(model, redrawn=set(explained) if draws else set())
        self.explained, self.draws = explained, dict(draws)
        self.draw_count = len(next(iter(draws.values()), ()))
        self._pilot_noise = NoiseSequence({}, seed=0).block(0, _PILOT_DRAWS)
        self.statements: dict[str, Statement] = {}
        self.naturals: dict[str, Tensor] = {}
        self.held: dict[str, Tensor] = {}
        self.index = pd.Index([0])
        self.unseen = unseen_work(self._pilot)
        self._check_names()
        if draws or any(statement.observed for statement in self.statements.values()):
            self._settle_evidence()
        self.program.known_evidence = {n for n, s in self.statements.items() if s.observed}

    def _pilot(self) -> None:
        def visit(statement: Statement, value: Tensor) -> None:
            self.statements[statement.name] = statement
            self.naturals[statement.name] = value.detach().clone()

        self.program.run(self._pilot_noise, 0, visit, {}, self._parameters(0), reseeded=False)

    def _check_names(self) -> None:
        for name in self.draws:
            check_known(name, self.statements, "key of posterior_samples", "a site of the model")
        for name, role in self.explained.items():
            place = "a pyro.sample or pyro.deterministic site that every run of the model reaches"
            check_known(name, self.statements, role, place)
            if self.statements[name].under_own_do:
                raise ValueError(
                    f"The model applies its own poutine.do to the {role} {name!r}. "
                    "Remove that intervention, or explain other sites."
                )

    def _settle_evidence(self) -> None:
        """Decide which draws are parameters and which observations are redrawn, or refuse."""
        trace = self._record(read_nothing)
        parameters, self.program.redrawn = evidence.settle(trace, self.draws, self.explained)
        index = pd.RangeIndex(self.draw_count, name="posterior draw")
        draws, self.draws = self.draws, {}
        for name in parameters:
            shaped = draws[name].double().reshape(self.draw_count, *self.naturals[name].shape)
            self.draws[name] = self._cast(name, shaped, index)
        for name in parameters:
            self._check_support(name, self.draws[name], index)

    def hold(self, columns: Mapping[str, Tensor], index: pd.Index) -> None:
        """Take the rows to explain, and raise if a site could not have its value."""
        self.index, index = index, index.to_flat_index().rename("row")
        self.held = {name: self._cast(name, column, index) for name, column in columns.items()}
        for name, held in self.held.items():
            self._check_support(name, held, index)

    def _cast(self, name: str, column: Tensor, index: pd.Index) -> Tensor:
        distribution = self.statements[name].distribution
        return support.cast(name, column, self.naturals[name], distribution, index)

    def _check_support(self, name: str, values: Tensor, index: pd.Index) -> None:
        def in_other_runs(row: int) -> list[Any]:
            found = []

            def visit(statement: Statement, value: Tensor) -> None:
                if statement.name == name:
                    found.append(statement.distribution)

            for draw in range(_PILOT_DRAWS):
                held = self.at(row, self.held if draw % 2 else ())
                with suppress(ValueError):  # the row may well be invalid; that is being decided
                    self.run(
                        self._pilot_noise, draw, visit, held, row, draw % (self.draw_count or 1)
                    )
            return found

        distribution = self.statements[name].distribution
        support.check_support(name, values, distribution, in_other_runs, index)

    def at(self, row: int, coalition: Collection[str]) -> dict[str, Tensor]:
        """Return the values that the features in ``coalition`` have in ``row``."""
        return {name: self.held[name][row] for name in coalition}

    def _parameters(self, posterior_draw: int) -> dict[str, Tensor]:
        return {name: draws[posterior_draw] for name, draws in self.draws.items()}

    def run(
        self,
        noise: Uniforms,
        draw: int,
        visit: Visitor,
        held: Mapping[str, Tensor],
        row: int,
        posterior_draw: int = 0,
        validate: bool = True,
    ) -> None:
        """Run one draw under ``do(held)``. ``row`` is the row to blame if the model fails."""
        try:
            self.program.run(noise, draw, visit, held, self._parameters(posterior_draw), validate)
        except Exception as error:
            if not held:
                raise
            raise ValueError(
                f"The model fails with {listing(held)} held as in row "
                f"{listing(self.index[[row]])}: {error}"
            ) from error

    def _record(self, read: Reader) -> Trace:
        held = self.at(0, self.held)
        return Trace(self.program, self._pilot_noise, held, self._parameters(0), read)

    def trace(self, read: Reader, outputs: Collection[str]) -> tuple[Trace, Obstacle | None]:
        """Record the model, and say what keeps the tape from standing in for it, if anything.

        Args:
            read: Picks out what is wanted of each site.
            outputs: The sites that the tape must get right.
        """
        trace = self._record(read)
        for name in self.held:
            _check_result_is_used(trace, name)
        return trace, self.unseen or disagreement(self, trace, read, outputs)

    @cached_property
    def graph(self) -> nx.DiGraph | None:
        """The graph of the sites that vary, if it can be established."""
        trace, obstacle = self.trace(read_nothing, self.explained)
        fixed = {name for name, site in self.statements.items() if site.observed}
        fixed = (fixed - self.program.redrawn - set(self.explained)).union(self.draws)
        return None if obstacle else trace.graph.subgraph(set(trace.graph) - fixed).copy()


def _check_result_is_used(trace: Trace, name: str) -> None:
    """Raise if the model computes with a deterministic feature, but not as ``do`` returns it."""
    site, used = trace.sites[name], trace.recorder.used
    (original,) = trace.tape.steps[site.natural].inputs
    if site.statement.deterministic and original in used and site.value not in used:
        raise ValueError(
            f"The model computes with the value that it passes to pyro.deterministic({name!r}, "
            f"...), so holding {name!r} would change nothing. Use the returned value: "
            f"`x = pyro.deterministic({name!r}, ...)`. See {site.line}."
        )


def _check_callable(model: Any) -> None:
    if not callable(model):
        raise TypeError(
            f"model must be a Pyro program, Candidates or Background, not a {type(model).__name__}."
        )
    try:
        inspect.signature(model.forward if isinstance(model, torch.nn.Module) else model).bind()
    except TypeError as error:
        raise TypeError(
            f"The model must run with no arguments, but is {error}. "
            "Bind them with functools.partial(model, ...)."
        ) from None
