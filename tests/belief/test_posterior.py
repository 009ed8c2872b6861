import pickle
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pgmpy.structure_score import BDeu
from scipy import special
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

from models import paper
from models.generate import dag, random_dag, random_linear
from models.networks import discrete_network, discrete_rows, linear_rows
from ppshap import (
    Candidates,
    ConvergenceError,
    Knowledge,
    LinearSEM,
    equivalence_class,
    explain,
    fit,
    posterior,
)
from ppshap.belief import search
from ppshap.belief.flexible import FlexibleScore
from ppshap.belief.gaussian import GaussianScore
from ppshap.fitting.tables import as_sample
from reference import dags
from tests.assertions import assert_within_error

CHAINS = [dag("X1>X2 X2>X3"), dag("X2>X1 X2>X3"), dag("X3>X2 X2>X1")]
BOTH_WAYS = [dag("x>y"), dag("y>x")]


def linear_problem(seed, nodes, rows, density=0.4):
    rng = np.random.default_rng(seed)
    model = random_linear(rng, random_dag(rng, nodes, density))
    return model, linear_rows(model, rows, seed)


def weak_table(seed, columns, rows=40):
    rng = np.random.default_rng(seed)
    mixing = np.eye(columns) + 0.25 * rng.normal(size=(columns, columns))
    return pd.DataFrame(rng.normal(size=(rows, columns)) @ mixing).add_prefix("v")


@pytest.mark.parametrize("sampler", ["listed", "exact", "chains"])
def test_edge_probabilities_are_those_of_all_five_node_dags(sampler, monkeypatch):
    monkeypatch.setattr(search, "MAX_LISTED", 5 * (sampler == "listed"))
    monkeypatch.setattr(search, "MAX_EXACT", 5 * (sampler == "exact"))
    table = weak_table(1, 5, rows=100)
    truth = dags.enumerated_edges(partial(dags.gaussian_family, dags.standardised(table)), 5)
    found = posterior(table, mechanisms="linear", tolerance=0.007, max_sweeps=2000)
    assert len(dags.all_dags(5)) == 29_281 and (sampler != "listed" or len(found) == 29_281)
    assert abs(found.edge_probabilities - truth).max().max() < 0.02
    assert_within_error(found.edge_probabilities, truth, found.edge_stderr.to_numpy(), sigmas=5)


@pytest.mark.parametrize(("exact", "affordable"), [(15, 2**18), (15, 100), (5, 100)])
def test_ten_nodes_agree_with_a_dynamic_programme(exact, affordable, monkeypatch):
    monkeypatch.setattr(search, "MAX_EXACT", exact)
    monkeypatch.setattr(GaussianScore, "affordable", affordable)
    _, table = linear_problem(2, 10, 200, 0.25)
    score, sets = GaussianScore(as_sample(table, list(table), True)), range(2**10)
    sizes = np.array([own.bit_count() for own in sets])
    truth = dags.programmed_edges(
        np.array([score(node, sets) + sizes * special.logit(2 / 9) for node in range(10)])
    )
    found = posterior(table, mechanisms="linear")
    assert_within_error(
        found.edge_probabilities, truth, found.edge_stderr.to_numpy(), 0.001, sigmas=5
    )


def test_chains_that_have_not_settled_raise():
    with pytest.raises(ConvergenceError, match=r"have not settled.* -> "):
        posterior(weak_table(0, 16), mechanisms="linear", max_sweeps=10)


def test_chains_stuck_apart_or_drifting_together_have_large_errors():
    apart, drifting = np.zeros((2, 6, 16, 1, 1))
    apart[:, 0], drifting[:3] = 1, 0.3
    assert search._errors(apart) > 0.06 and search._errors(drifting) > 0.04


def test_given_graphs_get_prior_times_evidence_in_their_order():
    table = weak_table(3, 3)
    graphs = {
        "none": nx.empty_graph(table, nx.DiGraph),
        "one": dag("v1>v0"),
        "v": dag("v0>v2 v1>v2"),
    }
    local = partial(dags.gaussian_family, dags.standardised(table))
    scores = [
        sum(local(j, [int(p[1]) for p in graph.pred.get(f"v{j}", ())]) for j in range(3))
        for graph in graphs.values()
    ]
    found = posterior(table, graphs, weights=[1, 2, 3])
    assert found.names == list(graphs) and len(found.models) == 3
    np.testing.assert_allclose(found.weights, special.softmax(scores + np.log([1, 2, 3])))
    rescaled = posterior(table * [1e10, 1e-10, -3] + [5e10, 0, 1], graphs, weights=[1, 2, 3])
    np.testing.assert_allclose(rescaled.weights, found.weights, rtol=1e-8)


def test_knowledge_and_the_edge_prior_act_as_priors():
    table = weak_table(4, 4)
    knowledge = Knowledge([["v0"], ["v1"]], required=[("v2", "v3")], forbidden=[("v0", "v2")])

    def local(node, parents):
        allowed = {0: 1 not in parents, 2: 0 not in parents, 3: 2 in parents}.get(node, True)
        boost = special.logit(0.9) * (node == 1 and 3 in parents)
        return (
            dags.gaussian_family(dags.standardised(table), node, parents)
            + boost
            - 1e9 * (not allowed)
        )

    found = posterior(table, knowledge=knowledge, edge_prior={("v3", "v1"): 0.9})
    np.testing.assert_allclose(found.edge_probabilities, dags.enumerated_edges(local, 4), atol=1e-9)
    same = posterior(
        table, [*found.graphs, dag("v1>v0")], knowledge=knowledge, edge_prior={("v3", "v1"): 0.9}
    )
    np.testing.assert_allclose(same.weights, [*found.weights, 0], atol=1e-12)


def test_section_6_from_its_data_alone():
    table = linear_rows(paper.CHAIN, 100_000)
    everything = posterior(table)
    assert {frozenset(g.edges) for g in everything.graphs[:3]} == {
        frozenset(g.edges) for g in CHAINS
    }
    np.testing.assert_allclose(everything.weights[:3], everything.weights[0], rtol=1e-7)
    given = posterior(table, CHAINS)
    np.testing.assert_allclose([*given.weights, 1 / given.effective_size], 1 / 3, rtol=1e-7)
    for belief in (everything, given):
        e = explain(belief, paper.CHAIN_ROW, target="X3")
        np.testing.assert_allclose(
            [*e.values[0], *e.intervenability], [0.0658, 0.1934, 0.2592], atol=0.005
        )
    summary = e.summary().droplevel("row")
    np.testing.assert_allclose(summary[["p_positive", "p_ancestor"]].T, [[1 / 3, 2 / 3]] * 2)
    assert summary.lower.tolist() == [0, 0] and summary.stderr.max() < 1e-4


def test_a_tight_mechanism_invents_no_edge():
    def false_edge(std):
        model = LinearSEM({("x", "y"): 2, ("x", "z"): 1}, {"x": 1, "y": std, "z": std})
        tables = [linear_rows(model, 1000, seed) for seed in range(5)]
        return np.mean([posterior(table).edge_probabilities.y.z for table in tables])

    # Either way round, the edge is likelier absent than present. The usual prior makes it certain.
    assert 2 * false_edge(1e-3) < 0.5 and 2 * false_edge(1.0) < 0.5


def test_one_graphs_interval_is_that_of_least_squares():
    table = linear_rows(LinearSEM({("x", "y"): 1.0}, {"x": 1, "y": 2}), 400)
    e = explain(posterior(table, dag("x>y")), {"x": 1000.0}, target="y")
    slope, residuals = np.polyfit(table.x, table.y, 1, full=True)[:2]
    error = (residuals[0] / 398 / np.square(table.x - table.x.mean()).sum()) ** 0.5
    ends = np.ravel(e.interval(0.9)) / 1000
    np.testing.assert_allclose(
        ends, slope[0] + 1.645 * error * np.array([-1, 1]), atol=0.15 * error
    )


def test_values_are_the_weighted_average_and_their_errors_hold():
    model, table = linear_problem(5, 4, 40)
    belief, ask = posterior(table), partial(explain, rows=table[:2], target=model.nodes[-1])
    # Values are linear in each node's parameters, so their mean is the value at the centre.
    truth = ask(Candidates(belief.models, belief.weights)).values
    runs = [ask(belief, random_state=seed) for seed in range(8)]
    scores = np.array([(e.values - truth) / e.stderr for e in runs])
    assert 0.6 < scores.std() < 1.4 and abs(scores).max() < 4.5
    assert np.array_equal(ask(pickle.loads(pickle.dumps(belief))).values, runs[0].values)


@pytest.mark.parametrize("source", ["posterior", "class"])
def test_the_edge_ranking_is_the_variance_decomposition(source):
    model, table = linear_problem(6, 4, 60, 0.7)
    belief = posterior(table)
    if source == "class":
        belief = fit(equivalence_class(model.graph), table, mechanisms="linear")
    ask = partial(explain, rows=table[:3], target=model.nodes[-1])
    values, weights = ask(Candidates(belief.models, belief.weights)).model_values, belief.weights

    def variance(chosen):
        mean = np.average(values[chosen], 0, weights[chosen])
        return weights[chosen] @ np.square(values[chosen] - mean).sum(2).mean(1)

    ranking = ask(Candidates(belief.models, belief.weights)).uncertain_edges()
    assert len(ranking) > 1 and ranking.variance.is_monotonic_decreasing
    for (a, b), line in ranking.iterrows():
        states = np.array([m.graph.has_edge(a, b) - m.graph.has_edge(b, a) for m in belief.models])
        left = sum(variance(states == state) for state in set(states))
        assert line.variance == pytest.approx(variance(states < 2) - left, abs=1e-12)
        assert line.p_forward == pytest.approx(belief.edge_probabilities.loc[a, b])
    drawn = ask(belief).uncertain_edges()
    assert set(drawn.index[0]) == set(ranking.index[0])
    np.testing.assert_allclose(drawn.variance[:2], ranking.variance[:2], rtol=0.1)


def test_edges_that_drawn_graphs_merge_over_keep_their_chances():
    graph = nx.complete_graph("abcdefg")
    graph.add_edge("x", "y")
    table = weak_table(0, 9, 200).set_axis(list(graph), axis=1)
    models = fit(graph, table, mechanisms="linear")
    ranking = explain(models, table[:1], target="y").uncertain_edges()
    assert set(ranking.index[0]) == {"x", "y"} and ranking.share[1:].max() < 0.01
    assert abs(ranking.p_forward - 0.5).max() < 0.03 and models.effective_size == pytest.approx(
        10_080
    )
    assert abs(models.edge_probabilities.a.b - 0.5) < 0.02


def test_discrete_data_get_bdeu():
    network = discrete_network("asia")
    table = discrete_rows(network, 2000)[["smoke", "lung", "bronc", "dysp"]]
    table["dysp"] = np.array(["none", "mild", "bad"])[table.dysp + table.bronc * table.smoke]
    peer, names = BDeu(table.astype(str), equivalent_sample_size=1), list(table)
    truth = dags.enumerated_edges(
        lambda j, own: peer.local_score(names[j], tuple(names[p] for p in own)), 4
    )
    np.testing.assert_allclose(posterior(table).edge_probabilities, truth, atol=1e-8)


def test_a_table_has_a_dirichlet_posterior():
    table = pd.DataFrame({"x": [False] * 50 + [True] * 50, "y": [0] * 40 + [1] * 45 + [0] * 15})
    belief = posterior(table, BOTH_WAYS, weights=[1, 0])
    e = explain(belief, {"x": True}, target="y", tolerance=0.03)
    assert_within_error(e.values, (35 - 10) / 50.5 / 2, e.stderr)
    lower, upper = e.interval(0.9)
    assert upper - lower == pytest.approx(2 * 1.645 * 0.049, rel=0.25)


def pair(kind, seed, rows=1000):
    rng = np.random.default_rng(seed)
    x, e = rng.normal(size=(2, rows))
    u, v = rng.uniform(-1, 1, (2, rows))
    columns = {
        "square": (x, x**2 + e / 2),
        "saturating": (x, np.tanh(2 * x) + e / 4),
        "uniform": (u, u + v),
        "Laplace": (x, x + rng.laplace(size=rows)),
        "band": (x, abs(x + e / 5) > 1),
        "Gaussian": (x, 0.8 * x + e),
        "rounded": ((10 * x).round(), (8 * x + 10 * e).round()),
        "skewed": (np.exp(x), np.exp(0.6 * x + 0.8 * e)),
    }
    return pd.DataFrame(dict(zip("xy", columns[kind], strict=True)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["square", "saturating", "uniform", "Laplace", "band"])
def test_curves_and_other_noise_direct_an_edge(kind, seed):
    table = pair(kind, seed, 3000 if kind == "Laplace" else 1000)
    assert posterior(table, BOTH_WAYS).weights[0] > 0.99
    assert posterior(table).edge_probabilities.loc["x", "y"] > 0.99
    np.testing.assert_allclose(posterior(table, BOTH_WAYS, mechanisms="linear").weights, 0.5)


@pytest.mark.parametrize("kind", ["Gaussian", "rounded", "skewed"])
@pytest.mark.parametrize("rows", [50, 500, 5000])
def test_no_direction_is_invented(kind, rows):
    weights = np.array([posterior(pair(kind, s, rows), BOTH_WAYS).weights[0] for s in range(10)])
    assert np.median(abs(weights - 0.5)) < 1e-6 and (kind == "skewed" or np.allclose(weights, 0.5))


@pytest.mark.parametrize("steps", [(0.5, 0.5), (1e-9, 0.7)])
def test_coarse_rounding_directs_no_edge_however_many_the_rows(steps):
    for seed in range(5):
        noise = np.random.default_rng(seed).normal(size=(5000, 2))
        table = pd.DataFrame((noise.cumsum(1) / steps).round(), columns=["x", "y"])
        np.testing.assert_allclose(posterior(table, BOTH_WAYS).weights, 0.5)


def test_a_nonlinear_posterior_is_explained_with_its_parameters_doubt():
    e = explain(posterior(pair("square", 0)), {"x": 1.5}, target="y", tolerance=0.03)
    lower, upper = e.interval(0.99)
    assert lower < 1.5**2 - 1 < upper < lower + 0.5 and e.ancestor_probability == 1


def test_a_regressor_and_a_predictor_act_as_in_fit():
    table = pair("Gaussian", 0, 300)
    halved = LinearRegression().fit(table[["x"]], table.y / 2)
    belief = posterior(table, dag("x>y"), mechanisms="linear", predictors={"y": halved})
    e = explain(belief, {"x": 2.0}, target="y")
    assert e.values == pytest.approx(halved.coef_[0] * (2 - table.x.mean()), abs=0.01)
    belief = posterior(table, dag("x>y"), mechanisms={"y": DecisionTreeRegressor(max_depth=2)})
    assert "DecisionTree" in str(belief.models[0])
    draws = belief.draws(16, 0)[0].models
    assert len({m.mechanisms["y"].function.estimator.tree_.threshold[0] for m in draws}) > 4


TABLE = weak_table(0, 3)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE.assign(v1=1.0), {}, "'v1' is constant"),
        (TABLE.assign(v3=TABLE.v0 - TABLE.v1), {}, "'v0', 'v1', 'v3' determine each other"),
        (TABLE.where(TABLE < 2), {}, "missing, NaN or infinite in row"),
        (TABLE.to_numpy(), {}, "needs a DataFrame"),
        (weak_table(0, 101), {}, "limit is 100"),
        (TABLE, {"edge_prior": 1}, "between 0 and 1"),
        (TABLE, {"edge_prior": {("v0", "w1"): 0.3}}, "Did you mean 'v1'"),
        (TABLE, {"candidates": [dag("v0>V1")]}, "Did you mean 'v1'"),
        (TABLE, {"candidates": [dag("v0>v1"), paper.chain]}, "all graphs or all programs"),
        (
            TABLE,
            {"candidates": dag("v0>v1"), "knowledge": Knowledge([["v1"], ["v0"]])},
            "rules out",
        ),
        (TABLE, {"knowledge": Knowledge(required=dag("v0>v1 v1>v2 v2>v0").edges)}, "cycle"),
    ],
)
def test_bad_input_is_refused(table, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        posterior(table, **options)


@pytest.mark.parametrize("seed", range(4))
def test_an_overdispersed_count_is_not_taken_for_the_cause(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=3000)
    table = pd.DataFrame({"x": x, "y": rng.poisson(np.exp(1 + x / 2) * rng.gamma(3, 1 / 3, 3000))})
    assert posterior(table).edge_probabilities.loc["x", "y"] == pytest.approx(0.5)
    # The score has it right, by less than it is trusted to.
    monkeypatch.setattr(FlexibleScore, "directs", False)
    assert posterior(table).edge_probabilities.loc["x", "y"] > 0.9


def test_a_skewed_cause_of_a_gaussian_effect_is_not_taken_for_the_effect():
    rng = np.random.default_rng(0)
    z = rng.normal(size=1000)
    table = pd.DataFrame({"x": np.exp(z), "y": z + rng.normal(size=1000)})
    assert posterior(table).edge_probabilities.loc["y", "x"] < 0.6
