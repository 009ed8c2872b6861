"""Small tree ensembles of every kind, and the tables that they were fitted on."""

import warnings
from functools import cache, partial

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn import ensemble, tree
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(600, 3)), columns=list("abc")).assign(n=RNG.integers(-2, 3, 600))
Y = X.a * X.b + np.sin(2 * X.c) + (X.n == 0) + 0.1 * RNG.normal(size=len(X))
POSITIVE, TWO, THREE = np.exp(Y / 2), (Y > 0.5).astype(int), np.digitize(Y, [0, 1])
PAIR, LABELS = np.c_[Y, X.a], np.c_[TWO, X.a > 0].astype(int)
GAPS = X.mask(np.c_[Y > 1, RNG.random((len(X), 3)) < 0.1])
KINDS = X.assign(
    b=pd.Categorical(RNG.choice(["öl", "tea", "ale", "rum", "gin", "sap"], len(X))),
    n=pd.Categorical(7 * X.n),
)
CODES = X.assign(n=20 * (X.n + 2))
ORDERED = KINDS.assign(b=KINDS.b.cat.as_ordered())
BY_KIND = Y + 2 * KINDS.b.isin(["öl", "gin"]) * X.a + (X.n == 2)

xgb = partial(xgboost.XGBRegressor, n_estimators=6, max_depth=4, n_jobs=1)
xgb_classes = partial(xgboost.XGBClassifier, n_estimators=4, n_jobs=1)
lgbm = partial(lightgbm.LGBMRegressor, n_estimators=6, n_jobs=1, verbosity=-1)
lgbm_classes = partial(lightgbm.LGBMClassifier, n_estimators=4, n_jobs=1, verbosity=-1)
hist = partial(ensemble.HistGradientBoostingRegressor, max_iter=6)
hist_classes = partial(ensemble.HistGradientBoostingClassifier, max_iter=4)
boost = partial(ensemble.GradientBoostingRegressor, n_estimators=6, random_state=0)
boost_classes = partial(ensemble.GradientBoostingClassifier, n_estimators=4, random_state=0)
forest = partial(ensemble.RandomForestRegressor, 4, random_state=0)
forest_classes = partial(ensemble.RandomForestClassifier, 4, random_state=0)


def stopped_xgboost():
    estimator = xgb(n_estimators=50, learning_rate=1, early_stopping_rounds=3)
    estimator.fit(X[:99], Y[:99], eval_set=[(X[99:], Y[99:])], verbose=False)
    assert estimator.best_iteration + 1 < estimator.get_booster().num_boosted_rounds()
    return estimator


def stopped_lightgbm():
    booster = lightgbm.train({"verbosity": -1, "num_threads": 1}, lightgbm.Dataset(X, Y), 6)
    booster.best_iteration = 3
    return booster


def squared(y, prediction):
    return prediction - y, np.ones(len(y))


SUMS = {
    "tree": lambda: tree.DecisionTreeRegressor(random_state=0).fit(X, Y),
    "tree of classes": lambda: tree.ExtraTreeClassifier(random_state=0).fit(X, THREE),
    "forest": lambda: forest().fit(X, Y).predict,
    "forest on gaps": lambda: forest().fit(GAPS, Y),
    "forest of two outputs": lambda: forest(max_depth=4).fit(X, PAIR),
    "forest of two classes": lambda: forest_classes().fit(X, TWO).predict_proba,
    "forest of labels": lambda: forest_classes().fit(X, np.c_[TWO, THREE]),
    "forest with a lone leaf": lambda: forest().fit(X[:4], [0, 0, 0, 1]),
    "forest on an array": lambda: forest().fit(X.to_numpy(), Y),
    "forest on numbers as categories": lambda: forest().fit(X.astype({"n": "category"}), Y),
    "extra trees": lambda: ensemble.ExtraTreesRegressor(3, max_depth=7, random_state=0).fit(X, Y),
    "extra trees with many thresholds": lambda: ensemble.ExtraTreesRegressor(
        20, max_depth=7, random_state=0
    ).fit(X, Y),
    "search": lambda: GridSearchCV(make_pipeline(None, hist()), {}, cv=2).fit(X, Y),
    "boosting": lambda: boost(loss="huber").fit(X, Y),
    "boosting from zero": lambda: boost(init="zero").fit(X, Y),
    "boosting's decisions": lambda: boost_classes().fit(X, THREE).decision_function,
    "histograms on gaps": lambda: hist().fit(GAPS, Y),
    "histograms on categories": lambda: hist().fit(KINDS, BY_KIND),
    "histograms on codes": lambda: hist(categorical_features=["n"]).fit(CODES, BY_KIND),
    "histograms' decisions": lambda: hist_classes().fit(X, TWO).decision_function,
    "xgboost on gaps": lambda: xgb().fit(GAPS, Y),
    "xgboost on an array": lambda: xgb().fit(X.to_numpy(), Y),
    "xgboost, pruned": lambda: xgb(tree_method="exact", gamma=5).fit(X, Y),
    "xgboost, stopped": stopped_xgboost,
    "xgboost's booster, stopped": lambda: stopped_xgboost().get_booster(),
    "xgboost with dropout": lambda: xgb(booster="dart", rate_drop=0.5).fit(X, Y),
    "xgboost's forest": lambda: xgboost.XGBRFRegressor(n_estimators=3, n_jobs=1).fit(X, Y),
    "xgboost of two outputs": lambda: xgb().fit(X, PAIR),
    "xgboost of vectors": lambda: xgb(multi_strategy="multi_output_tree").fit(X, PAIR),
    "xgboost on categories": lambda: xgb(enable_categorical=True).fit(KINDS, BY_KIND),
    "xgboost's quantile": lambda: xgb(objective="reg:quantileerror", quantile_alpha=0.8).fit(X, Y),
    "xgboost's margin": lambda: partial(xgb_classes().fit(X, TWO).predict, output_margin=True),
    "lightgbm on gaps": lambda: lgbm().fit(GAPS, Y),
    "lightgbm on an array": lambda: lgbm().fit(X.to_numpy(), Y),
    "lightgbm, stopped": stopped_lightgbm,
    "lightgbm with dropout": lambda: lgbm(boosting_type="dart", drop_rate=0.5).fit(X, Y),
    "lightgbm's forest": lambda: lgbm(boosting_type="rf", subsample=0.5, subsample_freq=1).fit(
        X, Y
    ),
    "lightgbm's own loss": lambda: lgbm(objective=squared).fit(X, Y),
    "lightgbm on categories": lambda: lgbm(min_data_per_group=5).fit(KINDS, BY_KIND),
    "lightgbm on ordered categories": lambda: lgbm().fit(ORDERED, BY_KIND),
    "lightgbm on codes": lambda: lgbm().fit(CODES, BY_KIND, categorical_feature=["n"]),
    "lightgbm's raw scores": lambda: partial(lgbm_classes().fit(X, THREE).predict, raw_score=True),
}
LINKED = {
    "boosting of two classes": lambda: boost_classes(loss="exponential").fit(X, TWO),
    "boosting of three classes": lambda: boost_classes().fit(X, THREE),
    "histograms of counts": lambda: hist(loss="poisson").fit(X, POSITIVE),
    "histograms of two classes": lambda: hist_classes().fit(X, TWO),
    "histograms of three classes": lambda: hist_classes().fit(X, THREE),
    "xgboost of counts": lambda: xgb(objective="count:poisson").fit(X, POSITIVE),
    "xgboost of two classes": lambda: xgb_classes().fit(X, TWO),
    "xgboost of three classes": lambda: xgb_classes().fit(X, THREE),
    "xgboost of labels": lambda: xgb_classes().fit(X, LABELS),
    "lightgbm of counts": lambda: lgbm(objective="tweedie").fit(X, POSITIVE),
    "lightgbm of two classes": lambda: lgbm_classes(sigmoid=0.7).fit(X, TWO),
    "lightgbm of three classes": lambda: lgbm_classes().fit(X, THREE),
    "lightgbm, one against all": lambda: lgbm_classes(objective="multiclassova").fit(X, THREE),
    "lightgbm of classes on categories": lambda: lgbm_classes().fit(KINDS, BY_KIND > 1),
}


class RandomForestRegressor(ensemble.RandomForestRegressor):
    __module__ = ensemble.RandomForestRegressor.__module__

    def predict(self, table):
        return super().predict(table) + (table.a > 50)  # where no probe goes


def patched():
    estimator = forest().fit(X, Y)
    estimator._validate_X_predict = lambda table: np.minimum(table.to_numpy(np.float32), 50)
    return estimator


UNREAD = {
    "subclass": lambda: RandomForestRegressor(2, random_state=0).fit(X, Y),
    "patched": patched,
    "labels": lambda: forest_classes().fit(X, TWO).predict,
    "after a scaler": lambda: make_pipeline(StandardScaler(), hist()).fit(X, Y),
    "constant": lambda: hist().fit(X, 0 * Y),
    "boosting from a line": lambda: boost(init=LinearRegression()).fit(X, Y),
    "forest on categories": lambda: forest(categorical_features="from_dtype").fit(KINDS, BY_KIND),
    "xgboost's lines": lambda: xgboost.XGBRegressor(booster="gblinear", n_estimators=2).fit(X, Y),
    "xgboost where 50 is missing": lambda: xgb(missing=50).fit(X, Y),
    "xgboost's first rounds": lambda: partial(xgb().fit(X, Y).predict, iteration_range=(0, 2)),
    "xgboost lost in float32": lambda: xgb().fit(X, Y + 1e5),
    "lightgbm's lines": lambda: lgbm(linear_tree=True).fit(X, Y),
    "lightgbm where 0 is missing": lambda: lgbm(zero_as_missing=True).fit(X, Y),
    "lightgbm on square roots": lambda: lgbm(reg_sqrt=True).fit(X, POSITIVE),
    "lightgbm stopping as it predicts": lambda: lgbm_classes(pred_early_stop=True).fit(X, TWO),
}


@cache
def case(name):
    """Return the predictor, and a table that it takes."""
    with warnings.catch_warnings(action="ignore"):
        predictor = (SUMS | LINKED | UNREAD)[name]()
    tables = {
        "as categories": X.astype({"n": "category"}),
        "ordered categories": ORDERED,
        "categories": KINDS,
        "codes": CODES,
    }
    return predictor, next((table for end, table in tables.items() if name.endswith(end)), X)
