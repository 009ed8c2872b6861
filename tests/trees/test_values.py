"""Trees on a background, against brute force and shap."""

import numpy as np
import pandas as pd
import pytest
import shap
import torch

from ppshap import Background, explain
from ppshap.targets.adapter import Adapter
from reference.definitions import shapley
from tests.trees.cases import LINKED, SUMS, X, boost, case, forest, lgbm, xgb


def on_background(background, rows, target, **options):
    options |= {"payoff": "marginal", "features": list(rows)}
    return explain(Background(background), rows, target=target, **options)


def worth_by_calling(predictor, background, row, members):
    adapter = Adapter(predictor)

    def worth(players):
        held = {n: row[n].array.repeat(len(background)) for p in players for n in members[p]}
        return adapter(background.assign(**held)).mean(0).numpy()

    return worth


@pytest.mark.parametrize("name", SUMS | LINKED)
def test_values_are_those_of_brute_force(name):
    predictor, table = case(name)
    background, rows = table[:300], table[-2:]  # more references than go down a tree together
    e = on_background(background, rows, predictor)
    assert e.estimator == ("exact trees" if name in SUMS else "exact background")
    worth = worth_by_calling(predictor, background, rows[1:], {n: [n] for n in table})
    rounding = 1e-6 if "xgboost" in name else 1e-13
    np.testing.assert_allclose(e.values[1], shapley(worth, list(table)), 0, rounding)
    np.testing.assert_allclose(e.base_values[1], worth([]), 0, rounding)
    np.testing.assert_allclose(e.full_values[1], worth(list(table)), 0, rounding)
    np.testing.assert_allclose(e.values.sum(1), e.full_values - e.base_values, 0, 1e-13)


@pytest.mark.parametrize("name", ["forest", "lightgbm on categories"])
def test_groups_in_another_order_than_the_predictors(name):
    (predictor, table), members = case(name), {"n": ["n"], "ac": ["a", "c"], "b": ["b"]}
    rows = table[-1:][list("ncba")]
    e = on_background(table, rows, predictor, groups={"ac": members["ac"]})
    truth = shapley(worth_by_calling(predictor, table, rows, members), list(members))
    assert e.estimator == "exact trees" and e.feature_names == list(members)
    np.testing.assert_allclose(e.values[0], truth, 0, 1e-13)


def test_other_orderings_are_not_given_the_shapley_value():
    predict, blocks = case("forest")[0], [["b", "n"], ["a", "c"]]
    read, called = (
        on_background(X, X[:2], target, orderings=blocks)
        for target in (predict, lambda x: predict(x))
    )
    np.testing.assert_allclose(read.values, called.values, 0, 1e-13)
    assert abs(read.values - on_background(X, X[:2], predict).values).max() > 0.01


@pytest.mark.parametrize("make", [forest, boost, xgb, lgbm])
def test_forty_features_get_the_values_of_tree_explainer_on_any_number_of_threads(make):
    numbers = np.random.default_rng(2).normal(size=(400, 40)).astype(np.float32)
    table = pd.DataFrame(numbers).add_prefix("x").assign(x39=0.0)
    estimator = make().fit(table, (numbers[:, :6] * numbers[:, 1:7]).sum(1))
    background, rows, threads = table[:60], table[-70:] + 0.001, torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        e = on_background(background, rows, estimator)
        torch.set_num_threads(3)
        assert (on_background(background, rows, estimator).values == e.values).all()
    finally:
        torch.set_num_threads(threads)
    peer = shap.TreeExplainer(estimator, background, feature_perturbation="interventional")
    np.testing.assert_allclose(e.values, peer.shap_values(rows), 0, 1e-5)
    assert not e.stderr.any() and not e.values[:, 39].any()
