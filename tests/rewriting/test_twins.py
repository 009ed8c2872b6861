"""Ordinary Python is batched, and then gives the very draws that plain runs give."""

import math
import random
from dataclasses import dataclass
from functools import partial
from math import exp

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from scipy import optimize, special, stats

from ppshap import SlowModelWarning, explain
from ppshap.rewriting import twin
from ppshap.rewriting.steps import as_step
from tests.assertions import assert_values
from tests.tapes.paths import batched_and_slow

pytestmark = pytest.mark.filterwarnings("ignore:__array_wrap__")  # torch's, in plain runs
N = dist.Normal


def ladder(a, b):
    if a > 1:
        level = 2.0
    elif a > 0 and not b < 0:
        level = a * b
    elif -1 < b <= 0 or a < -2:
        level, spare = b, 3
        level = level + spare
    else:
        level = 0
    return level


def early_returns(a, b):
    if a < 0:
        return -1.0
    root = math.sqrt(a)
    if b > root:
        if b > 1.5:
            return math.log(b - 1.5)
        root = -root
    return root * b


def reservoir(a, b):
    level, spills = a * 1, 0
    for _ in range(40):
        level += 0.3 * b
        if level > 2:
            level = 2.0
            spills += 1
        level = max(level - 0.1, -1)
    return level + spills / 10


def counted_truths(a, b):
    x, y = float(a), b.item()
    before = x
    x += 1
    return (x > 0) + (y > 0) + (not b > 1) + before + int(3 * y) // 2 + round(x) % 3 + 2**-x


def in_place_on_one_side(a, b):
    total = a + 1
    if b > 0:
        total *= b
        if a > 0:
            total -= 1
    else:
        total += 2
    return total


def logged(a, b):
    history = []
    for step in range(3):
        if a > step - 1:
            history.append(b * step)
        else:
            history.append(1.0)
    return sum(history)


def either_mechanism(a, b):
    if a > 0:
        z = pyro.sample("z", dist.Gamma(a, 1.0))
    elif b > 0:
        z = pyro.sample("z", dist.Gamma(2.0, b))
    else:
        z = pyro.sample("z", dist.Gamma(3.0, 3.0))
    return z


def site_on_one_side(a, b):
    damage = 0.0
    if a > 0.5:
        damage = pyro.sample("damage", dist.Poisson(a - 0.5)) * b
    return damage


def halvings(x, limit=0.1):
    count = 0
    while abs(x) > limit:
        x, count = x / 2, count + 1
    return count, x


def root_of(k):
    return optimize.brentq(lambda x: x**3 + x - float(k), -9, 9)


def route(flow):
    spills = 0
    while flow > 1.5:
        flow, spills = flow - 1, spills + 1
    return {"spill": 10.0 * spills, "store": flow} if spills else {"store": flow, "spill": 0.0}


SETTINGS = {"limit": 1.0}


def drained(x):
    while x > SETTINGS["limit"]:
        x -= 1
    return x


def with_two_settings(a, b):
    total = 0
    for SETTINGS["limit"] in (1.5, 9.0):
        total += drained(float(b))
    return a + total


@dataclass
class Tank:
    limit: float

    def level(self, x):
        while x > self.limit:
            x = x / 2
        return x


def guarded_index(a, b):
    k = int(abs(2 * b))
    return a * ([0.1, 0.2, 0.5][k] + torch.tensor([1.0, 2.0, 3.0])[k] if k < 3 else 1.0)


class Dose:
    __top = 1.5

    def __call__(self, a, b):
        return self.capped(a) + (b if b > 0 else 0)

    def capped(self, x):
        return min(x, self.__top)


class Gate(torch.nn.Module):
    def forward(self, a, b):
        return a if b > 0 else a * a


BATCHED = {
    "ladder": ladder,
    "early returns": early_returns,
    "reservoir": reservoir,
    "counted truths": counted_truths,
    "in place on one side": in_place_on_one_side,
    "logged": logged,
    "either mechanism": either_mechanism,
    "site on one side": site_on_one_side,
    "object": Dose(),
    "module": Gate(),
    "partial": partial(ladder),
    "extremes": lambda a, b: max(a, b, 0.2) - min([a, 1]) + max(x * x for x in (a, b)),
    "math": lambda a, b: exp(a) * math.sin(b) + math.floor(a) + math.log(1 + a * a, 10) * b,
    "NumPy": lambda a, b: np.exp(a) + np.maximum(a, b) * np.tanh(2 * b) + np.clip(a, -1, 0.5),
    "arrays": lambda a, b: np.sum(np.array([float(a), 2.0]) * np.array([1.0, 3.0]) * float(b)),
    "where": lambda a, b: float(np.where(a > b, 1.0, -2.0)) * a,
    "tensor of a list": lambda a, b: torch.tensor([a, b, 1.0]).softmax(0)[0],
    "list by index": lambda a, b: [0.1, 0.9, -3.0][(a > 0).long() + (b > 0)] * b,
    "special function": lambda a, b: special.expit(a) + special.j0(float(b)),
    "slow library call": lambda a, b: a * stats.norm.cdf(float(b), scale=2),
    "guarded index": guarded_index,
    "large integers": lambda a, b: a * int(1e10 * float(b)) * int(1e10 * float(a)) / 1e20,
    "matrix": lambda a, b: (np.array([[1.0, 2.0], [0.0, 3.0]]) @ np.array([a, b])).sum(),
    "slow rounding": lambda a, b: a * round(float(b), 1),
    "slow keys in any order": lambda a, b: a * route(float(b))["spill"],
    "slow with settings": with_two_settings,
    "slow method": lambda a, b: a * Tank(0.5).level(b),
    "slow sum": lambda a, b: math.fsum([a, b]),
    "slow loop": lambda a, b: sum(halvings(a * b)) + (a if a > 0 else b),
    "slow solver": lambda a, b: root_of(a) * b,
}


def through_an_alias(a, b):
    total = a + 1
    same = total
    if b > 1.5:
        total += 1
    return same


def after_a_merge(a, b):
    first, second = a + 1, b + 1
    chosen = first if b > 1.5 else second
    chosen += 1
    return first


def by_a_method(a, b):
    first = a + 1
    chosen = first if b > 1.5 else b + 1
    first.mul_(2)
    return chosen


def into_a_list(a, b):
    history = [a]
    if b > 1.5:
        history.append(b)
    return sum(history)


def into_a_dict(a, b):
    state = {"level": a}
    if b > 1.5:
        state["level"] = b
    return state["level"]


def into_a_closure(a, b):
    level = a

    def raise_it():
        nonlocal level
        level = level + 1

    if b > 1.5:
        raise_it()
    return level


def into_a_tensor(a, b):
    levels = torch.stack([a, b])
    if b > 1.5:
        levels.neg_()
    return levels[0]


def out_of_a_loop(a, b):
    for step in range(4):
        if b > 1.5 + step:
            break
    return a * step


def by_type(a, b):
    level = 1.0 if b > 1.5 else a
    return level * (2 if isinstance(level, float) else 1)


def by_shape(a, b):
    return (torch.ones(3) if b > 1.5 else torch.ones(1)).sum() * a


def by_name(a, b):
    kind = "high" if b > 1.5 else "low"
    return {"high": 2, "low": 1}[kind] * a


def by_family(a, b):
    return pyro.sample("z", dist.Laplace(a, 1.0) if b > 1.5 else N(a, 1.0))


def hidden_in_a_closure(a, b):
    def repeated(x):
        while x > 1.5:
            x = x - 1 - a * a
        return x

    return repeated(b)


def by_identity(a, b):
    flood = b.item() > 1.5
    return 100.0 if flood is True else a


def by_pattern(a, b):
    match b.item() > 1.5:
        case True:
            return 100.0
    return a


def using_up(a, b):
    pairs, total = zip([1.0, 2.0], [3.0, 4.0], strict=True), a
    if b > 1.5:
        for p, q in pairs:
            total = total + p * q
    elif b < -1.5:
        total = total - sum(p * q for p, q in pairs)
    return total


def through_detach(a, b):
    levels = torch.stack([a, b])
    same = levels.detach()
    if b > 1.5:
        levels += 1
    return same.sum()


def by_dtype(a, b):
    levels = torch.zeros_like(torch.tensor([1, 2]) if b > 1.5 else torch.stack([a, b]))
    return levels.fill_(0.7).sum() + a


def truths_of_numpy(a, b):
    return 1.0 * ((np.exp(float(a)) > 1) + (np.exp(float(b)) > 4))


def truths_of_both(a, b):
    return 1.0 * ((True if b > 1.5 else a > 0) + (b > -1))


# Each has a side, taken in few runs, that a careless twin would get wrong.
TRAPS = [
    through_an_alias,
    after_a_merge,
    by_a_method,
    into_a_list,
    into_a_dict,
    into_a_closure,
    into_a_tensor,
    out_of_a_loop,
    by_type,
    by_shape,
    by_name,
    by_family,
    hidden_in_a_closure,
    by_identity,
    by_pattern,
    using_up,
    through_detach,
    by_dtype,
    truths_of_numpy,
    truths_of_both,
]


def around(function):
    def program():
        a = pyro.sample("a", N(0.0, 1.0))
        pyro.sample("y", N(function(a, pyro.sample("b", N(0.0, 1.0))) * 1.0, 1.0))

    return program


@pytest.mark.parametrize("name", BATCHED)
def test_ordinary_python_gives_the_same_draws_batched(name, monkeypatch):
    steps = []
    monkeypatch.setattr(twin, "as_step", lambda *x: steps.append(x) or as_step(*x))
    both = batched_and_slow(around(BATCHED[name]), {"a": 0.7})
    assert both and bool(steps) == name.startswith("slow")
    torch.testing.assert_close(*both, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("function", TRAPS)
def test_a_side_with_effects_is_right_or_slow_even_with_no_trial_runs(function, monkeypatch):
    monkeypatch.setattr("ppshap.programs.agreement._agree", lambda *_: True)
    if both := batched_and_slow(around(function), {"a": 0.7}):
        torch.testing.assert_close(*both, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_random_mixtures_of_those(seed):
    rng = random.Random(seed)
    pure = [f for name, f in BATCHED.items() if "site" not in name and "mechanism" not in name]
    plan = [(rng.choice(pure), rng.randrange(i), rng.randrange(i)) for i in range(2, 6)]

    def program():
        values = [pyro.sample(name, N(0.0, 1.0)) for name in "ab"]
        for i, (function, j, k) in enumerate(plan):
            mean = math.tanh(function(values[j], values[k]))
            values.append(pyro.sample(f"x{i}", N(mean, 1.0)))
        pyro.deterministic("y", sum(values))

    both = batched_and_slow(program, {"a": 0.7, "x1": -0.3}, 64)
    assert both
    torch.testing.assert_close(*both, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    "chance", [np.random.rand, random.random, lambda: random.Random().random()]
)
def test_chance_on_a_rare_side_is_not_frozen(chance):
    assert not batched_and_slow(around(lambda a, b: chance() if b > 3 else a), {"a": 0.7})


def test_a_rare_side_is_sought_out_and_its_edge_is_known():
    def model():
        a = pyro.sample("a", N(0.0, 1.0))
        rare = pyro.sample("rare", dist.Bernoulli(1e-5))
        pyro.sample("y", N(1e5 * a if rare else 0.0, 1.0))

    e = explain(poutine.scale(model, scale=1.0), {"a": 2.0}, target="y")
    assert_values(e, 2.0)
    assert e.ancestor_probability == 1


def test_a_branch_can_be_conditioned_on():
    def model():
        y = pyro.sample("y", dist.Bernoulli(0.5))
        pyro.sample("x", N(1.0, 1.0) if y else N(0.0, 1.0))

    assert_values(
        explain(model, {"x": 2.0}, target="y", payoff="observational"), special.expit(1.5) - 0.5
    )


def test_a_feature_that_only_one_side_has_is_still_refused():
    def model():
        if pyro.sample("on", dist.Bernoulli(0.9)):
            pyro.sample("a", N(0.0, 1.0))
        pyro.sample("y", N(0.0, 1.0))

    with pytest.raises(ValueError, match="reach"), pytest.warns(SlowModelWarning):
        explain(model, {"a": 1.0}, target="y")


def test_an_edited_file_is_not_taken_for_the_running_code(tmp_path):
    path, scope = tmp_path / "edited.py", {"__name__": "edited"}
    text = "def step(a, b):\n    return 9 * a if b > 3 else a\n"
    path.write_text(text.replace("9", "7"))
    exec(compile(text, path, "exec"), scope)
    both = batched_and_slow(around(lambda a, b: scope["step"](a, b + 2)), {"a": 0.7})
    assert not both or torch.allclose(*both)


def test_a_float_for_a_deterministic_site_says_what_to_write():
    def model():
        pyro.deterministic("y", math.exp(pyro.sample("a", N(0.0, 1.0))))

    with pytest.raises(TypeError, match=r"gets a float. Pass torch.as_tensor.*math.exp"):
        explain(model, {"a": 1.0}, target="y")

    def mended():
        pyro.deterministic("y", torch.as_tensor(math.exp(pyro.sample("a", N(0.0, 1.0)))))

    assert_values(explain(mended, {"a": 1.0}, target="y"), math.e - math.exp(0.5))


@pytest.mark.parametrize("target", [lambda x: x.a + x.b, lambda x: x["b"]])
def test_so_does_a_target_that_reads_a_site_which_is_no_feature(target):
    with pytest.raises(ValueError, match=r"'b'.*only the features, 'a'.*pyro.deterministic"):
        explain(around(max), {"a": 1.0}, target=target)
