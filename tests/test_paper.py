"""The paper's figures, in closed form."""

import numpy as np
import pandas as pd
import pytest

from models import paper
from ppshap import Candidates, explain
from tests.generate import as_program
from tests.reference import assert_within_error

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
