"""Holding candidate programs against a table."""

from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd

from ppshap.belief.integration import Integral
from ppshap.belief.programs import ProgramPosterior
from ppshap.distributions import families
from ppshap.errors import SlowModelWarning, check_complete, check_known, check_unique, listing, warn
from ppshap.models.candidates import Candidates, DrawnCandidates, for_each
from ppshap.models.model import Model
from ppshap.programs.isolation import isolated
from ppshap.programs.likelihood import Likelihood
from ppshap.programs.simulator import Simulator
from ppshap.questions.rows import encoded, numbers

MAX_PROGRAMS = 1000


def weigh_programs(
    prior: Candidates,
    data: pd.DataFrame,
    parameters: list[str],
    hidden: list[str],
    tolerance: float,
    seed: int,
) -> ProgramPosterior:
    if isinstance(prior, DrawnCandidates):
        raise ValueError(f"These candidates are {prior.size:,} graphs. Pass the graphs themselves.")
    if len(prior) > MAX_PROGRAMS:
        raise ValueError(
            f"The candidates are {len(prior):,} programs, and the limit is {MAX_PROGRAMS:,}. If "
            "they were fitted, pass their graphs."
        )
    named = dict(zip(prior.names, prior.models, strict=True))
    with isolated(seed):
        sites = for_each(named, lambda model: Model.of(model, {}, {}).simulator.statements)
        anywhere = {name: site for own in sites.values() for name, site in own.items()}
        for names, role in ((parameters, "parameter"), (hidden, "hidden site")):
            for name in names:
                check_known(name, anywhere, role, "a site of any candidate")
        if both := [name for name in parameters if name in map(str, data.columns)]:
            raise ValueError(f"{listing(both)} is both a parameter and a column.")
        table = data[[label for label in data if str(label) in anywhere.keys() - hidden]]
        if table.columns.empty:
            raise ValueError(f"No column is a site. The sites are {listing(anywhere)}.")
        check_unique(map(str, table.columns), "The table")
        check_complete(table, "row")
        spare = [str(label) for label in data if str(label) not in anywhere]

        def likelihood(model: Any) -> Likelihood:
            simulator = Simulator(model, dict.fromkeys(map(str, table.columns), "column"), {})
            simulator.hold(numbers(encoded(table, Model.of(model, {}, {}).columns)), table.index)
            own = Likelihood(
                simulator, [name for name in parameters if name in simulator.statements]
            )
            if spare and (undeclared := [name for name in own.hidden_sites if name not in hidden]):
                raise ValueError(
                    f"The site {listing(undeclared)} has no column, and the column "
                    f"{listing(spare)} has no site. Correct the name, drop the column, or list the "
                    "site as hidden."
                )
            return own

        likelihoods = for_each(named, likelihood)
        _check_same_measure(sites, list(map(str, table.columns)))
        for label, own in likelihoods.items():
            if own.obstacle:
                warn(
                    f"Candidate {label!r} runs one draw at a time. {own.obstacle}", SlowModelWarning
                )
        return ProgramPosterior(
            prior, for_each(likelihoods, lambda own: Integral(own, seed)), tolerance
        )


def _check_same_measure(sites: Mapping[Hashable, Any], columns: list[str]) -> None:
    for column in columns:
        discrete = [name for name, own in sites.items() if families.has_mass(own[column].density)]
        if 0 < len(discrete) < len(sites):
            raise ValueError(
                f"{column!r} has probabilities in candidate {listing(discrete)} and a density in "
                "the others, and the two cannot be compared. Make it discrete in all, or in none."
            )
