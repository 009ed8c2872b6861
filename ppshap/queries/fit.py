"""Fitting graphs to a table."""

from collections.abc import Hashable, Mapping
from numbers import Integral
from typing import Any

import pandas as pd

from ppshap.errors import check_known, check_seed
from ppshap.fitting.fitter import Fitter
from ppshap.fitting.sample import Sample
from ppshap.graphs.equivalence import EquivalenceClass
from ppshap.graphs.pattern import causal_learn_graph
from ppshap.models.candidates import Candidates, DrawnCandidates, probabilities
from ppshap.payoffs.predictors import Adapter
from ppshap.queries.stories import Population, is_childless, nodes_of, read_story
from ppshap.queries.training_data import as_learned, as_sample, rows_with

MAX_LISTED = 2000
MAX_BOOTSTRAP = 10_000


def fit(
    graphs: Any,
    data: pd.DataFrame | None = None,
    *,
    covariance: pd.DataFrame | None = None,
    mechanisms: str | Mapping[Hashable, Any] = "auto",
    predictors: Mapping[Hashable, Any] | None = None,
    weights: Any = None,
    bootstrap: int = 0,
    random_state: int | None = 0,
) -> Any:
    """Return a Pyro model for one DAG or chain graph, and `Candidates` for several or a bootstrap.

    Args:
        graphs: A networkx graph, a result of causal-learn's PC or GES, an `equivalence_class` or a
            `ChainGraph`; or a list or mapping of those. A partly directed graph means its class.
        data: A column for every node. Other columns are left out.
        covariance: In place of ``data``, for linear mechanisms with zero means.
        mechanisms: "linear"; "auto", which keeps a linear one unless another clearly fits
            held-out rows better; or a mapping from some nodes to scikit-learn regressors, with
            "auto" for the rest.
        predictors: ``{"Y": f}`` fits the world in which E[Y | features] is ``f``.
        weights: The belief in each of ``graphs``. A class shares its weight equally.
        bootstrap: How many times to refit on resampled rows, for `Explanation.interval`.
    """
    seed = check_seed(random_state)
    if not isinstance(bootstrap, Integral) or not 0 <= int(bootstrap) <= MAX_BOOTSTRAP:
        raise ValueError(
            f"bootstrap must be a count from 0 to {MAX_BOOTSTRAP:,}, not {bootstrap!r}."
        )
    table = _table(data, covariance, mechanisms, bootstrap)
    several = isinstance(graphs, list | tuple | Mapping) and causal_learn_graph(graphs) is None
    named = {None: graphs}
    if several:
        named = dict(graphs) if isinstance(graphs, Mapping) else dict(enumerate(graphs))
    if not named:
        raise ValueError("fit needs at least one graph.")
    stories = {name: read_story(graph, table) for name, graph in named.items()}
    chances = probabilities(weights, list(stories), "graph")

    only_linear = covariance is not None or (isinstance(mechanisms, str) and mechanisms == "linear")
    nodes = dict.fromkeys(node for story in stories.values() for node in nodes_of(story))
    for name, predictor in (predictors or {}).items():
        check_known(str(name), nodes, "key of predictors", "a node of the graph")
        childless = all(is_childless(story, str(name)) for story in stories.values())
        table = as_learned(
            table, str(name), Adapter(predictor), list(nodes), childless, only_linear, seed
        )
    sample = as_sample(table, list(nodes), only_linear)
    fitter = Fitter(sample, only_linear, _regressors(mechanisms, sample), seed)

    sizes = [story.size if isinstance(story, EquivalenceClass) else 1 for story in stories.values()]
    if sum(sizes) > max(MAX_LISTED // max(1, bootstrap // 10), len(sizes)):
        return DrawnCandidates(
            Population(fitter, list(stories.values()), chances, bootstrap), sum(sizes)
        )
    models, beliefs = {}, []
    for (name, story), size, chance in zip(stories.items(), sizes, chances, strict=True):
        members = story.parent_sets() if isinstance(story, EquivalenceClass) else [story]
        for member, graph in enumerate(members):
            for resample in range(1, bootstrap + 1) or [0]:
                label = (
                    (name,) * several + (member,) * (size > 1) + (resample - 1,) * bool(resample)
                )
                models[label[0] if len(label) == 1 else label or 0] = fitter.model(graph, resample)
                beliefs.append(chance / size)
    alone = not several and not bootstrap and not isinstance(stories[None], EquivalenceClass)
    return models[0] if alone else Candidates(models, beliefs)


def _table(data: Any, covariance: Any, mechanisms: Any, bootstrap: int) -> pd.DataFrame:
    if isinstance(mechanisms, str):
        check_known(mechanisms, ["auto", "linear"], "choice of mechanisms", "known")
    elif not isinstance(mechanisms, Mapping):
        raise TypeError('mechanisms must be "auto", "linear" or a mapping from node to regressor.')
    if (data is None) == (covariance is None):
        raise ValueError("fit needs either data or a covariance, and not both.")
    table = data if covariance is None else covariance
    if not isinstance(table, pd.DataFrame):
        raise TypeError(
            f"fit needs a DataFrame, to match columns by name, not {type(table).__name__}."
        )
    if len(table) < (2 if covariance is None else 1):
        raise ValueError(f"The table has {len(table)} rows.")
    if covariance is None:
        return table
    if bootstrap or not isinstance(mechanisms, str):
        raise ValueError(
            "A covariance has no rows to resample or to train regressors on. Pass data."
        )
    return rows_with(covariance)


def _regressors(mechanisms: Any, sample: Sample) -> dict[str, Any]:
    regressors = {} if isinstance(mechanisms, str) else {str(k): v for k, v in mechanisms.items()}
    for node, regressor in regressors.items():
        check_known(node, sample.columns, "key of mechanisms", "a node of the graph")
        if not hasattr(regressor, "get_params") or hasattr(regressor, "predict_proba"):
            raise TypeError(
                f"mechanisms[{node!r}] must be a scikit-learn regressor, not {regressor!r}."
            )
        if (kind := sample.columns[node].kind) in ("binary", "categorical", "few-valued"):
            raise ValueError(f"{node!r} is {kind}, so a regressor plus noise cannot describe it.")
    return regressors
