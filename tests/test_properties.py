"""Random programs, graphs and tables, against the definitions and the axioms.

``PPSHAP_SEEDS=100 pytest tests/test_properties.py`` tries more of them.
"""

import os
from functools import cache
from itertools import permutations, product

import networkx as nx
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.contrib.autoname import scope
from scipy import special

from models.generate import natural_row, random_dag, random_linear, random_program, random_question
from models.networks import linear_rows
from ppshap import (
    LinearSEM,
    NotIdentifiedError,
    explain,
    fit,
    markov_blanket,
    posterior,
    sensitivity,
)
from reference import dags, definitions
from tests.assertions import assert_values, assert_within_error

SEEDS = int(os.environ.get("PPSHAP_SEEDS", 4))
seeded = pytest.mark.parametrize("seed", range(SEEDS))
PAYOFFS = ["interventional", "observational", "marginal"]


class Network:
    """Binary nodes with random tables. Each is 1 if its uniform noise is below its chance."""

    def __init__(self, rng, graph):
        self.parents = {node: sorted(graph.pred[node]) for node in nx.topological_sort(graph)}
        self.tables = {n: rng.uniform(0.1, 0.9, [2] * len(p)) for n, p in self.parents.items()}

    def __call__(self):
        values = {}
        for node, parents in self.parents.items():
            chance = torch.tensor(self.tables[node])[tuple(values[p].long() for p in parents)]
            values[node] = pyro.sample(node, dist.Bernoulli(chance))

    def worlds(self, held):
        """Yield each state under do(held), with its probability."""
        free = [node for node in self.parents if node not in held]
        for bits in product([0, 1], repeat=len(free)):
            state = held | dict(zip(free, bits, strict=True))
            ones = [self.tables[n][tuple(state[p] for p in self.parents[n])] for n in free]
            yield state, np.where(bits, ones, 1 - np.array(ones)).prod()

    def worth(self, payoff, row, outcome):
        def mean(worlds):
            outcomes, chances = zip(*((outcome(state), p) for state, p in worlds), strict=True)
            return np.average(outcomes, weights=chances)

        @cache
        def held(items):
            return mean(self.worlds(dict(items)))

        def worth(coalition):
            present = {name: row[name] for name in coalition}
            if payoff == "interventional":
                return held(tuple(present.items()))
            if payoff == "observational":
                return mean(w for w in self.worlds({}) if present.items() <= w[0].items())
            return sum(
                chance * held(tuple((name, present.get(name, state[name])) for name in row))
                for state, chance in self.worlds({})
            )

        return worth


@seeded
@pytest.mark.parametrize("payoff", PAYOFFS)
@pytest.mark.parametrize("kind", ["site", "function"])
def test_a_discrete_network_under_every_ordering(seed, payoff, kind):
    rng, graph, site, features = random_question(seed, 5)
    if payoff == "marginal" and kind == "site":
        # All else is held, since a hidden site's noise would tie the two runs together.
        features, graph = [n for n in graph if n != site], graph.copy()
        graph.remove_edges_from(list(graph.out_edges(site)))
    network, row = Network(rng, graph), {name: int(rng.integers(2)) for name in features}
    a, b, *rest = features
    outcome = (lambda x: x[site]) if kind == "site" else (lambda x: x[a] * (2 - x[b]) + x[rest[0]])
    orders = list(permutations(features))
    explicit = {orders[i]: rng.random() for i in rng.choice(len(orders), 3)}
    choices = [
        ("uniform", orders),
        ("distal", definitions.causal_orderings([graph], features)),
        ("proximate", definitions.causal_orderings([graph.reverse()], features)),
        ([[a, b], rest], [order for order in orders if set(order[:2]) == {a, b}]),
        (explicit, explicit),
    ]
    if kind == "site":
        choices.append(("sparsest", definitions.sparsest_orderings(graph, site, features)))
    if kind == "site" and len(features) == 4:
        choices.append(("markov_blanket", definitions.blanket_orderings(graph, site, features)))
    worth = cache(network.worth(payoff, row, outcome))
    options = {"target": site if kind == "site" else outcome, "payoff": payoff, "tolerance": 0.05}
    for orderings, listed in choices:
        e = explain(network, row, orderings=orderings, random_state=seed, **options)
        truth = definitions.over_orderings(worth, features, listed)
        assert_within_error(1 + e.values, 1 + truth, e.stderr)  # rounding is on the target's scale
        assert_within_error(e.base_values, worth(frozenset()), e.base_stderr)
        assert_within_error(1 + e.full_values, 1 + worth(frozenset(row)), e.full_stderr)
        np.testing.assert_allclose(e.values.sum(1), e.full_values - e.base_values, atol=1e-12)


@seeded
@pytest.mark.parametrize("payoff", ["interventional", "marginal"])
def test_a_programs_values_keep_the_axioms_whatever_the_names_orders_and_units(seed, payoff):
    rng, graph, target, features = random_question(seed, 6)
    program = random_program(rng, graph)
    rows = pd.DataFrame([natural_row(program, features, seed + i) for i in range(3)])
    options = {"payoff": payoff, "tolerance": 0.05, "progress": False}
    e = explain(program, rows, target=target, **options)
    null = [name not in nx.ancestors(graph, target) for name in features]
    assert not e.values[:, null].any() and not e.stderr[:, null].any()

    unit = [1e10, 1e-10][seed % 2]

    def renamed():
        values = scope(program, prefix="p44")()
        pyro.deterministic("0", unit * values[target].double())

    other = explain(renamed, rows.iloc[::-1, ::-1].add_prefix("p44/"), target=0, **options)
    assert_values(other, unit * e.values[::-1, ::-1], unit * e.stderr[::-1, ::-1])


def random_table(seed, nodes, rows=300):
    rng, graph, target, features = random_question(seed, nodes)
    table = linear_rows(random_linear(rng, graph), rows, seed)
    return rng, graph, table, target, features


def regression(table, node, parents):
    design = np.c_[table[list(parents)], np.ones(len(table))]
    weights = np.linalg.lstsq(design, table[node], rcond=None)[0]
    return pd.Series(weights[:-1], list(parents)), table[node] - design @ weights


def least_squares(table, graph):
    fits = {node: regression(table, node, graph.pred[node])[0] for node in graph}
    return {(parent, node): w for node in graph for parent, w in fits[node].items()}


def linear_values(slopes, means, row, target):
    """Return the do-Shapley values of a linear model with these slopes and means."""
    graph = nx.empty_graph(means.index, nx.DiGraph)
    graph.add_edges_from(slopes)

    def worth(coalition):
        gaps = {}
        for node in nx.topological_sort(graph):
            caused = sum(slopes[parent, node] * gaps[parent] for parent in graph.pred[node])
            gaps[node] = row[node] - means[node] if node in coalition else caused
        return gaps[target]

    return definitions.shapley(worth, list(row.index))


def disguised(rng, table):
    """Return the table in another order of rows and columns and in other units, and the units."""
    units = pd.Series(10.0 ** rng.choice([-10, 0, 10], table.shape[1]), table.columns)
    return (table * units).iloc[rng.permutation(len(table)), rng.permutation(len(units))], units


def assert_close(values, truth, digits=9):
    np.testing.assert_allclose(values, truth, rtol=10.0**-digits, atol=10.0**-digits)


@seeded
def test_a_linear_fit_is_least_squares(seed):
    rng, graph, table, target, features = random_table(seed, 6)
    other, units = disguised(rng, table)
    e = explain(fit(graph, other, mechanisms="linear"), other.loc[0, features], target=target)
    truth = linear_values(least_squares(table, graph), table.mean(), table.loc[0, features], target)
    assert_close(e.values[0] / units[target], truth)


@seeded
def test_a_fit_around_hidden_nodes_is_refused_or_recovers_the_truth(seed):
    rng = np.random.default_rng(seed)
    graph = random_dag(rng, 7, 0.4)
    model, target = random_linear(rng, graph), list(graph)[-1]
    hidden = rng.choice(list(graph)[:-1], 2, replace=False).tolist()
    means, covariance = definitions.gaussian_moments(model)
    units = pd.Series(10.0 ** rng.choice([-10, 0, 10], 7), means.index)
    seen = (covariance * np.outer(units, units)).drop(index=hidden, columns=hidden)
    fitted = fit(graph, covariance=seen, hidden=hidden)
    for count in range(1, 5):
        row = pd.Series(rng.normal(size=count), rng.permutation(seen.columns.drop(target))[:count])
        try:
            e = explain(fitted, row * units[row.index], target=target)
        except NotIdentifiedError:
            continue
        truth = linear_values(model.coefficients, 0 * means, row, target)
        assert_close(e.values[0] / units[target], truth, digits=5)  # the optimiser stops at 1e-6


@seeded
def test_a_posterior_over_given_graphs_is_their_evidence_times_their_prior(seed):
    rng, graph, table, target, features = random_table(seed, 4, rows=12)
    graphs, prior = [graph, *(random_dag(rng, 4) for _ in range(3))], rng.random(4)
    other, units = disguised(rng, table)
    belief = posterior(other, graphs, mechanisms="linear", weights=prior, edge_prior=0.3)
    scores, at = dags.standardised(table), table.columns.get_loc
    evidence = [
        sum(dags.gaussian_family(scores, at(n), list(map(at, g.pred[n]))) for n in g)
        + special.logit(0.3) * len(g.edges)
        for g in graphs
    ]
    weights = special.softmax(evidence + np.log(prior))
    assert_close(belief.weights, weights)

    # Values are linear in each node's slopes, which are independent, so their means suffice.
    scatter = pd.DataFrame(scores.T @ scores + np.eye(4) / 2, table.columns, table.columns)
    stds, row, truth = table.std(), table.loc[0, features], 0
    for g, weight in zip(graphs, weights, strict=True):
        slopes = {}
        for node in g:
            x = list(g.pred[node])
            own = np.linalg.solve(scatter.loc[x, x], scatter.loc[x, node]) * stds[node] / stds[x]
            slopes |= {(parent, node): slope for parent, slope in own.items()}
        truth = truth + weight * linear_values(slopes, table.mean(), row, target)
    e = explain(belief, other.loc[0, features], target=target, random_state=seed)
    # Graphs that weigh under a millionth in all are not drawn.
    assert_within_error(e.values[0] / units[target], truth, e.stderr[0] / units[target], 1e-6)


@seeded
@pytest.mark.parametrize("mechanisms", ["linear", "auto"])
def test_edge_probabilities_do_not_depend_on_orders_or_units(seed, mechanisms):
    rng, _, table, target, _ = random_table(seed, 4)
    table = table.round(1) if seed % 4 > 1 else table
    table[target] = table[target].abs() if seed % 2 else table[target] > table[target].median()
    other, _ = disguised(rng, table.astype(float))
    other[target] = other[target] if seed % 2 else other[target] > 0
    first, second = (posterior(t, mechanisms=mechanisms).edge_probabilities for t in (table, other))
    assert_close(second.loc[first.index, first.columns], first, digits=6)
    assert markov_blanket(table, target).adjacent == markov_blanket(other, target).adjacent


@seeded
def test_a_sweep_at_the_true_correlation_gives_the_true_values(seed):
    rng, graph, target, features = random_question(seed, 5)
    model, (a, b) = random_linear(rng, graph), rng.choice(list(graph), 2, replace=False).tolist()
    pulls, stds = rng.normal(size=2), model.noise_std
    world = LinearSEM(
        model.coefficients | {("U", a): pulls[0], ("U", b): pulls[1]}, stds | {"U": 1}
    )
    correlation = (pulls / np.hypot(pulls, [stds[a], stds[b]])).prod()
    # Rows whose means and covariance are exactly the world's.
    covariance = definitions.gaussian_moments(world)[1].drop(index="U", columns="U")
    noise = rng.normal(size=(200, 5))
    white = np.linalg.qr(noise - noise.mean(0))[0] * 199**0.5
    table = pd.DataFrame(white @ np.linalg.cholesky(covariance).T, columns=covariance.columns)
    other, units = disguised(rng, table)
    options = {"target": target, "between": (a, b), "mechanisms": "linear"}
    s = sensitivity(graph, other, other.loc[0, features], correlations=[correlation], **options)
    truth = linear_values(model.coefficients, table.mean(), table.loc[0, features], target)
    assert_close(s.values[0, 0] / units[target], truth, digits=7)
    assert s.p_values[0] > 0.999

    tips = s.tipping_points[0]
    for feature in np.flatnonzero(abs(tips) < 0.99)[:1]:
        around = tips[feature] + np.array([-1e-4, 1e-4])
        s = sensitivity(graph, other, other.loc[0, features], correlations=around, **options)
        assert np.sign(s.values[:, 0, feature]).prod() == -1
