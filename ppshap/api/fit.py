"""Fitting graphs to a table."""

from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from numbers import Integral
from typing import Any

import pandas as pd

from ppshap.errors import check_seed
from ppshap.fitting.hypotheses import Hypotheses
from ppshap.fitting.tables import Mechanisms, check_mechanisms, check_table, make_fitter, rows_with
from ppshap.models.candidates import Candidates, DrawnCandidates, Weights
from ppshap.programs.isolation import outside_inference_mode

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
    seed = check_seed(random_state)
    if not isinstance(bootstrap, Integral) or not 0 <= int(bootstrap) <= MAX_BOOTSTRAP:
        raise ValueError(
            f"bootstrap must be a count from 0 to {MAX_BOOTSTRAP:,}, not {bootstrap!r}."
        )
    check_mechanisms(mechanisms)
    table = _table(data, covariance, mechanisms, bootstrap)
    hypotheses = Hypotheses.read(graphs, table, weights, hidden)
    linear = covariance is not None or mechanisms == "linear"
    nodes, sinks, leaves = hypotheses.nodes, hypotheses.sinks, hypotheses.leaves
    fitter = make_fitter(table, nodes, sinks, leaves, linear, mechanisms, predictors, seed)
    if hypotheses.size > max(MAX_LISTED // max(1, bootstrap // 10), len(hypotheses.named)):
        stream = partial(hypotheses.stream, fitter, bootstrap)
        return DrawnCandidates(stream, hypotheses.size, hypotheses.concentration)
    models, beliefs = {}, []
    for label, graph, chance in hypotheses.members():
        for resample in range(1, bootstrap + 1) or [0]:
            name = hypotheses.name(label + (resample - 1,) * bool(resample))
            models[name] = fitter.model(graph, resample)
            beliefs.append(chance)
    return models[0] if hypotheses.single and not bootstrap else Candidates(models, beliefs)


def _table(data: object, covariance: object, mechanisms: object, bootstrap: int) -> pd.DataFrame:
    if (data is None) == (covariance is None):
        raise ValueError("fit needs either data or a covariance, and not both.")
    if covariance is None:
        return check_table(data, 2)
    if bootstrap or not isinstance(mechanisms, str):
        raise ValueError(
            "A covariance has no rows to resample or to train regressors on. Pass data."
        )
    return rows_with(check_table(covariance, 1))
