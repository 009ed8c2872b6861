"""Whole programs on the kernel against the same tapes in torch."""

import math
import random

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from torch.nn import functional

from models.epidemic import epidemic
from models.generate import natural_row, random_program, random_question
from models.workloads import Simulator, measured_loop
from ppshap import explain
from ppshap.backends.recorded.fused import FusedFlips
from ppshap.kernel.plan import VectorPlan
from ppshap.kernel.program import Program
from tests.assertions import assert_values
from tests.tapes import constructs

pytestmark = pytest.mark.filterwarnings("ignore::ppshap.ToleranceWarning")


@pytest.fixture
def assert_same(monkeypatch):
    """Compare the kernel at work on all it can with torch alone. Return if it summed the gains."""

    def check(model, rows, dtype=torch.float64, **options):
        calls, call = [], Program.__call__
        monkeypatch.setattr(Program, "__call__", lambda *x: calls.append(x[2]) or call(*x))
        is_rough = torch.tensor(dtype == torch.float32)
        monkeypatch.setattr("ppshap.estimators.tally.float32_suffices", lambda *_: is_rough)
        monkeypatch.setattr("ppshap.estimators.tally._WORTH_A_TRIAL", 0)
        monkeypatch.setattr("ppshap.kernel.plan.WORTH_A_PROGRAM", 0)
        options = {"target": "y", "tolerance": 1e-9, "max_samples": 608} | options
        found, on_kernel = explain(model, rows, **options), list(calls)
        with monkeypatch.context() as patch:
            patch.setattr(VectorPlan, "_suits_kernel", lambda *_: False)
            patch.setattr(FusedFlips, "of", lambda *_: None)
            truth = explain(model, rows, **options)
        assert on_kernel or not truth.values.any()
        atol = (2e-5 if is_rough else 1e-10) * abs(truth.values).max()
        for field in ("values", "stderr", "base_values", "full_values"):
            np.testing.assert_allclose(getattr(found, field), getattr(truth, field), 1e-9, atol)
        return any("sums" in wanted for wanted in on_kernel)

    return check


@pytest.mark.parametrize("seed", range(16))
def test_random_graphs_with_hidden_sites_groups_and_orderings(assert_same, seed):
    rng, graph, target, features = random_question(seed, 12)
    program, features = random_program(rng, graph), features[seed % 4 :]
    rows = pd.DataFrame([natural_row(program, features, row) for row in range(1 + seed % 3)])
    options = [
        {"groups": {"group": features[:4]}},
        {"payoff": "marginal"},
        {"orderings": [features[::2], features[1::2]]},
        {"orderings": "distal"},
        {},
    ]
    assert_same(program, rows, target=target, **options[seed % 5])


@pytest.mark.parametrize("seed", [seed for seed in range(36) if seed % 3])
def test_random_programs_of_awkward_constructs(assert_same, seed):
    program, sites, _ = constructs.random_program(seed)
    rows = {name: [0.5, 0.5] for name in sites[: 2 + seed % 4]}
    assert_same(lambda: pyro.deterministic("z", (program() / 9).tanh()), rows, target="z")


MATRIX = torch.tensor([[0.5, -1.0, 0.0], [0.25, 1.5, 2.0], [-0.75, 0.0, 1.0]])
# Each maps two vectors of three to another.
STEPS = [
    lambda a, b: a * b - a[0] / (2 + b.square()),
    lambda a, b: MATRIX @ a.tanh() + b.sigmoid() @ MATRIX,
    lambda a, b: functional.linear(a, MATRIX, MATRIX[0]).sin() + b.cos().dot(MATRIX[1]),
    lambda a, b: torch.stack([a.sum(), b.mean(), torch.tensor(1.0)]),
    lambda a, b: torch.cat([a[1:], b[:1]]).flip(0).cumsum(-1),
    lambda a, b: torch.stack([a, b]).amax(0) - a.min() + b.tanh().prod(),
    lambda a, b: torch.stack([a, b], 1).logsumexp(-1) + a[[2, 0, 0]],
    lambda a, b: torch.where((a > b) & ~(b < 0), a.clamp(min=b), b.clamp(-1, 0.5)),
    lambda a, b: (a > 0).sum() * b.abs().log1p() + (b > 1).any() + (a.tanh() * 3).long(),
    lambda a, b: functional.softplus(a, 2) ** 1.7 - 2 ** b.tanh() + a.relu() ** 0.5,
    lambda a, b: a[:, None].mul(b).tanh().sum(-1) + functional.leaky_relu(b, 0.1),
    lambda a, b: (-a.abs()).expm1() + functional.elu(b) + functional.silu(a).clamp(max=2),
    lambda a, b: a.sort().values + b.atan(),  # which the kernel lacks
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("seed", range(len(STEPS)))
def test_random_programs_on_short_vectors(assert_same, seed, dtype):
    rng = random.Random(seed)
    plan = [(STEPS[seed], 0, 1), *((rng.choice(STEPS), i, rng.randrange(i)) for i in (2, 3))]

    def program():
        values = [MATRIX[i] * pyro.sample(f"x{i}", dist.Normal(0.0, 1.0)) + 0.1 for i in (0, 1)]
        for i, (step, a, b) in enumerate(plan, 2):
            shift = pyro.sample(f"x{i}", dist.Laplace(values[a][1].tanh(), 0.5))
            values.append(step(values[a], values[b]) + shift)
        pyro.deterministic("y", values[-1].tanh() + values[2])

    rows = pd.DataFrame(np.random.default_rng(seed).normal(size=(3, 4))).add_prefix("x")
    is_whole = assert_same(program, rows, dtype)
    assert is_whole or any(step in (STEPS[7], STEPS[8], STEPS[-1]) for step, _, _ in plan)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("rows", [1, 70])
def test_a_wide_simulator_is_summed_inside_the_kernel(assert_same, rows, dtype):
    simulator = Simulator(40, 0)
    assert assert_same(simulator.model, simulator.table(rows, 0), dtype)


def test_so_are_time_loops_and_counts(assert_same):
    assert assert_same(lambda: measured_loop(30), {f"x{i}": 0.5 for i in range(30)})
    row = {"density": 1.2, "vaccinated": 0.3, "masked": 0.4, "contacts": 11.0, "imported": 6}
    assert assert_same(epidemic, row, target="total_cases")


def test_a_term_that_dwarfs_its_sum_does_not_take_the_others_with_it(assert_same):
    def model():
        x = [pyro.sample(f"x{i}", dist.Normal(0.0, 1.0)) for i in range(12)]
        pyro.sample("y", dist.Normal(sum(term.exp() for term in x).log1p(), 1.0))

    assert_same(model, {f"x{i}": 0.5 for i in range(12)} | {"x0": 80.0}, torch.float32)


def test_a_parameter_that_only_some_coalitions_spoil_is_refused():
    def model():
        a, b = (pyro.sample(name, dist.Uniform(0.0, 1.0)) for name in "ab")
        c = pyro.sample("c", dist.Normal(0.0, 1.0))
        pyro.sample("y", dist.Normal(a + b + c, torch.where((a == 0.5) & (b > 0.9), -1.0, 1.0)))

    with pytest.raises(ValueError, match="out of range when features are as in row 1"):
        explain(model, {"a": [0.2, 0.5], "b": [0.3, 0.3]}, target="y")


TIES = {
    "logarithm": (lambda a: a.log() >= math.log(7), 7.0),
    "digits": (lambda a: a.log10().floor() == 3, 1000.0),
    "power": (lambda a: 10**a >= 1000, 3.0),
    "product": (lambda a: 0.1 * a - 0.30000000000000004 >= 0, 3.0),
}


@pytest.mark.parametrize("name", TIES)
def test_a_held_value_on_a_threshold_stays_there(name):
    is_above, value = TIES[name]

    def model():
        a = pyro.sample("a", dist.LogNormal(-2.0, 0.1))
        pyro.deterministic("y", is_above(a) * pyro.sample("b", dist.Normal(0.0, 1.0)))

    e = explain(model, {"a": [value] * 8, "b": [2.0] * 8}, target="y")
    assert_values(e, np.ones((8, 2)))


@pytest.mark.parametrize("rows", [1, 40])
def test_results_do_not_depend_on_the_threads(rows):
    simulator, before, results = Simulator(30, 0), torch.get_num_threads(), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        try:
            results.append(explain(simulator.model, simulator.table(rows, 0), target="y").values)
        finally:
            torch.set_num_threads(before)
    np.testing.assert_allclose(*results, rtol=1e-12)
