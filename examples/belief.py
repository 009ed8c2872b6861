"""What made this plant grow, when nobody knows the graph? And what should we find out next?

Run from the repository's root: ``python -m examples.belief``. It draws ``belief.png``.
"""

import matplotlib.pyplot as plt

import ppshap
from models.confounded import measure
from models.garden import greenhouse

table = measure(greenhouse, rows=500, seed=0)
plant = {"light": 1.5, "heat": 1.8, "dryness": 1.0, "feed": -1.0}

belief = ppshap.posterior(table)
unsure = ppshap.explain(belief, plant, target="growth")
print(f"From the data alone\n{belief}\n\n{unsure}")

edges = unsure.uncertain_edges()
print(f"\nThe edges whose doubt matters most\n{edges.head(3).round(2)}")

# Suppose that shading a few plants shows that light drives heat.
informed = ppshap.posterior(table, knowledge=ppshap.Knowledge(required=[("light", "heat")]))
surer = ppshap.explain(informed, plant, target="growth")
print(f"\nKnowing that light -> heat\n{surer}")

truth = ppshap.explain(greenhouse, plant, target="growth")
print(f"\nFrom the simulator that made the data\n{truth}")

figure, axes = plt.subplots(2, 2, figsize=(14, 7), width_ratios=[2, 1], layout="constrained")
for (left, right), e, title in zip(
    axes, [unsure, surer], ["data alone", "knowing light → heat"], strict=True
):
    ppshap.plots.graph(e, ax=left).set_title(title, loc="left")
    ppshap.plots.bar(e, ax=right)
figure.savefig("belief.png")
print("\nThe plot is in belief.png.")
