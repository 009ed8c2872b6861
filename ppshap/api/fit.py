"""Fitting graphs to a table."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import pandas as pd

from ppshap.errors import check_seed
from ppshap.fitting.hypotheses import Hypotheses
from ppshap.fitting.tables import FitOptions, Mechanisms, check_table, rows_with
from ppshap.models.candidates import Candidates, DrawnCandidates
from ppshap.programs.isolation import outside_inference_mode
from ppshap.weights import Weights

MAX_LISTED = 2000
MAX_BOOTSTRAP = 10_000


@outside_inference_mode
def fit(
    graphs: object,
    data: pd.DataFrame | None = None,
    *,
    covariance: pd.DataFrame | None = None,
    mechanisms: Mechanisms = "auto",
    hidden: Iterable[Hashable] = (),
    predictors: Mapping[Hashable, object] | None = None,
    weights: Weights = None,
    bootstrap: int = 0,
    random_state: int | None = 0,
) -> Any:
    """Return a Pyro model for one DAG or chain graph, and `Candidates` for several or a bootstrap.

    Args:
        graphs: A networkx graph, a result of causal-learn's PC or GES, an `equivalence_class` or a
            `ChainGraph`; or a list or mapping of those. A partly directed graph means its class.
        data: A column for every node that is not hidden. Other columns are left out.
        covariance: In place of ``data``, for linear mechanisms with zero means.
        mechanisms: "linear"; "auto", which keeps a linear one unless another clearly fits
            held-out rows better; or a mapping from some nodes to scikit-learn regressors, with
            "auto" for the rest.
        hidden: The nodes that were not measured. A graph's latent marks and bidirected edges
            say the same. `ppshap.explain` then refuses what the data leave open.
        predictors: ``{"Y": f}`` fits the world in which E[Y | features] is ``f``.
        weights: The belief in each of ``graphs``. A class shares its weight equally.
        bootstrap: How many times to refit on resampled rows, for `Explanation.interval`.
    """
    options = FitOptions(mechanisms, predictors, check_seed(random_state))
    if not isinstance(bootstrap, Integral) or not 0 <= int(bootstrap) <= MAX_BOOTSTRAP:
        raise ValueError(f"bootstrap must be a count, 0 to {MAX_BOOTSTRAP:,}, not {bootstrap!r}.")
    if (data is None) == (covariance is None):
        raise ValueError("fit needs either data or a covariance, and not both.")
    if covariance is None:
        table = check_table(data, 2)
    elif bootstrap or not isinstance(mechanisms, str):
        raise ValueError("A covariance has no rows to resample or train regressors on. Pass data.")
    else:
        table = rows_with(check_table(covariance, 1))
        options = replace(options, mechanisms="linear")
    hypotheses = Hypotheses.read(graphs, table, weights, hidden)
    fitter = options.fitter(table, hypotheses.nodes, hypotheses.sinks, hypotheses.leaves)
    if hypotheses.size > max(MAX_LISTED // max(1, bootstrap // 10), len(hypotheses.named)):
        stream = partial(hypotheses.stream, fitter, bootstrap)
        return DrawnCandidates(stream, hypotheses.size, hypotheses.concentration)
    names, members, resamples, chances = zip(*hypotheses.members(bootstrap), strict=True)
    models = dict(zip(names, map(fitter.model, members, resamples, strict=True), strict=True))
    return models[0] if hypotheses.single and not bootstrap else Candidates(models, chances)
