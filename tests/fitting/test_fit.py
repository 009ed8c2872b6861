"""From a table and a graph to a model."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pyro
import pytest
from causallearn.search.ConstraintBased.PC import pc
from causallearn.search.ScoreBased.GES import ges
from pyro.infer import Predictive
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from models import paper
from models.generate import random_dag, random_linear
from models.networks import linear_rows
from models.workloads import Simulator
from ppshap import ChainGraph, Knowledge, LinearSEM, equivalence_class, explain, fit
from ppshap.api import fit as fit_module
from ppshap.fitting.sample import Sample
from reference.definitions import gaussian_moments, shapley
from tests.assertions import assert_values, assert_within_error

ROWS = 100_000
SAMPLING = 3 / ROWS**0.5 / 4.5  # a slope's standard error is at most about 1 / sqrt(rows)


@pytest.fixture(scope="module")
def chain():
    data = linear_rows(paper.CHAIN, ROWS)
    return data, LinearRegression().fit(data[["X1", "X2"]], data.X3)


@pytest.mark.parametrize(
    ("knowledge", "values", "intervenability"),
    [
        (Knowledge(tiers=[["X1"], ["X2"], ["X3"]]), [0.1975, 0.1914], 0.3889),
        (Knowledge(tiers=[["X1", "X2"], ["X3"]]), [0.0987, 0.2901], 0.3889),
        (None, [0.0658, 0.1934], 0.2592),
    ],
)
def test_table_1_as_the_paper_ran_it(chain, knowledge, values, intervenability):
    data, f = chain
    found = pc(data.to_numpy(), show_progress=False, node_names=list(data))
    models = fit(
        equivalence_class(found, knowledge), data, mechanisms="linear", predictors={"X3": f}
    )
    e = explain(models, paper.CHAIN_ROW, target="X3")
    assert_within_error(e.values, values, SAMPLING)
    assert_within_error(e.intervenability, intervenability, SAMPLING)


@pytest.mark.parametrize("components", [[["X1"], ["X2"]], [["X1", "X2"]]])
def test_the_causal_column_of_table_1(chain, components):
    data, f = chain
    e = explain(
        fit(ChainGraph(components, False), data, mechanisms="linear"), paper.CHAIN_ROW, target=f
    )
    assert_within_error(e.values, [0.1975, 0.1914], SAMPLING)
    assert not e.stderr.any()


def test_tables_2_and_3_from_the_covariance():
    sigma, rows = (
        paper.covariance(paper.DIAMOND),
        pd.DataFrame(np.eye(3), columns=["X1", "X2", "X3"]),
    )
    causal = fit(ChainGraph([list(rows), ["X4"]], False), covariance=sigma)
    expected = [[0.3536, -0.0417, -0.0417], [-0.1768, 0.5833, -0.0417], [-0.1768, -0.0417, 0.5833]]
    np.testing.assert_allclose(explain(causal, rows, target="X4").values.T, expected, atol=1e-4)
    graphs = fit(equivalence_class(paper.DIAMOND.graph), covariance=sigma)
    ancestor = explain(graphs, rows, target="X4").values.T
    np.testing.assert_allclose(
        ancestor[:2], [[0.2357, -0.0139, -0.0139], [-0.1179, 0.5278, -0.0139]], atol=1e-4
    )
    # Table 2's first column: the worth of x1 = 1 alone.
    alone = explain(graphs, {"X1": 1.0}, target="X4").model_values.ravel()
    np.testing.assert_allclose(sorted(alone), [0.3536, 0.3536, 0.7071], atol=1e-4)


@pytest.mark.parametrize("search", [lambda x: pc(x, show_progress=False), ges])
def test_causal_learns_results_as_they_come(search):
    data = linear_rows(paper.DIAMOND, 20_000).set_axis(list("abcy"), axis=1)
    e = explain(
        fit(search(data.to_numpy()), data, mechanisms="linear"),
        {"a": 1, "b": 0, "c": 0},
        target="y",
    )
    assert len(e.model_weights) == 3
    assert_within_error(e.values, [0.2357, -0.1179, -0.1179], 1 / 20_000**0.5)


@pytest.mark.parametrize("graph", [["ay", "by"], ["ay", "yb"]])
def test_a_wrong_predictor_changes_the_answer_as_the_closed_form_says(graph):
    graph = nx.DiGraph(graph)
    true = LinearSEM(dict.fromkeys(graph.edges, 1.0), dict.fromkeys(graph, 1.0))
    model = fit(
        graph, covariance=gaussian_moments(true)[1], predictors={"y": lambda x: 3 * x.a - x.b}
    )
    # y is 3a - b plus its residual, so a's total effect on it is 3, less whatever passes through b.
    if graph.has_edge("b", "y"):
        assert model.coefficients == pytest.approx({("a", "y"): 3, ("b", "y"): -1})
    else:
        # The residual has variance 1/2, so var(y) = 9 - 6 + 3 + 1/2, and cov(y, b) = 3 - 3.
        assert model.coefficients == pytest.approx({("a", "y"): 2, ("y", "b"): 0}, abs=1e-9)
        assert model.noise_std["y"] ** 2 == pytest.approx(6.5 - 4)
    assert_values(explain(model, {"a": 1.0}, target="y"), 3 if graph.has_edge("b", "y") else 2)


def test_the_best_predictor_changes_nothing_even_with_children():
    data = linear_rows(paper.BLANKET, 2000)
    f = LinearRegression().fit(data.drop(columns="X9"), data.X9)
    plain, learned = (
        fit(paper.BLANKET.graph, data, mechanisms="linear", predictors=p) for p in (None, {"X9": f})
    )
    assert learned.coefficients == pytest.approx(plain.coefficients)


@pytest.mark.parametrize("unit", [1e-10, 1e10])
def test_linear_fits_are_least_squares_in_any_unit(unit):
    data = linear_rows(paper.DIAMOND, 300).assign(note="unused")
    data["X2"] = (data.X2 + 5) * unit
    model = fit(paper.DIAMOND.graph, data, mechanisms="linear")
    peer = LinearRegression().fit(data[["X2", "X3"]] / [unit, 1], data.X4)
    assert [model.coefficients[p, "X4"] for p in ("X2", "X3")] == pytest.approx(
        peer.coef_ / [unit, 1], rel=1e-9, abs=0
    )
    assert model.intercepts["X4"] == pytest.approx(peer.intercept_)


@pytest.mark.parametrize("rows", [100, 3000])
def test_auto_keeps_a_linear_model_of_linear_data(rows):
    model = fit(paper.DIAMOND.graph, linear_rows(paper.DIAMOND, rows))
    assert type(model) is LinearSEM
    assert "linear, Gaussian noise" in str(model) and "held-out R²" in str(model)


def test_auto_comes_within_ten_percent_on_a_simulator():
    simulator = Simulator(8, seed=0)
    data, graph = simulator.table(10_000, seed=0), simulator.graph()
    truth = explain(simulator.model, data[:20], target="y").values
    e = explain(fit(graph, data), data[:20], target="y")
    assert e.estimator == "batched sampling"
    assert np.linalg.norm(e.values - truth) < 0.1 * np.linalg.norm(truth)


@pytest.fixture(scope="module")
def survey():
    rng, n = np.random.default_rng(0), 4000
    town = rng.choice(["Ely", "Hay", "Rye"], n, p=[0.5, 0.3, 0.2])
    income = np.exp(rng.normal(1.0 * (town == "Rye"), 0.8))
    owner = rng.random(n) < income / (1 + income)
    data = pd.DataFrame(
        {
            "town": pd.Categorical(town),
            "income": income,
            "owner": owner,
            "visits": rng.poisson(np.where(owner, 6.0, 2.0)),
            "share": rng.beta(1 + 3 * owner, 1),
            4: np.where(rng.random(n) < 0.2 + 0.6 * owner, 8, 4),
            "gain": np.where(rng.random(n) < 0.1 + 0.2 * owner, rng.exponential(50, n), 0),
        }
    )
    edges = [
        ("town", "income"),
        ("income", "owner"),
        *(("owner", node) for node in data.columns[3:]),
    ]
    return data, fit(nx.DiGraph(edges), data)


def test_each_kind_of_node_gets_a_mechanism_that_keeps_its_support(survey):
    data, model = survey
    kinds = [column.kind for column in model.columns.values()]
    assert kinds == [
        "categorical",
        "continuous",
        "binary",
        "count",
        "continuous",
        "few-valued",
        "continuous",
    ]
    pyro.set_rng_seed(0)
    draws = Predictive(pickle.loads(pickle.dumps(model)), num_samples=20_000, parallel=True)()
    draws = pd.DataFrame({name: values.numpy() for name, values in draws.items()})
    assert (draws >= 0).all(axis=None) and (draws.share <= 1).all() and set(draws["4"]) == {4, 8}
    for name in data.columns[1:]:
        error = data[name].std() * (1 / len(data) + 1 / len(draws)) ** 0.5
        assert_within_error(draws[str(name)].mean(), data[name].mean(), error)


@pytest.mark.parametrize("target", ["visits", "share", 4, "gain"])
def test_effects_on_each_kind_of_node_match_the_data(survey, target):
    data, model = survey
    e = explain(model, {"owner": False}, target=target)
    renters = data[target][~data.owner]
    assert_values(e, renters.mean() - data[target].mean(), renters.sem())


def test_categories_as_features_targets_and_evidence(survey):
    data, model = survey
    rye = data.owner[data.town == "Rye"]
    assert_values(
        explain(model, {"town": "Rye"}, target="owner"), rye.mean() - data.owner.mean(), rye.sem()
    )
    e = explain(model, {"visits": 9, 4: 8}, target="town", payoff="observational", tolerance=0.1)
    assert e.output_names == ["Ely", "Hay", "Rye"]
    assert_within_error(
        e.full_values[0],
        data.town[data.owner].value_counts(True, sort=False),
        0.01,
        e.full_stderr[0],
    )


def test_a_predictor_gets_the_tables_dtypes_back(survey):
    data, model = survey

    def predictor(x):
        assert x.dtypes.equals(data.dtypes)
        return 1.0 * (x.town == "Hay")

    e = explain(model, data.iloc[0].to_dict() | {"town": "Hay"}, target=predictor)
    assert_values(e, [1 - (data.town == "Hay").mean(), 0, 0, 0, 0, 0, 0], 1e-4)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"town": ["Ely", "ely"]}, "'town' is 'ely' in row 1.*'Ely', 'Hay', 'Rye'"),
        ({"visits": 2.5}, "whole number"),
        ({"income": -1.0}, r"'income' is -1.0 in row 0"),
        ({4: 6}, "one of 4.0, 8.0"),
        ({"income": "high"}, "must be a number"),
    ],
)
def test_rows_outside_the_support_are_named(survey, row, message):
    with pytest.raises(ValueError, match=message):
        explain(survey[1], row, target="share")


def test_a_users_regressor_is_cloned_and_batched():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 5000))
    data, regressor = (
        pd.DataFrame({"a": a, "b": b, "y": a * b + 0.1 * noise}),
        make_pipeline(PolynomialFeatures(2), LinearRegression()),
    )
    model = fit(nx.DiGraph(["ay", "by"]), data, mechanisms={"y": regressor})
    assert "Pipeline" in str(model) and not hasattr(regressor[-1], "coef_")
    assert_values(explain(model, {"a": 1.0, "b": 2.0}, target="y"), [1, 1], 1 / 5000**0.5)


def test_each_node_and_parents_pair_is_fitted_once(monkeypatch):
    calls, equation = [], Sample.equation
    monkeypatch.setattr(Sample, "equation", lambda *args: calls.append(args) or equation(*args))
    models = fit(
        nx.complete_graph(["X1", "X2", "X3", "X4"]),
        linear_rows(paper.DIAMOND, 99),
        mechanisms="linear",
    )
    assert len(models) == 24 and len(calls) == 4 * 2**3


def test_a_bootstrap_interval_is_as_wide_as_the_slopes_error():
    data = linear_rows(LinearSEM({("a", "y"): 1.0}, {"a": 1.0, "y": 1.0}), 400)
    e = explain(
        fit(nx.DiGraph(["ay"]), data, mechanisms="linear", bootstrap=1000), {"a": 10.0}, target="y"
    )
    width = 2 * 1.645 * np.hypot(10, 1) / 400**0.5
    assert np.ptp(e.interval()) == pytest.approx(width, rel=4.5 / (2 * 400) ** 0.5)


def test_graphs_classes_and_chain_graphs_mix_with_weights():
    sigma = pd.DataFrame([[1, 0.5], [0.5, 1]], list("ay"), list("ay"))
    graphs = {
        "dag": nx.DiGraph(["ay"]),
        "class": nx.Graph(["ay"]),
        "mutual": ChainGraph([["a", "y"]], False),
        "hidden": ChainGraph([["a", "y"]], True),
    }
    e = explain(fit(graphs, covariance=sigma, weights=[1, 2, 3, 4]), {"a": 2.0}, target="y")
    assert_values(e, 0.1 + 0.2 / 2 + 0.3)
    assert e.ancestor_probability == pytest.approx(0.5)


def test_a_class_too_large_to_list_is_sampled_with_honest_errors(monkeypatch):
    rng = np.random.default_rng(0)
    sigma = gaussian_moments(random_linear(rng, random_dag(rng, 6, density=1)))[1]
    graph, rows = (
        nx.complete_graph(sigma.index),
        pd.DataFrame(rng.normal(size=(3, 6)), columns=sigma.index),
    )
    exact = explain(fit(graph, covariance=sigma), rows, target="v0")
    monkeypatch.setattr(fit_module, "MAX_LISTED", 10)
    drawn, covered = fit(graph, covariance=sigma), []
    for seed in range(30):
        e = explain(drawn, rows, target="v0", tolerance=0.1, random_state=seed)
        assert (np.linalg.norm(e.stderr, axis=1) <= 0.1 * np.linalg.norm(e.values, axis=1)).all()
        assert_within_error(e.intervenability, exact.intervenability, e.intervenability_stderr)
        covered.append(abs(e.values - exact.values) <= 1.96 * e.stderr)
    assert 0.90 <= np.mean(covered) <= 0.99


@pytest.mark.parametrize("confounded", [True, False])
def test_a_copula_with_discrete_members_gives_the_datas_conditional_means(confounded):
    rng, n = np.random.default_rng(0), 6000
    z = rng.multivariate_normal(np.zeros(3), 0.6 + 0.4 * np.eye(3), n)
    data = pd.DataFrame(
        {"a": z[:, 0] > 0.5, "b": np.where(z[:, 1] > 0, "yes", "no"), "c": np.exp(z[:, 2] / 2)}
    )
    e = explain(
        fit(ChainGraph([list(data)], confounded), data), {"a": True, "b": "yes"}, target="c"
    )
    matches = {"a": data.a, "b": data.b == "yes"}

    def worth(coalition):
        return data.c[np.all([data.c > 0, *(matches[name] for name in coalition)], 0)].mean()

    assert_values(
        e, 0 if confounded else shapley(worth, "ab"), 0 if confounded else 0.6 / 1500**0.5
    )


GOOD = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=["rain", "sun", "y"])


@pytest.mark.parametrize("mechanisms", ["linear", "auto"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": GOOD.rename(columns={"rain": "Rain"})}, "node 'rain'.*Did you mean 'Rain'"),
        ({"data": GOOD.assign(sun=GOOD.sun.where(GOOD.index != 7))}, "'sun' is missing.* row 7"),
        ({"data": GOOD.assign(sun=2.5)}, "'sun' is constant"),
        ({"data": GOOD.assign(sun=2 * GOOD.rain + 1)}, "is determined by"),
        ({"data": GOOD[:3]}, "2 parents.*only 3 rows"),
        ({"data": GOOD.assign(sun=[*map(str, range(59)), "?"])}, r"pd.to_numeric; row 59 has '\?'"),
        ({"data": GOOD.assign(sun=pd.Timestamp(0))}, "Convert it to numbers"),
        ({"data": GOOD.to_numpy()}, "needs a DataFrame"),
        ({"data": None}, "either data or a covariance"),
        ({"data": None, "covariance": -GOOD.cov()}, "positive semi-definite"),
        ({"data": None, "covariance": GOOD.cov(), "bootstrap": 9}, "no rows to resample"),
        ({"graphs": nx.DiGraph([("y", "sun"), ("sun", "y")])}, "cycle y -> sun -> y"),
        (
            {
                "graphs": nx.DiGraph(
                    [("y", "sun", {"kind": "bidirected"}), ("y", "z", {"kind": "undirected"})]
                )
            },
            "y <-> sun",
        ),
        ({"graphs": "dag.txt"}, "read_graph"),
        ({"weights": [1, 2]}, "weights has shape"),
        ({"bootstrap": -1}, "bootstrap must be"),
        ({"mechanisms": {"Y": LinearRegression()}}, "Did you mean 'y'"),
        ({"predictors": {"Y": len}}, "Did you mean 'y'"),
    ],
)
def test_bad_input_is_named(mechanisms, change, message):
    graph = nx.DiGraph([("rain", "y"), ("sun", "y")])
    with pytest.raises((ValueError, TypeError), match=message):
        fit(**{"graphs": graph, "data": GOOD, "mechanisms": mechanisms} | change)


@pytest.mark.parametrize("rows", [45, 300])
def test_a_count_with_a_linear_mean_stays_linear(rows):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": np.linspace(0, 10, rows)})
    data["y"] = rng.poisson(0.5 + data.a)
    e = explain(fit(nx.DiGraph(["ay"]), data), {"a": [0.0, 5.0, 10.0]}, target="y")
    assert_values(e, [[-5], [0], [5]], 2 / rows**0.5)


def test_a_copula_does_not_depend_on_how_categories_are_spelt():
    rng = np.random.default_rng(0)
    codes = rng.integers(3, size=1500)
    x, results = 4.0 * (codes == 1) + rng.normal(size=1500), []
    for names in ("abc", "azc"):
        model = fit(
            ChainGraph([["g", "x"]], False),
            pd.DataFrame({"g": np.array(list(names))[codes], "x": x}),
        )
        results.append(explain(model, {"g": names[1]}, target="x"))
    assert_values(results[0], results[1].values, np.hypot(results[1].stderr, 0.02))
    assert results[0].values > 1.5  # of the 2.67 that no single correlation can reach


def test_a_bootstrap_keeps_rare_values_and_a_regressors_noise():
    a, noise = np.random.default_rng(0).normal(size=(2, 300))
    data = pd.DataFrame({"rare": np.arange(300) < 2, "a": a, "y": a + noise}).astype(float)
    assert len(fit(nx.DiGraph([("rare", "y")]), data, mechanisms="linear", bootstrap=50)) == 50
    nearest = {"y": KNeighborsRegressor(1)}
    for model in fit(nx.DiGraph(["ay"]), data, mechanisms=nearest, bootstrap=3).models:
        assert model.mechanisms["y"].score < 0.3  # one neighbour doubles the noise's variance


def test_a_line_that_is_chosen_is_scored_on_the_rows_held_out():
    a, noise = np.random.default_rng(0).normal(size=(2, 300))
    data, graph = pd.DataFrame({"a": a, "y": a + noise}), nx.DiGraph(["ay"])
    chosen = [fit(graph, data, random_state=seed).mechanisms["y"] for seed in (0, 1)]
    assert chosen[0].weights == chosen[1].weights
    assert chosen[0].score != chosen[1].score  # each seed has other folds
    assert chosen[0].score == pytest.approx(data.a.corr(data.y) ** 2, abs=0.03)


def test_a_classifier_stands_for_the_nodes_own_second_class():
    a, noise = np.random.default_rng(0).normal(size=(2, 500))
    data = pd.DataFrame(
        {"a": a, "y": pd.Categorical(np.where(a > noise, "yes", "no"), ["yes", "no"])}
    )
    for predictors in (None, {"y": LogisticRegression().fit(data[["a"]], data.y)}):
        model = fit(nx.DiGraph(["ay"]), data, predictors=predictors)
        assert explain(model, {"a": 1.0}, target="y").values < -0.2


def test_causal_learns_numbers_are_not_guessed_at():
    data = linear_rows(paper.CHAIN, 500)[["X3", "X1", "X2"]]
    with pytest.raises(ValueError, match="node_names"):
        fit(pc(data.to_numpy(), show_progress=False), data)
