"""Holding trees that have been read against the predictor that they were read from."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from ppshap.trees.ensemble import Ensemble
from ppshap.trees.evaluator import Evaluator

_PROBES = 512
_ROUNDING = 1e-12  # of a prediction's size, from adding up float64 in another order
_ROUNDING_32 = 2e-5  # of the predictions' range. If float32 loses more, the trees are not the model
_HUGE = 1e38  # a threshold beyond this only sets missing values apart


def agrees(
    evaluator: Evaluator, predict: Callable[[pd.DataFrame], np.ndarray], table: pd.DataFrame
) -> bool:
    """Say whether both predict the same for the table, and on either side of some thresholds."""
    ensemble, found, expected = evaluator.ensemble, [], []
    for points in (table, _probes(ensemble, table)):
        if (encoded := ensemble.encoded([column for _, column in points.items()])) is None:
            return False
        found.append(evaluator(encoded))
        expected.append(predict(points).reshape(len(points), -1))
    ours, theirs = np.vstack(found), np.vstack(expected)
    allowed = _ROUNDING * abs(theirs).max(0)
    if ensemble.precision is np.float32:
        allowed += _ROUNDING_32 * np.ptp(theirs, axis=0)
    return ours.shape == theirs.shape and bool((abs(ours - theirs) <= allowed).all())


def _probes(ensemble: Ensemble, table: pd.DataFrame) -> pd.DataFrame:
    """Return rows whose numbers are the last to go left at some split, or the first to go right."""
    rng, probes = np.random.default_rng(0), {}
    splits = np.flatnonzero(abs(ensemble.threshold) < _HUGE)
    splits = rng.choice(splits, min(len(splits), _PROBES * table.shape[1]), replace=False)
    features, thresholds = ensemble.features[ensemble.column[splits]], ensemble.threshold[splits]
    for feature, (label, column) in enumerate(table.items()):
        levels, own = ensemble.levels.get(feature), thresholds[features == feature]
        if isinstance(column.dtype, pd.CategoricalDtype):
            known = column.dtype.categories
            known = known if levels is None else known[known.isin(levels)]
            probes[label] = pd.Categorical(rng.choice(known, _PROBES), dtype=column.dtype)
        elif levels is not None:
            probes[label] = rng.choice(levels, _PROBES)
        else:
            sides = np.append(own, np.nextafter(own, np.inf))
            probes[label] = rng.choice(sides if len(own) else column.to_numpy(float), _PROBES)
    return pd.DataFrame(probes)
