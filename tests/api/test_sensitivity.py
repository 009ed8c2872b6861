import pickle

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

from models.confounded import measure
from models.generate import dag
from models.networks import linear_rows
from ppshap import LinearSEM, NotIdentifiedError, explain, fit, sensitivity
from reference.definitions import gaussian_moments

ADJUSTED = dag("z>x z>y x>y")


def system(edges, correlation, pairs=(("x", "y"),)):
    """Return a linear model with unit noises, those of ``pairs`` correlated."""
    noise = {node: 1.0 for edge in edges for node in edge}
    for i, (a, b) in enumerate(pairs):
        root = abs(correlation) ** 0.5
        edges = edges | {(f"u{i}", a): root, (f"u{i}", b): np.sign(correlation) * root}
        noise |= {f"u{i}": 1.0} | {n: (noise[n] ** 2 - root**2) ** 0.5 for n in (a, b)}
    return LinearSEM(edges, noise)


TRUTH = system({("z", "x"): 0.8, ("z", "y"): 0.6, ("x", "y"): 0.5}, 0.4)
TABLE = linear_rows(TRUTH, 20_000)[["z", "x", "y"]]


def regress(table, effect, causes):
    x = np.c_[table[causes], np.ones(len(table))]
    weights = np.linalg.lstsq(x, table[effect])[0]
    return weights, (table[effect] - x @ weights).std()


@pytest.mark.parametrize("covariates", [[], ["z"]])
@pytest.mark.parametrize("mechanisms", ["linear", "auto"])
def test_the_linear_sweep_is_the_omitted_variable_formula(covariates, mechanisms):
    table, graph = TABLE[:2000], ADJUSTED if covariates else dag("x>y")
    s = sensitivity(graph, table, {"x": 2.0}, target="y", between=("x", "y"), mechanisms=mechanisms)
    (slope, *_), y_std = regress(table, "y", ["x", *covariates])
    ratio, rho = y_std / regress(table, "x", covariates)[1], s.correlations
    expected = (slope - rho / np.sqrt(1 - rho**2) * ratio) * (2 - table.x.mean())
    np.testing.assert_allclose(s.values[:, 0, 0], expected, rtol=1e-9)
    assert s.tipping_points[0, 0] == pytest.approx(slope / np.hypot(slope, ratio), abs=1e-7)
    assert not s.ruled_out.any() and np.isnan(s.rank_changes).all()
    for model in s.models[::19]:
        implied = gaussian_moments(model)[1].loc[list(graph), list(graph)]
        np.testing.assert_allclose(implied, table[list(graph)].cov(), rtol=1e-9)


def test_tipping_points_and_rank_changes_are_solved_for_whatever_the_grid():
    rows = pd.DataFrame({"z": [0.5, 2.0, 0.0], "x": [2.0, -1.0, 1.0], "w": 1.0})
    graph, table = dag("z>x z>y x>y y>w"), TABLE.assign(w=TABLE.y[::-1].to_numpy())
    options = {"target": "y", "between": ("y", "x"), "mechanisms": "linear"}
    s = sensitivity(graph, table, rows, correlations=[0.1, -0.1], **options)
    dense = np.linspace(-0.999, 0.999, 1001)
    values = sensitivity(graph, table, rows, correlations=dense, **options).values

    def nearest(changed):
        return dense[changed][abs(dense[changed]).argmin()] if changed.any() else np.nan

    signs, tops = np.sign(values) != np.sign(s.unconfounded), abs(values).argmax(2)
    np.testing.assert_allclose(s.tipping_points, np.apply_along_axis(nearest, 0, signs), atol=0.002)
    np.testing.assert_allclose(
        s.rank_changes, np.apply_along_axis(nearest, 0, tops != tops[500]), atol=0.002
    )
    assert np.isnan(s.tipping_points[:, 2]).all() and np.isfinite(s.rank_changes[0])
    assert s.correlations.tolist() == [0.1, -0.1] and "ruled out" in str(
        pickle.loads(pickle.dumps(s))
    )


def test_the_true_correlation_recovers_the_true_values_for_several_pairs():
    edges, pairs = {("a", "y"): 1.0, ("b", "y"): -0.5, ("z", "a"): 0.7}, [("a", "y"), ("b", "y")]
    truth = system(edges, 0.3, pairs)
    table = linear_rows(truth, 50_000)[["z", "a", "b", "y"]]
    s = sensitivity(
        dag("a>y b>y z>a"),
        table,
        table[:5],
        target="y",
        between=pairs,
        correlations=[0, 0.3],
        mechanisms="linear",
    )
    np.testing.assert_allclose(s.values[1], explain(truth, table[:5], target="y").values, atol=0.04)
    assert s.ruled_out.tolist() == [True, False]
    with pytest.raises(ValueError, match=r"between -0\.7071 and 0\.7071"):
        sensitivity(
            dag("a>y b>y"),
            table,
            table[:1][["a"]],
            target="y",
            between=pairs,
            correlations=[0.8],
            mechanisms="linear",
        )


def test_an_instrument_rules_out_the_wrong_scenarios_at_the_stated_level():
    truth = system({("z", "x"): 1.0, ("x", "y"): 0.5}, 0.4)
    options = {
        "target": "y",
        "between": ("x", "y"),
        "correlations": [0, 0.4],
        "mechanisms": "linear",
    }
    sweeps = [
        sensitivity(dag("z>x x>y"), linear_rows(truth, 2000, seed), {"x": 1.0}, **options)
        for seed in range(40)
    ]
    assert all(s.ruled_out[0] for s in sweeps) and sweeps[0].to_candidates().weights[0] == 0
    assert stats.kstest([s.p_values[1] for s in sweeps], "uniform").pvalue > 0.01


def test_the_yardstick_is_the_correlation_that_hiding_a_confounder_leaves():
    truth = system({("z", "x"): 0.8, ("z", "y"): 0.6, ("x", "y"): 0.5}, 0.0)
    table, options = (
        linear_rows(truth, 5000),
        {"target": "y", "between": ("x", "y"), "mechanisms": "linear"},
    )
    full = sensitivity(ADJUSTED, table, {"x": 1.0}, **options)
    blind = sensitivity(
        dag("x>y"), table, {"x": 1.0}, correlations=full.yardsticks.to_numpy(), **options
    )
    np.testing.assert_allclose(blind.values[0], full.unconfounded, rtol=1e-6)
    assert full.yardsticks["x", "y", "z"] == pytest.approx(0.48 / (1.64 * 1.36) ** 0.5, abs=0.03)


def test_scenarios_average_under_a_belief_and_follow_the_refusal():
    graph, row = dag("z>x z>y x>y u>x u>y"), {"x": 1.0}
    with pytest.raises(NotIdentifiedError, match=r"between=\('x', 'y'\)"):
        explain(fit(graph, TABLE, hidden=["u"], mechanisms="linear"), row, target="y")
    s = sensitivity(
        graph, TABLE, row, target="y", between=("x", "y"), hidden=["u"], mechanisms="linear"
    )
    belief = stats.norm(0.4, 0.1).pdf
    e = explain(s.to_candidates(belief), row, target="y")
    np.testing.assert_allclose(e.values, np.average(s.values, 0, belief(s.correlations)))
    with pytest.raises(NotIdentifiedError, match="'x'"):
        sensitivity(
            graph, TABLE, row, target="y", between=("z", "y"), hidden=["u"], mechanisms="linear"
        )


def test_other_confounding_is_estimated_along_the_sweep():
    truth = system({("x", "m"): 0.8, ("m", "y"): 0.7}, 0.3, [("x", "y"), ("m", "y")])
    table = linear_rows(truth, 50_000)[["x", "m", "y"]]
    s = sensitivity(
        dag("x>m m>y u>x u>y"),
        table,
        table[:3],
        target="y",
        between=("m", "y"),
        hidden=["u"],
        correlations=[0.3, 0.95],
        mechanisms="linear",
    )
    np.testing.assert_allclose(s.values[0], explain(truth, table[:3], target="y").values, atol=0.03)
    assert np.isnan(s.values[1]).all() and s.ruled_out.tolist() == [False, True]


def copula_system(kind, rho=0.5):
    def model():
        z, u = (pyro.sample(name, dist.Normal(0.0, 1.0)) for name in "zu")
        of_x, of_y = (
            pyro.sample(f"e{name}", dist.Normal(rho**0.5 * u, (1 - rho) ** 0.5)) for name in "xy"
        )
        x = 1.5 * torch.tanh(z) + of_x
        x = pyro.deterministic("x", (x > 0).to(x.dtype) if "binary" in kind else x, event_dim=0)
        y = x + 0.3 * x**2 + of_y + (0 if kind == "instrument" else torch.sin(z))
        y = pyro.deterministic(
            "y", (y > 0.8).to(y.dtype) if kind == "all binary" else y, event_dim=0
        )
        return {"z": z, "x": x, "y": y}

    return model


@pytest.mark.parametrize("kind", ["continuous", "binary cause", "all binary", "instrument"])
def test_a_nonlinear_sweep_recovers_the_true_values(kind):
    truth = copula_system(kind)
    table, graph = measure(truth, 20_000, 0), dag("z>x x>y") if kind == "instrument" else ADJUSTED
    rows = table[:8]
    s = sensitivity(
        graph, table, rows, target="y", between=("x", "y"), correlations=[0, 0.5], tolerance=0.03
    )
    expected = explain(truth, rows, target="y").values
    naive, adjusted = np.linalg.norm(s.values - expected, axis=(1, 2)) / np.linalg.norm(expected)
    assert adjusted < 0.1 and naive > 0.2
    assert s.ruled_out.tolist() == [kind == "instrument", False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"between": ("x", "Y")}, "Did you mean 'y'"),
        ({"between": ("x", "x")}, "two nodes"),
        ({"between": "xy"}, "two nodes"),
        ({"correlations": [0, 1]}, "strictly between -1 and 1"),
        ({"correlations": [np.nan]}, "strictly between"),
        ({"payoff": "marginal"}, "interventional"),
    ],
)
def test_bad_input_is_refused(options, message):
    options = {"target": "y", "between": ("x", "y"), "mechanisms": "linear"} | options
    with pytest.raises((ValueError, TypeError), match=message):
        sensitivity(ADJUSTED, TABLE, {"x": 1.0}, **options)
