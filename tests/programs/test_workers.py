import os
import signal
import subprocess
import sys
import threading
import time

import joblib
import numpy as np
import pandas as pd
import psutil
import pyro
import pyro.distributions as dist
import pytest
import torch
from distributed import Client, LocalCluster

from models import confounded, paper
from models.generate import as_program, dag
from models.workloads import Simulator
from ppshap import Background, Candidates, explain, fit

pytestmark = [
    pytest.mark.filterwarnings("ignore::ppshap.SlowModelWarning"),
]
ROWS = pd.DataFrame({"x": [1.0, -2.0]})
SETTINGS = {"slope": 1.0}


def trained():
    slope = pyro.param("slope", torch.tensor(0.1), constraint=dist.constraints.positive)
    x = pyro.sample("x", dist.Normal(0.0, 1.0))
    pyro.sample("y", dist.Normal(SETTINGS["slope"] * slope * [x / 2, x][bool(x.numpy() > 0)], 1.0))


@pytest.fixture
def slope_of_5():
    with pyro.get_param_store().scope():
        pyro.param("slope", torch.tensor(5.0), constraint=dist.constraints.positive)
        yield


def slow(model=trained, **options):
    return explain(model, ROWS, target="y", tolerance=0.05, progress=False, **options)


def assert_same(one, other):
    for field in ("values", "stderr", "base_values", "model_values", "num_samples"):
        np.testing.assert_allclose(getattr(one, field), getattr(other, field), rtol=1e-9)


def questions():
    simulator, table = Simulator(5, 0), confounded.measure(confounded.front_door, 1000, 0)
    chains = Candidates(map(as_program, paper.candidates(paper.CHAIN, paper.CHAIN_GRAPHS).values()))
    yield simulator.model, simulator.table(70, 0), {"target": "y", "tolerance": 0.03}
    yield chains, paper.CHAIN_ROW, {"target": "X3"}
    yield (
        paper.chain,
        {"X1": [1.0, 2.0], "X3": 0.5},
        {"target": "X2", "payoff": "observational", "tolerance": 0.05},
    )
    yield (
        fit(dag("x>m m>y u>x u>y"), table, hidden=["u"]),
        table[:70],
        {"target": "y", "tolerance": 0.05},
    )
    yield Background(table), table[:300], {"target": lambda t: t.x * t.m, "payoff": "marginal"}


def test_results_do_not_depend_on_the_workers():
    for model, rows, options in questions():
        assert_same(explain(model, rows, **options), explain(model, rows, n_jobs=2, **options))


@pytest.mark.parametrize("backend", ["loky", "threading", "multiprocessing", "sequential"])
def test_trained_parameters_reach_the_workers(backend, slope_of_5):
    with joblib.parallel_config(backend=backend):
        e = slow(n_jobs=2)
    assert_same(e, slow())
    np.testing.assert_allclose(e.full_values, [5, -5], rtol=1e-6)
    assert not pyro.poutine.runtime._PYRO_STACK


@pytest.mark.parametrize("processes", [True, False])
def test_a_dask_cluster_gives_the_same_and_survives_a_lost_worker(processes, slope_of_5, tmp_path):
    options = {
        "host": "127.0.0.1",
        "protocol": "tcp",
        "dashboard_address": None,
        "threads_per_worker": 2,
    }
    with LocalCluster(n_workers=2, processes=processes, **options) as cluster, Client(cluster):
        with joblib.parallel_config(backend="dask"):
            e = slow(dying_once(tmp_path / "died") if processes else trained)
        assert cluster.scheduler.n_tasks > 0
    assert_same(e, slow())
    assert (tmp_path / "died").exists() == processes


def test_a_backend_that_cannot_stream_gives_the_same(slope_of_5):
    class AllAtOnce(joblib.parallel.ThreadingBackend):
        supports_return_generator = False

    with joblib.parallel_config(backend=AllAtOnce()):
        e = slow(n_jobs=2)
    assert_same(e, slow())


def dying_once(mark):
    caller = os.getpid()

    def model():
        if os.getpid() != caller and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        trained()

    return model


@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
def test_a_killed_worker_loses_nothing(backend, slope_of_5, tmp_path):
    with joblib.parallel_config(backend=backend):
        assert_same(slow(dying_once(tmp_path / "died"), n_jobs=2), slow())
    assert (tmp_path / "died").exists()


def test_a_global_that_workers_miss_is_an_error(monkeypatch):
    monkeypatch.setitem(SETTINGS, "slope", 2.0)
    with pytest.raises(ValueError, match="other results in a worker"):
        slow(n_jobs=2)


def test_what_cannot_be_sent_is_named():
    lock = threading.Lock()
    with pytest.raises(TypeError, match=r"cannot be sent to workers.*lock"):
        slow(lambda: (lock, trained()), n_jobs=2)
    with pytest.raises(ValueError, match="n_jobs must be"):
        slow(n_jobs=0)


ENDLESS = """
import os, pathlib, signal, sys, pyro, pyro.distributions as dist, ppshap
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
folder = pathlib.Path(sys.argv[1])
def model():
    (folder / str(os.getpid())).touch()
    pyro.sample("y", dist.Normal(float(pyro.sample("x", dist.Normal(0.0, 1.0))) ** 2, 1.0))
ppshap.explain(model, {"x": [1.0] * 100}, target="y", tolerance=1e-6, n_jobs=2)
"""


def test_an_interrupt_leaves_no_process_behind(tmp_path):
    caller = psutil.Popen([sys.executable, "-c", ENDLESS, tmp_path], stderr=subprocess.DEVNULL)
    try:
        while len(list(tmp_path.iterdir())) < 3 and caller.poll() is None:
            time.sleep(0.1)
        family = [caller, *caller.children(recursive=True)]
        caller.send_signal(signal.SIGINT)
        _, left = psutil.wait_procs(family, timeout=20)
    finally:
        if caller.is_running():
            caller.kill()
    assert len(family) >= 3 and all(own.status() == psutil.STATUS_ZOMBIE for own in left)
