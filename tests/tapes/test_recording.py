"""A program is batched only if all that it does is recorded."""

import logging
import warnings

import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from torch import tensor

from ppshap import SlowModelWarning, explain
from ppshap.programs.isolation import isolated
from ppshap.programs.simulator import Simulator
from tests.assertions import assert_values
from tests.tapes.constructs import RECORDED, STORMS, UNRECORDED, random_program
from tests.tapes.paths import batched_and_slow


@pytest.mark.parametrize("seed", range(90))
def test_random_programs_give_the_same_draws_batched_as_one_at_a_time(seed):
    program, sites, must_batch = random_program(seed)
    row = {name: 0.1 if name == "x1" else 0.5 for name in sites[: 2 + seed % 4]}
    if both := batched_and_slow(program, row):
        torch.testing.assert_close(*both, rtol=1e-9, atol=1e-9)
    assert both or not must_batch


def rarely(function):
    def program():
        a, b = (pyro.sample(name, dist.Normal(0.0, 1.0)) for name in "ab")
        acts = pyro.sample("acts", dist.Bernoulli(0.05))
        pyro.deterministic("y", a + acts * function(a, b))

    return program


@pytest.mark.parametrize("name", RECORDED)
def test_other_names_for_the_same_memory_are_recorded(name):
    torch.testing.assert_close(*batched_and_slow(rarely(RECORDED[name]), {"a": 0.7}, 256))


@pytest.mark.parametrize("name", UNRECORDED)
def test_what_is_not_recorded_is_not_batched_however_rarely_it_acts(name):
    assert not batched_and_slow(rarely(UNRECORDED[name]), {"a": 0.7})


def stormy(storm):
    def program():
        a = pyro.sample("a", dist.Normal(0.0, 1.0))
        pyro.sample("y", dist.Normal(a * (1 + 20 * storm()), 1.0))

    return program


@pytest.mark.parametrize("name", STORMS)
def test_chance_and_memory_outside_pyro_are_not_frozen(name):
    assert not batched_and_slow(stormy(STORMS[name]()), {"a": 2.0})


@pytest.mark.parametrize(
    ("name", "line"),
    [("cycle", "next(iterator)"), ("last run", "self.last"), ("array", "self.array")],
)
def test_such_a_model_gets_its_right_value_and_the_line_to_change(name, line):
    with pytest.warns(SlowModelWarning) as caught:
        e = explain(stormy(STORMS[name]()), {"a": 2.0}, target="y", tolerance=0.1)
    assert line in str(caught[0].message)
    assert_values(e, 4.0)


class Tidy:
    """It keeps books, but reads nothing that an earlier run has left."""

    def __init__(self):
        self.runs, self._calls, self.log, self.cache = 0, 0, [], {}
        self.table = pd.DataFrame({"name": ["gain"], "value": [3.0]})
        self.unused = iter(range(9))

    def __call__(self):
        self.runs += 1
        self._calls += 1
        self.log.extend([0.0])
        gain = self.cache.setdefault("gain", float(self.table["value"].iloc[0]))
        self.level = pyro.sample("a", dist.Normal(0.0, 1.0))
        for _, step in zip(range(2), (x for x in (0.25, 0.75)), strict=True):
            self.level = self.level + step * self.table.value[0] - gain / 2
        self.log.append(self.level)
        logging.getLogger("model").debug("done")
        pyro.sample("y", dist.Normal(gain * self.level, 1.0))


def test_tallies_logs_caches_and_attributes_that_are_set_afresh_are_batched():
    assert_values(explain(Tidy(), {"a": 2.0}, target="y"), 6.0)


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_the_callers_autograd_mode_changes_nothing(mode):
    layer = torch.nn.Linear(1, 1)
    with mode():
        gain = tensor(3.0)

        def model():
            a = pyro.sample("a", dist.Gamma(2.0, 1.0))
            pyro.sample("y", dist.Normal(gain * a * layer.weight[0, 0], 1.0))

        e = explain(model, {"a": 4.0}, target="y")
    assert_values(e, 6 * layer.weight.item())


def test_a_tape_prints_as_its_operations():
    with isolated(0), warnings.catch_warnings():
        simulator = Simulator(
            lambda: pyro.deterministic("y", 2 - pyro.sample("a", dist.Normal(0.0, 1.0)).tanh()),
            {},
            {},
        )
        text = str(simulator.record(lambda *_: {}).tape)
    assert all(part in text for part in ("= input()", "= tanh(%", "= constant(2.0)", "= sub(%"))
