"""Fitted models keep to the values, and the combinations of them, that their data allow."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pyro.infer import Predictive
from scipy.special import expit, softmax

from ppshap import ChainGraph, explain, fit, posterior, sensitivity

ROWS = 4000
COLOURS = ["red", "green", "blue"]
SLOPES, EFFECTS = np.array([1.0, 0.0, -1.0]), np.array([1.0, 3.0, -2.0])
BOTH_MECHANISMS = pytest.mark.parametrize("mechanisms", ["linear", "auto"])


def dag(edges):
    return nx.DiGraph([edge.split(">") for edge in edges.split()])


def draws(model, count=300):
    sites = Predictive(pickle.loads(pickle.dumps(model)), num_samples=count)()
    return pd.DataFrame({name: sites[name].flatten() for name in model.columns})


def slopes(table, node, causes):
    design = np.c_[table[causes], np.ones(len(table))]
    weights = np.linalg.lstsq(design, table[node])[0]
    return weights, (table[node] - design @ weights).std()


@pytest.fixture(scope="module")
def trial():
    """``s`` is a binary root, and ``t`` a binary treatment that ``z`` makes likelier."""
    rng = np.random.default_rng(0)
    z, noise = rng.normal(size=(2, ROWS))
    s, t = 1 * (rng.random(ROWS) < 0.3), 1 * (rng.random(ROWS) < expit(2 * z))
    return pd.DataFrame({"z": z, "s": s, "t": t, "y": z + s + 2 * t + noise})


@pytest.fixture(scope="module")
def colours():
    rng = np.random.default_rng(1)
    a, noise = rng.normal(size=(2, ROWS))
    level = (a[:, None] * SLOPES + rng.gumbel(size=(ROWS, 3))).argmax(1)
    table = pd.DataFrame(np.eye(3, dtype=int)[level], columns=COLOURS)
    return table.assign(a=a, y=EFFECTS[level] + noise)


@pytest.mark.parametrize("levels", [(0, 1), (0.0, 1.0), (1, 2), (-0.5, 0.5)])
@pytest.mark.parametrize(
    "make",
    [
        lambda table: fit(dag("z>t t>y s>y"), table, mechanisms="linear"),
        lambda table: fit(ChainGraph([["s"], ["z", "t"]], False), table, mechanisms="linear"),
        lambda table: posterior(table, dag("z>t t>y s>y"), mechanisms="linear").models[0],
        lambda table: fit(dag("z>t u>t u>y s>y"), table, hidden=["u"], mechanisms="linear"),
    ],
)
def test_linear_mechanisms_keep_a_column_to_its_two_values(trial, levels, make):
    drawn = draws(make(trial.assign(s=np.take(levels, trial.s), t=np.take(levels, trial.t))), 50)
    assert set(drawn.s) == set(drawn.t) == set(levels)


def test_a_binary_effect_is_logistic(trial):
    e = explain(fit(dag("z>t"), trial, mechanisms="linear"), {"z": 2.0}, target="t")
    assert e.values[0, 0] == pytest.approx(expit(4) - 0.5, abs=0.02)


@pytest.mark.parametrize("shift", [0, 1])
def test_a_two_valued_root_has_exact_linear_effects(trial, shift):
    table, row = trial.assign(s=trial.s + shift), {"s": 1 + shift}
    e = explain(fit(dag("s>y z>y"), table, mechanisms="linear"), row, target="y")
    truth = slopes(trial, "y", ["s", "z"])[0][0] * (1 - trial.s.mean())
    assert e.values[0, 0] == pytest.approx(truth, rel=1e-9)
    believed = explain(posterior(table, dag("s>y z>y"), mechanisms="linear"), row, target="y")
    assert believed.estimator.startswith("exact linear")
    assert believed.values[0, 0] == pytest.approx(truth, abs=0.01)


def test_a_binary_root_is_conditioned_on_its_effect_by_bayes_rule(trial):
    table = trial.assign(x=3 * trial.s + trial.z)
    model = fit(dag("s>x"), table, mechanisms="linear")
    e = explain(model, {"x": 2.0}, target="s", payoff="observational")
    assert e.values[0, 0] == pytest.approx(expit(np.log(3 / 7) + 1.5) - 0.3, abs=0.04)


@pytest.mark.parametrize(
    ("edges", "causes", "tolerance"), [("s>y z>y", [], 1e-9), ("z>t t>y z>y", ["z"], 0.03)]
)
def test_a_binary_treatment_is_swept_by_the_omitted_variable_formula(
    trial, edges, causes, tolerance
):
    treatment, rho = "t" if causes else "s", np.array([-0.5, 0.0, 0.6])
    options = {"between": (treatment, "y"), "correlations": rho, "mechanisms": "linear"}
    s = sensitivity(dag(edges), trial, {treatment: 1}, target="y", **options)
    (effect, *_), left = slopes(trial, "y", [treatment, "z"])
    bias = rho / np.sqrt(1 - rho**2) * left / slopes(trial, treatment, causes)[1]
    truth = (effect - bias) * (1 - trial[treatment].mean())
    np.testing.assert_allclose(s.values.ravel(), truth, rtol=tolerance)
    assert set(draws(s.models[2], 50)[treatment]) == {0, 1}


def test_the_front_door_of_a_binary_treatment_is_exact():
    u, *noise = np.random.default_rng(2).normal(size=(4, ROWS))
    table = pd.DataFrame({"t": 1 * (u + noise[0] > 0)})
    table["m"] = table.t + noise[1]
    table["y"] = 2 * table.m + u + noise[2]
    model = fit(dag("t>m m>y u>t u>y"), table, hidden=["u"], mechanisms="linear")
    effect = slopes(table, "m", ["t"])[0][0] * slopes(table, "y", ["m", "t"])[0][0]
    e = explain(model, {"t": 1}, target="y")
    assert e.values[0, 0] == pytest.approx(effect * (1 - table.t.mean()), rel=1e-5)
    seen = explain(model, {"t": 1}, target="y", payoff="observational")
    assert seen.values[0, 0] == pytest.approx(table.y[table.t == 1].mean() - table.y.mean(), 0.03)


def colour_graph(names, edges="", caused=False):
    return dag(" ".join([edges, *(f"{n}>y a>{n if caused else 'y'}" for n in names)]))


@BOTH_MECHANISMS
@pytest.mark.parametrize("names", [COLOURS, COLOURS[1:]])
@pytest.mark.parametrize(("edges", "caused"), [("", False), ("", True), ("blue>green", True)])
def test_dummies_are_drawn_and_explained_as_one_category(colours, mechanisms, names, edges, caused):
    table = colours if mechanisms == "linear" else colours[:1000].astype(dict.fromkeys(names, bool))
    model = fit(colour_graph(names, edges, caused), table, mechanisms=mechanisms)
    assert set(draws(model, 60)[names].sum(axis=1)) == ({1} if names == COLOURS else {0, 1})
    e = explain(model, table[table.green == 1][names][:1], target="y", groups={"colour": names})
    assert e.values[0, 0] == pytest.approx(3 - table[COLOURS].mean() @ EFFECTS, abs=0.15)


def test_a_cause_of_dummies_moves_them_as_it_would_the_category(colours):
    model = fit(colour_graph(COLOURS, caused=True), colours, mechanisms="linear")
    e = explain(model, {"a": -1.0}, target="y")
    assert e.values[0, 0] + e.base_values[0] == pytest.approx(softmax(-SLOPES) @ EFFECTS, abs=0.1)


def test_dummies_without_causes_stay_exact(colours):
    graph, row = colour_graph(COLOURS), {"red": 0, "green": 1, "blue": 0}
    options = {"target": "y", "groups": {"colour": COLOURS}}
    weights = slopes(colours, "y", ["green", "blue", "a"])[0]
    truth = weights[:2] @ ([1, 0] - colours[["green", "blue"]].mean())
    e = explain(fit(graph, colours, mechanisms="linear"), row, **options)
    assert e.values[0, 0] == pytest.approx(truth, rel=1e-9)
    s = sensitivity(graph, colours, row, between=("a", "y"), mechanisms="linear", **options)
    assert s.unconfounded[0, 0] == pytest.approx(truth, rel=1e-6)


@BOTH_MECHANISMS
@pytest.mark.parametrize("payoff", ["interventional", "observational", "marginal"])
@pytest.mark.parametrize("chain", [False, True])
def test_a_predictor_never_sees_two_hot_dummies(colours, mechanisms, payoff, chain):
    counts = set()

    def predictor(rows):
        counts.update(rows[COLOURS].sum(axis=1).unique())
        return rows.a + rows.green

    graph = dag("a>red a>green a>blue")
    if chain and payoff != "observational":
        graph = ChainGraph([["a"], COLOURS], False)
    model = fit(graph, colours[:200], mechanisms=mechanisms, bootstrap=2 * chain)
    rows = colours[["a", *COLOURS]][:2]
    explain(model, rows, target=predictor, groups={"colour": COLOURS}, payoff=payoff, tolerance=0.1)
    assert counts == {1}


def test_rare_columns_that_never_met_by_chance_stay_independent():
    table = pd.DataFrame({"a": np.arange(400) < 15, "b": np.arange(400) >= 385})
    model = fit(nx.empty_graph(["a", "b"], nx.DiGraph), table, mechanisms="linear")
    assert not model.graph.edges


def test_a_rare_level_belongs_to_its_complete_set_and_a_rare_stranger_does_not(colours):
    table = colours[:500].assign(pink=0, stranger=0)
    table.loc[0, [*COLOURS, "pink"]] = 0, 0, 0, 1
    table.loc[1, "stranger"] = 1
    model = fit(nx.empty_graph([*COLOURS, "pink", "stranger"], nx.DiGraph), table)
    assert set(model.parents["pink"]) == set(COLOURS)
    assert not model.graph.degree["stranger"]


def test_what_would_break_up_a_category_is_refused(colours):
    graph, options = colour_graph(COLOURS), {"mechanisms": "linear"}
    model = fit(graph, colours, **options)
    with pytest.raises(ValueError, match=r"'green' cannot be set on its own. Pass groups"):
        explain(model, colours[COLOURS][:1], target="y")
    with pytest.raises(ValueError, match=r"Exactly one of .* row 0"):
        explain(model, dict.fromkeys(COLOURS, 1), target="y", groups={"colour": COLOURS})
    for call in [
        lambda: posterior(colours, **options),
        lambda: fit(dag("red>a a>green"), colours, **options),
        lambda: fit(ChainGraph([["a", *COLOURS]], False), colours, **options),
        lambda: sensitivity(graph, colours, {"a": 0}, target="y", between=("red", "y"), **options),
    ]:
        with pytest.raises(ValueError, match="one categorical column"):
            call()
