"""Holding candidate programs against a table."""

from collections.abc import Callable
from functools import partial

import pandas as pd

from ppshap.belief.integration import Integral
from ppshap.belief.programs import ProgramPosterior
from ppshap.belief.search import Effort
from ppshap.distributions import families
from ppshap.errors import SlowModelWarning, check_among, check_limit, check_unique, listing, warn
from ppshap.models.candidates import Candidates, DrawnCandidates, for_each
from ppshap.models.model import Model
from ppshap.programs.isolation import isolated
from ppshap.programs.likelihood import Likelihood
from ppshap.programs.simulator import Simulator
from ppshap.questions.rows import as_table, encoded, numbers

MAX_PROGRAMS = 1000


def weigh_programs(
    prior: Candidates, data: pd.DataFrame, parameters: list[str], hidden: list[str], effort: Effort
) -> ProgramPosterior:
    if isinstance(prior, DrawnCandidates):
        raise ValueError(f"These candidates are {prior.size:,} graphs. Pass the graphs themselves.")
    remedy = "If they were fitted, pass their graphs."
    check_limit("candidates", len(prior), "programs", MAX_PROGRAMS, remedy)
    named = {k: m for k, m in zip(prior.names, prior.models, strict=True) if callable(m)}
    if len(named) < len(prior):
        raise TypeError("A Background has no likelihood to be weighed by.")
    with isolated(effort.seed):
        sites = for_each(named, lambda model: Model.of(model, {}, {}).simulator.statements)
        anywhere = {name: site for found in sites.values() for name, site in found.items()}
        check_among(parameters, anywhere, "parameter", "a site of any candidate")
        check_among(hidden, anywhere, "hidden site", "a site of any candidate")
        if both := [name for name in parameters if name in map(str, data.columns)]:
            raise ValueError(f"{listing(both)} is both a parameter and a column.")
        if not (labels := [label for label in data if str(label) in anywhere.keys() - hidden]):
            raise ValueError(f"No column is a site. The sites are {listing(anywhere)}.")
        check_unique(map(str, labels), "The table")
        table = as_table(data, labels, {})
        spare = [str(label) for label in data if str(label) not in anywhere]

        def likelihood(model: Callable[[], object]) -> Likelihood:
            simulator = Simulator(model, dict.fromkeys(map(str, table.columns), "column"), {})
            simulator.hold(numbers(encoded(table, Model.of(model, {}, {}).columns)), table.index)
            result = Likelihood(simulator, [p for p in parameters if p in simulator.statements])
            if spare and (undeclared := [n for n in result.hidden_sites if n not in hidden]):
                raise ValueError(
                    f"The site {listing(undeclared)} has no column, and the column "
                    f"{listing(spare)} has no site. Correct the name, drop the column, or list the "
                    "site as hidden."
                )
            return result

        likelihoods = for_each(named, likelihood)
        for column in map(str, table.columns):
            discrete = [name for name in sites if families.has_mass(sites[name][column].density)]
            if 0 < len(discrete) < len(sites):
                raise ValueError(
                    f"{column!r} has probabilities in candidate {listing(discrete)} and a density "
                    "in the others, which cannot be compared. Make it discrete in all, or in none."
                )
        for label in likelihoods:
            if obstacle := likelihoods[label].obstacle:
                warn(f"Candidate {label!r} runs one draw at a time. {obstacle}", SlowModelWarning)
        integrals = for_each(likelihoods, partial(Integral, seed=effort.seed))
        return ProgramPosterior(prior, integrals, effort.tolerance)
