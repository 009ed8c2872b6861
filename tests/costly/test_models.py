"""Functions outside torch get the values that the same model has inside it."""

import math

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

import ppshap
from ppshap import BlackBox, Candidates, RandomnessWarning, SlowModelWarning, explain, external
from ppshap.programs.simulator import Simulator
from ppshap.programs.trace import read_nothing
from tests.assertions import assert_values

ROW = {"a": 1.5, "b": 0.5}
INPUTS = {"a": stats.norm(0.5, 1), "b": dist.Uniform(-1.0, 1.0)}
PRODUCT = [[1.25, 0.5]]  # the values of a + a * b


def product(a, b):
    return a + a * b


def assert_near(e, expected, slack=0.0):
    assert (abs(e.values - expected) <= 4 * e.stderr + slack + 1e-9).all(), (e.values, e.stderr)
    np.testing.assert_allclose(e.values.sum(1), e.full_values - e.base_values, atol=1e-9)


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_plain_function_is_explained_in_few_runs(vectorized):
    e = explain(BlackBox(product, INPUTS, vectorized=vectorized), ROW, target="output")
    assert_near(e, PRODUCT)
    assert e.full_values == 2.25 and e.full_stderr == 0 and e.runs < 1100
    assert f"{e.runs} runs" in str(e) and e[0].runs == e.runs


def test_the_function_gets_python_numbers_and_arrays():
    kinds = set()

    def function(x, count, choice, vector):
        kinds.add((type(x), type(count), type(choice), type(vector), vector.shape))
        return x + count + choice + vector.sum()

    inputs = {"x": stats.Normal(mu=1, sigma=2), "count": stats.poisson(3)}
    inputs["choice"] = dist.Categorical(torch.ones(3))
    inputs["vector"] = dist.Normal(torch.zeros(2), 1.0).to_event(1)
    row = {"x": 0.1, "count": 5, "choice": 2, "vector": [1.0, 2.0]}
    assert_near(explain(BlackBox(function, inputs), row, target="output"), [[-0.9, 2, 1, 3]])
    assert kinds == {(float, int, int, np.ndarray, (2,))}


def test_a_mapping_gives_a_site_for_each_key():
    model = BlackBox(lambda a, b: {"curve": np.array([a, 2 * b]), "rough": np.sin(99 * a)}, INPUTS)
    e = explain(model, ROW, target="curve")
    assert_near(e, [[[1, 0], [0, 1]]], 1e-4)
    assert e.runs < 1100


def test_a_table_is_drawn_by_rows_and_keeps_its_types():
    def function(a, n, soil):
        assert type(n) is int
        return a * n + {"clay": 0, "sand": 3}[soil]

    table = pd.DataFrame({"a": [0.1, 2, 3], "n": [1, 2, 4], "soil": ["clay", "sand", "clay"]})
    row = pd.DataFrame({"a": [1.0], "n": [3], "soil": ["sand"]})
    e = explain(BlackBox(function, table), row, target="output")
    exact = explain(
        ppshap.Background(table),
        row,
        target=lambda x: x.a * x.n + 3 * (x.soil == "sand"),
        payoff="marginal",
    )
    assert_near(e, exact.values)
    assert e.runs < 30


def dependent():
    a = pyro.sample("a", dist.Normal(0.0, 1.0))
    return a, pyro.sample("b", dist.Normal(a, 0.5))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"payoff": "marginal"},
        {"orderings": "distal"},
        {"groups": {"both": ["a", "b"]}},
        {"payoff": "observational", "tolerance": 0.1},
    ],
    ids=str,
)
def test_dependent_inputs_come_from_a_pyro_model(settings):
    def twin():
        pyro.deterministic("output", product(*dependent()))

    e = explain(BlackBox(product, dependent, vectorized=True), ROW, target="output", **settings)
    expected = explain(twin, ROW, target="output", **settings)
    assert_near(e, expected.values, 4 * expected.stderr)


def test_a_black_box_is_a_pyro_model():
    model = pyro.poutine.do(BlackBox(product, dependent), {"b": torch.tensor(2.0)})
    draws = pyro.infer.Predictive(model, num_samples=5)()
    torch.testing.assert_close(draws["output"].flatten(), 3 * draws["a"].flatten())


def pipeline(first, second):
    def model():
        a = pyro.sample("a", dist.Normal(0.0, 1.0))
        early = first(a, scale=2.0)
        b = pyro.sample("b", dist.Normal(early["wave"][0], 0.3))
        late = second(b, early["wave"] + early["level"])
        pyro.sample("idle", dist.Normal(late, 1.0))
        pyro.sample("y", dist.Normal(torch.tanh(late) + a, 1.0))

    return model


def outside(vectorized):
    def first(a, scale):
        return {"wave": np.stack([np.sin(a), np.cos(a)], -1), "level": a / scale}

    def second(b, wave):
        return b * wave.sum(-1) / 2

    return pipeline(*(external(f, vectorized=vectorized) for f in (first, second)))


@pytest.mark.parametrize("vectorized", [False, True])
def test_functions_may_be_chained_in_the_middle_of_a_model(vectorized):
    twin = pipeline(
        lambda a, scale: {"wave": torch.stack([a.sin(), a.cos()]), "level": a / scale},
        lambda b, wave: b * wave.sum() / 2,
    )
    row = ROW | {"idle": 1.0}
    e, expected = explain(outside(vectorized), row, target="y"), explain(twin, row, target="y")
    assert_near(e, expected.values, 4 * expected.stderr)
    assert e.values[0, 2] == 0 and list(e.ancestor_probability) == [1, 1, 0]


def test_each_is_one_step_on_the_tape():
    trace = Simulator(outside(False), {"y": "target"}, {}).record(read_nothing)
    assert [x.name for x in trace.tape.steps if x.op == "opaque"] == ["first", "second"]


def test_a_function_that_the_target_does_not_need_is_hardly_run():
    def model():
        a, b = dependent()
        pyro.deterministic("side", external(product)(a, b))
        pyro.deterministic("y", (a > 2.5) + b)

    assert explain(model, ROW, target="y", max_runs=20).runs < 10


def test_a_function_that_no_feature_reaches_is_averaged_over():
    luck, grid = external(lambda rng: rng.random()), torch.linspace(0, 1, 500)
    total = external(lambda x, grid: x * grid.mean())

    def model():
        a, b = dependent()
        pyro.sample("idle", dist.Normal(0.0, 1.0))
        pyro.deterministic("y", total(a, grid) + b * luck())

    idle = explain(model, {"idle": 1.0}, target="y", max_runs=300)
    assert idle.values == 0 == idle.stderr
    assert_near(explain(model, {"b": 2.0}, target="y", tolerance=0.05), [[1]])


def test_a_constant_function_is_never_taken_for_certain():
    with pytest.warns(ppshap.ToleranceWarning):
        e = explain(BlackBox(lambda a, b: 2, INPUTS), ROW, target="output", max_runs=100)
    assert not e.values.any() and e.base_values == 2


def test_a_predictor_may_take_a_result_as_a_feature():
    model = BlackBox(product, INPUTS)
    e = explain(model, {"a": 1.5, "output": 3.0}, target=lambda x: 2 * x.output, max_runs=300)
    assert_near(e, [[1, 4]])


def test_candidates_share_the_runs():
    models = [BlackBox(product, INPUTS), BlackBox(lambda a, b: a - b, INPUTS)]
    linear = ppshap.LinearSEM({("a", "output"): 1}, {"a": 1, "b": 1, "output": 1})
    e = explain(Candidates([*models, linear]), ROW, target="output", max_runs=500)
    np.testing.assert_allclose(e.model_values, [PRODUCT, [[1, -0.5]], [[1.5, 0]]], atol=0.03)
    assert e.runs <= 500


def test_posterior_draws_each_get_their_values():
    scaled = external(lambda a, slope: a * slope, vectorized=True)

    def model():
        slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
        pyro.deterministic("y", scaled(pyro.sample("a", dist.Normal(0.0, 1.0)), slope))

    e = explain(model, {"a": 1.0}, target="y", posterior_samples={"slope": [1.0, 3.0]})
    np.testing.assert_allclose(e.model_values.ravel(), [1, 3], atol=0.1)


def test_a_model_that_cannot_be_recorded_runs_one_draw_at_a_time_but_has_no_limit():
    wrapped = external(product)

    def model():
        a = pyro.sample("a", dist.Bernoulli(0.5))
        pyro.deterministic("y", wrapped(a, float(next(iter({hash(float(a))})))))

    with pytest.warns(SlowModelWarning):
        e = explain(model, {"a": 1}, target="y", tolerance=0.1)
    assert_near(e, [[1]])
    assert e.runs < 5
    with pytest.raises(ValueError, match=r"max_runs needs.*test_models.py, line"):
        explain(model, {"a": 1}, target="y", max_runs=500)


@pytest.mark.parametrize("scale", [1e-10, 1e10])
def test_units_do_not_matter(scale):
    inputs = {"a": stats.norm(0.5 * scale, scale), "b": INPUTS["b"]}
    e = explain(BlackBox(product, inputs), ROW | {"a": 1.5 * scale}, target="output")
    np.testing.assert_allclose(e.values / scale, PRODUCT, atol=0.03)
    assert e.runs < 1100


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"a": INPUTS["a"]}, "needs 'b'"),
        (INPUTS | {"bb": INPUTS["a"]}, "Did you mean 'b'"),
        (INPUTS | {"b": 2.0}, "functools.partial"),
        (INPUTS | {"b": stats.gamma}, "'b' needs a distribution"),
        (INPUTS | {"b": stats.norm(0, -1)}, "valid parameters"),
        (INPUTS | {"b": stats.multivariate_normal([0, 0])}, "Pyro model"),
        (pd.DataFrame({"a": [1, math.nan], "b": [1, 2]}), "'a' is missing"),
        ([stats.norm()], "inputs must be"),
    ],
)
def test_bad_inputs_are_refused_at_once(inputs, message):
    with pytest.raises((TypeError, ValueError), match=message):
        BlackBox(product, inputs)


def test_a_row_outside_a_scipy_distribution_is_refused():
    with pytest.raises(ValueError, match="'a' is outside"):
        explain(BlackBox(product, INPUTS | {"a": stats.uniform()}), ROW, target="output")


GENERATOR = np.random.default_rng(0)


@pytest.mark.filterwarnings("ignore::ppshap.ToleranceWarning")
@pytest.mark.parametrize("luck", [lambda: np.random.default_rng(), lambda: GENERATOR])
def test_chance_on_a_side_that_the_first_run_misses_is_not_frozen(luck):
    def stormy(a):
        return a + (luck().normal(0, 3) ** 2 if a > 0.99 else 0)

    with pytest.warns(RandomnessWarning):
        e = explain(
            BlackBox(stormy, {"a": dist.Uniform(0, 1)}), {"a": 0.995}, target="output", max_runs=900
        )
    assert abs(e.values - (0.495 + 9 * 0.99)) < 4.5 * e.stderr < 6


def test_keys_may_come_in_any_order():
    def sides(a, b):
        return {"low": b, "high": a} if a > 0 else {"high": a, "low": b}

    assert (
        explain(BlackBox(sides, INPUTS), ROW, target="high", max_runs=100).full_values == ROW["a"]
    )


@pytest.mark.filterwarnings("ignore::ppshap.SlowModelWarning")
def test_a_function_behind_a_guard_is_not_run_on_the_other_side():
    root = external(math.sqrt)

    def model():
        a = pyro.sample("a", dist.Uniform(-1.0, 3.0))
        pyro.deterministic("y", root(a) if a > 0 else 0 * a)

    assert_values(explain(model, {"a": 2.25}, target="y", tolerance=0.1), 1.5 - 3**0.5 / 2)
