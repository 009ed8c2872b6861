"""A program made ready for one question: its names, evidence and rows checked."""

import copy
import inspect
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd
import pyro
import torch
from torch import Tensor

from ppshap.errors import check_known, listing
from ppshap.noise import NoiseSequence
from ppshap.programs import evidence, support
from ppshap.programs.handlers import Statement
from ppshap.programs.program import Program, Uniforms, Visitor
from ppshap.programs.trace import Reader, Trace, read_nothing
from ppshap.purity.footprint import Footprint
from ppshap.rewriting.twin import Again, Twin

_PILOT_DRAWS = 16


class Simulator:
    """A model whose features can be held at the values of some rows.

    Args:
        explained: The features and the target, with their roles. Each must be a site.
        draws: Posterior draws of parameter sites, ``(draws, *shape)``.

    Attributes:
        statements, naturals: Each site and its value in one natural run.
        held: Each feature's values, ``(rows, *shape)``; set by `hold`.
        footprint: What the model does besides computing.
        unseen: Why runs on the same noise may differ, if they may.
    """

    def __init__(
        self, model: Callable[[], Any], explained: Mapping[str, str], draws: Mapping[str, Tensor]
    ) -> None:
        _check_callable(model)
        self.program = Program(model, explained, redrawn=set(explained))
        self.explained, self.draws = explained, dict(draws)
        self.draw_count = len(next(iter(draws.values()), ()))
        self._pilot_noise = NoiseSequence({}, seed=0).block(0, _PILOT_DRAWS)
        self.statements: dict[str, Statement] = {}
        self.naturals: dict[str, Tensor] = {}
        self.held: dict[str, Tensor] = {}
        self.index = pd.Index([0])
        self.footprint = self._footprint(model)
        self.unseen = self.footprint.chance
        self._check_names()
        if draws or any(statement.observed for statement in self.statements.values()):
            self._settle_evidence()
        self.program.known_evidence = {n for n, s in self.statements.items() if s.observed}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"footprint": None}  # workers only run the program

    def twin(self) -> Simulator | None:
        """Return the same with the model rewritten in plain torch, unless that fails."""
        twin, model = copy.copy(self), Twin(self.program.model, self.explained)
        twin.program, twin.footprint = replace(self.program, model=model), self.footprint
        while True:
            try:
                twin.footprint = twin._footprint(self.program.model)
                break
            except Again:
                continue
            except Exception:
                return None
        # A slow step might read a sampled value from wherever the model has left one.
        return None if model.slow and self.footprint.leftovers() else twin

    def _footprint(self, model: object) -> Footprint:
        return Footprint((model, pyro.get_param_store()._params), self._pilot)

    def _pilot(self, draw: int) -> None:
        self.statements, self.naturals = {}, {}

        def visit(statement: Statement, value: Tensor) -> None:
            self.statements[statement.name] = statement
            self.naturals[statement.name] = value.detach().clone()

        self.program.run(self._pilot_noise, draw, visit, {}, self._parameters(0), reseeded=False)

    def _check_names(self) -> None:
        for name in self.draws:
            check_known(name, self.statements, "key of posterior_samples", "a site of the model")
        for name, role in self.explained.items():
            place = "a pyro.sample or pyro.deterministic site that every run of the model reaches"
            check_known(name, self.statements, role, place)

    def _settle_evidence(self) -> None:
        """Decide which draws are parameters and which observations are redrawn, or refuse."""
        trace = self.record(read_nothing)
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
                    found.append(statement.density)

            for draw in range(_PILOT_DRAWS):
                held = self.at(row, self.held if draw % 2 else ())
                with suppress(ValueError):  # the row may well be invalid; that is being decided
                    self.run(
                        self._pilot_noise, draw, visit, held, row, draw % (self.draw_count or 1)
                    )
            return found

        distribution = self.statements[name].density
        support.check_support(name, values, distribution, in_other_runs, index)

    def check_drawn_as_scored(self, hidden: Collection[str]) -> None:
        """Raise if inference would weigh one of these sites otherwise than it is drawn."""
        for name, site in self.statements.items():
            is_drawn = site.given is None and name not in self.draws
            if name in hidden and is_drawn and site.is_reweighted:
                raise ValueError(
                    f"The density of {name!r} is masked or scaled, but the site is not measured, "
                    "so it has no prior to infer it from. Take it out of the mask or scale."
                )

    def at(self, row: int, coalition: Collection[str]) -> dict[str, Tensor]:
        """Return the values that the features in ``coalition`` have in ``row``."""
        return {name: self.held[name][row] for name in coalition}

    def as_meant(self, row: int) -> dict[str, Tensor]:
        """Return the row as the model sees it."""
        return {name: self.program.as_meant(name, x[row]) for name, x in self.held.items()}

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

    def record(self, read: Reader, noise: Uniforms | None = None) -> Trace:
        held, leftovers = self.at(0, self.held), self.footprint.leftovers()
        return Trace(
            self.program, noise or self._pilot_noise, held, self._parameters(0), read, leftovers
        )


def _check_callable(model: Any) -> None:
    try:
        inspect.signature(model.forward if isinstance(model, torch.nn.Module) else model).bind()
    except TypeError as error:
        raise TypeError(
            f"The model must run with no arguments, but is {error}. "
            "Bind them with functools.partial(model, ...)."
        ) from None
