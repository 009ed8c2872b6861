"""Fitting graphs to a table."""

import random
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import torch

from ppshap.errors import check_complete, check_known, check_seed, check_unique, listing
from ppshap.fitting.fitter import Fitter
from ppshap.fitting.sample import Sample
from ppshap.graphs.chain import ChainGraph
from ppshap.graphs.equivalence import EquivalenceClass, Parents
from ppshap.graphs.knowledge import Knowledge
from ppshap.graphs.pattern import Pattern, causal_learn_graph
from ppshap.models.candidates import Candidates, Draw, DrawnCandidates, probabilities
from ppshap.models.columns import Column
from ppshap.models.distributions import from_score
from ppshap.payoffs.predictors import Adapter
from ppshap.tapes.precision import working_precision

MAX_LISTED = 2000
MAX_BOOTSTRAP = 10_000

Story = Parents | ChainGraph | EquivalenceClass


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
            held-out rows better; or a scikit-learn regressor for some nodes, with "auto" for the rest.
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
    stories = {name: _story(graph, table) for name, graph in named.items()}
    chances = probabilities(weights, list(stories), "graph")

    only_linear = covariance is not None or (isinstance(mechanisms, str) and mechanisms == "linear")
    nodes = dict.fromkeys(node for story in stories.values() for node in _nodes(story))
    for name, predictor in (predictors or {}).items():
        check_known(str(name), nodes, "key of predictors", "a node of the graph")
        childless = all(_is_childless(story, str(name)) for story in stories.values())
        table = _as_learned(
            table, str(name), Adapter(predictor), list(nodes), childless, only_linear, seed
        )
    sample = _sample(table, list(nodes), only_linear)
    fitter = Fitter(sample, only_linear, _regressors(mechanisms, sample), seed)

    sizes = [story.size if isinstance(story, EquivalenceClass) else 1 for story in stories.values()]
    if sum(sizes) > max(MAX_LISTED // max(1, bootstrap // 10), len(sizes)):
        return DrawnCandidates(
            _Population(fitter, list(stories.values()), chances, bootstrap), sum(sizes)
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


@dataclass(frozen=True)
class _Population:
    """Draws models from more graphs than can be listed."""

    fitter: Fitter
    stories: Sequence[Story]
    chances: np.ndarray
    bootstrap: int

    def __call__(self, seed: int, target: str | None) -> Iterator[Draw]:
        generator, cumulative = random.Random(seed), self.chances.cumsum().tolist()
        while True:
            (story,) = generator.choices(self.stories, cum_weights=cumulative)
            graph = story.draw(generator) if isinstance(story, EquivalenceClass) else story
            resample = generator.randint(1, self.bootstrap) if self.bootstrap else 0
            key = id(graph) if isinstance(graph, ChainGraph) else _upstream(graph, target)
            yield (key, resample), partial(self.fitter.model, graph, resample)


def _upstream(graph: Parents, target: str | None) -> frozenset[tuple[str, frozenset[str]]]:
    """Return the part of a graph that leads to ``target``, or all of it."""
    found, pending = {}, [target] if target and target in graph else list(graph)
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = graph[node]
            pending += graph[node]
    return frozenset(found.items())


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
    return _rows_with(covariance)


def _rows_with(covariance: pd.DataFrame) -> pd.DataFrame:
    """Return Gaussian rows whose mean is exactly zero and whose covariance is exactly this."""
    if sorted(map(str, covariance.index)) != sorted(names := list(map(str, covariance.columns))):
        raise ValueError("The covariance needs the same names on its rows as on its columns.")
    check_complete(covariance, "row")
    matrix = covariance.rename(index=str).loc[names].to_numpy(np.float64)
    stds = np.sqrt(abs(matrix.diagonal()))
    correlation = matrix / np.outer(*[np.where(stds > 0, stds, 1)] * 2)
    scales, axes = np.linalg.eigh(correlation)
    if not np.allclose(correlation, correlation.T, atol=1e-6) or scales.min() < -1e-9:
        raise ValueError("The covariance is not symmetric and positive semi-definite.")
    noise = np.random.default_rng(0).normal(size=(10_000 + 2 * len(names), len(names)))
    white = np.linalg.qr(noise - noise.mean(0))[0] * (len(noise) - 1) ** 0.5
    return pd.DataFrame(
        white @ (axes * np.sqrt(scales.clip(0))).T * stds, columns=covariance.columns
    )


def _story(graph: Any, table: pd.DataFrame) -> Story:
    if isinstance(graph, ChainGraph | EquivalenceClass):
        return graph
    if isinstance(graph, str) or hasattr(graph, "read_text"):
        raise TypeError(f"fit takes a graph. To read a file, pass read_graph({str(graph)!r}).")
    pattern = Pattern.of(graph)
    numbered = [f"X{i + 1}" for i in range(table.shape[1])]
    # Unless it is given names, causal-learn numbers the columns.
    if not isinstance(graph, nx.Graph) and list(pattern.nodes) == numbered:  # noqa: SIM102
        if set(numbered) != set(names := list(map(str, table.columns))):
            pattern = Pattern.of(
                nx.relabel_nodes(pattern.to_networkx(), dict(zip(numbered, names, strict=True)))
            )
    if pattern.latent:
        raise ValueError(
            f"The graph marks {listing(pattern.latent)} as latent, but fit needs every node "
            "measured. Write the model as a Pyro program, with those as hidden sites."
        )
    if pattern.edges["undirected"] or pattern.edges["bidirected"]:
        return EquivalenceClass(pattern, Knowledge())
    dag = pattern.directed_part()
    return {node: frozenset(dag.pred[node]) for node in dag}


def _nodes(story: Story) -> list[str]:
    if isinstance(story, ChainGraph):
        return [node for component in story.components for node in component]
    return story.nodes if isinstance(story, EquivalenceClass) else list(story)


def _is_childless(story: Story, node: str) -> bool:
    if isinstance(story, ChainGraph):
        return story.components[-1] == [node]
    if isinstance(story, EquivalenceClass):
        return not story.may_cause(node)
    return all(node not in parents for parents in story.values())


def _sample(table: pd.DataFrame, nodes: Sequence[str], only_linear: bool) -> Sample:
    labels = {str(label): label for label in table.columns}
    for node in nodes:
        check_known(node, labels, "node", "a column of the table")
    check_unique([str(label) for label in table.columns if str(label) in set(nodes)], "The table")
    if not nodes:
        raise ValueError("The graph has no nodes.")
    table = table[[labels[node] for node in nodes]]
    check_complete(table, "row")
    columns = {str(label): Column.of(series, only_linear) for label, series in table.items()}
    values = {
        node: torch.tensor(column.encode(table[column.label]).to_numpy(np.float64, copy=True))
        for node, column in columns.items()
    }
    return Sample(columns, values)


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


def _as_learned(
    table: pd.DataFrame,
    node: str,
    predictor: Adapter,
    nodes: Sequence[str],
    childless: bool,
    only_linear: bool,
    seed: int,
) -> pd.DataFrame:
    """Return the table in the world where E[node | features] is what ``predictor`` says.

    The node keeps its own residual, ``f(X) + Y - E[Y | X]``. Without that, its effects' slopes
    would change even for a perfect predictor.
    """
    labels = {str(label): label for label in table.columns}
    others = [name for name in nodes if name != node]
    if predictor.by_position:
        raise ValueError(f"predictors[{node!r}] takes columns by position. Wrap it in a function.")
    names = predictor.names(labels) or others
    for name in names:
        check_known(name, others, f"input of predictors[{node!r}],", "another node of the graph")
    _sample(table, names, only_linear)
    predictions = predictor(table[[labels[name] for name in names]].copy()).squeeze(-1).numpy()
    if predictions.ndim > 1 or not np.isfinite(predictions).all():
        raise ValueError(f"predictors[{node!r}] must return one finite number for each row.")
    if not childless:
        sample = _sample(table, [*names, node], only_linear)
        if sample.columns[node].kind in ("binary", "categorical"):
            raise ValueError(
                f"{node!r} has classes and may have effects, so no world matches the predictor "
                "alone. Explain the predictor itself, with target=f."
            )
        mechanism = Fitter(sample, only_linear, {}, seed).mechanism(node, frozenset(names))
        with working_precision():
            scores = torch.special.ndtri((torch.arange(200.0)[:, None] + 0.5) / 200)
            best = from_score(mechanism.distribution(sample.values), scores.expand(-1, len(table)))
        predictions = predictions + (sample.values[node] - best.mean(0)).numpy()
    table = table.copy()
    table[labels.get(node, node)] = predictions
    return table
