"""Estimators as targets."""

import lightgbm
import networkx as nx
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler
from sklearn.svm import SVC

from ppshap import Background, LinearSEM, explain, fit
from tests.generate import as_program
from tests.reference import assert_values, shapley

X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["wind speed", "b"])
Y = X["wind speed"] + 2 * X.b**2 + X.b
ROW = pd.DataFrame({"unused": ["x"], "b": [1.0], "wind speed": [-0.5]})
MODEL = LinearSEM({("wind speed", "b"): 0.8}, {"wind speed": 1.0, "b": 0.6}, {"b": 0.3})
QUIET = {"n_estimators": 5, "n_jobs": 1, "verbosity": 0}


def marginal(predict):
    def worth(coalition):
        return predict(X.assign(**{name: ROW[name][0] for name in coalition})).mean(0, dtype=float)

    return shapley(worth, ["b", "wind speed"])


@pytest.mark.parametrize(
    "train",
    [
        lambda: make_pipeline(PolynomialFeatures(2), Ridge()).fit(X, Y),
        lambda: xgboost.XGBRegressor(**QUIET).fit(X, Y),
        lambda: lightgbm.LGBMRegressor(**QUIET).fit(X, Y),
    ],
)
def test_regressors_get_their_own_columns_in_their_own_order(train):
    estimator = train()
    booster = (
        getattr(estimator, "booster_", None)
        or getattr(estimator, "get_booster", lambda: estimator)()
    )
    for target in (estimator, estimator.predict, booster):
        e = explain(Background(X), ROW, target=target, payoff="marginal")
        assert e.feature_names == ["b", "wind speed"]
        assert_values(e, marginal(estimator.predict))


@pytest.mark.parametrize("classes", [["no", "yes"], ["a", "b", "c"]])
def test_classifiers_give_probabilities(classes):
    estimator = LogisticRegression().fit(X, np.asarray(pd.qcut(Y, len(classes), labels=classes)))
    truth = marginal(estimator.predict_proba)
    for target in (estimator, estimator.predict_proba):
        e = explain(Background(X), ROW, target=target, payoff="marginal")
        assert_values(e, truth if len(classes) > 2 else truth[:, 1])
        assert e.output_names == (classes if len(classes) > 2 else None)


def linear_layer():
    torch.manual_seed(0)
    return torch.nn.Linear(2, 1).double()


@pytest.mark.parametrize("payoff", ["interventional", "observational", "marginal"])
@pytest.mark.parametrize(
    "train",
    [
        lambda: LinearRegression().fit(X.to_numpy(), Y),
        lambda: make_pipeline(StandardScaler(), Ridge()).fit(X, Y),
        linear_layer,
    ],
)
def test_a_linear_predictor_on_a_linear_model_is_exact(train, payoff):
    options = {"target": train(), "features": list(X), "payoff": payoff}
    exact, sampled = (explain(model, ROW, **options) for model in (MODEL, as_program(MODEL)))
    assert not exact.stderr.any() and sampled.stderr.any()
    assert_values(sampled, exact.values)
    assert exact.full_values == sampled.full_values


def test_a_link_function_is_not_taken_for_a_line():
    assert explain(MODEL, ROW, target=PoissonRegressor().fit(X, Y.abs())).stderr.all()


def test_a_pipeline_on_text_is_called_in_few_large_batches():
    data, sizes = X.assign(kind=np.where(X.b > 0, "up", "down")), []
    encode = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    pipeline = make_pipeline(encode, Ridge()).fit(data, Y)
    model = fit(nx.DiGraph([("b", "kind"), ("wind speed", "kind")]), data, mechanisms="linear")
    e = explain(model, data[:20], target=pipeline, tolerance=0.05)
    np.testing.assert_array_equal(e.full_values, pipeline.predict(data[:20]))
    explain(model, data[:20], target=lambda x: sizes.append(len(x)) or x.b, tolerance=0.05)
    assert len(sizes) < 30 and max(sizes) > 20_000


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (LinearRegression().fit(X.to_numpy(), Y), {}, "by position"),
        (LinearRegression().fit(X, Y), {"features": ["b"]}, "was fitted on"),
        (LinearRegression().fit(X.assign(c=1.0), Y), {}, "'c' is not a column of rows"),
        (SVC().fit(X, Y > 1), {}, "decision_function"),
        (3.5, {}, "a function or an estimator"),
    ],
)
def test_bad_predictors_are_named(target, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        explain(MODEL, ROW, target=target, **options)


def test_a_slope_is_not_lost_at_a_row_that_is_almost_zero():
    line = LinearRegression().fit(X, 1e6 + X["wind speed"] + 2 * X.b)
    e = explain(MODEL, {"wind speed": 1e-17, "b": -3e-17}, target=line, payoff="marginal")
    np.testing.assert_allclose(e.values, [[0, -0.6]], atol=1e-8)


def test_a_code_that_a_pipeline_one_hot_encodes_is_not_drawn_as_a_fraction():
    data = X.assign(season=np.arange(200) % 4)[["season"]]
    pipeline = make_pipeline(OneHotEncoder(handle_unknown="ignore"), Ridge()).fit(data, Y)
    model = fit(nx.empty_graph(["season"], nx.DiGraph), data, mechanisms="linear")
    with pytest.raises(ValueError, match="treats 'season' as categories"):
        explain(model, data[:1], target=pipeline)


def test_a_booster_that_returns_class_numbers_is_refused():
    data = xgboost.DMatrix(X, np.digitize(Y, [0, 2]))
    labels, probabilities = (
        xgboost.train({"objective": f"multi:{kind}", "num_class": 3, "nthread": 1}, data, 3)
        for kind in ("softmax", "softprob")
    )
    row = ROW[["b", "wind speed"]]
    with pytest.raises(TypeError, match="multi:softprob"):
        explain(Background(X), row, target=labels, payoff="marginal")
    result = explain(Background(X), row, target=probabilities, payoff="marginal")
    np.testing.assert_allclose(result.values[0], marginal(probabilities.inplace_predict), atol=1e-6)


def test_a_float32_networks_rounding_is_not_taken_for_noise():
    def model():
        pyro.sample("b", dist.Normal(pyro.sample("a", dist.Normal(0.0, 1.0)).sin(), 1.0))

    def rounded(table):  # as a matrix product is, by the size of its batch
        return table.a * table.b * (1 + 1e-7 * (len(table) % 7))

    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["a", "b"])
    e = explain(model, rows, target=rounded)
    assert len(set(e.num_samples)) > 1 and not e.full_stderr.any()
    np.testing.assert_allclose(e.full_values, rows.a * rows.b, rtol=1e-6)
