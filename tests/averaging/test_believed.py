"""A posterior's draws are explained without a record, and must agree with each one's own."""

import numpy as np
import pandas as pd
import pytest

from models.generate import dag
from ppshap import explain, posterior
from ppshap.averaging import believed
from ppshap.errors import check_seed
from tests.assertions import assert_within_error

DRAWS = 32


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    a = rng.normal(size=45)  # too few rows for networks, which are slow to fit
    kind = np.array(["p", "q", "r"])[np.digitize(a + rng.normal(size=45), [-0.5, 0.5])]
    count = rng.poisson(np.exp(a / 2 + (kind == "q")))
    flag = rng.random(45) < 0.2 + 0.5 * (count > 1)
    y = a + 0.5 * count - flag + rng.normal(size=45)
    return pd.DataFrame({"a": a, "kind": kind, "count": count, "flag": flag, "y": y})


@pytest.mark.parametrize(
    "options",
    [
        {"target": "y"},
        {"target": "y", "payoff": "marginal"},
        {"target": "y", "groups": {"pair": ["a", "flag"]}},
        {"target": "y", "orderings": "distal"},
        {"target": "kind"},
        {"target": "a"},
        {"target": "count", "features": ["a"]},
        {"target": lambda x: x.a * x["count"] + (x.kind == "q")},
    ],
)
def test_each_draw_has_the_values_of_that_model_alone(table, options, monkeypatch):
    monkeypatch.setattr(believed, "FIRST_DRAWS", DRAWS)
    belief = posterior(table, [dag("a>kind a>count kind>count count>flag a>y count>y flag>y")])
    e = explain(belief, table[:1], tolerance=0.03, **options)
    models = belief.draws(DRAWS, check_seed(0))[0].models
    assert len(e.model_values) == len(models)
    for i in (0, -1):
        alone = explain(models[i], table[:1], tolerance=0.03, **options)
        assert_within_error(e.model_values[i], alone.values, e.model_stderr[i], alone.stderr)
    assert np.linalg.norm(e.spread_stderr) <= 0.5 * np.linalg.norm(e.model_values.std(0))
