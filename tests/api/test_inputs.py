"""The forms that a question may take, and the errors for those that it may not."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch

from models.generate import as_program
from ppshap import LinearSEM, explain
from tests.assertions import assert_values

LINEAR = LinearSEM({("rain", "y"): 2.0, ("sun", "y"): -1.0}, {"rain": 1, "sun": 1, "y": 1})
both_paths = pytest.mark.parametrize("model", [LINEAR, as_program(LINEAR)])


@both_paths
@pytest.mark.parametrize(
    "rows",
    [
        {"rain": 3, "sun": 1},
        {"rain": [3.0], "sun": True},
        {"rain": torch.tensor(3.0), "sun": np.array([1]), "y": np.nan},
        pd.DataFrame({"rain": [3.0], "sun": [1.0]}, index=[7]).to_dict(),
        pd.Series({"rain": 3.0, "sun": True}),
        pd.DataFrame({"rain": pd.array([3], "Int64"), "sun": pd.array([True], "boolean")}),
        pd.DataFrame({"rain": pd.Categorical([3], [5, 3]), "y": ["text"], "sun": [1.0]}),
    ],
)
def test_rows_in_any_form(model, rows):
    e = explain(model, rows, target="y")
    assert e.feature_names == ["rain", "sun"]
    assert_values(e, [6, -1])


@both_paths
def test_columns_match_by_name_and_keep_the_order_of_rows(model):
    rows = pd.DataFrame({"note": ["x"], "sun": [1.0], "rain": [3.0]}, index=["monday"])
    e = explain(model, rows, target="y", features=["rain", "sun"])
    assert e.feature_names == ["sun", "rain"] and list(e.index) == ["monday"]
    assert_values(e, [-1, 6])


@pytest.mark.parametrize("wrap", [lambda model: model, as_program])
def test_any_name_will_do(wrap):
    model = LinearSEM({("p44/42", 4): 2.0, (4, "y"): 1.0}, {"p44/42": 1, 4: 1, "y": 1})
    e = explain(wrap(model), pd.DataFrame({4: [2.0], "p44/42": [1.0]}), target="y")
    assert e.feature_names == [4, "p44/42"]
    assert_values(e, [1, 1])


@both_paths
@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ({"rian": 1.0}, {}, "feature 'rian'.*Did you mean 'rain'"),
        ({"rain": 1.0}, {"target": "Y"}, "target 'Y'.*Did you mean 'y'"),
        ({"rain": 1.0}, {"features": ["rainn"]}, "not a column of rows. Did you mean 'rain'"),
        ({"rain": 1.0}, {"features": "rain"}, "must be a list"),
        ({"rain": [1.0, np.nan, np.nan]}, {}, "'rain' is missing.* row 1, 2"),
        ({"rain": None}, {}, "'rain' is missing"),
        (pd.DataFrame({"sun": [1, np.inf]}, index=["a", "b"]), {}, "'sun'.*infinite in row 'b'"),
        (pd.DataFrame({"sun": pd.array([None], "Int64")}), {}, "'sun' is missing"),
        ({"rain": "heavy"}, {}, "'rain' is 'heavy' in row 0"),
        ({"rain": pd.Timestamp("2020-01-01")}, {}, "sites hold numbers"),
        ({"rain": [1, 2], "sun": [1, 2, 3]}, {}, "different lengths"),
        ({"rain": [[1, 2], [3, 4]]}, {}, "'rain'.*shape"),
        ({"rain": []}, {}, "rows is empty"),
        ({"y": 1.0}, {}, "no features"),
        (np.ones((1, 2)), {}, "must name its features"),
        (pd.DataFrame([[1, 2]], columns=["rain", "rain"]), {}, "'rain' more than once"),
        ({"rain": 1.0}, {"tolerance": 0}, "tolerance must be"),
        ({"rain": 1.0}, {"tolerance": np.nan}, "tolerance must be"),
        ({"rain": 1.0}, {"max_samples": 0}, "max_samples must be"),
        ({"rain": 1.0}, {"random_state": "x"}, "random_state must be"),
        ({"rain": 1.0}, {"payoff": "interventionl"}, "Did you mean 'interventional'"),
        ({"rain": 1.0}, {"orderings": "unifrom"}, "Did you mean 'uniform'"),
    ],
)
def test_bad_questions_get_an_error_that_names_the_cause(model, rows, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        explain(model, rows, **{"target": "y"} | options)


@pytest.mark.parametrize(
    ("model", "message"),
    [(lambda data: None, "functools.partial"), ([LINEAR], "Candidates"), (3, "not a int")],
)
def test_things_that_are_not_models(model, message):
    with pytest.raises(TypeError, match=message):
        explain(model, {"rain": 1.0}, target="y")


def mixed():
    kind = pyro.sample("kind", dist.Categorical(torch.ones(3)))
    flag = pyro.sample("flag", dist.Bernoulli(0.5))
    rate = pyro.sample("rate", dist.Gamma(2.0, 1.0))
    count = pyro.sample("count", dist.Poisson(rate))
    hits = pyro.sample("hits", dist.Binomial(count, 0.5))
    shares = pyro.sample("shares", dist.Dirichlet(torch.ones(3)))
    pyro.sample("y", dist.Normal(shares[kind] + flag + hits, 1.0))


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("kind", 2, -1),
        ("kind", 2.0, 3),
        ("kind", 0, 0.5),
        ("flag", True, 2),
        ("rate", 5, -0.1),
        ("count", 3, 2.5),
        ("hits", 30, -1),
        ("hits", 30, 1.5),
        ("shares", [0.2, 0.3, 0.5], [0.5, 0.5, 0.5]),
    ],
)
def test_a_value_outside_the_support_names_the_site_and_row(name, good, bad):
    with pytest.raises(ValueError, match=rf"'{name}'.* in row 1\.$"):
        explain(mixed, {name: [good, bad]}, target="y")


def test_a_bound_that_a_parent_sets_does_not_refuse_a_rare_value():
    assert_values(explain(mixed, {"hits": 30}, target="y"), 29)


@pytest.mark.parametrize("value", [[0.5, 0.5], 0.3, np.ones((2, 2)) / 2])
def test_a_vector_of_the_wrong_shape_is_refused(value):
    with pytest.raises(ValueError, match=r"'shares'.*shape \(3,\)"):
        explain(mixed, {"shares": value}, target="y")


def test_a_list_that_could_be_a_vector_or_a_column_is_refused():
    with pytest.raises(ValueError, match="'shares' could be one vector"):
        explain(mixed, {"shares": [0.2, 0.3, 0.5], "flag": [0, 1, 1]}, target="y")


def test_a_value_at_a_float32_bound_is_inside():
    low, high = torch.tensor(0.1), torch.tensor(0.7)

    def model():
        pyro.deterministic("y", pyro.sample("a", dist.Uniform(low, high)))

    assert_values(explain(model, {"a": [0.1, 0.7]}, target="y"), [[-0.3], [0.3]])
