"""The samplers against brute force, and the honesty of their errors."""

import networkx as nx
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch

from models.borehole import borehole
from models.epidemic import epidemic
from models.generate import (
    as_program,
    natural_row,
    random_dag,
    random_linear,
    random_program,
    random_question,
    unbatchable,
)
from models.problems import Thresholds
from models.workloads import Simulator
from ppshap import SlowModelWarning, ToleranceWarning, explain
from ppshap.averaging import blocks as compute
from ppshap.backends.recorded.replayed import Replayed
from reference.definitions import do_shapley, shapley
from tests.assertions import assert_values, assert_within_error


@pytest.mark.parametrize("seed", range(12))
def test_batched_values_equal_a_loop_over_stock_do(seed):
    rng, graph, target, features = random_question(seed, nodes=6)
    model = random_program(rng, graph)
    row = natural_row(model, features, seed)
    e = explain(model, row, target=target)
    assert_values(e, *do_shapley(model, row, target))
    is_ancestor = np.isin(features, list(nx.ancestors(graph, target)))
    assert (e.ancestor_probability == is_ancestor).all()
    assert not e.values[0, ~is_ancestor].any() and not e.stderr[0, ~is_ancestor].any()


@pytest.mark.parametrize("seed", range(3))
def test_looped_values_equal_a_loop_over_stock_do(seed):
    rng, graph, target, features = random_question(seed, nodes=4)
    model = random_program(rng, graph)
    row = natural_row(model, features, seed)
    with pytest.warns((SlowModelWarning, ToleranceWarning)):
        e = explain(unbatchable(model), row, target=target, max_samples=1024)
    assert_values(e, *do_shapley(model, row, target))
    assert np.isnan(e.ancestor_probability).all()


def test_the_epidemic_equals_brute_force():
    row = {"vaccinated": 0.2, "masked": 0.6, "imported": 12}
    e = explain(epidemic, row, target="total_cases")
    assert_values(e, *do_shapley(epidemic, row, "total_cases", draws=20_000))


def test_the_borehole_equals_brute_force():
    row = {"radius": 0.13, "upper_head": 1000.0, "length": 1200.0, "conductivity": 11_000.0}
    assert_values(explain(borehole, row, target="flow"), *do_shapley(borehole, row, "flow"))


def curved():
    a = pyro.sample("a", dist.Normal(0.0, 1.0))
    b = pyro.sample("b", dist.Normal(a**2, 0.5))
    c = pyro.sample("c", dist.Exponential(1.0))
    pyro.sample("y", dist.Normal(a * c + torch.cos(a) + b * c**2, 1.0))


def curved_values(row):
    def worth(s):
        a, cos_a = (row["a"], np.cos(row["a"])) if "a" in s else (0, np.exp(-0.5))
        b = row["b"] if "b" in s else row["a"] ** 2 if "a" in s else 1
        c, c_squared = (row["c"], row["c"] ** 2) if "c" in s else (1, 2)
        return a * c + cos_a + b * c_squared

    return shapley(worth, list(row))


def test_error_bars_cover_the_truth_95_percent_of_the_time():
    rng, covered = np.random.default_rng(0), []
    for seed in range(200):
        row = {"a": rng.normal(), "b": rng.normal(1), "c": rng.exponential()}
        e = explain(curved, row, target="y", tolerance=0.02, random_state=seed)
        covered.append(abs(e.values[0] - curved_values(row)) <= 1.96 * e.stderr[0])
    assert 0.92 <= np.mean(covered) <= 0.98


@pytest.mark.parametrize("tolerance", [0.05, 0.005])
def test_every_row_meets_the_tolerance_and_has_the_same_base(tolerance):
    rows = pd.DataFrame(np.random.default_rng(0).exponential(size=(20, 3)), columns=list("abc"))
    e = explain(curved, rows, target="y", tolerance=tolerance)
    floor = 0.1 * 8.6  # the standard deviation of y's mean is a little below 8.6
    goal = tolerance * np.maximum(np.linalg.norm(e.values, axis=1), floor)
    assert (np.linalg.norm(e.stderr, axis=1) <= goal).all()
    assert_values(e, [curved_values(row) for row in rows.to_dict("records")])
    assert len(set(e.base_values)) == 1
    assert_within_error(e.base_values, 2 + np.exp(-0.5), e.base_stderr)
    assert not e.full_stderr.any()


def test_reaching_max_samples_warns_with_the_error_reached():
    with pytest.warns(ToleranceWarning, match="error of 0.* tolerance was 0.0001") as caught:
        e = explain(curved, {"a": 1, "b": 2, "c": 2}, target="y", tolerance=1e-4, max_samples=1000)
    assert 0 < e.num_samples[0] <= 1000
    assert caught[0].filename == __file__


@pytest.mark.parametrize("seed", range(5))
def test_a_rare_event_is_not_taken_for_no_event(seed):
    def model():
        a = pyro.sample("a", dist.Normal(0.0, 1.0))
        b = pyro.sample("b", dist.Normal(0.0, 1.0))
        flood = pyro.sample("flood", dist.Bernoulli(2e-4))
        pyro.deterministic("y", a + 1000 * flood * b)

    e = explain(model, {"a": 1.0, "b": 2.0}, target="y", tolerance=0.02, random_state=seed)
    assert_values(e, [1, 0.4])


HEAVY = {
    "cauchy": lambda: pyro.sample("u", dist.Cauchy(0.0, 1.0)),
    "small cauchy": lambda: pyro.sample("u", dist.Cauchy(0.0, 0.05)),
    "ratio": lambda: 1 / pyro.sample("u", dist.Normal(0.0, 1.0)),
    "pareto": lambda: pyro.sample("u", dist.Pareto(1.0, 1.5)),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("noise", HEAVY)
def test_tails_too_heavy_for_an_error_bar_are_refused(noise, seed):
    def model():
        pyro.sample("y", dist.Normal(pyro.sample("a", dist.Normal(0.0, 1.0)) + HEAVY[noise](), 1))

    with pytest.raises(ValueError, match="too heavy"):
        explain(model, {"a": [100.0, 1.0]}, target="y", random_state=seed, max_samples=2**19)


@pytest.mark.parametrize("family", [lambda a: dist.Cauchy(a, 1.0), lambda a: dist.Pareto(a, 0.9)])
def test_a_target_with_no_finite_mean_is_refused(family):
    def model():
        pyro.sample("y", family(pyro.sample("a", dist.LogNormal(0.0, 1.0))))

    with pytest.raises(ValueError, match="no finite mean"):
        explain(model, {"a": 1.0}, target="y")


@pytest.mark.parametrize(
    ("family", "mean"),
    [
        (dist.LogNormal(0.0, 1.5), np.exp(1.125)),
        (dist.StudentT(3.0), 0.0),
        (dist.Pareto(1.0, 3.0), 1.5),
    ],
)
def test_heavy_tails_with_a_variance_are_answered(family, mean):
    def model():
        pyro.deterministic("y", pyro.sample("a", family))

    assert_values(explain(model, {"a": 5.0}, target="y"), 5 - mean)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1e10), (0, 1e-10), (1e10, 1)])
def test_accuracy_does_not_depend_on_units(offset, scale):
    def model():
        a = pyro.sample("a", dist.Normal(offset + 0.25 * scale, scale))
        b = pyro.sample("b", dist.Normal(a, scale))
        pyro.sample("y", dist.Normal(b, scale))

    e = explain(model, {"a": offset + 2.25 * scale, "b": offset + 1.25 * scale}, target="y")
    assert_values(e, [scale, 0])
    assert np.linalg.norm(e.stderr) <= 0.0101 * scale


def test_long_work_can_show_progress(capsys):
    explain(curved, {"a": 1.0}, target="y", progress=True)
    assert "draws" in capsys.readouterr().err
    explain(curved, {"a": 1.0}, target="y")
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("seed", range(2))
def test_float32_is_not_used_where_a_rare_branch_needs_float64(seed):
    def model():
        time = pyro.sample("time", dist.Normal(1.7e9, 10.0))
        a = pyro.sample("a", dist.Normal(0.0, 1.0))
        rare = pyro.sample("rare", dist.Bernoulli(0.002))
        pyro.sample("y", dist.Normal(rare * (time - 1.7e9 + 10 * a), 1.0))

    e = explain(model, {"time": 1.7e9 + 30, "a": 1.0}, target="y", random_state=seed)
    assert_values(e, [0.06, 0.02])


@pytest.mark.parametrize(
    "target",
    [
        lambda a, rare: dist.Bernoulli(logits=-14 + 3 * a),
        lambda a, rare: dist.Normal(a.sigmoid() * (1 + 20 * rare), 1.0),
    ],
)
def test_a_bounded_target_is_not_refused_as_heavy_tailed(target):
    def model():
        a = pyro.sample("a", dist.Normal(0.0, 1.0))
        pyro.sample("y", target(a, pyro.sample("rare", dist.Bernoulli(0.05))))

    with pytest.warns(ToleranceWarning):
        explain(model, {"a": 1.0}, target="y", max_samples=1024, tolerance=0.001)


def test_a_row_in_which_nothing_ever_differs_stops_with_a_warning():
    def model():
        pyro.deterministic("y", (pyro.sample("a", dist.Normal(0.0, 1.0)) - 10).relu())

    with pytest.warns(ToleranceWarning, match="none at all"):
        e = explain(model, {"a": 1.0}, target="y")
    assert e.values == 0 and e.num_samples == 2**18


def test_float32_is_used_on_ordinary_simulators_and_changes_next_to_nothing(monkeypatch):
    simulator = Simulator(8, seed=0)
    rows = pd.DataFrame(simulator.rows(30, seed=0), columns=simulator.features)
    rough = explain(simulator.model, rows, target="y")
    monkeypatch.setattr(Replayed, "float32_suffices", lambda self, _, rows, noise: rows < 0)
    fine = explain(simulator.model, rows, target="y")
    gap = abs(rough.values - fine.values)
    assert (gap.max(1) > 1e-12).all() and (gap < 0.01 * fine.stderr).all()


def test_many_features_equal_the_closed_form():
    rng = np.random.default_rng(0)
    model = random_linear(rng, random_dag(rng, 25, density=0.2))
    rows = pd.DataFrame(rng.normal(size=(5, 25)), columns=model.nodes)
    target = max(model.nodes, key=lambda node: len(nx.ancestors(model.graph, node)))
    assert_values(
        explain(as_program(model), rows, target=target), explain(model, rows, target=target).values
    )


def test_rows_beyond_one_block_are_joined_in_order(monkeypatch):
    monkeypatch.setattr(compute, "_MEMORY", 4000)
    rows = pd.DataFrame(np.random.default_rng(0).exponential(size=(7, 3)), columns=list("abc"))
    e = explain(curved, rows, target="y")
    assert_values(e, [curved_values(row) for row in rows.to_dict("records")])


def test_replicates_that_all_agree_on_a_step_still_have_an_error():
    def model():
        pyro.deterministic("y", pyro.sample("x", dist.Bernoulli(0.3751)))

    for seed in range(10):
        e = explain(model, {"x": 1}, target="y", random_state=seed)
        assert_values(e, 0.6249)
        assert_within_error(e.base_values, 0.3751, e.base_stderr)


@pytest.mark.parametrize("seed", [25, 29])
def test_a_loose_tolerance_still_waits_for_a_rare_event(seed):
    problem = Thresholds("rare", seed)
    e = explain(problem.model, problem.row, target="y", tolerance=0.05, random_state=seed)
    truth = shapley(lambda coalition: problem.worth("interventional", coalition), problem.features)
    assert_values(e, truth)


def test_a_value_that_float32_rounds_away_is_within_its_error():
    def model():
        a, b = pyro.sample("a", dist.Normal(0.0, 1.0)), pyro.sample("b", dist.Bernoulli(0.5))
        pyro.deterministic("y", 1000 * a + 1e-5 * b)

    assert_values(explain(model, {"a": [1.0] * 8, "b": 1}, target="y"), [1000, 5e-6])
