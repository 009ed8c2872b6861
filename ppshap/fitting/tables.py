"""The rows that `fit` learns from: as given, made from a covariance, or changed by a predictor."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from ppshap.errors import check_among, check_complete, check_known, check_unique, wrong_type
from ppshap.fitting.dummies import with_one_hots
from ppshap.fitting.fitter import Fitter
from ppshap.fitting.sample import Sample
from ppshap.models.columns import Column
from ppshap.models.distributions import from_score
from ppshap.tapes.precision import working_precision
from ppshap.targets.adapter import Adapter

Mechanisms = str | Mapping[Hashable, object]  # "auto", "linear", or regressors by node
_ASYMMETRY, _NEGATIVE = 1e-6, -1e-9  # what rounding may do to a correlation, and to an eigenvalue
_COVARIANCE_ROWS = 10_000  # so many that corrections for the sample's size vanish
_SLIGHT_NOISE = 0.05  # a share of the predictions' spread
_QUANTILES = 200  # for a mean with no closed form


def check_table(table: object, least_rows: int) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame):
        raise wrong_type("This needs a DataFrame, to match columns by name", table)
    if len(table) < least_rows:
        raise ValueError(f"The table has {len(table)} rows.")
    return table


@dataclass(frozen=True)
class FitOptions:
    """The arguments that `fit`, `posterior` and `sensitivity` share."""

    mechanisms: Mechanisms
    predictors: Mapping[Hashable, object] | None
    seed: int

    def __post_init__(self) -> None:
        if isinstance(self.mechanisms, str):
            check_known(self.mechanisms, ["auto", "linear"], "choice of mechanisms", "known")
        elif not isinstance(self.mechanisms, Mapping):
            raise TypeError('mechanisms must be "auto", "linear" or map nodes to regressors.')

    @property
    def linear(self) -> bool:
        return self.mechanisms == "linear"

    def fitter(
        self, table: pd.DataFrame, nodes: list[str], sinks: set[str], leaves: set[str]
    ) -> Fitter:
        """Return the fitter of the table, as the predictors would have it.

        Args:
            sinks: The nodes that a predictor may simply overwrite.
            leaves: The nodes that have no effects, so that their noise can be anything.
        """
        for name, predictor in (self.predictors or {}).items():
            check_known(node := str(name), nodes, "key of predictors", "a measured node")
            noise = "none" if node in sinks else "any" if node in leaves else "residual"
            table = _as_learned(table, node, Adapter(predictor), nodes, noise, self)
        sample = as_sample(table, nodes, self.linear)
        return Fitter(sample, self.linear, _regressors(self.mechanisms, sample), self.seed)


def _regressors(mechanisms: Mechanisms, sample: Sample) -> dict[str, object]:
    regressors = {} if isinstance(mechanisms, str) else {str(k): v for k, v in mechanisms.items()}
    for node, regressor in regressors.items():
        check_known(node, sample.columns, "key of mechanisms", "a node of the graph")
        if not hasattr(regressor, "get_params") or hasattr(regressor, "predict_proba"):
            raise wrong_type(f"mechanisms[{node!r}] must be a scikit-learn regressor", regressor)
        if (column := sample.columns[node]).only_classes:
            raise ValueError(f"{node!r} is {column.kind}, so a regressor plus noise cannot fit it.")
    return regressors


def as_sample(table: pd.DataFrame, nodes: Sequence[str], only_linear: bool) -> Sample:
    labels = {str(label): label for label in table.columns}
    check_among(nodes, labels, "graph's node", "a column of the table")
    check_unique([str(label) for label in table.columns if str(label) in set(nodes)], "The table")
    if not nodes:
        raise ValueError("The graph has no nodes.")
    table = table[[labels[node] for node in nodes]]
    check_complete(table, "row")
    columns = {str(label): Column.of(series, only_linear) for label, series in table.items()}
    encoded = {node: column.encode(table[column.label]) for node, column in columns.items()}
    values = {node: torch.tensor(x.to_numpy(np.float64, copy=True)) for node, x in encoded.items()}
    return with_one_hots(Sample(columns, values, torch.arange(len(table))))


def rows_with(covariance: pd.DataFrame) -> pd.DataFrame:
    """Return Gaussian rows whose mean is exactly zero and whose covariance is exactly this."""
    if sorted(map(str, covariance.index)) != sorted(names := list(map(str, covariance.columns))):
        raise ValueError("The covariance needs the same names on its rows as on its columns.")
    check_complete(covariance, "row")
    matrix = covariance.rename(index=str).loc[names].to_numpy(np.float64)
    stds = np.sqrt(abs(matrix.diagonal()))
    correlation = matrix / np.outer(*[np.where(stds > 0, stds, 1)] * 2)
    scales, axes = np.linalg.eigh(correlation)
    if not np.allclose(correlation, correlation.T, atol=_ASYMMETRY) or scales.min() < _NEGATIVE:
        raise ValueError("The covariance is not symmetric and positive semi-definite.")
    noise = np.random.default_rng(0).normal(size=(_COVARIANCE_ROWS + 2 * len(names), len(names)))
    white = np.linalg.qr(noise - noise.mean(0))[0] * (len(noise) - 1) ** 0.5
    rows = white @ (axes * np.sqrt(scales.clip(0))).T * stds
    return pd.DataFrame(rows, columns=covariance.columns)


def _as_learned(
    table: pd.DataFrame, node: str, f: Adapter, nodes: list[str], noise: str, options: FitOptions
) -> pd.DataFrame:
    """Return the table in the world where E[node | features] is what ``f`` says.

    The node keeps its own residual, ``f(X) + Y - E[Y | X]``. Without that, its effects' slopes
    would change even for a perfect predictor.
    """
    labels, only_linear = {str(label): label for label in table.columns}, options.linear
    others = [name for name in nodes if name != node]
    if f.by_position:
        raise ValueError(f"predictors[{node!r}] takes columns by position. Wrap it in a function.")
    names = f.names(labels) or others
    check_among(names, others, f"input of predictors[{node!r}],", "another node of the graph")
    as_sample(table, names, only_linear)
    predictions = f(table[[labels[name] for name in names]].copy()).squeeze(-1).numpy()
    if predictions.ndim > 1 or not np.isfinite(predictions).all():
        raise ValueError(f"predictors[{node!r}] must return one finite number for each row.")
    column = Column.of(table[labels[node]].dropna(), only_linear) if node in labels else None
    # The node stands for its own second level, which need not be the classifier's.
    if column and column.levels is not None and column.levels[0] == f.second_class:
        predictions = 1 - predictions
    numeric = column and not column.is_discrete
    if noise == "any" and not numeric:  # a hidden parent needs some noise to be correlated with
        white = np.random.default_rng(options.seed).normal(size=len(table))
        predictions = predictions + _SLIGHT_NOISE * predictions.std() * white
    elif noise != "none":
        sample = as_sample(table, [*names, node], only_linear)
        if sample.columns[node].kind in ("binary", "categorical"):
            raise ValueError(
                f"{node!r} has classes and may have effects, so no world matches the predictor "
                "alone. Explain the predictor itself, with target=f."
            )
        mechanism = Fitter(sample, only_linear, {}, options.seed).mechanism(node, frozenset(names))
        with working_precision():
            scores = torch.special.ndtri((torch.arange(_QUANTILES)[:, None] + 0.5) / _QUANTILES)
            best = from_score(mechanism.distribution(sample.values), scores.expand(-1, len(table)))
        predictions = predictions + (sample.values[node] - best.mean(0)).numpy()
    table = table.copy()
    table[labels.get(node, node)] = predictions
    return table
