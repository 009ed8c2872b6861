"""Why was one town's outbreak so large, and another's so small?

Run from the repository's root: ``python -m examples.epidemic``. It draws ``epidemic.png``.
"""

import time

import matplotlib.pyplot as plt
import pandas as pd

import ppshap
from models.epidemic import epidemic

towns = pd.DataFrame(
    {
        "density": [1.35, 0.95],
        "vaccinated": [0.20, 0.55],
        "masked": [0.45, 0.60],
        "contacts": [13.0, 10.0],
        "imported": [12, 4],
    },
    index=["crowded town", "careful town"],
)

start = time.perf_counter()
explanation = ppshap.explain(epidemic, towns, target="total_cases")
seconds = time.perf_counter() - start

for position, town in enumerate(towns.index):
    print(f"\n{town}\n{explanation[position]}")
print(
    "\nEach value is the number of cases that a feature adds to those of an average town (base)."
    f"\n{explanation.num_samples.sum():,} draws in {seconds:.1f} s."
)

figure, axes = plt.subplots(2, figsize=(7, 7), layout="constrained", sharex=True)
for position, ax in enumerate(axes):
    ppshap.plots.waterfall(explanation, position, ax=ax).set_title(
        towns.index[position], loc="left"
    )
figure.savefig("epidemic.png")
print("The plot is in epidemic.png.")
