"""No finished run is lost, and none is served for another function."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import joblib
import numpy as np
import pyro
import pytest

from ppshap import BlackBox, RandomnessWarning, RunError, explain, external
from tests.costly.test_budget import counted
from tests.costly.test_models import INPUTS, ROW, product

SLOPE = 1.0


def explained(function, **settings):
    options = {name: settings.pop(name) for name in ("cache", "vectorized") if name in settings}
    model = function if isinstance(function, BlackBox) else BlackBox(function, INPUTS, **options)
    return explain(model, ROW, target="output", **settings)


def raising(a, b):
    if np.any(a < -1):
        raise ZeroDivisionError("stiff")
    return a


def undefined(a, b):
    return np.where(a < -1, np.nan, a)


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize(
    ("function", "message"),
    [(raising, r"raised ZeroDivisionError: stiff.*`raise Zero"), (undefined, "NaN.*def undefined")],
)
def test_a_failed_run_is_reported_with_its_inputs_and_line(function, message, vectorized):
    with pytest.raises(RunError, match=message) as caught:
        explained(function, vectorized=vectorized)
    assert caught.value.inputs["a"] < -1 and f"a={caught.value.inputs['a']}" in str(caught.value)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a, b: None, "must return a number"),
        (lambda a, b: np.zeros(1 + (a > 1.4)), r"returned shape \(.,\), but before that shape"),
    ],
)
def test_a_result_that_is_no_fixed_set_of_numbers_is_refused(function, message):
    with pytest.raises(RunError, match=message):
        explained(function)


@pytest.mark.parametrize("at", [1, 2, 5, 40, 100])
@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_the_next_call_goes_on_from_where_one_was_stopped(error, at):
    calls = []

    def flaky(a, b):
        calls.append((a, b))
        if len(calls) == at:
            raise error
        return product(a, b)

    whole = explained(product)
    if (error, at) == (OSError, 2):  # a trial of ppshap's own, which the answer does not need
        with pytest.warns(RandomnessWarning, match="In a trial"):
            e = explained(flaky)
    else:
        with pytest.raises(RunError if error is OSError else error):
            explained(flaky)
        e = explained(flaky)
    np.testing.assert_array_equal(e.values, whole.values)
    assert len(calls) <= whole.runs + 1 + (at == 2)  # the first run is watched again


@pytest.mark.filterwarnings("ignore::ppshap.ToleranceWarning")
def test_a_higher_limit_reuses_the_runs_of_a_lower():
    model = BlackBox(lambda a, b: float(a > b), INPUTS)
    first, second = (explained(model, max_runs=limit) for limit in (200, 400))
    assert first.runs + second.runs < 500


@pytest.mark.parametrize("is_cached", [False, True])
def test_runs_are_not_served_once_what_the_function_reads_has_changed(is_cached, tmp_path):
    settings = {"slope": np.array([1.0])}

    def helper(a):
        return settings["slope"][0] * a

    model = BlackBox(lambda a, b: helper(a), INPUTS, cache=tmp_path if is_cached else None)
    assert explained(model).runs > 0 == explained(model).runs
    settings["slope"][0] = 2
    np.testing.assert_allclose(explained(model).values, [[2, 0]], atol=0.03)


def test_a_function_that_keeps_notes_among_its_settings_still_sees_them_edited():
    settings = {"slope": 1.0}

    def function(a, b):
        settings["last"] = a
        return settings["slope"] * a

    model = BlackBox(function, INPUTS)
    assert explained(model).runs > 0 == explained(model).runs
    settings["slope"] = 2.0
    np.testing.assert_allclose(explained(model).values, [[2, 0]], atol=0.03)


def test_a_value_that_reaches_the_function_by_a_side_door_is_refused():
    settings = {"b": 0.0}
    wrapped = external(lambda a: a * float(settings["b"]))

    def model():
        settings["b"] = pyro.sample("b", INPUTS["b"])
        pyro.deterministic("output", wrapped(pyro.sample("a", INPUTS["b"])))

    with pytest.raises(ValueError, match=r"reads settings/'b'.*Pass it as an argument"):
        explain(model, {"a": 0.5, "b": 0.5}, target="output")


def test_a_folder_survives_a_counter_and_a_damaged_file(tmp_path):
    function, calls = counted(product)
    first, second = (explained(function, cache=tmp_path) for _ in range(2))
    assert len(calls) == first.runs > second.runs == 0
    np.testing.assert_array_equal(first.values, second.values)
    for file in tmp_path.glob("v1/*/*.npz"):
        file.write_bytes(file.read_bytes()[:200])
    np.testing.assert_array_equal(explained(function, cache=tmp_path).values, first.values)


def test_a_folder_that_cannot_be_written_is_refused_before_any_run(tmp_path):
    (function, calls), file = counted(product), tmp_path / "file"
    file.touch()
    with pytest.raises(ValueError, match="cache must be a folder"):
        explained(function, cache=file)
    assert not calls


SCRIPT = """
import sys, ppshap, scipy.stats
class Tank:
    def level(self, a): return {} * a
def function(a): return Tank().level(a) if "x" in {{"x", "y", "z"}} else 0
model = ppshap.BlackBox(function, {{"a": scipy.stats.norm()}}, cache=sys.argv[1])
e = ppshap.explain(model, {{"a": 1.0}}, target="output")
print(e.runs, round(e.values[0, 0]))
"""


def test_processes_share_a_folder_until_the_code_is_edited(tmp_path):
    def together(*slopes):
        commands = [[sys.executable, "-c", SCRIPT.format(slope), tmp_path] for slope in slopes]
        root = Path(__file__).parents[2]
        started = [subprocess.Popen(x, stdout=subprocess.PIPE, cwd=root) for x in commands]
        return [tuple(map(int, x.communicate()[0].split())) for x in started]

    assert [value for _, value in together(2, 2)] == [2, 2]
    same, edited = together(2, 3)
    assert same == (0, 2) and edited[0] > 0 and edited[1] == 3


def noisy(a, b, rng):
    return SLOPE * a * b + 0.01 * rng.normal()


def test_workers_give_the_same_answer_and_report_failures(monkeypatch):
    alone, shared = (explained(noisy, n_jobs=n, tolerance=0.05) for n in (None, 2))
    np.testing.assert_array_equal(alone.values, shared.values)
    assert alone.runs == shared.runs
    with pytest.raises(RunError, match=r"raising\(a=-.*stiff.*`raise Zero"):
        explained(raising, n_jobs=2)
    lock = threading.Lock()
    with pytest.raises(TypeError, match="cannot be sent to workers"):
        explained(lambda a, b: a + lock.locked(), n_jobs=2)
    monkeypatch.setattr(sys.modules[__name__], "SLOPE", 2.0)
    with pytest.raises(ValueError, match="reads another SLOPE in a worker"):
        explained(noisy, n_jobs=2)


def test_a_dask_cluster_gives_the_same_answer():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    local |= {"worker_dashboard_address": "127.0.0.1:0"}
    local |= {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(
            n_workers=2, processes=False, protocol="tcp://", **local
        ) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config("dask"),
    ):
        shared = explained(noisy, n_jobs=-1, tolerance=0.05)
    np.testing.assert_array_equal(shared.values, explained(noisy, tolerance=0.05).values)


def test_the_progress_bar_counts_runs(capsys):
    explained(product, progress=True)
    assert " runs" in capsys.readouterr().err


def test_an_edit_to_an_array_that_the_runs_also_write_in_is_seen():
    state = np.array([1.0, 0.0])

    def scaled(a, b):
        state[1] = a
        return state[0] * state[1]

    model = BlackBox(scaled, INPUTS)
    before = explained(model, max_runs=100).values
    state[0] = 10
    np.testing.assert_allclose(explained(model, max_runs=100).values, 10 * before, 1e-3, 1e-3)


def test_so_is_one_to_the_environment(monkeypatch, tmp_path):
    def scaled(a, b):
        return float(os.environ["PPSHAP_TEST_GAIN"]) * a

    fulls = []
    for gain in ("1", "10"):
        monkeypatch.setenv("PPSHAP_TEST_GAIN", gain)
        fulls += [*explained(scaled, cache=tmp_path, max_runs=100).full_values]
    assert fulls[1] == 10 * fulls[0]


def test_a_masked_result_is_a_failure():
    with pytest.raises(RunError, match="returned NaN"):
        explained(lambda a, b: np.ma.masked_less([a, a], -1).mean() + 10)
