"""Why does a trained model expect these patients' diabetes to progress?

Run from the repository's root: ``python -m examples.diabetes``. It draws ``diabetes.png``.

The table of 442 patients ships with scikit-learn. It is from Efron, Hastie, Johnstone and
Tibshirani, "Least Angle Regression", Annals of Statistics (2004). The graph is an assumption made
for this example: the table does not establish it, and the values are no medical finding.
"""

import matplotlib.pyplot as plt
import networkx as nx
import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.ensemble import GradientBoostingRegressor

import ppshap

data = load_diabetes(as_frame=True, scaled=False)
table = data.data[["age", "bmi", "bp", "s3", "s6"]].rename(columns={"s3": "hdl", "s6": "glucose"})
predictor = GradientBoostingRegressor(n_estimators=50, max_depth=2, random_state=0)
predictor.fit(table, data.target)
patients = table[:40]

# Assumed: age and body mass drive the other three, and nothing unmeasured drives two of the five.
assumed = nx.DiGraph([("age", "bmi"), ("age", "bp"), ("age", "glucose")])
assumed.add_edges_from([("bmi", "bp"), ("bmi", "hdl"), ("bmi", "glucose")])
model = ppshap.fit(assumed, table)
print(model)

causal = ppshap.explain(model, patients, target=predictor, tolerance=0.05)
classic = ppshap.explain(ppshap.Background(table), patients, target=predictor, payoff="marginal")
sizes = pd.DataFrame({"classic": classic.importance().value, "causal": causal.importance().value})
print(f"\nThe mean size of each feature's values\n{sizes.round(1)}")
print("Under the assumed graph, age and bmi also get credit for what they do through the others.")

figure, (above, below) = plt.subplots(2, figsize=(7, 7), layout="constrained", sharex=True)
ppshap.plots.beeswarm(classic, ax=above).set_title("classic SHAP", loc="left")
ppshap.plots.beeswarm(causal, ax=below).set_title("under the assumed graph", loc="left")
figure.savefig("diabetes.png")
print("The plot is in diabetes.png.")
