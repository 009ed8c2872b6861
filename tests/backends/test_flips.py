"""Sparse flips against dense ones, which the other tests hold against the definitions."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch

from models.generate import natural_row, random_program, random_question
from models.workloads import Simulator, measured_loop
from ppshap import explain
from ppshap.backends.recorded.flips import Flips
from ppshap.backends.recorded.segments import Cut

pytestmark = pytest.mark.filterwarnings("ignore::ppshap.ToleranceWarning")


@pytest.fixture
def sparse_batches(monkeypatch):
    """Count the sparse batches that ran to their end, since a failed one is redone densely."""
    finished, sparsely = [], Flips._sparsely

    def counted(*arguments):
        results = list(sparsely(*arguments))
        finished.append(True)
        return iter(results)

    monkeypatch.setattr(Flips, "_sparsely", counted)
    return finished


@pytest.fixture
def assert_same(monkeypatch, sparse_batches):
    monkeypatch.setattr("ppshap.estimators.tally._WORTH_A_TRIAL", 0)
    monkeypatch.setattr("ppshap.backends.recorded.sparse._PIECE", 2**11)
    monkeypatch.setattr(
        "ppshap.backends.recorded.replayed.unspoilt", lambda *_: torch.tensor([True])
    )

    def check(model, rows, **options):
        results = []
        for sparse in (False, True):
            monkeypatch.setattr(Flips, "_sparse_is_quicker", lambda *_, answer=sparse: answer)
            results.append(explain(model, rows, tolerance=1e-9, max_samples=512, **options))
        dense, sparse = results
        assert sparse_batches or not dense.values.any()
        np.testing.assert_allclose(sparse.values, dense.values, atol=1e-5 * abs(dense.values).max())

    return check


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_with_hidden_sites_and_groups(assert_same, seed):
    rng, graph, target, features = random_question(seed, 12)
    program, features = random_program(rng, graph), features[seed % 4 :]
    rows = pd.DataFrame([natural_row(program, features, row) for row in range(3)])
    groups = {"group": features[:4]} if seed % 3 == 0 else None
    payoff = "marginal" if seed % 5 == 4 else "interventional"
    assert_same(program, rows, target=target, groups=groups, payoff=payoff)


def long_sums():
    x = [pyro.sample(f"x{i}", dist.Normal(0.0, 1.0)) for i in range(16)]
    total = 0.5 + pyro.sample("hidden", dist.Normal(0.0, 1.0))
    for i in range(14):
        total = total + [x[i].sin(), 0.3 * x[i], x[i] * x[i + 1], x[0]][i % 4]
    z = pyro.sample("z", dist.Normal(total, 1.0))
    top, _ = torch.stack([z, x[1], x[15]]).sort()
    k = pyro.sample("k", dist.Categorical(logits=top / 4))
    vector = sum(own * torch.tensor([1.0, -2.0]) for own in x) + top[k[None]]
    pyro.sample("y", dist.Normal(sum(x, vector).tanh() + z, x[14].exp()).to_event(1))


@pytest.mark.parametrize("groups", [None, {"g": ["x0", "x3", "z"]}])
def test_long_sums_vectors_and_classes(assert_same, monkeypatch, groups):
    kinds, cut = [], Cut._cut
    monkeypatch.setattr(Cut, "_cut", lambda *own: kinds.extend(cut(*own)) or kinds)
    names = [*(f"x{i}" for i in range(16)), "z"]
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(3, 17)), columns=names)
    assert_same(long_sums, rows.assign(k=[0, 2, 1]), target="y", groups=groups)
    assert {s.guard is None for s in kinds if s.kind == "sum"} == {True, False}


def test_a_wide_simulator(assert_same):
    simulator = Simulator(60, 0)
    assert_same(simulator.model, simulator.table(3, 0), target="y")


def test_a_long_chain_is_flipped_sparsely(sparse_batches):
    rows = pd.DataFrame(0.5, range(100), [f"x{i}" for i in range(80)])
    explain(lambda: measured_loop(80), rows, target="y", max_samples=256)
    assert sparse_batches


def test_a_parameter_that_only_some_coalitions_spoil_is_refused(assert_same, monkeypatch):
    def model():
        a, b = (pyro.sample(name, dist.Uniform(0.0, 1.0)) for name in "ab")
        c = pyro.sample("c", dist.Normal(0.0, 1.0))
        pyro.sample("y", dist.Normal(a + b + c, torch.where((a == 0.5) & (b > 0.99), -1.0, 1.0)))

    monkeypatch.setattr(Flips, "_sparse_is_quicker", lambda *_: True)
    with pytest.raises(ValueError, match="out of range when features are as in row 1"):
        explain(model, {"a": [0.2, 0.5], "b": [0.3, 0.3]}, target="y")


def test_a_term_that_dwarfs_its_sum_does_not_take_the_others_with_it(assert_same):
    def model():
        x = [pyro.sample(f"x{i}", dist.Normal(0.0, 1.0)) for i in range(12)]
        pyro.sample("y", dist.Normal(sum(own.exp() for own in x).log1p(), 1.0))

    # The ordinary row shows that the sum is taken sparsely where it can be.
    for first in (0.5, 25.0, 80.0):
        assert_same(model, {f"x{i}": 0.5 for i in range(12)} | {"x0": first}, target="y")
