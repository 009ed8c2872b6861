import pickle
from itertools import combinations

import networkx as nx
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import optimize
from sklearn.linear_model import LinearRegression
from y0.algorithm.identify import identify_outcomes
from y0.dsl import Variable
from y0.graph import NxMixedGraph

from models import confounded, paper
from models.generate import dag, random_dag, random_linear
from models.networks import linear_rows
from ppshap import Knowledge, LinearSEM, NotIdentifiedError, explain, fit, posterior, read_graph
from reference.definitions import gaussian_moments, subsets

D3 = {"confounder": dag("U>X1 X1>X2 U>X3 X2>X3"), "mediator": dag("X1>U X1>X2 U>X3 X2>X3")}
MEASURED = linear_rows(paper.UNMEASURED, 100_000)[["X1", "X2", "X3"]]
TABLE_5 = [[0.2144, 0.4001], [0.6433, 0.4001]]


def measured_covariance(model, hidden):
    return gaussian_moments(model)[1].drop(index=hidden, columns=hidden)


@pytest.mark.parametrize("learned", ["no", "beside the outcome", "alone"])
@pytest.mark.parametrize("mechanisms", ["linear", "auto"])
def test_tables_4_and_5_from_the_measured_columns(learned, mechanisms):
    f = LinearRegression().fit(MEASURED[["X1", "X2"]], MEASURED.X3)
    table = MEASURED[["X1", "X2"]] if learned == "alone" else MEASURED
    predictors = None if learned == "no" else {"X3": f}
    if mechanisms == "auto":
        table = table[:20_000]
    models = fit(D3, table, hidden=["U"], predictors=predictors, mechanisms=mechanisms)
    close = {"atol": 0.01 * (100_000 / len(table)) ** 0.5}
    e = explain(models, paper.UNMEASURED_ROW, target="X3")
    np.testing.assert_allclose(e.model_values[:, 0], TABLE_5, **close)
    np.testing.assert_allclose([*e.values[0], *e.intervenability], [0.4289, 0.4001, 0.829], **close)
    for name, payoffs in {"X1": [0.43, 0.86], "X2": [0.6145, 0.6145]}.items():
        alone = explain(models, {name: paper.UNMEASURED_ROW[name]}, target="X3")
        np.testing.assert_allclose(alone.model_values.ravel(), payoffs, **close)


@pytest.mark.parametrize("text", ["U [latent]; X1 <- U -> X3", "X1 <-> X3"])
def test_marks_in_a_graph_mean_the_same(text, tmp_path):
    (path := tmp_path / "dag.txt").write_text(f"dag {{ X1 -> X2 -> X3; {text} }}")
    declared = fit(D3["confounder"], MEASURED.assign(U=np.nan), hidden=["U"], mechanisms="linear")
    marked = pickle.loads(pickle.dumps(fit(read_graph(path), MEASURED, mechanisms="linear")))
    values = [explain(m, paper.UNMEASURED_ROW, target="X3").values for m in (declared, marked)]
    np.testing.assert_allclose(*values)


def test_a_posterior_ties_the_two_stories_and_rejects_a_false_one():
    belief = posterior(
        MEASURED[:5000], [*D3.values(), dag("X1>X2 X2>X3"), dag("X1>X2 X2>X3 X1>X3")], hidden=["U"]
    )
    np.testing.assert_allclose(belief.weights, [1 / 3, 1 / 3, 0, 1 / 3], atol=1e-6)
    e = explain(
        posterior(MEASURED[:5000], D3["confounder"], hidden=["U"]),
        paper.UNMEASURED_ROW,
        target="X3",
    )
    refits = fit(
        D3["confounder"], MEASURED[:5000], hidden=["U"], mechanisms="linear", bootstrap=200
    )
    widths = [
        np.ptp(own.interval(), axis=0)
        for own in (e, explain(refits, paper.UNMEASURED_ROW, target="X3"))
    ]
    np.testing.assert_allclose(*widths, rtol=0.25)
    assert ("U", "X1") in e.edges


def test_a_graphs_evidence_does_not_depend_on_the_order_of_its_nodes():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 7)), columns=list("abcdefg"))
    table["b"] = table.a**2 + 0.3 * table.b
    graphs = [nx.empty_graph(order, nx.DiGraph) for order in ("abcdefg", "bacdefg", "gfedcba")]
    for graph in graphs:
        graph.add_edges_from(["Ua", "Ub"])
    np.testing.assert_allclose(posterior(table, graphs, hidden=["U"]).weights, 1 / 3)


def test_priors_see_a_path_through_a_hidden_node_as_an_edge():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 2)).cumsum(1), columns=[*"ay"])
    graphs = [nx.DiGraph(edges) for edges in (["ay"], ["aH", "Hy"], ["yH", "Ha"])]
    for known in ({"tiers": [["a"], ["y"]]}, {"required": [("a", "y")]}):
        options = {"knowledge": Knowledge(**known), "edge_prior": 0.1}
        belief = posterior(table, graphs, hidden=["H"], **options)
        np.testing.assert_allclose(belief.weights, [0.5, 0.5, 0])


def test_a_linear_fit_is_the_maximum_of_the_likelihood():
    graph = dag("a>b c>d u>b u>d v>a v>d")
    table = pd.DataFrame(
        np.random.default_rng(0).normal(size=(30, 4)).cumsum(1), columns=list("abcd")
    )

    def loss(covariance):
        if np.linalg.eigvalsh(covariance)[0] <= 0:
            return 1e6
        return np.linalg.slogdet(covariance)[1] + np.trace(np.linalg.solve(covariance, table.cov()))

    def implied(p):
        weights, noise = np.eye(4), np.diag(np.exp(p[:4]))
        weights[[1, 3], [0, 2]] = p[4:6]
        noise[[1, 3, 0, 3], [3, 1, 3, 0]] = np.repeat(p[6:], 2)
        return weights @ noise @ weights.T

    best = optimize.minimize(lambda p: loss(implied(p)), np.zeros(8), method="Powell", tol=1e-14)
    means, covariance = gaussian_moments(fit(graph, table, hidden=["u", "v"], mechanisms="linear"))
    np.testing.assert_allclose(covariance.loc[list(table), list(table)], implied(best.x), atol=1e-4)
    np.testing.assert_allclose(means[list(table)], table.mean())


def test_verdicts_are_those_of_the_id_algorithm_on_every_coalition():
    verdicts = []
    for seed in range(300):
        rng = np.random.default_rng(seed)
        graph = random_dag(rng, 5, 0.45)
        *others, target = nodes = list(graph)
        features = [node for node in others if rng.random() < 0.75] or others[:1]
        pairs = [pair for pair in combinations(nodes, 2) if rng.random() < 0.2]
        peer = NxMixedGraph.from_str_edges(
            nodes=nodes, directed=[*graph.edges, *((n, "f") for n in features)], undirected=pairs
        )
        graph.add_edges_from((f"u{i}", node) for i, pair in enumerate(pairs) for node in pair)
        hidden, truth = [f"u{i}" for i in range(len(pairs))], random_linear(rng, graph)
        covariance = measured_covariance(truth, hidden)
        model = fit(graph, covariance=covariance, hidden=hidden)
        row = pd.DataFrame(rng.normal(size=(8, len(features))), columns=features)
        centred = LinearSEM(truth.coefficients, truth.noise_std)
        for name, aim in ((target, target), ("f", LinearRegression().fit(row, row.sum(axis=1)))):
            identified = all(
                identify_outcomes(peer, set(map(Variable, held)), {Variable(name)}) is not None
                for held in subsets(features)[1:]
            )
            verdicts.append(identified)
            if identified:
                values = [explain(m, row, target=aim).values for m in (model, centred)]
                np.testing.assert_allclose(*values, atol=1e-5)
            else:
                with pytest.raises(NotIdentifiedError):
                    explain(model, row, target=aim)
    by_site, by_predictor = np.reshape(verdicts, (-1, 2)).T
    assert 50 < by_site.sum() < 250 and (by_site != by_predictor).sum() > 30


def test_the_refusal_names_the_feature_the_path_and_the_graph():
    graphs = {"fine": D3["confounder"], "bow": dag("X1>X2 X2>X3 U>X2 U>X3")}
    models = fit(graphs, MEASURED, hidden=["U"], mechanisms="linear")
    expected = r"candidate 'bow'.*'X2' is not identified.*X2 <- U -> X3.*X1 -> X2.*sensitivity"
    with pytest.raises(NotIdentifiedError, match=expected):
        explain(models, paper.UNMEASURED_ROW, target="X3")
    with pytest.raises(NotIdentifiedError, match="'U' is hidden"):
        explain(models, {"U": 1.0}, target="X3")
    assert explain(models, {"X1": 1.0}, target="X3").values.all()
    seen = [
        explain(m, paper.UNMEASURED_ROW, target="X3", payoff="observational")
        for m in (models.models[0], paper.UNMEASURED)
    ]
    np.testing.assert_allclose(seen[0].values, seen[1].values, atol=0.01)


def test_the_marginal_payoff_needs_more_than_interventions():
    model = fit(
        dag("u>a u>y a>b b>y c>y v>b v>c"),
        covariance=pd.DataFrame(np.eye(4) + 0.3, list("abcy"), list("abcy")),
        hidden=["u", "v"],
    )
    assert explain(model, dict.fromkeys("ab", 1.0), target="y", payoff="marginal").values[0, 1]
    with pytest.raises(NotIdentifiedError, match="marginal"):
        explain(model, dict.fromkeys("bc", 1.0), target="y", payoff="marginal")


def relative_error(model, system, rows):
    found, truth = (explain(m, rows, target="y").values for m in (model, system))
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)


@pytest.mark.parametrize("system", confounded.GRAPHS)
def test_nonlinear_systems_are_recovered(system):
    table = confounded.measure(system, 20_000, 0)
    model = fit(nx.DiGraph(confounded.GRAPHS[system]), table, hidden=["u"])
    assert relative_error(pickle.loads(pickle.dumps(model)), system, table[:20]) < 0.1
    naive = fit(
        dag("x>m m>y" if system != confounded.shared_cause else "x>m m>y x>y"), table[:4000]
    )
    assert relative_error(naive, system, table[:20]) > 0.25


def smoking():
    gene = pyro.sample("u", dist.Bernoulli(0.4))
    x = pyro.sample("x", dist.Bernoulli(0.2 + 0.6 * gene))
    m = pyro.sample("m", dist.Bernoulli(0.2 + 0.6 * x))
    return {"x": x, "m": m, "y": pyro.sample("y", dist.Bernoulli(0.1 + 0.3 * m + 0.5 * gene))}


def test_a_discrete_front_door_under_every_payoff():
    table, row = confounded.measure(smoking, 20_000, 0), {"x": 1, "m": 1}
    graph = nx.DiGraph(confounded.GRAPHS[confounded.front_door])
    for model in (fit(graph, table, hidden=["u"]), posterior(table, graph, hidden=["u"])):
        for payoff in ("interventional", "observational", "marginal")[
            : 1 if hasattr(model, "weights") else 3
        ]:
            found, truth = (
                explain(m, row, target="y", payoff=payoff, tolerance=0.02) for m in (model, smoking)
            )
            np.testing.assert_allclose(found.values, truth.values, atol=0.012)


def test_a_nonlinear_ratio_formula_is_refused_and_not_guessed():
    table = pd.DataFrame(
        torch.rand(200, 4, generator=torch.manual_seed(0)) > 0.5, columns=list("wrxy")
    )
    model = fit(dag("w>r r>x x>y u>w u>x v>w v>y"), table, hidden=["u", "v"])
    with pytest.raises(ValueError, match="only by a ratio"):
        explain(model, {"x": True}, target="y")


@pytest.mark.parametrize(
    ("hidden", "message"),
    [([], "'U' is not a column"), (["u"], "Did you mean 'U'"), ("U", "list of names")],
)
def test_a_node_is_hidden_only_if_declared(hidden, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(D3, MEASURED, hidden=hidden)


def test_a_confounded_fit_inside_another_program_is_refused():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 2)), columns=["x", "y"])
    model = fit(dag("u>x u>y x>y"), table, hidden=["u"], mechanisms="linear")
    with pytest.raises(NotIdentifiedError, match="Inside another program"):
        explain(lambda: model(), {"x": 1.0}, target="y")
