"""Payoffs that are defined outside the package get right answers from several back ends."""

import warnings

import pyro
import pyro.distributions as dist
import pytest

from models.generate import as_program, unbatchable
from ppshap import LinearSEM, ToleranceWarning, explain
from ppshap.payoffs.payoff import Payoff, World
from reference.definitions import linear_do_worth, over_orderings, shapley
from tests.assertions import assert_values

pytestmark = pytest.mark.filterwarnings("ignore::ppshap.SlowModelWarning")

MODEL = LinearSEM(
    {
        ("a", "b"): 0.8,
        ("a", "h"): 1.5,
        ("h", "c"): -1.0,
        ("b", "c"): 0.5,
        ("b", "y"): 2.0,
        ("c", "y"): 1.0,
    },
    dict.fromkeys("abchy", 0.5),
    {"a": 1.0, "b": -2.0},
)
ROW = {"a": 2.0, "b": 1.0, "c": 0.5}
NATURAL = {"a": 1.0, "b": -1.2, "c": -2.1}
BACK_ENDS = {
    "exact linear": MODEL,
    "batched sampling": as_program(MODEL),
    "sampling one draw at a time": unbatchable(MODEL),
}
# Each world, and where it holds absent features on average.
WORLDS = {
    "against zero": (World(fixed=dict.fromkeys(ROW, 0.0)), dict.fromkeys(ROW, 0.0)),
    "one baseline": (World(fixed={"b": 3.0}), {"b": 3.0}),
    "mixed": (World(natural=frozenset("b"), fixed={"a": -1.0}), {"a": -1.0, "b": NATURAL["b"]}),
}


def worth_in(absent):
    def worth(coalition):
        held = absent | {name: ROW[name] for name in coalition}
        return linear_do_worth(MODEL, held, "y")(held)

    return worth


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("name", WORLDS)
def test_a_new_payoff_equals_brute_force(name, back_end):
    world, absent = WORLDS[name]
    payoff = Payoff(name, lambda features: world)
    # A player that the world cuts off would keep the slow path waiting for a difference.
    with warnings.catch_warnings(action="ignore", category=ToleranceWarning):
        e = explain(BACK_ENDS[back_end], ROW, target="y", payoff=payoff, max_samples=512)
    assert (e.estimator, e.payoff) == (back_end, name)
    assert_values(e, shapley(worth_in(absent), list(ROW)))


def test_it_takes_other_indices_too():
    world, absent = WORLDS["one baseline"]
    e = explain(
        MODEL, ROW, target="y", payoff=Payoff("new", lambda _: world), orderings=[["c"], ["a", "b"]]
    )
    assert_values(e, over_orderings(worth_in(absent), list(ROW), ["cab", "cba"]))


def confounded():
    h = pyro.sample("h", dist.Normal(0.0, 1.0))
    pyro.sample("y", dist.Normal(h * pyro.sample("a", dist.Normal(h, 1.0)), 1.0))


@pytest.mark.parametrize("model", [confounded, unbatchable(confounded)])
@pytest.mark.parametrize(("shares_noise", "value"), [(True, -1), (False, 0)])
def test_a_world_says_whether_its_natural_run_shares_its_noise(model, shares_noise, value):
    payoff = Payoff("new", lambda names: World(natural=frozenset(names), shares_noise=shares_noise))
    assert_values(explain(model, {"a": 1.0}, target="y", payoff=payoff, tolerance=0.5), value)


def test_a_world_that_no_back_end_has_is_refused():
    payoff = Payoff("new", lambda _: World(conditioned=True, fixed={"a": 0.0}))
    with pytest.raises(ValueError, match="new payoff cannot be evaluated"):
        explain(MODEL, ROW, target="y", payoff=payoff)
