"""How long to sample, and on how many workers."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from ppshap.errors import check_seed
from ppshap.noise import REPLICATES

# An error is harmless beside a much wider posterior: at the default tolerance, 15% of its spread.
SPREADS = 15
_LEAST_RUNS = 16  # checking a model takes about 6, and the fewest draws of one feature 9


@dataclass(frozen=True)
class Budget:
    """See `ppshap.explain`.

    Attributes:
        drawn: Whether the models are draws of one posterior, which matter only together.
    """

    tolerance: float
    max_samples: int | None
    seed: int
    n_jobs: int | None
    progress: bool | None
    max_runs: int | None = None
    drawn: bool = False

    @classmethod
    def checked(
        cls,
        tolerance: Any,
        max_samples: Any,
        seed: Any,
        n_jobs: Any,
        progress: bool | None,
        max_runs: Any = None,
    ) -> Budget:
        if not isinstance(tolerance, Real) or not 0 < float(tolerance) < math.inf:
            raise ValueError(
                f"tolerance must be a positive number such as 0.01, not {tolerance!r}."
            )
        if max_samples is not None:
            if not isinstance(max_samples, Real) or not REPLICATES <= float(max_samples) < math.inf:
                raise ValueError(f"max_samples must be at least {REPLICATES}, not {max_samples!r}.")
            max_samples = int(float(max_samples))
        if max_runs is not None:
            if not isinstance(max_runs, Real) or not _LEAST_RUNS <= float(max_runs) < math.inf:
                raise ValueError(
                    f"max_runs must be at least {_LEAST_RUNS} for any answer with honest errors, "
                    f"not {max_runs!r}. A few hundred for each row is a good start."
                )
            max_runs = int(float(max_runs))
        if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs):
            raise ValueError(f"n_jobs must be a count, or -1 for all cores, not {n_jobs!r}.")
        return cls(
            float(tolerance),
            max_samples,
            check_seed(seed),
            n_jobs and int(n_jobs),
            progress,
            max_runs,
        )
