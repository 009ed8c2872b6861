import dataclasses
import pickle

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch

from ppshap import Candidates, LinearSEM, explain


@pytest.fixture
def e():
    noise = {"a": 1, "b": 1, "y": 1}
    models = [LinearSEM({("a", "y"): 2, ("b", "y"): w}, noise) for w in (0, 4)]
    rows = pd.DataFrame({"a": [1, 2, 3], "b": [1, 0, -1]}, index=["p", "q", "r"])
    return explain(Candidates(models, [3, 1]), rows, target="y")


def test_it_is_frozen_float64_and_travels(e):
    assert e.values.dtype == e.data.dtype == e.intervenability.dtype == np.float64
    with pytest.raises(dataclasses.FrozenInstanceError):
        e.values = None
    with pytest.raises(ValueError, match="read-only"):
        e.values[0, 0] = 1
    assert pickle.loads(pickle.dumps(e)).to_frame().equals(e.to_frame())


@pytest.mark.parametrize("selector", [-1, slice(2, None), [2], np.array([False, False, True])])
def test_it_slices_by_row(e, selector):
    last = e[selector]
    assert last.values.tolist() == [[6, -1]] and last.data.tolist() == [[3, -1]]
    assert last.model_values.tolist() == [[[6, 0]], [[6, -4]]]
    assert list(last.index) == ["r"] and len(last) == 1


def test_tables(e):
    assert e.to_frame().to_dict("list") == {"a": [2, 4, 6], "b": [1, 0, -1]}
    assert e.summary().loc["p", "b"].to_dict() == {
        "value": 1,
        "lower": 0,
        "upper": 4,
        "p_positive": 0.25,
        "p_ancestor": 0.25,
        "stderr": 0,
    }


def test_it_prints_what_produced_it(e):
    title, header, *_ = str(e).splitlines()
    assert "'y': interventional payoff, uniform orderings, 2 models, exact linear" in title
    assert header.split() == ["a", "b"]
    assert str(e[0]).splitlines()[-1] == "base 0, full 3"


def test_tables_of_a_vector_target():
    def model():
        pyro.deterministic("y", pyro.sample("a", dist.Bernoulli(0.5)) * torch.tensor([2.0, 4.0]))

    e = explain(model, {"a": [0, 1]}, target="y")
    assert e.to_frame()["a", 1].tolist() == [-2, 2]
    assert e.summary().loc[(1, "a", 0), "value"] == 1
    assert "-2" in str(e[0])
