"""The examples, and the code in the manual, run as they stand."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pyro
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Plots are saved to the current folder."""
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    with pyro.get_param_store().scope():
        yield
    plt.close("all")


def blocks(page):
    return re.findall(r"```(python|text)\n(.*?)```", page.read_text("utf-8"), re.S)


@pytest.mark.parametrize("page", [*filter(blocks, PAGES[1:])], ids=lambda page: page.name)
def test_the_code_on_each_page_runs_and_prints_what_the_page_shows(page, capsys):
    namespace = {}
    for language, block in blocks(page):
        if language == "python":
            exec(block, namespace)
            printed = capsys.readouterr().out
            assert printed or "print(" not in block
        else:
            assert printed == block


def test_each_job_in_the_readme_stands_alone_and_ends_in_a_plot_in_under_fifteen_lines():
    jobs = [block for language, block in blocks(PAGES[0]) if language == "python"]
    namespaces = [{} for _ in jobs]
    for job, namespace in zip(jobs, namespaces, strict=True):
        exec(job, namespace)
        assert len(job.splitlines()) < 15
    assert len(jobs) == len(list(Path().glob("*.png"))) == 4
    pond = namespaces[1]["e"]
    quoted = [0.91, 0.47, 0.29, 1.66]
    np.testing.assert_allclose(
        [*pond.base_values, *pond.values[0], *pond.full_values], quoted, atol=0.008
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_within_the_project_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / path if path else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def check_epidemic(found):
    crowded, careful = found["explanation"].values
    assert (crowded > 0).all() and (careful < 0).all()


def check_outbreak(found):
    e = found["explanation"]
    assert e.runs <= 600 and e.values[0].sum() > 0 > e.values[1].sum()


def check_belief(found):
    assert set(found["edges"].index[0]) == {"light", "heat"}
    unsure, surer, truth = found["unsure"], found["surer"], found["truth"]
    lower, upper = unsure.interval(0.99)
    assert ((lower <= truth.values) & (truth.values <= upper)).all()
    assert np.ptp(surer.interval(), 0)[0, 0] < np.ptp(unsure.interval(), 0)[0, 0] / 3
    np.testing.assert_allclose(surer.values, truth.values, atol=0.1)


def check_confounder(found):
    truth = found["truth"].values
    assert found["sweep"].unconfounded[0, 1] > 2 * truth[0, 1]
    np.testing.assert_allclose(found["believed"].values, truth, atol=0.1)
    feed = found["compared"].model_values[:, 0, 1]
    np.testing.assert_allclose(feed - truth[0, 1], [0, 0, -0.3, 0.3], atol=0.02)


def check_diabetes(found):
    predictions = found["predictor"].predict(found["patients"])
    for e in (found["causal"], found["classic"]):
        np.testing.assert_allclose(e.base_values + e.values.sum(1), predictions)
    assert (found["sizes"].causal > found["sizes"].classic)[["age", "bmi"]].all()


def check_paper_tables(found):
    """Hold the tables against the paper's, and the manual's figures against the tables."""
    printed = {
        "table_1": [
            [0.39, -0.005, 0.2, 0.19, 0.2, 0.19, 0.39],
            [0.2, 0.19, 0.2, 0.19, 0.1, 0.29, 0.39],
            [*[np.nan] * 4, 0.07, 0.19, 0.26],
        ],
        "table_4": [[0.43, 0.62, 0.62], [0.86, 0.62, 1.045]],
        "table_5": [[0.215, 0.405, 0.62], [0.64, 0.403, 1.045], [0.428, 0.404, 0.83]],
    }
    for name, table in printed.items():
        np.testing.assert_allclose(found[name], table, atol=0.006)
    assert list(found["table_2"].loc["v(x2)"]) == ["0.5000 x2", "0.7500 x2"] * 2
    np.testing.assert_allclose(found["figure_6"].sum(axis=1), 0.195, atol=5e-4)
    for figure in re.findall(r"-?\d\.\d{4}", (ROOT / "docs/paper.md").read_text("utf-8")):
        assert figure in found["printed"]


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("examples/*.py")))
def test_each_example_runs_and_finds_what_it_says(name, capsys):
    found = runpy.run_path(str(ROOT / f"examples/{name}.py"), run_name="__main__")
    globals()[f"check_{name}"](found | {"printed": capsys.readouterr().out})
    assert Path(f"{name}.png").exists() or name == "paper_tables"
