"""Holding candidate programs against a table, and the weights that they get."""

from collections.abc import Hashable, Mapping
from functools import partial
from itertools import compress

import numpy as np
import pandas as pd
from scipy import special

from ppshap.belief.integration import Integral
from ppshap.belief.search import Effort
from ppshap.distributions import families
from ppshap.errors import (
    ConvergenceError,
    SlowModelWarning,
    ToleranceWarning,
    check_among,
    check_complete,
    check_limit,
    check_unique,
    listing,
    warn,
)
from ppshap.models.candidates import Candidates, DrawnCandidates, for_each
from ppshap.models.informed import Informed
from ppshap.models.model import Candidate, Model
from ppshap.programs.isolation import isolated
from ppshap.programs.likelihood import Likelihood
from ppshap.programs.simulator import Simulator
from ppshap.questions.rows import encoded, numbers

_DRAWS, _ENOUGH_DRAWS = 512, 500
_NEGLIGIBLE = 1e-3  # a program whose weight cannot reach this needs no better estimate
_MIN_DRAWS, _MAX_ERROR = 50, 1  # beyond these, the estimated error itself cannot be trusted
MAX_PROGRAMS = 1000


class ProgramPosterior(Candidates):
    """A program with parameters comes back with their draws, as its ``posterior_samples``.

    Attributes:
        log_evidence, log_evidence_stderr: Each program's marginal likelihood, and its Monte Carlo
            error, which is zero where every site is a column.
        weights_stderr: The error that this gives each weight.
        effective_draws: How many independent draws each program's parameters are worth.
    """

    def __init__(
        self, prior: Candidates, integrals: Mapping[Hashable, Integral], tolerance: float
    ) -> None:
        self._prior, parts = prior.weights, list(integrals.values())
        self._weigh(parts)
        while sum(part.refine() for part in self._wanting(parts, tolerance)):
            self._weigh(parts)
        self._check(integrals, tolerance)
        models = {
            name: Informed(model, part.likelihood.parameters(part.draws(_DRAWS)))
            if part.likelihood.shared and callable(model)
            else model
            for name, model, part in zip(prior.names, prior.models, parts, strict=True)
        }
        self.effective_draws = np.array([min(part.effective_draws, _DRAWS) for part in parts])
        super().__init__(models, self.weights)

    def _weigh(self, parts: list[Integral]) -> None:
        self.log_evidence = np.array([part.log_evidence for part in parts])
        self.log_evidence_stderr = np.array([part.error for part in parts])
        with np.errstate(divide="ignore"):
            logits = self.log_evidence + np.log(self._prior)
        if np.isneginf(logits).all():
            raise ValueError(
                "The table is impossible under every candidate. A continuous column needs a site "
                "with noise: a deterministic one has no density."
            )
        noise = np.random.default_rng(0).normal(size=(1000, len(parts)))
        trials = special.softmax(logits + self.log_evidence_stderr * noise, axis=1)
        self.weights, self._highest = special.softmax(logits), trials.max(0)
        self.weights_stderr = np.square(trials - self.weights).mean(0) ** 0.5

    def _wanting(self, parts: list[Integral], tolerance: float) -> list[Integral]:
        """Return the estimates that may carry weight, and are too imprecise for it."""
        live = list(compress(parts, self._highest > _NEGLIGIBLE))
        imprecise = self.weights_stderr.max() > tolerance / 3
        worst = max(part.error for part in live) if imprecise else np.inf
        return [p for p in live if p.error > worst / 3 or p.effective_draws < _ENOUGH_DRAWS]

    def _check(self, integrals: Mapping[Hashable, Integral], tolerance: float) -> None:
        for (name, part), weight in zip(integrals.items(), self._highest, strict=True):
            untrusted = part.effective_draws < _MIN_DRAWS or part.error > _MAX_ERROR
            if untrusted and weight > _NEGLIGIBLE:
                raise ConvergenceError(
                    f"The evidence of candidate {name!r} cannot be trusted: its logarithm has an "
                    f"error of {part.error:.2g}. Its posterior is far from a few Gaussian modes. "
                    "Use tighter priors or fewer hidden sites, or give Candidates your own weights."
                )
        if (worst := self.weights_stderr.max()) > tolerance:
            warn(
                f"The most draws that the evidence can have leave the weights an error of "
                f"{worst:.2g}. The tolerance was {tolerance:.2g}.",
                ToleranceWarning,
            )

    def _parts(self) -> tuple[str, pd.DataFrame, str]:
        fields = ["weights_stderr", "log_evidence", "log_evidence_stderr"]
        table = super()._parts()[1].assign(**{field: getattr(self, field) for field in fields})
        title = f"Posterior over {len(self)} programs, effectively {self.effective_size:.3g}"
        return title, table, ""


def weigh_programs(
    prior: Candidates, data: pd.DataFrame, parameters: list[str], hidden: list[str], effort: Effort
) -> ProgramPosterior:
    if isinstance(prior, DrawnCandidates):
        raise ValueError(f"These candidates are {prior.size:,} graphs. Pass the graphs themselves.")
    remedy = "If they were fitted, pass their graphs."
    check_limit("candidates", len(prior), "programs", MAX_PROGRAMS, remedy)
    named = dict(zip(prior.names, prior.models, strict=True))
    with isolated(effort.seed):
        sites = for_each(named, lambda model: Model.of(model, {}, {}).simulator.statements)
        anywhere = {name: site for found in sites.values() for name, site in found.items()}
        check_among(parameters, anywhere, "parameter", "a site of any candidate")
        check_among(hidden, anywhere, "hidden site", "a site of any candidate")
        if both := [name for name in parameters if name in map(str, data.columns)]:
            raise ValueError(f"{listing(both)} is both a parameter and a column.")
        table = data[[label for label in data if str(label) in anywhere.keys() - hidden]]
        if table.columns.empty:
            raise ValueError(f"No column is a site. The sites are {listing(anywhere)}.")
        check_unique(map(str, table.columns), "The table")
        check_complete(table, "row")
        spare = [str(label) for label in data if str(label) not in anywhere]

        def likelihood(model: Candidate) -> Likelihood:
            if not callable(model):
                raise TypeError("A Background has no likelihood to be weighed by.")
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
