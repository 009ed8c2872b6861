"""Estimators as targets."""

import functools

import lightgbm
import networkx as nx
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
import xgboost
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import (
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    RANSACRegressor,
    Ridge,
)
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from models.generate import as_program
from ppshap import Background, LinearSEM, explain, fit
from reference.definitions import shapley
from tests.assertions import assert_values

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


def against_background(target, row=ROW[["b", "wind speed"]], **options):
    return explain(Background(X), row, target=target, payoff="marginal", **options)


TREES = lightgbm.LGBMRegressor(**QUIET).fit(X, Y)
UNNAMED = lightgbm.LGBMRegressor(**QUIET).fit(X.to_numpy(), Y)


class Holder:
    def __init__(self, model):
        self.models = {"best": model}

    def __call__(self, table):
        return self.models["best"].predict(table)


WRAPPERS = [
    lambda f: functools.partial(f.predict, raw_score=True),
    lambda f: functools.partial(functools.partial(f.predict, raw_score=True), num_iteration=5),
    lambda f: functools.partial(type(f).predict, f),
    lambda f: functools.wraps(f.predict)(lambda x: f.predict(x)),
    lambda f: lambda x: f.booster_.predict(x),
    lambda f: make_pipeline("passthrough", f),
    Holder,
    lambda f: Holder(f).__call__,
]


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_wrapped_estimator_gets_its_columns_in_the_fitted_order(wrap):
    assert_values(against_background(wrap(TREES)), marginal(TREES.predict))


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_wrapped_estimator_that_knows_no_names_needs_features(wrap):
    for row in (ROW[["b", "wind speed"]], {"b": 1, "wind speed": 1}):
        with pytest.raises(ValueError, match="by position"):
            against_background(wrap(UNNAMED), row)
    assert_values(against_background(wrap(UNNAMED), features=list(X)), marginal(TREES.predict))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: GridSearchCV(f, {}, cv=2),
        TransformedTargetRegressor,
        lambda f: CalibratedClassifierCV(make_pipeline(None, LogisticRegression()), cv=2),
    ],
)
def test_a_meta_estimator_is_as_its_first_real_step(wrap):
    estimator = wrap(make_pipeline("passthrough", lightgbm.LGBMRegressor(**QUIET)))
    classifies = hasattr(estimator, "predict_proba")
    y = Y > 1 if classifies else Y
    with pytest.raises(ValueError, match="by position"):
        against_background(estimator.fit(X.to_numpy(), y))
    estimator.fit(X, y)
    truth = marginal(estimator.predict_proba)[:, 1] if classifies else marginal(estimator.predict)
    assert_values(against_background(estimator), truth)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_functions_that_order_their_columns_are_left_alone():
    for function in (
        lambda x: UNNAMED.predict(x[list(X)].to_numpy()),
        lambda x: TREES.predict(x[list(X)].to_numpy()),
        lambda x: TREES.predict(x.iloc[:, ::-1]),
    ):
        assert_values(against_background(function), marginal(TREES.predict))
    assert_values(
        against_background(lambda x: x.to_numpy() @ [1, 0]), marginal(lambda x: x.b.values)
    )


def test_an_order_that_cannot_be_put_right_is_refused():
    other = lightgbm.LGBMRegressor(**QUIET).fit(X.iloc[:, ::-1], Y)
    for function in (
        lambda x: TREES.predict(x.to_numpy()),
        lambda x: TREES.predict(x) - other.predict(x),
    ):
        with pytest.raises(ValueError, match="Select them by name"):
            against_background(function)


LABELS = np.column_stack([X.b < 0.5, X["wind speed"] > 0]).astype(int)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("labels", [LABELS, np.column_stack([X.b > 0, X.b <= 0]).astype(int)])
@pytest.mark.parametrize(
    "estimator",
    [
        OneVsRestClassifier(LogisticRegression()),
        OneVsRestClassifier(DecisionTreeClassifier(random_state=0)),
        ClassifierChain(LogisticRegression()),
        MLPClassifier([4], max_iter=20, random_state=0),
        xgboost.XGBClassifier(**QUIET),
    ],
)
def test_two_labels_are_two_outputs(estimator, labels):
    e = against_background(estimator.fit(X, labels))
    assert e.output_names == [0, 1]
    np.testing.assert_allclose(e.values[0], marginal(estimator.predict_proba), atol=1e-6)


@pytest.mark.parametrize(
    "estimator",
    [MultiOutputClassifier(LogisticRegression()), RandomForestClassifier(3, random_state=0)],
)
def test_the_outputs_of_a_classifier_lie_side_by_side(estimator):
    def joined(table):
        return np.hstack(estimator.predict_proba(table))

    e = against_background(estimator.fit(X, LABELS), pd.concat([ROW[["b", "wind speed"]]] * 2))
    assert_values(e[0], marginal(joined)[:, [1, 3]])
    e = against_background(estimator.fit(X, np.c_[LABELS[:, 0], 5 + np.digitize(Y, [0, 2])]))
    assert e.output_names == [(0, 1), (1, 5), (1, 6), (1, 7)]
    assert_values(e, marginal(joined)[:, 1:])


def test_a_classifier_of_one_class_is_refused():
    with pytest.raises(ValueError, match="the one class 0"):
        against_background(DecisionTreeClassifier().fit(X, np.zeros(len(X), int)))


def bent_lines():
    """Yield predictors that look affine from afar, with their functions."""

    def bend(line):
        return line + 3 * np.cos(line)

    class Bent(LinearRegression):
        __module__ = LinearRegression.__module__

        def predict(self, table):
            return bend(super().predict(table))

    tree = DecisionTreeRegressor(max_depth=3, random_state=0)
    robust = RANSACRegressor(tree, min_samples=100, random_state=0).fit(X, Y)
    line, patched = (LinearRegression().fit(X, Y) for _ in range(2))
    patched.predict = functools.wraps(patched.predict)(lambda x: bend(line.predict(x)))
    for estimator in (robust, Bent().fit(X, Y), patched):
        yield estimator, estimator.predict
    yield patched.predict, patched.predict
    layer = linear_layer()
    layer.register_forward_hook(lambda _, __, line: line + 3 * line.cos())
    yield layer, lambda x: layer(torch.tensor(x.to_numpy())).detach().numpy()[:, 0]


def test_what_only_looks_affine_is_sampled():
    model = LinearSEM({}, dict.fromkeys(X, 1.0))
    draws = pd.DataFrame(np.random.default_rng(1).normal(size=(400_000, 2)), columns=list(X))
    for target, predict in bent_lines():
        e = explain(model, ROW, target=target, features=list(X), tolerance=0.05)
        natural = predict(draws)
        error = np.hypot(e.base_stderr, natural.std() / len(draws) ** 0.5)
        assert e.stderr.all() and abs(e.base_values - natural.mean()) < 4 * error


def test_a_line_inside_plain_wrappers_is_exact():
    search = GridSearchCV(make_pipeline("passthrough", Ridge()), {}, cv=2).fit(X, Y)
    for target in (RANSACRegressor(random_state=0).fit(X, Y), search):
        e = explain(MODEL, ROW, target=target)
        assert not e.stderr.any()
        mean = pd.DataFrame({"wind speed": [0.0], "b": [0.3]})
        np.testing.assert_allclose(e.base_values, target.predict(mean))


class Frozen(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.tensor(1))
        self.register_buffer("weights", torch.tensor([1.0, -2.0], dtype=torch.float32))

    def forward(self, inputs, scale=1.0):
        return scale * (inputs @ self.weights).tanh()


def exported(module, rows=4, **limits):
    shapes = ({0: torch.export.Dim("rows", **limits)},) if limits else None
    example = torch.ones(rows, 2, dtype=torch.float32)
    return torch.export.export(module, (example,), dynamic_shapes=shapes).module()


@pytest.mark.parametrize(
    "build",
    [
        Frozen,
        lambda: Frozen().forward,
        lambda: functools.partial(Frozen(), scale=1.0),
        lambda: exported(Frozen(), rows=1),
        lambda: exported(Frozen(), rows=7),
        lambda: exported(Frozen(), min=1),
        lambda: torch.nn.Sequential(exported(Frozen()), torch.nn.Dropout()),
        lambda: exported(Frozen(), min=3, max=64),
        lambda: exported(torch.nn.Sequential(Frozen(), torch.nn.Dropout()).eval()),
    ],
)
def test_modules_of_all_kinds_take_tensors_in_the_order_of_features(build):
    module, truth = build(), marginal(lambda x: np.tanh(x.to_numpy() @ [1, -2]))
    with pytest.raises(ValueError, match="by position"):
        against_background(module)
    e = against_background(module, features=list(X))
    np.testing.assert_allclose(e.values[0], truth, atol=1e-6)


@pytest.mark.parametrize("layer", [torch.nn.Dropout(), torch.nn.BatchNorm1d(2).float()])
def test_a_module_exported_in_training_mode_is_refused(layer):
    with pytest.raises(ValueError, match="exported in training mode"):
        against_background(exported(torch.nn.Sequential(layer, Frozen())), features=list(X))
