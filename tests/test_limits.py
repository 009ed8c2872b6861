"""A request past a limit is refused with that limit, in little time and memory."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ppshap import fit
from ppshap.fitting import fitter

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It needs RLIMIT_DATA.")
limits = pytest.importorskip("tests.limits")


def test_every_request_past_a_limit_is_refused_under_a_cap_on_memory(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    environment |= {"OMP_NUM_THREADS": "1", "MPLBACKEND": "Agg"}
    command = [sys.executable, "-m", "tests.limits"]
    messages = json.loads(subprocess.check_output(command, cwd=tmp_path, env=environment))
    wrong = {
        name: messages[name]
        for name, (limit, _) in limits.REQUESTS.items()
        if not re.search(
            rf"(limit|at most|[01] to)( .*|s .*)? {limit}\b|{limit} .*limit", messages[name]
        )
    }
    assert not wrong


def test_resamples_that_are_too_large_to_keep_are_drawn_again_alike(monkeypatch):
    def slopes():
        graphs, data = [limits.PAIR, limits.PAIR.reverse()], limits.table(50, 2)
        models = fit(graphs, data, mechanisms="linear", bootstrap=5).models
        return [list(model.coefficients.values()) for model in models]

    kept = slopes()
    monkeypatch.setattr(fitter, "_KEPT_CELLS", 1)
    np.testing.assert_array_equal(slopes(), kept)
