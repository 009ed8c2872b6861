"""Candidate programs weighted by the data."""

from collections.abc import Hashable, Mapping
from itertools import compress

import numpy as np
import pandas as pd
from scipy import special

from ppshap.belief.integration import Integral
from ppshap.errors import ConvergenceError, ToleranceWarning, warn
from ppshap.models.candidates import Candidates
from ppshap.models.informed import Informed

_DRAWS, _ENOUGH_DRAWS = 512, 500
_NEGLIGIBLE = 1e-3  # a program whose weight cannot reach this needs no better estimate
_MIN_DRAWS, _MAX_ERROR = 50, 1  # beyond these, the estimated error itself cannot be trusted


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
        models = dict(zip(prior.names, prior.models, strict=True))
        for name, part in integrals.items():
            if part.likelihood.shared and callable(model := models[name]):
                models[name] = Informed(model, part.likelihood.parameters(part.draws(_DRAWS)))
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
