"""What awkward or bad input gets, at every entry point that takes it."""

from functools import cache
from typing import NamedTuple

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
from sklearn.linear_model import LinearRegression

import ppshap
from ppshap import Background, Candidates, Knowledge, LinearSEM, explain, fit, plots, posterior
from tests.assertions import assert_within_error

NOISE = np.random.default_rng(0).normal(size=(4, 200))
TABLE = pd.DataFrame({"rain": NOISE[0], "mud": NOISE[0] + NOISE[1]})
TABLE["slips"] = 0.5 * TABLE.rain + TABLE.mud + NOISE[2]
EDGES = [("rain", "mud"), ("rain", "slips"), ("mud", "slips")]


class Answer(NamedTuple):
    features: list
    values: np.ndarray
    stderr: np.ndarray


class Case(NamedTuple):
    data: pd.DataFrame = TABLE
    rows: pd.DataFrame = TABLE[:2]
    edges: list = EDGES
    target: object = "slips"
    mechanisms: str = "linear"

    @property
    def graph(self):
        return nx.DiGraph(self.edges)

    def explained(self, model, **options):
        options = {"target": self.target, "tolerance": 0.1, "progress": False} | options
        e = explain(model, self.rows, **options)
        return Answer(e.feature_names, e.values, e.stderr)

    def changed(self, change):
        return self._replace(data=change(self.data), rows=change(self.rows))


def fitted(c):
    return c.explained(fit(c.graph, c.data, mechanisms=c.mechanisms))


def with_hidden(c):
    graph = nx.DiGraph([*c.edges[1:], *(("U", end) for end in c.edges[0])])
    return c.explained(fit(graph, c.data, hidden=["U"], mechanisms=c.mechanisms))


def over_given(c):
    graphs = [c.graph, c.graph.reverse()]
    return posterior(c.data, graphs, mechanisms=c.mechanisms)


def over_all(c):
    return posterior(c.data, mechanisms=c.mechanisms)


def over_programs(c):
    graphs = [nx.DiGraph(EDGES), nx.DiGraph([EDGES[0], EDGES[2]])]
    return posterior(c.data, fit(graphs, TABLE, mechanisms="linear"))


def swept(c, **options):
    options = {"correlations": [0.4], "tolerance": 0.1, "progress": False} | options
    options |= {"target": c.target, "between": c.edges[2], "mechanisms": c.mechanisms}
    s = ppshap.sensitivity(c.graph, c.data, c.rows, **options)
    return Answer(s.feature_names, s.values[0], s.stderr[0])


def blanket(c):
    return ppshap.markov_blanket(c.data, c.target).adjacent


def against_background(c):
    predictor = LinearRegression().fit(TABLE[["rain", "mud"]], TABLE.slips)
    return c.explained(Background(c.data), target=predictor, payoff="marginal")


def program():
    rain = pyro.sample("rain", dist.Normal(0.0, 1.0))
    mud = pyro.sample("mud", dist.Normal(rain, 1.0))
    pyro.sample("slips", dist.Normal(rain + mud, 1.0))


SEM = LinearSEM(dict.fromkeys(EDGES, 1.0), dict.fromkeys(TABLE, 1.0))
LEARNERS = {
    "fit": fitted,
    "fit, hidden": with_hidden,
    "posterior, given": lambda c: c.explained(over_given(c)),
    "posterior, all": lambda c: c.explained(over_all(c)),
    "sensitivity": swept,
}
ON_DATA = LEARNERS | {
    "posterior, programs": lambda c: c.explained(over_programs(c)),
    "Background": against_background,
}
ON_ROWS = ON_DATA | {
    "program": lambda c: c.explained(program),
    "LinearSEM": lambda c: c.explained(SEM),
    "Candidates": lambda c: c.explained(Candidates([program, SEM])),
}
ON_GRAPHS = {k: v for k, v in LEARNERS.items() if k != "posterior, all"}


def at(entries, but=()):
    names = [name for name in entries if name not in but]
    return pytest.mark.parametrize("entry", [entries[name] for name in names], ids=names)


@cache
def usual(entry):
    return entry(Case())


def refused(message):
    return pytest.raises((ValueError, TypeError), match=message)


@at(ON_ROWS)
def test_columns_match_by_name(entry):
    got = entry(Case().changed(lambda table: table.iloc[:, ::-1]))
    assert got.features == ["mud", "rain"]
    want = usual(entry)
    assert_within_error(got.values[:, ::-1], want.values, got.stderr[:, ::-1], want.stderr)


@at(ON_ROWS, but=["Background"])
@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case(target="slip"), "target 'slip'.*Did you mean 'slips'"),
        (Case(rows=TABLE[:1].rename(columns={"rain": "rian"})), "'rian'.*Did you mean 'rain'"),
        (Case(rows=TABLE[:1].assign(lisp=1)), r"'lisp'.*Choose from.*features=\["),
    ],
    ids=["target", "feature", "spare column"],
)
def test_a_misspelt_name_gets_the_nearest_if_one_is_near(entry, case, message):
    with refused(message) as caught:
        entry(case)
    assert entry is not swept or "candidate" not in str(caught.value)


@at(ON_GRAPHS | {"Background": against_background})
def test_a_node_without_a_column_is_not_taken_as_hidden(entry):
    with refused("'mud' is not a column.*Did you mean 'Mud'"):
        entry(Case(data=TABLE.rename(columns={"mud": "Mud"})))


@pytest.mark.parametrize(
    "call",
    [
        lambda name: explain(SEM, TABLE[:1], target="slips", groups={"wet": [name]}),
        lambda name: swept(Case(), groups={"wet": [name]}),
        lambda name: swept(Case(edges=[*EDGES[:2], (name, "slips")])),
        lambda name: ppshap.shapley({frozenset([name]): 1}, ["rain"]),
        lambda name: ppshap.shapley(len, ["rain"], orderings=[[name]]),
        lambda name: LinearSEM({(name, "mud"): 1}, {"rain": 1, "mud": 1}),
        lambda name: Candidates({"rain": SEM}, {name: 1}),
        lambda name: fit(Case().graph, TABLE, hidden=[name]),
        lambda name: posterior(TABLE, knowledge=Knowledge(tiers=[[name]])),
        lambda name: posterior(TABLE, [program], hidden=[name]),
        lambda name: posterior(TABLE.rename(columns={"rain": name}), [program]),
        lambda name: ppshap.markov_blanket(TABLE, name),
        lambda name: ppshap.markov_blanket(Case().graph, name),
        lambda name: ppshap.equivalence_class(Case().graph, Knowledge(forbidden=[(name, "mud")])),
    ],
)
def test_a_misspelt_name_in_any_other_argument(call):
    with refused("'rian'.*'rain'|'rain'.*'rian'"):
        call("rian")


@at(LEARNERS | {"markov_blanket": blanket})
def test_any_name_will_do(entry):
    names = {"rain": "p44/42", "mud": 4, "slips": 0}
    case = Case(edges=[(names[a], names[b]) for a, b in EDGES], target=0)
    got = entry(case.changed(lambda table: table.rename(columns=names)))
    assert got == {"p44/42", "4"} if entry is blanket else got.features == ["p44/42", 4]


@at(ON_GRAPHS, but=["posterior, given"])
def test_a_column_of_two_classes_is_one_player_whatever_its_dtype(entry):
    wet = TABLE.rain > 0
    text = wet.map({False: "dry", True: "wet"})
    forms = [wet, wet.astype("boolean"), text, text.astype("category")]
    tables = [TABLE.assign(rain=form, mud=TABLE.mud.astype("Float64")) for form in forms]
    first, *others = (entry(Case(table, table[:2])) for table in tables)
    for other in others:
        assert_within_error(other.values, first.values, other.stderr, first.stderr)


@at(ON_ROWS, but=["Background"])
def test_a_held_value_reaches_the_predictor_bit_for_bit(entry):
    def is_exact(x):
        return 1.0 * (x.rain == 0.1 + 2**-40)

    got = entry(Case(rows=pd.DataFrame({"rain": [0.1 + 2**-40]}), target=is_exact))
    np.testing.assert_allclose(got.values, 1, rtol=1e-12)


@at(LEARNERS)
@pytest.mark.parametrize("mechanisms", ["linear", "auto"])
@pytest.mark.parametrize("unit", [1e10, 1e-10])
def test_units_do_not_matter(entry, mechanisms, unit):
    case = Case(mechanisms=mechanisms)
    got = entry(case.changed(lambda table: table * [1 / unit, unit, unit]))
    np.testing.assert_allclose(got.values / unit, usual(entry).values, rtol=1e-6)


@at(LEARNERS)
def test_an_offset_of_1e10_costs_only_the_digits_that_it_takes(entry):
    got = entry(Case(mechanisms="auto").changed(lambda table: table + 1e10))
    np.testing.assert_allclose(got.values, usual(entry).values, atol=100 * np.spacing(1e10))


def spoilt(table, value):
    table = table.astype({"mud": object if isinstance(value, str) else float})
    table.loc[1, "mud"] = value
    return table


@at(ON_DATA | {"markov_blanket": blanket})
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("dtype", [float, object, "Float64"])
def test_a_missing_or_infinite_cell_of_the_data_is_named(entry, value, dtype):
    with refused(r"'mud' is missing, NaN or infinite in .*row 1\."):
        entry(Case(data=spoilt(TABLE, value).astype({"mud": dtype})))


@at(ON_ROWS)
@pytest.mark.parametrize("value", [np.nan, -np.inf, "deep"])
def test_a_bad_cell_of_the_rows_is_named(entry, value):
    with refused(r"'mud' is .* in row"):
        entry(Case(rows=spoilt(TABLE[:2], value)))


@at(ON_ROWS, but=["Background"])
def test_a_payoff_that_is_not_finite_is_refused(entry):
    with refused("NaN|finite"):
        entry(Case(rows=TABLE[["rain", "mud"]][:1], target=lambda x: x.rain.where(x.rain > -1)))


@at(LEARNERS)
def test_an_unseen_category_is_named(entry):
    data = TABLE.assign(rain=np.where(TABLE.rain > 0, "wet", "dry"))
    with refused("'rain' is 'hail' in row 1"):
        entry(Case(data, data[:2].assign(rain=["wet", "hail"])))


@at(LEARNERS)
@pytest.mark.parametrize("mechanisms", ["linear", "auto"])
@pytest.mark.parametrize(
    "data",
    [TABLE.assign(mud=0.1), TABLE.assign(mud=3 * TABLE.rain + 1)],
    ids=["constant", "collinear"],
)
def test_a_column_with_no_variation_of_its_own_is_named(entry, mechanisms, data):
    with refused("'mud'.* (is constant|determine)|is determined by 'mud'"):
        entry(Case(data, data[:1], mechanisms=mechanisms))


@pytest.mark.parametrize("value", [3.3, True])
def test_a_constant_has_no_noise_to_sweep(value):
    with refused("'slips' is constant"):
        swept(Case(data=TABLE.assign(slips=value), mechanisms="auto"))


@at(ON_GRAPHS, but=["posterior, given"])
def test_fewer_rows_than_parents_need(entry):
    with refused("'slips' has 2 parents.* only 3 rows"):
        entry(Case(data=TABLE[:3]))


@at(ON_DATA | {"markov_blanket": blanket})
def test_a_column_that_stands_twice_is_named(entry):
    with refused("'mud' more than once"):
        entry(Case(data=pd.concat([TABLE, TABLE.mud], axis=1)))


GRAPHS = {"a": nx.DiGraph(EDGES), "b": nx.DiGraph(EDGES).reverse()}
WEIGHED = {
    "Candidates": lambda w: Candidates({"a": SEM, "b": program}, w),
    "fit": lambda w: fit(GRAPHS, TABLE, mechanisms="linear", weights=w),
    "posterior, given": lambda w: posterior(TABLE, GRAPHS, mechanisms="linear", weights=w),
    "posterior, programs": lambda w: posterior(TABLE, {"a": SEM, "b": SEM}, weights=w),
}


def scenarios(weights):
    options = {"target": "slips", "between": EDGES[2], "correlations": [0.1, 0.2]}
    s = ppshap.sensitivity(GRAPHS["a"], TABLE, TABLE[:1], mechanisms="linear", **options)
    return s.to_candidates(weights)


@at(WEIGHED | {"sensitivity": scenarios})
@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1], "negative or not finite for .* ('b'|0.2)"),
        ([np.nan, 1], "negative or not finite for .* ('a'|0.1)"),
        ([0, 0], "all zero"),
        ([1, 2, 3], "each of the 2"),
    ],
)
def test_bad_weights_are_named(entry, weights, message):
    with refused(message):
        entry(weights)


@at(WEIGHED | {"sensitivity": scenarios})
def test_a_series_of_weights_is_matched_by_name(entry):
    weights = pd.Series([0.9, 0.1], [0.2, 0.1] if entry is scenarios else ["b", "a"])
    np.testing.assert_allclose(entry(weights).weights, [0.1, 0.9])


@pytest.mark.parametrize("lacking", ["mud", "slips"])
@pytest.mark.parametrize("kind", ["LinearSEM", "fit", "programs"])
def test_a_candidate_that_lacks_a_feature_or_the_target_is_named(kind, lacking):
    kept = [name for name in TABLE if name != lacking]
    models = {"whole": SEM, "part": LinearSEM({}, dict.fromkeys(kept, 1.0))}
    graphs = {"whole": GRAPHS["a"], "part": GRAPHS["a"].subgraph(kept)}
    build = {
        "LinearSEM": lambda: Candidates(models),
        "fit": lambda: fit(graphs, TABLE),
        "programs": lambda: posterior(TABLE, models),
    }
    with refused(f"candidate 'part'.*'{lacking}'"):
        Case().explained(build[kind]())


@at(
    ON_GRAPHS
    | {
        "LinearSEM": lambda c: LinearSEM(dict.fromkeys(c.edges, 1), dict.fromkeys(TABLE, 1)),
        "markov_blanket": lambda c: ppshap.markov_blanket(c.graph, "slips"),
        "equivalence_class": lambda c: ppshap.equivalence_class(c.graph),
        "posterior, all": lambda c: posterior(TABLE, knowledge=Knowledge(required=c.edges)),
    }
)
def test_a_cycle_is_printed(entry):
    with refused(r"cycle (\w+) -> \w+ -> \w+ -> \1"):
        entry(Case(edges=[("rain", "mud"), ("mud", "slips"), ("slips", "rain"), ("rain", "mud")]))


def test_a_partly_directed_graph_means_its_whole_class():
    path = nx.path_graph(list(TABLE))
    assert ppshap.equivalence_class(path).size == 3
    for models in (fit(path, TABLE), posterior(TABLE, path), posterior(TABLE, [path])):
        np.testing.assert_allclose(models.weights, [1 / 3] * 3)
    assert ppshap.markov_blanket(path, "mud").adjacent == {"rain", "slips"}
    with refused("needs one DAG"):
        ppshap.sensitivity(path, TABLE, TABLE[:1], target="slips", between=EDGES[2])


@pytest.mark.parametrize("call", [fit, lambda graph, table: posterior(table, graph)])
def test_undirected_edges_beside_a_confounder_must_be_directed(call, tmp_path):
    (tmp_path / "dag").write_text("dag { rain -- mud; mud <-> slips; mud -> slips }")
    with refused("direct '(rain -- mud|mud -- rain)'"):
        call(ppshap.read_graph(tmp_path / "dag"), TABLE)


@pytest.mark.parametrize("plot", ["waterfall", "bar", "beeswarm", "models", "graph", "sensitivity"])
@pytest.mark.parametrize("unit", [1e10, 1e-10])
def test_plots_take_any_names_dtypes_and_units(plot, unit):
    names = {"rain": "$p44/42", "mud": 4, "slips": 0}
    data = (TABLE * unit).assign(rain=np.where(TABLE.rain > 0, "wet", "dry")).rename(columns=names)
    graph, options = nx.relabel_nodes(GRAPHS["a"], names), {"target": 0, "tolerance": 0.1}
    if plot == "sensitivity":
        result = ppshap.sensitivity(graph, data, data[:1], between=(4, 0), **options)
    else:
        result = explain(fit([graph], data, mechanisms="linear"), data[:1], **options)
    ax = getattr(plots, plot)(result)
    ax.figure.canvas.draw()
    if plot not in ("graph", "models"):
        span = np.ptp(ax.get_ylim() if plot == "sensitivity" else ax.get_xlim())
        assert 0.01 < span / unit < 100
    plt.close(ax.figure)
