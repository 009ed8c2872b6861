"""The paper's figures, in closed form."""

import numpy as np
import pandas as pd
import pytest

from models import paper
from models.generate import as_program
from ppshap import Candidates, consistent_orderings, explain
from tests.assertions import assert_within_error

CHAIN = paper.candidates(paper.CHAIN, paper.CHAIN_GRAPHS)
DIAMOND = paper.candidates(paper.DIAMOND, paper.DIAMOND_GRAPHS)
UNMEASURED = paper.candidates(paper.UNMEASURED, paper.UNMEASURED_GRAPHS)
ROUNDING = 1e-4 / 4.5  # the figures have four decimals

both_paths = pytest.mark.parametrize("wrap", [lambda model: model, as_program])


@both_paths
@pytest.mark.parametrize(
    ("known", "values", "intervenability"),
    [
        ("A", [0.1975, 0.1914], 0.3889),
        ("AB", [0.0987, 0.2901], 0.3889),
        ("ABC", [0.0658, 0.1934], 0.2592),
    ],
)
def test_table_1(wrap, known, values, intervenability):
    e = explain(Candidates([wrap(CHAIN[g]) for g in known]), paper.CHAIN_ROW, target="X3")
    assert_within_error(e.values, values, e.stderr, ROUNDING)
    assert_within_error(e.intervenability, intervenability, e.intervenability_stderr, ROUNDING)
    assert e.stderr.max() < 0.003
    np.testing.assert_allclose(e.ancestor_probability, [1 / len(known), min(1, 2 / len(known))])


def test_the_chain_as_a_user_would_write_it():
    e = explain(paper.chain, paper.CHAIN_ROW, target="X3")
    assert_within_error(e.values, [0.1975, 0.1914], e.stderr, ROUNDING)


@both_paths
def test_table_3(wrap):
    unit_rows = pd.DataFrame(np.eye(3), columns=["X1", "X2", "X3"])
    e = explain(Candidates([wrap(m) for m in DIAMOND.values()]), unit_rows, target="X4")
    coefficients = [
        [0.2357, -0.0139, -0.0139],
        [-0.1179, 0.5278, -0.0139],
        [-0.1179, -0.0139, 0.5278],
    ]
    assert_within_error(e.values, np.transpose(coefficients), e.stderr, ROUNDING)
    assert_within_error(e.intervenability, [0, 0.5, 0.5], e.intervenability_stderr, ROUNDING)


@both_paths
def test_table_5(wrap):
    models = Candidates({name: wrap(model) for name, model in UNMEASURED.items()})
    e = explain(models, paper.UNMEASURED_ROW, target="X3")
    own = [[0.2144, 0.4001], [0.6433, 0.4001]]
    assert_within_error(e.model_values[:, 0], own, e.model_stderr[:, 0], ROUNDING)
    assert_within_error(e.values, [0.4289, 0.4001], e.stderr, ROUNDING)
    assert_within_error(e.intervenability, 0.8290, e.intervenability_stderr, ROUNDING)


@pytest.mark.parametrize(
    ("orderings", "values"),
    [
        ("uniform", [0.2832, 0.3139, 0.1520, 0.1280, 0.0379, -0.1916, -0.0224, -0.5060]),
        ("sparsest", [0, 0.6116, 0.2293, 0, 0, -0.0093, -0.1063, -0.5306]),
        ("markov_blanket", [0, 0.5836, 0.2080, 0.1744, -0.0501, -0.3167, 0.0863, -0.4906]),
    ],
)
@both_paths
def test_appendix_c(wrap, orderings, values):
    options = {"payoff": "observational", "orderings": orderings, "tolerance": 0.03}
    e = explain(wrap(paper.BLANKET), paper.BLANKET_ROW, target="X9", **options)
    assert_within_error(e.values, values, e.stderr, ROUNDING)
    assert ((e.values[0] == 0) == (np.array(values) == 0)).all()


@pytest.mark.parametrize(("known", "values"), [("A", [0.3949, -0.0061]), ("AB", [0.1975, 0.1914])])
@both_paths
def test_the_asymmetric_column_of_table_1(wrap, known, values):
    orderings = consistent_orderings([wrap(CHAIN[g]) for g in known])
    options = {"payoff": "observational", "orderings": orderings}
    e = explain(wrap(paper.CHAIN), paper.CHAIN_ROW, target="X3", **options)
    assert_within_error(e.values, values, e.stderr, ROUNDING)


def test_the_asymmetric_column_of_table_3():
    unit_rows = pd.DataFrame(np.eye(3), columns=["X1", "X2", "X3"])
    options = {"payoff": "observational", "orderings": consistent_orderings(DIAMOND)}
    e = explain(paper.DIAMOND, unit_rows, target="X4", **options)
    coefficients = [[0.5303, -0.0625, -0.0625], [-0.2652, 0.5625, 0], [-0.2652, 0, 0.5625]]
    np.testing.assert_allclose(e.values.T, coefficients, atol=1e-4)
