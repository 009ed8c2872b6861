"""Did feeding raise this tree's crop, or do growers feed the trees that stand in good soil?

Run from the repository's root: ``python -m examples.confounder``. It draws ``confounder.png``.
"""

from functools import partial

import matplotlib.pyplot as plt
import networkx as nx
from scipy import stats

import ppshap
from models.confounded import measure
from models.garden import orchard

table = measure(orchard, rows=5000, seed=0)  # sun, feed and crop, but not soil
tree = {"sun": 0.5, "feed": 2.5}
graph = nx.DiGraph(
    [("sun", "feed"), ("sun", "crop"), ("feed", "crop"), ("soil", "feed"), ("soil", "crop")]
)

try:
    ppshap.explain(ppshap.fit(graph, table, hidden=["soil"]), tree, target="crop")
except ppshap.NotIdentifiedError as error:
    print(f"The table alone cannot answer.\n{error}")

# The data stay as they are, and every scenario is refitted to them.
sweep = ppshap.sensitivity(
    graph, table, tree, target="crop", between=("feed", "crop"), hidden=["soil"]
)
print(f"\nHow strong must the confounding be to change the story?\n{sweep}")

believed = ppshap.explain(sweep.to_candidates(stats.norm(0.5, 0.1).pdf), tree, target="crop")
print(f"\nBelieving that the correlation is 0.5, give or take 0.1\n{believed}")

truth = ppshap.explain(orchard, tree, target="crop")
print(f"\nFrom the simulator that made the data\n{truth}")

# Here nothing is refitted, and each scenario is a world with other data. The effect of feed is
# written into the simulator, so a stronger pull of soil cannot explain it away.
worlds = ppshap.Candidates(
    {
        "as written": orchard,
        "soil pulls twice as hard": partial(orchard, pull=2.0),
        "feed suits good soil": partial(orchard, synergy=0.3),
        "feed suits poor soil": partial(orchard, synergy=-0.3),
    }
)
compared = ppshap.explain(worlds, tree, target="crop")
print(f"\nWould the answer differ in orchards that work in other ways?\n{compared}")

figure, (above, below) = plt.subplots(2, figsize=(8, 7.5), layout="constrained")
ppshap.plots.sensitivity(sweep, ax=above).set_title("the same data, refitted", loc="left")
ppshap.plots.models(compared, ax=below).set_title("other worlds", loc="left")
figure.savefig("confounder.png")
print("\nThe plot is in confounder.png.")
