"""Tree ensembles as the target: read, beside calling them and beside shap's TreeExplainer.

Times are processor seconds on one thread, and include reading the trees, for shap too.
"""

import argparse
import time
from functools import partial

import lightgbm
import numpy as np
import shap
import torch
import xgboost
from sklearn import ensemble
from threadpoolctl import threadpool_limits

import ppshap
from models.workloads import Simulator

FOREST_ROWS = 10  # on the simulator, where calling it takes seconds for each
ESTIMATORS = {
    "HistGradientBoosting, 30": partial(ensemble.HistGradientBoostingRegressor, max_iter=30),
    "HistGradientBoosting": ensemble.HistGradientBoostingRegressor,
    "GradientBoosting": ensemble.GradientBoostingRegressor,
    "XGBoost": partial(xgboost.XGBRegressor, n_jobs=1),
    "LightGBM": partial(lightgbm.LGBMRegressor, n_jobs=1, verbosity=-1),
    "RandomForest": ensemble.RandomForestRegressor,
}


def timed(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def on_simulator(simulator, estimator, rows):
    explain = partial(timed, ppshap.explain, simulator.model, rows, progress=False)
    read, seconds = explain(target=estimator)
    called, slow = explain(target=lambda x: estimator.predict(x))
    gap = abs(read.values - called.values).max()
    return f"{seconds:.2f} s; calling predict {slow:.1f} s ({slow / seconds:.1f}x); gap {gap:.0e}"


def on_background(background, estimator, rows):
    def peer():
        masker = shap.maskers.Independent(background, max_samples=len(background))
        explainer = shap.TreeExplainer(estimator, masker, feature_perturbation="interventional")
        return explainer.shap_values(rows, check_additivity=False)

    model = ppshap.Background(background)
    explain = partial(timed, ppshap.explain, model, payoff="marginal", progress=False)
    (read, seconds), (values, theirs) = explain(rows, target=estimator), timed(peer)
    few = rows[:5]  # since calling is slow
    called, slow = explain(few, target=lambda x: estimator.predict(x))
    gaps = abs(read.values - values).max(), abs(read.values[:5] - called.values).max()
    return (
        f"{seconds:.3f} s; TreeExplainer {theirs:.3f} s ({theirs / seconds:.1f}x), "
        f"gap {gaps[0]:.0e}; calling predict {slow / len(few):.2f} s a row, gap {gaps[1]:.0e}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=101)
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--references", type=int, default=100)
    parser.add_argument("--only", choices=["simulator", "background"])
    options = parser.parse_args()
    torch.set_num_threads(1)
    threadpool_limits(1)
    simulator = Simulator(10, options.seed)
    table = simulator.table(2000, options.seed)
    features, rows = table[simulator.features], simulator.table(options.rows, options.seed + 1)
    rows, background = rows[simulator.features], features[: options.references]
    print(f"10 features, {len(rows)} rows, {len(background)} references; 100 trees unless stated")
    print("The first times include compiling.")
    for name, make in ESTIMATORS.items():
        estimator = make(random_state=options.seed).fit(features, np.asarray(table.y))
        if options.only != "simulator":
            print(f"{name}, background: {on_background(background, estimator, rows)}", flush=True)
        if options.only != "background":
            some = rows[:FOREST_ROWS] if name == "RandomForest" else rows
            result = on_simulator(simulator, estimator, some)
            print(f"{name}, simulator, {len(some)} rows: {result}", flush=True)


if __name__ == "__main__":
    main()
