"""The marginal payoff, and functions as targets under every payoff."""

from itertools import product

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import shap
import torch

from models.generate import as_program, unbatchable
from ppshap import Background, Candidates, LinearSEM, explain
from reference.definitions import shapley
from tests.assertions import assert_values


def f(x):
    return x.a * x.b + np.sin(x.c) * x.a + np.maximum(x.d, x.e)


def table(count, seed, columns="abcde"):
    values = np.random.default_rng(seed).normal(size=(count, len(columns)))
    return pd.DataFrame(values, columns=list(columns))


@pytest.mark.parametrize("references", [1, 500])
def test_a_background_gives_shaps_exact_values(references):
    rows, background = table(3, 0), table(references, 1)
    e = explain(Background(background[list("edcba")]), rows, target=f, payoff="marginal")
    masker = shap.maskers.Independent(background, max_samples=references)
    peer = shap.ExactExplainer(lambda x: f(pd.DataFrame(x, columns=rows.columns)), masker)(rows)
    np.testing.assert_allclose(e.values, peer.values, atol=1e-10)
    np.testing.assert_allclose(e.base_values, peer.base_values)
    assert (e.full_values == f(rows)).all() and not e.stderr.any()


def test_a_wide_background_is_sampled_and_unused_columns_get_zero():
    columns = "abcdefghijklmnopqrst"
    rows, background = table(2, 0, columns), table(300, 1, columns)
    e = explain(Background(background), rows, target=f, payoff="marginal")
    narrow = explain(Background(background), rows[list("abcde")], target=f, payoff="marginal")
    assert_values(e, np.pad(narrow.values, ((0, 0), (0, 15))))
    assert not e.values[:, 5:].any() and e.stderr[:, :5].all()
    assert (e.base_values == narrow.base_values).all() and (e.full_values == f(rows)).all()


def test_groups_on_a_background():
    rows, background = table(1, 0), table(20, 1)
    members = {"a": ["a"], "bcd": ["b", "c", "d"], "e": ["e"]}
    e = explain(
        Background(background), rows, target=f, payoff="marginal", groups={"bcd": list("bcd")}
    )

    def worth(players):
        return f(background.assign(**{n: rows[n][0] for p in players for n in members[p]})).mean()

    assert_values(e, shapley(worth, list(members)))


def test_a_function_gets_its_own_dtypes_and_values_bit_for_bit():
    background = pd.DataFrame(
        {
            "town": ["Ely", "Rye"],
            "kind": pd.Categorical(["flat", "house"]),
            "sold": [True, False],
            "rooms": pd.array([2, 5], "Int64"),
            4: [0.1, 1e10 + 0.1],
        }
    )
    rows = background.iloc[[1]].assign(town="Hay")

    def price(x):
        assert x.dtypes.equals(background.dtypes) and x[4].isin([0.1, 1e10 + 0.1]).all()
        return 8.0 * (x.town == "Hay") + 4 * (x.kind == "house") - 2 * x.sold + x.rooms.astype(int)

    e = explain(Background(background), rows, target=price, payoff="marginal")
    assert_values(e, [8, 2, 1, 1.5, 0])


@pytest.mark.parametrize(
    ("background", "options", "message"),
    [
        ({"a": 0.0}, {}, "'b' is not a column of the background"),
        ({"a": [0, np.nan], "b": [1, 1]}, {}, "'a' is missing.*background's row 1"),
        ({"a": "x", "b": 1}, {}, "'a' is float64 in rows"),
        ({"a": pd.Categorical([0.0]), "b": [1]}, {}, "1.0 in row 0, which is not a category"),
        ({"a": 0, "b": 0}, {"payoff": "interventional"}, 'needs payoff="marginal"'),
        ({"a": 0, "b": 0}, {"target": "y"}, "a function as the target"),
        ({"a": 0, "b": 0}, {"target": lambda x: x.a.astype(str)}, "a number or a vector for each"),
        ({"a": 0, "b": 0}, {"target": lambda x: x.a / x.b}, "NaN or infinity"),
        ({"a": 0, "b": 0}, {"target": torch.nn.Linear(2, 1)}, "by position"),
    ],
)
def test_bad_backgrounds_and_functions_are_named(background, options, message):
    options = {"target": lambda x: x.b, "payoff": "marginal"} | options
    with pytest.raises((ValueError, TypeError), match=message):
        explain(Background(background), {"a": 1.0, "b": 2.0}, **options)


def with_mediator():
    u = pyro.sample("u", dist.Normal(0.0, 1.0))
    a = pyro.sample("a", dist.Normal(u, 1.0))
    b = pyro.sample("b", dist.Normal(a, 1.0))
    m = pyro.sample("m", dist.Normal(a * b, 1.0))
    pyro.sample("y", dist.Normal(m + b * u + b**2, 1.0))


@pytest.mark.filterwarnings("ignore::ppshap.SlowModelWarning")
@pytest.mark.parametrize("wrap", [lambda model: model, unbatchable])
def test_absent_features_keep_their_natural_values_and_hidden_sites_follow(wrap):
    # Naturally E[ab] = 2, E[bu] = 1 and E[b^2] = 3. Holding a leaves b as it was.
    worth = {"": 2 + 1 + 3, "a": 0 + 1 + 3, "b": 0 + 0 + 9, "ab": 6 + 0 + 9}
    truth = shapley(lambda s: worth["".join(sorted(s))], "ab")
    e = explain(
        wrap(with_mediator), {"a": 2, "b": 3}, target="y", payoff="marginal", tolerance=0.05
    )
    assert_values(e, truth)


@pytest.mark.parametrize("wrap", [lambda model: model, as_program])
@pytest.mark.parametrize("orderings", ["uniform", "distal", "markov_blanket"])
def test_in_a_linear_model_only_paths_that_miss_other_features_count(wrap, orderings):
    edges = {("a", "b"): 5.0, ("b", "y"): 2.0, ("a", "h"): 3.0, ("h", "y"): 1.0, ("c", "a"): 1.0}
    model = LinearSEM(edges, dict.fromkeys("abchy", 1.0), {"a": 1.0})
    options = {"target": "y", "payoff": "marginal", "orderings": orderings}
    assert_values(explain(wrap(model), {"a": 2, "b": 4, "c": 9}, **options), [3, -2, 0])


PAIR = LinearSEM({("a", "b"): 1.0}, {"a": 1.0, "b": 1.0})
PRODUCT_WORTH = {  # E[ab], at a = 2 and b = 3
    "interventional": {"": 1, "a": 4, "b": 0, "ab": 6},
    "observational": {"": 1, "a": 4, "b": 4.5, "ab": 6},
    "marginal": {"": 1, "a": 0, "b": 0, "ab": 6},
}


@pytest.mark.filterwarnings("ignore::ppshap.SlowModelWarning")
@pytest.mark.parametrize(
    ("wrap", "payoff"),
    [
        *product(
            [lambda m: m, as_program, lambda m: Candidates([m, as_program(m)])], PRODUCT_WORTH
        ),
        *product([unbatchable], ["interventional", "marginal"]),
    ],
)
def test_a_function_under_each_payoff(wrap, payoff):
    tolerance = 0.2 if wrap is unbatchable else 0.01
    options = {"target": lambda x: x.a * x.b, "payoff": payoff, "tolerance": tolerance}
    e = explain(wrap(PAIR), {"a": 2, "b": 3}, **options)
    assert_values(e, shapley(lambda s: PRODUCT_WORTH[payoff]["".join(sorted(s))], "ab"))
    assert e.full_values == 6 and e.full_stderr == 0


@pytest.mark.filterwarnings("ignore::ppshap.SlowModelWarning")
def test_a_function_is_conditioned_on_one_draw_at_a_time():
    """The link is weak, since a row far out would take many runs to infer."""
    model = unbatchable(LinearSEM({("a", "b"): 1.0}, {"a": 1.0, "b": 3.0}))
    options = {"target": lambda x: x.a.clip(-9, 9), "payoff": "observational", "tolerance": 0.2}
    assert_values(explain(model, {"a": 1.0, "b": 2.0}, **options), [0.9, 0.1])


def test_a_module_gets_its_columns_in_the_order_of_features():
    layer = torch.nn.Linear(2, 3, bias=False)
    layer.weight.data = torch.tensor([[1.0, 0], [0, 1], [1, 1]])
    e = explain(PAIR, {"a": 2, "b": 3}, target=layer, features=["b", "a"], payoff="marginal")
    assert e.feature_names == ["a", "b"] and e.output_names == [0, 1, 2]
    assert_values(e, [[0, 2, 2], [3, 0, 3]])


def test_discrete_sites_reach_a_function_in_the_rows_dtypes_and_others_as_floats():
    def model():
        pyro.sample("flag", dist.Bernoulli(0.25))
        pyro.sample("kind", dist.Categorical(torch.ones(2)))
        pyro.sample("size", dist.Uniform(0.0, 3.0))

    rows = pd.DataFrame({"flag": [True], "kind": pd.Categorical([1], [1, 0]), "size": [2]})

    def function(x):
        assert x.dtypes[["flag", "kind"]].equals(rows.dtypes[["flag", "kind"]])
        return ~x.flag * 4.0 + 2 * (x.kind == 1) + x["size"]

    assert_values(explain(model, rows, target=function), [-3, 1, 0.5])


def test_a_module_is_run_without_dropout_and_left_as_it_was():
    net = torch.nn.Sequential(torch.nn.BatchNorm1d(2), torch.nn.Dropout(), torch.nn.Linear(2, 1))
    options = {"target": net, "features": ["a", "b"], "payoff": "marginal"}
    e = explain(Background({"a": [0.0, 2.0], "b": [0.0, 0.0]}), {"a": 3, "b": 1}, **options)
    np.testing.assert_allclose(e.values[0], net[2].weight[0].detach() * torch.tensor([2, 1]), 1e-3)
    assert net.training and not net[0].running_mean.any()


def test_a_function_that_looks_at_other_rows_is_refused():
    with pytest.raises(ValueError, match="different batches"):
        explain(
            Background(table(9, 0)),
            table(3, 1),
            target=lambda x: x.a - x.a.mean(),
            payoff="marginal",
        )


def test_rows_take_the_backgrounds_dtypes_unless_the_two_disagree():
    background = pd.DataFrame(
        {"size": pd.Categorical(["s", "l"], ["s", "l"]), "new": [True, False]}
    )
    options = {
        "target": lambda x: (4.0 * x["size"].cat.codes + 2 * ~x.new).squeeze(),
        "payoff": "marginal",
    }
    assert_values(explain(Background(background), {"size": "l", "new": 0}, **options), [2, 1])
    with pytest.raises(ValueError, match="order the categories of 'size' differently"):
        explain(Background(background), {"size": pd.Categorical(["l", "s"]), "new": 0}, **options)
