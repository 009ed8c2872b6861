"""Peak memory beyond the imports, for 1,000 rows of a 50-feature simulator."""

import resource
import time

import pandas as pd

import ppshap
from models.workloads import Simulator


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux counts kilobytes


def main():
    simulator = Simulator(50, 101)
    rows = pd.DataFrame(simulator.rows(1000, 0), columns=simulator.features)
    before, start = peak_megabytes(), time.perf_counter()
    ppshap.explain(simulator.model, rows, target="y", progress=False)
    print(f"{peak_megabytes() - before:.0f} MB, {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
