"""Rare events are sought out, and sampled on purpose."""

import math

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import special, stats

from ppshap import Background, LinearSEM, explain
from tests.assertions import assert_values, assert_within_error

pytestmark = pytest.mark.filterwarnings("ignore::ppshap.SlowModelWarning")
above = stats.norm.sf


def normal(name, *shape):
    return pyro.sample(name, dist.Normal(0.0, 1.0).expand(shape).to_event())


def coin(name, chance, *shape):
    return pyro.sample(name, dist.Bernoulli(chance).expand(shape).to_event())


def middle_class():
    return pyro.sample("k", dist.Categorical(torch.tensor([0.5, 1e-5, 0.5 - 1e-5]))) == 1


def by_table():
    return torch.tensor([0.0, 0.0, 0.0, 1.0])[(coin("u", 0.003) + 2 * coin("v", 0.003)).long()]


def nested():
    return torch.where(normal("u") > 2.7, torch.where(normal("v") > 2.7, 2.0, 1.0), 1.0) - 1


def cascade():
    failed = coin("first", 0.02)
    for stage in ("second", "third"):
        failed = coin(stage, 0.02 * failed)
    return failed


def logistic(z):
    return 1 / (1 + torch.exp(-50 * (z - 4.3)))


STEEP = stats.norm.expect(lambda z: special.expit(50 * (z - 4.3)), lb=3, ub=8)
EXCESS = stats.norm.pdf(3.5) - 3.5 * above(3.5)
# Each is zero, or nearly, in all but a few runs. Beside it is its mean.
EVENTS = {
    "1 in 2,000": (lambda: coin("z", 5e-4), 5e-4),
    "1 in a billion": (lambda: coin("z", 1e-9), 1e-9),
    "excess": (lambda: torch.relu(normal("z") - 3.5), EXCESS),
    "either tail": (lambda: normal("z").abs() > 4.3, 2 * above(4.3)),
    "window": (lambda: (normal("z") - 1).abs() < 2e-5, 4e-5 * stats.norm.pdf(1)),
    "long sum": (lambda: normal("z", 50).sum() > 4.2 * 50**0.5, above(4.2)),
    "class": (middle_class, 1e-5),
    "count": (lambda: pyro.sample("k", dist.Poisson(1e-5)), 1e-5),
    "large count": (lambda: pyro.sample("k", dist.Poisson(1.0)) >= 8, stats.poisson.sf(7, 1)),
    "staircase": (lambda: (normal("z").abs() / 4.3).floor(), 2 * above(4.3)),
    "steep curve": (lambda: torch.sigmoid(50 * (normal("z") - 4.3)), STEEP),
    "three pumps": (lambda: math.prod(coin(f"p{i}", 0.02) for i in range(3)), 0.02**3),
    "ten pumps": (lambda: math.prod(coin(f"p{i}", 0.3) for i in range(10)), 0.3**10),
    "a plate of pumps": (lambda: coin("p", 0.1, 5).prod(), 1e-5),
    "none works": (lambda: ~coin("p", 0.98, 3).bool().any(), 0.02**3),
    "three of five": (lambda: coin("p", 0.01, 5).sum() >= 3, stats.binom.sf(2, 5, 0.01)),
    "tails": (lambda: (normal("u") > 2) & (normal("v") < -2) & (normal("w") > 2), above(2) ** 3),
    "table": (by_table, 0.003**2),
    "nested": (nested, above(2.7) ** 2),
    "any of many": (lambda: sum(coin(f"s{i}", 1e-6) for i in range(20)), 2e-5),
    "if": (lambda: 1.0 if coin("z", 1e-4) else 0.0, 1e-4),
    "item": (lambda: normal("z").item() > 4.3, above(4.3)),
    "cascade": (cascade, 0.02**3),
    "no arrivals": (lambda: pyro.sample("k", dist.Poisson(13.0)) == 0, math.exp(-13)),
    "no successes": (lambda: pyro.sample("k", dist.Binomial(20, 0.5)) == 0, 0.5**20),
    "largest of many": (lambda: normal("z", 20).max() > 5, 20 * above(5)),
    "curve by hand": (lambda: logistic(normal("z")), STEEP),
    "curve by softmax": (
        lambda: (normal("z").sub(4.3) * torch.tensor([50.0, 0.0])).softmax(-1)[0],
        STEEP,
    ),
    "hinge by hand": (lambda: ((z := normal("z") - 3.5) + z.abs()) / 2, EXCESS),
}
SLOW_EVENTS = {
    "hidden branch": (lambda: 1.0 if coin("z", 1e-4).numpy() else 0.0, 1e-4),
    "hidden threshold": (lambda: normal("z").tolist() > 4.3, above(4.3)),
    "fault tree": (lambda: all(coin(name, 0.02) for name in "uvw"), 0.02**3),
}


def doubled_by(event, mean):
    """The event doubles the effect of `a` on average, and hides behind its ordinary variation."""

    def model():
        a = normal("a")
        pyro.sample("y", dist.Normal(a + a * event() / mean, 1.0))

    return model


@pytest.mark.parametrize("name", [*EVENTS, *SLOW_EVENTS])
def test_an_event_that_no_plain_draw_would_meet_is_counted(name):
    tolerance = 0.03 if name in EVENTS else 0.08
    e = explain(
        doubled_by(*(EVENTS | SLOW_EVENTS)[name]), {"a": 2.0}, target="y", tolerance=tolerance
    )
    assert_values(e, 4)
    assert e.stderr <= 1.001 * tolerance * e.values
    assert ("one draw at a time" in e.estimator) == (name in SLOW_EVENTS)


@pytest.mark.parametrize("name", ["1 in 2,000", "excess", "class", "three pumps"])
@pytest.mark.parametrize("payoff", ["marginal", "observational"])
def test_so_it_is_under_the_other_payoffs(name, payoff):
    e = explain(doubled_by(*EVENTS[name]), {"a": 2.0}, target="y", payoff=payoff, tolerance=0.05)
    assert_values(e, 4)


def test_error_bars_of_rare_events_cover_the_truth():
    covered = []
    for seed in range(200):
        model = doubled_by(*list(EVENTS.values())[seed % 12])
        e = explain(model, {"a": 2.0}, target="y", tolerance=0.05, random_state=seed)
        covered.append(abs(e.values - 4) <= 1.96 * e.stderr)
    assert 0.9 <= np.mean(covered) <= 0.995  # 0.95, give or take three standard errors


@pytest.mark.parametrize("depth", [3.0, 4.0, 5.0])
def test_a_tail_probability_is_found_to_the_tolerance(depth):
    def model():
        pyro.deterministic("y", 1.0 * (normal("a") + normal("z") > depth * 2**0.5))

    e = explain(model, {"a": [0.0, 2.0]}, target="y")
    truth = above(depth * 2**0.5 - np.array([[0.0], [2.0]])) - above(depth)
    assert_values(e, truth)
    assert_within_error(e.base_values, above(depth), e.base_stderr)
    assert (e.stderr <= 0.0101 * abs(e.values)).all()


@pytest.mark.parametrize("position", [0, 37, 99])
def test_an_event_that_only_one_row_can_have_is_met_wherever_the_row_is(position):
    def model():
        a, exposed = normal("a"), coin("exposed", 1e-9)
        pyro.deterministic("y", a + 1e5 * coin("z", 1e-5 * exposed))

    rows = pd.DataFrame({"a": 1.0, "exposed": 1.0 * (np.arange(100) == position)})
    assert_values(explain(model, rows, target="y", tolerance=0.05), rows.to_numpy(), 1e-8)


def test_an_event_that_only_some_posterior_draws_allow_is_met():
    def model():
        chance = pyro.sample("chance", dist.Uniform(0.0, 1.0))
        pyro.deterministic("y", normal("a") * (1 + 1e6 * coin("z", chance)))

    draws = {"chance": 1e-5 * (torch.arange(1000) >= 900)}
    e = explain(model, {"a": 2.0}, target="y", posterior_samples=draws, tolerance=0.05)
    assert_values(e, 4)


def test_a_tail_with_no_mean_is_refused_even_behind_a_rare_event():
    def model():
        loss = pyro.sample("loss", dist.Pareto(1.0, 0.9))
        pyro.deterministic("y", normal("a") * (1 + 1e4 * coin("z", 1e-4) * loss))

    with pytest.raises(ValueError, match="too heavy"):
        explain(model, {"a": 2.0}, target="y", max_samples=2**17)


def test_an_event_that_only_a_small_player_feels_is_counted():
    def model():
        a, b = normal("a"), normal("b")
        pyro.deterministic("y", 1000 * a + b * (1 + 1e4 * coin("z", 1e-4) * 0.1))

    assert_values(explain(model, {"a": 1.0, "b": 2.0}, target="y"), [1000, 2.2])


@pytest.mark.parametrize("payoff", ["interventional", "observational"])
def test_a_threshold_inside_a_predictor_is_met(payoff):
    def predictor(x):
        return x.a + x.a * (x.b > 4.3) / above(4.3)

    e = explain(
        LinearSEM({}, {"a": 1.0, "b": 1.0}), {"a": 2.0, "b": 0.0}, target=predictor, payoff=payoff
    )
    assert_values(e, [3, -1])


def test_an_outlier_among_many_reference_rows_is_met():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40_000, 8))).add_prefix("x")
    table.loc[123, "x1"] = 4e4
    e = explain(Background(table), table[:1], target=lambda x: x.sum(axis=1), payoff="marginal")
    assert e.stderr.any()
    assert_values(e, (table[:1] - table.mean()).to_numpy())


def test_a_model_that_is_undefined_far_out_is_not_refused_for_that():
    def model():
        pyro.deterministic("y", pyro.sample("a", dist.Normal(5.8, 1.0)).sqrt().square().floor())

    assert_values(explain(model, {"a": 7.5}, target="y"), 7 - 5.3, truth_stderr=1e-8)
