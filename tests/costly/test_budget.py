"""Runs are counted, limited and never repeated, and the errors hold whatever the emulator."""

import operator
import os
import random
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
from scipy import stats

from ppshap import BlackBox, RandomnessWarning, ToleranceWarning, explain, external
from ppshap.costly.emulator import Emulator
from tests.costly.test_models import INPUTS, PRODUCT, ROW, assert_near, outside, product

short_of_tolerance = pytest.mark.filterwarnings("ignore::ppshap.ToleranceWarning")


def counted(function):
    calls = []

    def counting(**inputs):
        calls.append(tuple(inputs.values()))
        return function(**inputs)

    return counting, calls


@pytest.mark.parametrize("limit", [40, 130, 700])
def test_the_limit_counts_every_run_and_is_nearly_all_used(limit):
    function, calls = counted(lambda a, b: (a > b) + np.sin(9 * a * b))
    rows = {"a": [1.5, 0.0], "b": [0.5, 0.9]}
    with pytest.warns(ToleranceWarning, match=f"max_runs={limit} allows") as caught:
        e = explain(BlackBox(function, INPUTS), rows, target="output", max_runs=limit)
    assert limit - 3 <= len(calls) == len(set(calls)) == e.runs <= limit
    assert caught[0].filename == __file__


@short_of_tolerance
def test_the_limit_holds_for_several_functions_together():
    assert 90 < explain(outside(False), ROW, target="y", max_runs=100, tolerance=1e-4).runs <= 100


def test_sixty_four_distinct_inputs_take_sixty_four_runs():
    function, calls = counted(lambda **x: sum(x.values()) + 3 * x["a"] * x["b"])
    model = BlackBox(function, dict.fromkeys("abcdef", dist.Bernoulli(0.5)))
    e = explain(model, dict.fromkeys("abcdef", 1), target="output", max_runs=64)
    assert_near(e, [[1.625, 1.625, 0.5, 0.5, 0.5, 0.5]])
    assert len(calls) == len(set(calls)) <= 64


@pytest.mark.parametrize(
    ("settings", "message", "most"),
    [
        ({"max_runs": 5}, "at least 16", 0),
        ({"max_runs": 30, "rows": {"a": range(9), "b": 0.5}}, r"at least \d+ runs here", 7),
        ({"payoff": "observational"}, "observational payoff needs inference", 0),
        ({"posterior_samples": {"c": [1.0]}}, "posterior draws", 0),
    ],
)
def test_what_no_limit_could_honour_is_refused_before_the_work(settings, message, most):
    function, calls = counted(product)
    settings = {"rows": ROW, "max_runs": 500} | settings
    with pytest.raises(ValueError, match=message):
        explain(BlackBox(function, INPUTS), target="output", **settings)
    assert len(calls) <= most


def test_a_limit_on_a_model_without_such_functions_is_refused():
    with pytest.raises(ValueError, match="use max_samples"):
        explain(
            lambda: pyro.sample("a", dist.Normal(0.0, 1.0)), {"a": 1}, target=sum_of, max_runs=99
        )


def sum_of(table):
    return table.sum(axis=1)


@short_of_tolerance
def test_a_wrong_emulator_leaves_no_bias_and_the_errors_true(monkeypatch):
    monkeypatch.setattr(Emulator, "__call__", lambda self, x: 3 * x[:, 1:2] - x[:, :1])
    found = [
        explain(BlackBox(product, INPUTS), ROW, target="output", max_runs=80, random_state=seed)
        for seed in range(30)
    ]
    errors = np.array([e.values - PRODUCT for e in found])
    assert (abs(errors.mean(0)) < 4 * errors.std(0) / len(found) ** 0.5).all()
    assert np.mean(abs(errors) < 1.96 * np.array([e.stderr for e in found])) > 0.85


def test_an_emulator_may_stray_where_the_rest_of_the_model_is_undefined(monkeypatch):
    monkeypatch.setattr(Emulator, "__call__", lambda self, x: x[:, :1])
    square = external(lambda a: a * a)

    def model():
        pyro.deterministic("y", square(pyro.sample("a", dist.Normal(0.0, 1.0))).sqrt())

    assert_near(explain(model, {"a": 2.0}, target="y", tolerance=0.05), [[2 - (2 / np.pi) ** 0.5]])


def test_a_threshold_that_no_run_has_crossed_is_not_passed_off_as_exact():
    model = BlackBox(lambda a, b: float(a + b > 9), INPUTS)
    with pytest.warns(ToleranceWarning, match="too rare"):
        explain(model, ROW, target="output", max_runs=200)


@short_of_tolerance
def test_a_rare_cliff_is_no_heavy_tail():
    model = BlackBox(lambda a, b: b + 1000.0 * (a > 2.3), INPUTS, vectorized=True)
    e = explain(model, ROW, target="output", max_runs=3000)
    assert_near(e, [[-1000 * stats.norm.sf(1.8), 0.5]])


def test_tails_without_a_mean_are_refused():
    model = BlackBox(lambda a, b: a / b**2, INPUTS, vectorized=True)
    with pytest.raises(ValueError, match="too heavy"):
        explain(model, ROW, target="output", max_runs=2000)


@short_of_tolerance
@pytest.mark.parametrize("vectorized", [False, True])
def test_both_sides_of_a_difference_share_their_rng(vectorized):
    def noisy(a, b, rng):
        return a + 1000 * rng.normal(size=np.shape(a))

    model = BlackBox(noisy, INPUTS, vectorized=vectorized)
    e = explain(model, ROW, target="output", max_runs=300)
    assert e.stderr.max() < 30 and e.base_stderr > 30
    assert_near(e, [[1, 0]])


OWN = np.random.default_rng(0)


@short_of_tolerance
@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.rand(),
        lambda: random.random(),
        lambda: np.random.default_rng().random(),
        lambda: stats.uniform.rvs(),
        lambda: OWN.random(),
        lambda: os.urandom(4)[0] / 255 + os.urandom(1)[0] * 1e-5,
    ],
)
def test_a_function_that_is_random_without_rng_is_reported_and_not_frozen(draw):
    model = BlackBox(lambda a: a * (1 + draw()), {"a": stats.randint(1, 3)})
    with pytest.warns(RandomnessWarning, match=r"taken for random. See .*test_budget.py, line"):
        e = explain(model, {"a": 2}, target="output", max_runs=400)
    assert_near(e, [[0.75]])
    assert 300 < e.runs <= 400 and e.full_stderr > 0


def test_chance_in_a_subprocess_is_found():
    def function(a, b):
        return a + float(
            subprocess.check_output([sys.executable, "-Sc", "import os; print(os.getpid())"])
        )

    with warnings.catch_warnings(action="error"), pytest.raises(RandomnessWarning, match="two"):
        explain(BlackBox(function, INPUTS), ROW, target="output", max_runs=100)


def test_chance_that_only_some_runs_have_and_no_name_shows_is_refused():
    luck = operator.attrgetter("random.rand")
    model = BlackBox(lambda a, b: a + (luck(np)() if a == 1.5 else 0), INPUTS)
    with pytest.raises(ValueError, match="parameter named rng"):
        explain(model, ROW, target="output")


def test_a_function_that_reseeds_itself_is_reported_with_its_line():
    def globally(a, b):
        np.random.seed(42)
        return a + np.random.rand()

    def locally(a, b, rng):
        return a + np.random.default_rng(42).random()

    for function in (globally, locally):
        with pytest.warns(RandomnessWarning, match=r"reseeds itself with 42.*`.*\(42\)") as caught:
            explain(BlackBox(function, INPUTS), ROW, target="output")
        assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error::ppshap.RandomnessWarning")
def test_a_seed_that_comes_from_rng_is_no_fault_and_global_generators_are_left_alone():
    def function(a, b, rng):
        np.random.seed(rng.integers(2**32))
        return a + np.random.rand()

    np.random.seed(0)
    e = explain(BlackBox(function, INPUTS), pd.Series(ROW), target="output", tolerance=0.1)
    assert_near(e, [[1, 0]])
    assert np.random.rand() == np.random.RandomState(0).rand()
