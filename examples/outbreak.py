"""Why did one town's outbreak peak so high? The simulator is plain SciPy, and runs are few.

Run from the repository's root: ``python -m examples.outbreak``. It draws ``outbreak.png``.
"""

import pandas as pd

import ppshap
from models.outbreak import INPUTS, peak

towns = pd.DataFrame(
    {
        "contact": [0.65, 0.45],
        "recovery": [0.12, 0.16],
        "incubation": [3.0, 4.5],
        "immune": [0.10, 0.30],
        "caution": [4.0, 7.0],
    },
    index=["crowded town", "careful town"],
)

model = ppshap.BlackBox(peak, INPUTS)
explanation = ppshap.explain(model, towns, target="output", max_runs=600)

for position, town in enumerate(towns.index):
    print(f"\n{town}\n{explanation[position]}")
print("\nEach value is what an input adds to the peak, in people per thousand.")

ppshap.plots.waterfall(explanation, 0).figure.savefig("outbreak.png", bbox_inches="tight")
print("The plot is in outbreak.png.")
