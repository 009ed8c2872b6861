"""Trees that have been read predict as their libraries do, and all others are called."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import HistGradientBoostingRegressor

from ppshap import Background, LinearSEM, explain, fit
from ppshap.models.model import Model
from ppshap.targets.adapter import Adapter
from ppshap.targets.predictor import Predictor
from ppshap.trees import scikit
from ppshap.trees.ensemble import widened
from ppshap.trees.sweep import MAX_SPLITS, Sweep
from ppshap.trees.walk import Walk
from tests.trees.cases import CODES, KINDS, LINKED, SUMS, UNREAD, X, case, lgbm

MODEL = LinearSEM({("a", "b"): 0.8, ("b", "c"): 0.5}, dict.fromkeys(X, 1.0))


def adapted(predictor, table):
    adapter = Adapter(predictor)
    adapter(table)
    return adapter


def on_every_threshold(ensemble, table):
    """Return the table with numbers at each threshold, in float32 too, and just beside those."""
    rng, count = np.random.default_rng(1), 9000  # more than one job's worth
    points = table.sample(count, replace=True, random_state=rng).reset_index(drop=True)
    for feature, (label, column) in enumerate(table.items()):
        if feature not in ensemble.levels and column.dtype != "category":
            cuts = ensemble.threshold[ensemble.features[ensemble.column] == feature]
            cuts = np.append(cuts[abs(cuts) < 1e30], [0.0, -0.0, 1e-35, -1e-35])
            exact = [cuts, cuts.astype(np.float32)]
            beside = [np.nextafter(x, way) for x in exact for way in (-np.inf, np.inf)]
            points[label] = rng.choice(np.concatenate(exact + beside), count)
    return points


@pytest.mark.parametrize("name", SUMS | LINKED)
def test_both_evaluators_predict_as_the_library_does(name):
    predictor, table = case(name)
    adapter = adapted(predictor, table)
    ensemble = adapter.trees(table[:3]).ensemble
    assert (ensemble.link is None) == (name in SUMS)
    points = pd.concat([table, on_every_threshold(ensemble, table)], ignore_index=True)
    truth = adapter(points).reshape(len(points), -1)
    is_small = np.diff(ensemble.starts).max() // 2 <= MAX_SPLITS
    for evaluator in (Walk, Sweep) if is_small else (Walk,):
        found = evaluator(ensemble)(ensemble.encoded([points[label] for label in points]))
        np.testing.assert_allclose(found, truth, 0, 3e-6 if "xgboost" in name else 1e-13)


def test_a_widened_threshold_is_the_last_number_that_rounds_to_the_left():
    rng = np.random.default_rng(0)
    numbers = np.append(rng.normal(size=999) * 10.0 ** rng.integers(-46, 37, 999), [0, 1, -1])
    thresholds = np.append(numbers, numbers.astype(np.float32))
    last = widened(thresholds)
    assert (last.astype(np.float32) <= thresholds).all()
    assert (np.nextafter(last, np.inf).astype(np.float32) > thresholds).all()


@pytest.mark.parametrize("name", UNREAD)
def test_what_is_not_understood_is_called(name):
    predictor, table = case(name)
    e = explain(Background(table), table[:1], target=predictor, payoff="marginal")
    assert e.estimator == "exact background" and adapted(predictor, table).trees(table) is None


def test_a_threshold_that_is_read_wrongly_by_one_rounding_is_caught(monkeypatch):
    adapter = adapted(*case("forest"))
    assert adapter.trees(X[:1])
    monkeypatch.setattr(scikit, "widened", lambda threshold: threshold)
    assert adapter.trees(X[:1]) is None


def test_a_library_that_has_changed_is_caught(monkeypatch):
    adapter, kind = adapted(*case("histograms on gaps")), HistGradientBoostingRegressor
    raw = kind._raw_predict
    monkeypatch.setattr(kind, "_raw_predict", lambda self, x: raw(self, x) * (1 + 1e-9))
    assert adapter.trees(X[:1]) is None


def test_whole_numbers_that_lightgbm_would_round_are_left_to_it():
    table = pd.DataFrame({"a": 2**30 + np.arange(200)})
    assert adapted(lgbm().fit(table.to_numpy(float), table.a % 50), table).trees(table) is None


@pytest.mark.parametrize(
    ("name", "strange"),
    [
        ("lightgbm on gaps", X.assign(a=np.nan)),
        ("lightgbm on gaps", X.assign(a=np.inf)),
        ("xgboost on gaps", X.assign(c=np.nan)),
        ("lightgbm on codes", CODES.assign(n=CODES.n + 0.5)),
        ("histograms on codes", CODES.assign(n=7)),
    ],
)
def test_missing_and_unknown_values_go_to_the_library(name, strange):
    predictor, table = case(name)
    model = Model.of(MODEL, dict.fromkeys(X, "feature"), {})
    target = Predictor(Adapter(predictor)).on_rows(table, model).on_model(model, simulated=False)
    found = target([torch.tensor(strange[label].to_numpy(float))[None] for label in strange])
    assert target.trees and (found[0, :, 0].numpy() == predictor.predict(strange)).all()


def test_a_background_with_a_new_category_is_called():
    predictor, _ = case("lightgbm on categories")
    table = KINDS.assign(b=KINDS.b.cat.rename_categories({"tea": "port"}))
    e = explain(Background(table), table[:1], target=predictor, payoff="marginal")
    assert e.estimator == "exact background"


@pytest.mark.parametrize(
    "name", ["forest of two outputs", "histograms of three classes", "lightgbm on categories"]
)
def test_on_a_causal_model_the_values_are_those_from_calling(name, monkeypatch):
    (predictor, table), sizes, call = case(name), [], Adapter.__call__
    model = fit(nx.DiGraph([("a", "b"), ("c", "n")]), table, mechanisms="linear")
    method = getattr(predictor, "predict_proba", predictor.predict)
    options = {"rows": table[:2], "tolerance": 0.05}
    called = explain(model, target=lambda x: method(x), **options)
    monkeypatch.setattr(Adapter, "__call__", lambda f, x: sizes.append(len(x)) or call(f, x))
    read = explain(model, target=predictor, **options)
    np.testing.assert_allclose(read.values, called.values, rtol=0, atol=1e-12)
    assert (read.full_values == called.full_values).all() and sum(sizes) < 600


def test_trees_survive_pickling_and_any_number_of_threads():
    trees = adapted(*case("lightgbm on categories")).trees(KINDS)
    encoded = trees.ensemble.encoded([column for _, column in pd.concat([KINDS] * 50).items()])
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        alone = trees(encoded)
        torch.set_num_threads(3)
        assert (pickle.loads(pickle.dumps(trees))(encoded) == alone).all()
    finally:
        torch.set_num_threads(threads)
