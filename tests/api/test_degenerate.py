"""Nearly singular and extremely scaled input gets its value, or an error that names a column."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from ppshap import ChainGraph, LinearSEM, explain, fit, markov_blanket, posterior

NOISE = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=["a", "b", "c"])
TIGHT = 1e-5


@pytest.mark.parametrize("target", ["y", lambda rows: rows.a**2])
def test_features_that_are_singular_only_in_some_orders_are_refused(target):
    weights = {("a", "b"): 1, ("b", "c"): 1 / TIGHT, ("a", "c"): -1 / TIGHT, ("c", "y"): 1}
    model = LinearSEM(weights, {"a": 1, "b": TIGHT, "c": TIGHT, "y": 1})
    with pytest.raises(ValueError, match="'b' is constant, or a deterministic function"):
        explain(model, {"a": 1.0, "b": 1.0, "c": 0.0}, target=target, payoff="observational")


def test_a_component_that_is_singular_only_in_some_orders_is_refused():
    table = NOISE.assign(b=NOISE.a + TIGHT * NOISE.b, c=NOISE.b + TIGHT * NOISE.c)
    with pytest.raises(ValueError, match=r"One of \['a', 'b', 'c'\] is determined"):
        fit(ChainGraph([["a", "b", "c"]], False), table, mechanisms="linear")


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_conditioning_works_in_any_unit(unit):
    model = LinearSEM({("a", "y"): 2 / unit}, {"a": unit, "y": 1})
    e = explain(model, {"a": unit}, target="y", payoff="observational")
    assert e.values[0, 0] == pytest.approx(2)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_a_column_whose_variance_is_beyond_float64_is_named_or_rescaled(unit):
    table = NOISE.assign(a=NOISE.a * unit, c=NOISE.a + NOISE.c)
    for call in (posterior, lambda data: fit(nx.DiGraph(["ac"]), data)):
        with pytest.raises(ValueError, match=r"'a' spans .* Change its unit"):
            call(table)
    assert markov_blanket(table, "c") == markov_blanket(table.assign(a=NOISE.a), "c")
