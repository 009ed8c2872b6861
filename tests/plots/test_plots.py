import pickle

import matplotlib
import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import shap
import torch
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch
from matplotlib.text import Text

import ppshap
from models import paper
from models.generate import as_program, random_dag
from models.networks import linear_rows
from ppshap import Candidates, LinearSEM, explain, plots
from ppshap.plots.layout import layered

matplotlib.use("Agg")

NAMES = ["cost in $ per $_{unit", "_hidden <b>name</b>", "a very long name " * 5]
NOISE = dict.fromkeys([*NAMES, "u", "$y^$"], 1.0)
EDGES = {(NAMES[0], NAMES[1]): 1.0, (NAMES[1], "$y^$"): 2.0, ("u", "$y^$"): 1.0}
STORIES = [LinearSEM(EDGES | extra, NOISE) for extra in ({}, {(NAMES[2], "$y^$"): -2.0})]
ROWS = pd.DataFrame([[1.0, 2.0, 1.0], [-1.0, 0.5, 3.0]], columns=NAMES)
E = explain(
    Candidates(dict(zip(["$a_", "<i>"], STORIES, strict=True)), [3, 1]), ROWS, target="$y^$"
)


@pytest.fixture(autouse=True)
def closed():
    yield
    plt.close("all")


def texts(ax):
    ax.figure.canvas.draw()
    return [text.get_text() for text in ax.figure.findobj(Text)]


def test_a_waterfall_runs_from_the_base_to_the_full_value():
    ax = plots.waterfall(E[0], max_display=2)
    steps = [(bar.get_x(), bar.get_width()) for bar in ax.patches]
    np.testing.assert_allclose(steps, [(0, 3), (3, 1), (4, -0.5)])
    assert {"base 0", "full 3.5", "1 other feature", f"{NAMES[0]} = 1"} <= set(texts(ax))
    with pytest.raises(ValueError, match="row=0"):
        plots.waterfall(E)


def test_bars_have_intervals_and_error_bars():
    ax = plots.bar(E, 0)
    ends = [segment[:, 0] for segment in ax.collections[0].get_segments()]
    np.testing.assert_allclose(ends, [[3, 3], [1, 1], [-2, 0]])
    np.testing.assert_allclose([bar.get_width() for bar in plots.bar(E).patches], [2.5, 1, 1])
    e = explain(paper.chain, paper.CHAIN_ROW, target="X3")
    widths = [np.ptp(own[:, 0]) for own in plots.bar(e).collections[0].get_segments()]
    np.testing.assert_allclose(widths, 2 * 1.96 * e.stderr[0])


def test_the_grid_has_each_candidate_and_the_average():
    ax = plots.models(E, 0)
    np.testing.assert_allclose(ax.images[0].get_array(), [[3, 0, 1], [3, -2, 1], [3, -0.5, 1]])
    assert {"$a_", "0.75", "0.25", "average"} <= set(texts(ax))


def test_the_graph_dashes_hidden_nodes_and_labels_doubtful_edges():
    ax = plots.graph(E, 0)
    boxes = [patch for patch in ax.patches if isinstance(patch, FancyBboxPatch)]
    assert sorted(box.get_linestyle() for box in boxes) == ["-"] * 4 + ["--"]
    assert sum(isinstance(patch, FancyArrowPatch) for patch in ax.patches) == 4
    assert "0.25" in texts(ax)


def test_a_posterior_draws_its_edges_without_values():
    belief = ppshap.posterior(linear_rows(STORIES[0], 500), mechanisms="linear")
    ax = plots.graph(belief)
    arrows = sum(isinstance(patch, FancyArrowPatch) for patch in ax.patches)
    assert arrows == (belief.edge_probabilities >= 0.1).sum().sum() > 0
    assert "u" in texts(ax) and len(ax.figure.axes) == 1


def test_the_graphs_text_fills_its_boxes_in_a_grid():
    chain = LinearSEM({("rain", "mud"): 1, ("mud", "slips"): 1}, {"rain": 1, "mud": 1, "slips": 1})
    figure, axes = plt.subplots(2, 2, layout="constrained")
    ax = plots.graph(explain(chain, {"rain": 1.0}, target="slips"), ax=axes[0, 0])
    figure.canvas.draw()
    box = next(p for p in ax.patches if isinstance(p, FancyBboxPatch)).get_window_extent()
    assert 0.6 < max(text.get_window_extent().width for text in ax.texts) / box.width < 1


def test_a_layout_points_right_and_keeps_nodes_apart():
    dag = random_dag(np.random.default_rng(0), 40, 0.1)
    places, routes = layered(dag)
    assert all((np.diff(routes[edge][:, 0]) == 1).all() for edge in dag.edges)
    gaps = abs(np.array(list(places.values()))[:, None] - list(places.values())).max(2)
    assert (gaps + np.eye(40)).min() > 1 - 1e-9


def test_curves_mark_tipping_points():
    table = linear_rows(STORIES[0], 500)
    s = ppshap.sensitivity(
        nx.DiGraph(list(EDGES)),
        table,
        ROWS[NAMES[:2]],
        target="$y^$",
        between=(NAMES[1], "$y^$"),
        mechanisms="linear",
    )
    ax = plots.sensitivity(s, 0)
    rings = [line.get_xdata()[0] for line in ax.lines if line.get_marker() == "o"]
    assert sorted(rings) == sorted(s.tipping_points[0]) and "ruled out by the data" in texts(ax)
    assert any(text.startswith("_hidden") for text in texts(ax))


@pytest.mark.parametrize("plot", ["waterfall", "bar", "beeswarm", "models", "graph"])
def test_each_plot_draws_a_class_and_a_group_on_given_axes(plot):
    def model():
        a, b, c = (pyro.sample(name, dist.Normal(0.0, 1.0)) for name in "abc")
        pyro.sample("y", dist.Categorical(logits=torch.stack([a, b, c])))

    e = explain(
        model, dict.fromkeys("abc", 1.0), target="y", groups={"g": ["a", "b"]}, tolerance=0.1
    )
    _, ax = plt.subplots()
    assert getattr(plots, plot)(e, output=2, ax=ax) is ax and any("y[2]" in t for t in texts(ax))
    with pytest.raises(ValueError, match="Choose one as output"):
        getattr(plots, plot)(e)


def test_a_beeswarm_has_a_dot_for_each_value():
    assert sorted(plots.beeswarm(E).collections[0].get_offsets()[:, 0]) == sorted(E.values.ravel())


def test_a_notebook_gets_tables_with_text_escaped():
    models = Candidates(dict(zip(["<b>", "c"], STORIES, strict=True)))
    for shown in (E, E[0], models, explain(STORIES[0], {"u": 1.0}, target=NAMES[1])):
        html = shown._repr_html_()
        assert "<table" in html and "&lt;b&gt;" in html and "<b>" not in html


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_shap_and_shapiq_draw_the_exports():
    chains = paper.candidates(paper.CHAIN, paper.CHAIN_GRAPHS)
    e = explain(
        Candidates(map(as_program, chains.values())),
        linear_rows(paper.CHAIN, 20),
        target="X3",
        tolerance=0.05,
    )
    theirs = e.to_shap()
    assert isinstance(theirs, shap.Explanation) and theirs[3].base_values == e.base_values[3]
    np.testing.assert_array_equal(
        [theirs.values, theirs.error_std, theirs.lower_bounds],
        [e.values, e.stderr, e.interval()[0]],
    )
    for plot, shown in [
        ("waterfall", theirs[0]),
        ("bar", theirs),
        ("beeswarm", theirs),
        ("violin", theirs),
        ("heatmap", theirs),
        ("scatter", theirs[:, "X1"]),
    ]:
        getattr(shap.plots, plot)(shown, show=False)
        assert any("X1" in text for text in texts(plt.gca()))
        plt.close("all")
    values = e.to_shapiq(3)
    assert [values[(0,)], values[(1,)], values.baseline_value] == [*e.values[3], e.base_values[3]]
    assert values.plot_waterfall(feature_names=["X1", "X2"], show=False) is not None


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_shap_draws_a_mean_that_lies_outside_its_interval():
    noise = dict.fromkeys("aby", 1.0)
    models = [LinearSEM({("a", "y"): w, ("b", "y"): -w}, noise) for w in (1.0, 5.0, 9.0)]
    rows = pd.DataFrame({"a": [1.0, -1.0, 2.0], "b": [1.0, 3.0, -2.0]})
    e = explain(Candidates(models, [0.97, 0.02, 0.01]), rows, target="y")
    theirs = e.to_shap()
    np.testing.assert_allclose(np.array(e.interval())[:, 0], [[1, -1], [1, -1]])
    np.testing.assert_allclose(theirs.lower_bounds[0], [1, -1.16])
    np.testing.assert_allclose(theirs.upper_bounds[0], [1.16, -1])
    for plot in ("waterfall", "bar", "force"):
        getattr(shap.plots, plot)(theirs[0], show=False)
        plt.close("all")
    for plot in ("bar", "beeswarm", "violin", "heatmap", "scatter"):
        getattr(shap.plots, plot)(theirs, show=False)
        plt.close("all")


def test_results_and_candidates_survive_a_pickle():
    table = linear_rows(paper.CHAIN, 200)
    models = pickle.loads(pickle.dumps(ppshap.fit(nx.path_graph(list(table)), table.abs())))
    e = pickle.loads(pickle.dumps(explain(models, table.abs()[:1], target="X3", tolerance=0.1)))
    assert len(e.model_weights) == 3 and not e.values.flags.writeable
