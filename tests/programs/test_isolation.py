"""Explaining leaves global state as it was, and is not swayed by it."""

import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import networkx as nx
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine

from ppshap import explain, fit

ROW = {"a": 1.0, "b": 2.0}


def model():
    a = pyro.sample("a", dist.Gamma(2.0, 1.0))
    b = pyro.sample("b", dist.Normal(a, 1.0))
    pyro.sample("y", dist.Normal(pyro.param("gain", torch.tensor(2.0)) * a * b, 1.0))


def with_stray_randomness():
    a = pyro.sample("a", dist.Normal(0.0, 1.0))
    b = pyro.sample("b", dist.Normal(np.random.normal() + random.random(), 1.0))
    pyro.sample("y", dist.Normal(a + b + torch.randn(()), 1.0))


def global_state():
    return (
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
        random.getstate(),
        sorted(pyro.get_param_store().keys()),
        torch.get_default_dtype(),
        torch.is_grad_enabled(),
        dist.is_validation_enabled(),
        len(poutine.runtime._PYRO_STACK),
    )


@pytest.mark.filterwarnings("ignore::ppshap.SlowModelWarning")
@pytest.mark.parametrize("program", [model, with_stray_randomness])
def test_the_seed_alone_decides_and_nothing_global_changes(program):
    results = []
    for global_seed, seed in [(1, 0), (2, 0), (2, 1)]:
        pyro.set_rng_seed(global_seed)
        before = global_state()
        results.append(explain(program, ROW, target="y", tolerance=0.1, random_state=seed).values)
        assert global_state() == before
    assert (results[0] == results[1]).all() and (results[1] != results[2]).all()


def test_an_error_leaves_global_state_alone_too():
    before = global_state()
    with suppress(ValueError):
        explain(model, {"a": -1.0}, target="y")
    assert global_state() == before


def test_a_callers_handlers_stay_out():
    plain = explain(model, ROW, target="y").values
    with poutine.trace() as tracer, poutine.do(data={"a": 9.0}), pyro.plate("outer", 3):
        assert (explain(model, ROW, target="y").values == plain).all()
    assert set(tracer.trace.nodes) == {"outer"}


def test_threads_do_not_corrupt_each_other():
    def values(a):
        return explain(model, {"a": a, "b": 2.0}, target="y").values

    inputs = [1.0, 2.0, 3.0, 4.0] * 2
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(values, inputs)), list(map(values, inputs)))


def test_modules_that_a_first_run_imports_are_not_taken_for_stray_randomness():
    script = """
import pyro, pyro.distributions as dist, torch, ppshap
def model():
    a = pyro.sample("a", dist.Normal(0.0, 1.0))
    pyro.sample("y", dist.MultivariateNormal(a.expand(2), torch.eye(2)))
print(ppshap.explain(model, {"a": 1.0}, target="y").estimator)
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True) == "batched sampling\n"
    )


def test_fitting_works_in_inference_mode():
    a, noise = np.random.default_rng(0).normal(size=(2, 200))
    graph, table = nx.DiGraph([("a", "y")]), pd.DataFrame({"a": a, "y": a + noise > 0})
    with torch.inference_mode():
        inside = explain(fit(graph, table), {"a": 1.0}, target="y")
    assert inside.values == explain(fit(graph, table), {"a": 1.0}, target="y").values
