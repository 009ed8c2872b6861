"""Conditioning, against closed forms, numerical integration and exact inference."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pgmpy.inference import VariableElimination
from scipy import stats
from torch import tensor

from models.generate import as_program, random_dag, random_linear, random_question, unbatchable
from models.networks import discrete_network, discrete_program, discrete_rows
from ppshap import LinearSEM, SlowModelWarning, explain
from ppshap.backends.linear.regressions import Regressions
from ppshap.games.game import Exact
from reference.definitions import gaussian_moments, gaussian_worth, over_orderings, shapley
from tests.assertions import assert_values


def observe(model, row, target="y", **options):
    return explain(model, row, target=target, payoff="observational", **options)


@pytest.mark.parametrize("seed", range(6))
def test_a_linear_model_as_a_plain_program_matches_the_closed_form(seed):
    rng, graph, _, _ = random_question(seed, nodes=6)
    model, target = random_linear(rng, graph), list(graph)[seed]
    row = {name: rng.normal() for name in graph if name != target}
    row = dict(list(row.items())[seed % 2 :])
    e = observe(as_program(model), row, target, tolerance=0.02)
    assert_values(e, shapley(gaussian_worth(model, row, target), list(row)), 1e-13)


def test_tight_mechanisms_and_a_row_three_deviations_out():
    tight = (1 - 0.999**2) ** 0.5
    edges = {("a", "y"): 0.999, ("y", "b"): 0.999, ("b", "c"): 0.7, ("d", "c"): 0.7}
    model = LinearSEM(edges, {"a": 1, "y": tight, "b": tight, "d": 1, "c": tight})
    row = {"a": 3.0, "b": 3.1, "c": 0.5, "d": -2.4}
    e = observe(as_program(model), row)
    assert_values(e, shapley(gaussian_worth(model, row, "y"), list(row)))


def test_twenty_features():
    rng = np.random.default_rng(0)
    model = random_linear(rng, random_dag(rng, 21, density=0.15))
    target = max(model.graph, key=model.graph.degree)
    means, covariance = gaussian_moments(model)
    row = pd.Series(rng.multivariate_normal(means, covariance), means.index).drop(target)
    truth = observe(model, row, target, tolerance=0.003)
    assert_values(
        observe(as_program(model), row, target, tolerance=0.1), truth.values, truth.stderr
    )


@pytest.mark.parametrize("rows", [2, 40])
def test_sampled_gaussian_values_match_a_sum_over_all_coalitions(rows, monkeypatch):
    rng = np.random.default_rng(rows)
    model = random_linear(rng, random_dag(rng, 11, density=0.4))
    target, *features = model.graph
    table = pd.DataFrame(rng.normal(size=(rows, 10)), columns=features)
    monkeypatch.setattr(Exact, "max_coalitions", 0)
    e = observe(model, table, target)[-1:]
    assert e.estimator == "sampled orderings of Gaussian payoffs"
    assert_values(e, shapley(gaussian_worth(model, table.iloc[-1], target), features))


def test_one_regression_gives_what_each_flip_changes():
    generator = torch.Generator().manual_seed(0)
    data = torch.randn(12, 30, generator=generator, dtype=torch.float64)
    covariance, scores = data.cov(), data[1:, :3].T
    held = torch.rand(60, 11, generator=generator) < torch.linspace(0, 1, 60)[:, None]

    def predicted(s):
        return scores[:, s] @ torch.linalg.solve(covariance[1:, 1:][s][:, s], covariance[0, 1:][s])

    worth, changes = Regressions(covariance[1:, 1:], covariance[0, 1:], scores)(
        held, torch.arange(3)
    )
    torch.testing.assert_close(worth, torch.stack([predicted(s) for s in held]))
    for flip, change in zip(torch.eye(11, dtype=torch.bool), changes, strict=True):
        torch.testing.assert_close(worth + change, torch.stack([predicted(s ^ flip) for s in held]))


def by_integration(likelihoods, outcome, prior, row):
    """Return the values when every feature depends on one hidden number, given on a grid."""

    def worth(coalition):
        weights = prior * np.prod([likelihoods[name] for name in coalition], axis=0)
        return weights @ outcome / weights.sum()

    return shapley(worth, list(row))


def two_modes():
    y = pyro.sample("y", dist.Normal(0.3, 1.0))
    pyro.sample("square", dist.Normal(y**2, 0.05))
    pyro.sample("sign", dist.Bernoulli(logits=y))


def two_modes_values(row):
    y = np.linspace(-6, 6, 100_001)
    likelihoods = {
        "square": stats.norm.pdf(row["square"], y**2, 0.05),
        "sign": stats.bernoulli.pmf(row["sign"], 1 / (1 + np.exp(-y))),
    }
    return by_integration(likelihoods, y, stats.norm.pdf(y, 0.3), row)


def test_error_bars_cover_a_posterior_with_two_narrow_modes():
    rng, covered = np.random.default_rng(0), []
    for seed in range(100):
        row = {"square": rng.uniform(0.5, 6), "sign": rng.integers(2)}
        e = observe(two_modes, row, tolerance=0.05, random_state=seed)
        covered.append(abs(e.values[0] - two_modes_values(row)) <= 1.96 * e.stderr[0])
    assert 0.90 <= np.mean(covered) <= 0.98


def mixed():
    kind = pyro.sample("kind", dist.Categorical(tensor([0.6, 0.3, 0.1])))
    y = pyro.sample("y", dist.Gamma(1.0 + 2 * kind, 1.0))
    pyro.sample("count", dist.Poisson(3 * y))
    pyro.sample("capped", dist.Uniform(0.0, y))


@pytest.mark.parametrize("measured", [["kind", "count", "capped"], ["count", "capped"]])
def test_mixed_discrete_and_continuous_sites_and_a_moving_support(measured):
    row = {name: {"kind": 1, "count": 25, "capped": 7.5}[name] for name in measured}
    kind, y = (grid.ravel() for grid in np.meshgrid([0, 1, 2], np.arange(0.0005, 60, 0.001)))
    likelihoods = {
        "kind": kind == 1,
        "count": stats.poisson.pmf(25, 3 * y),
        "capped": (y > 7.5) / y,
    }
    prior = np.array([0.6, 0.3, 0.1])[kind] * stats.gamma.pdf(y, 1 + 2 * kind)
    assert_values(observe(mixed, row), by_integration(likelihoods, y, prior, row))


@pytest.mark.parametrize("chance", [3e-3, 1e-4, 1e-7])
@pytest.mark.parametrize("odds", [1, 1e6])
def test_a_rare_cause_that_explains_the_row_is_found(chance, odds):
    def model():
        y = pyro.sample("y", dist.Bernoulli(chance))
        pyro.sample("reading", dist.Normal(10 * y + pyro.sample("drift", dist.Normal(0, 0.6)), 0.8))

    reading = 5 + np.log(odds * (1 - chance) / chance) / 10
    assert_values(observe(model, {"reading": reading}), odds / (1 + odds) - chance, 1e-6)


def test_a_curved_ridge():
    def model():
        y = pyro.sample("y", dist.Normal(0.5, 1.0))
        hidden = pyro.sample("hidden", dist.Normal(0.0, 1.0))
        pyro.sample("product", dist.Normal(y * hidden, 0.02))

    y, row = np.linspace(-8, 8, 100_001), {"product": 2.0}
    likelihoods = {"product": stats.norm.pdf(2.0, 0, np.hypot(y, 0.02))}
    truth = by_integration(likelihoods, y, stats.norm.pdf(y, 0.5), row)
    assert_values(observe(model, row, tolerance=0.03), truth)


def test_a_model_that_cannot_be_batched():
    def model():
        y = pyro.sample("y", dist.Normal(0.3, 1.0))
        pyro.sample("sign", dist.Bernoulli(0.9 if y.tolist() > 0 else 0.2))

    y, row = np.linspace(-6, 6, 100_000), {"sign": 0}
    truth = by_integration({"sign": np.where(y > 0, 0.1, 0.8)}, y, stats.norm.pdf(y, 0.3), row)
    with pytest.warns(SlowModelWarning):
        assert_values(observe(model, row, tolerance=0.1), truth)


def test_a_discrete_deterministic_site_is_conditioned_on_exactly():
    def model():
        y = pyro.sample("y", dist.Normal(0.0, 1.0))
        pyro.deterministic("alarm", y > 2)

    assert_values(observe(model, {"alarm": True}), stats.norm.pdf(2) / stats.norm.sf(2))


def test_classes_with_observed_effects_and_vector_features():
    def model():
        y = pyro.sample("y", dist.Categorical(torch.ones(3)))
        pyro.sample("signal", dist.Normal(y * torch.ones(2), 1.0).to_event(1))

    posterior = stats.norm.pdf([[1.5], [2.5]], np.arange(3)).prod(0)
    e = observe(model, {"signal": [1.5, 2.5]})
    assert_values(e, posterior / posterior.sum() - 1 / 3)


def test_each_posterior_draw_is_conditioned_by_itself():
    def model():
        slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
        pyro.sample("a", dist.Normal(slope * pyro.sample("y", dist.Normal(0.0, 1.0)), 1.0))

    e = observe(model, {"a": 2.0}, posterior_samples={"slope": [1.0, 3.0]}, tolerance=0.02)
    assert_values(e, (1.0 + 0.6) / 2)
    assert (abs(e.model_values.ravel() - [1.0, 0.6]) < 4.5 * e.model_stderr.ravel()).all()


def unanswerable():
    y = pyro.sample("y", dist.Uniform(0.0, 1.0))
    pyro.sample("below", dist.Uniform(0.0, y))
    pyro.deterministic("double", 2 * y)
    pyro.sample("comb", dist.Normal(torch.sin(1e6 * y), 1e-9 * (1 + 99 * y)))
    pyro.sample("far", dist.Normal(pyro.sample("e", dist.Exponential(1.0)) + y, 0.1))
    pyro.deterministic("wild", pyro.sample("c", dist.Cauchy(y, 1.0)))


@pytest.mark.parametrize(
    ("row", "target", "message"),
    [
        ({"below": [0.5, 2.0]}, "y", "Row 1 is impossible"),
        ({"double": 1.0}, "y", "'double' is deterministic.*no density"),
        ({"comb": 0.9}, "y", "cannot be trusted in row 0"),
        ({"far": 60.0}, "y", "'e' further into its tail"),
        ({"below": 0.5}, "wild", "too heavy"),
    ],
)
def test_what_cannot_be_answered_is_refused_with_the_reason(row, target, message):
    with pytest.raises(ValueError, match=message):
        observe(unanswerable, row, target)


def test_a_linear_feature_with_no_density_is_refused_unless_a_hidden_cause_gives_it_one():
    model = LinearSEM({("a", "b"): 2.0, ("a", "y"): 1.0}, {"a": 1.0, "b": 0.0, "y": 1.0})
    assert_values(observe(model, {"b": 3.0}), 1.5)
    with pytest.raises(ValueError, match=r"'b' is constant, or a deterministic function"):
        observe(model, {"a": 1.0, "b": 3.0})


def pgmpy_worth(network, row, target):
    engine = VariableElimination(network)

    def worth(coalition):
        evidence = {name: network.states[name][row[name]] for name in coalition}
        values = engine.query([target], evidence, show_progress=False).values
        return values[1] if len(values) == 2 else values

    return worth


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
class TestAgainstPgmpy:
    @pytest.mark.parametrize("target", ["lung", "dysp", "either"])
    def test_asia(self, target):
        network = discrete_network("asia")
        row = discrete_rows(network, 1).drop(columns=target).iloc[0]
        e = observe(discrete_program(network), row, target)
        assert e.estimator == "exact discrete"
        assert_values(e, shapley(pgmpy_worth(network, row, target), list(row.index)), 1e-13)

    def test_asia_one_run_at_a_time(self):
        network, row = discrete_network("asia"), {"xray": 0, "smoke": 1, "dysp": 0}
        e = observe(unbatchable(discrete_program(network)), row, "lung")
        assert e.estimator == "exact discrete"
        assert_values(e, shapley(pgmpy_worth(network, row, "lung"), list(row)))

    def test_asia_refuses_an_impossible_row(self):
        model = discrete_program(discrete_network("asia"))
        with pytest.raises(ValueError, match="Row 1 is impossible"):
            observe(model, {"lung": [0, 0], "either": [0, 1]}, "dysp")

    def test_alarm_with_some_features(self):
        network = discrete_network("alarm")
        row = discrete_rows(network, 1).iloc[0][["HRBP", "BP", "SAO2", "EXPCO2", "PRESS", "CVP"]]
        e = observe(discrete_program(network), row, "INTUBATION")
        assert_values(e, shapley(pgmpy_worth(network, row, "INTUBATION"), list(row.index)), 1e-9)

    def test_alarm_with_all_36_features(self):
        network = discrete_network("alarm")
        row = discrete_rows(network, 1).drop(columns="CATECHOL").iloc[0]
        rng = np.random.default_rng(0)
        orderings = {tuple(rng.permutation(row.index)): 1 for _ in range(3)}
        truth = over_orderings(pgmpy_worth(network, row, "CATECHOL"), row.index, orderings)
        model = discrete_program(network)
        assert_values(observe(model, row, "CATECHOL", orderings=orderings), truth, 1e-8)
        sampled = observe(model, row, "CATECHOL", tolerance=0.05)
        assert sampled.values.sum() == pytest.approx(truth.sum(), abs=1e-7) and sampled.stderr.any()


def test_a_discrete_network_with_a_continuous_target_or_a_function():
    def model():
        a = pyro.sample("a", dist.Binomial(2, 0.5))
        odd = pyro.deterministic("odd", a % 2)
        b = pyro.sample("b", dist.Bernoulli(0.25 + 0.5 * odd))
        pyro.sample("y", dist.Normal(a * b, 1.0))

    worth = {"": 0.5, "a": 0.5, "b": 1.0, "ab": 2.0}
    truth = shapley(lambda s: worth["".join(sorted(s))], "ab")
    for target in ("y", lambda x: x.a * x.b):
        e = observe(model, {"a": 2, "b": 1}, target)
        assert e.estimator == "exact discrete"
        assert_values(e, truth)


@pytest.mark.parametrize("family", [dist.Gamma(0.7, 1.0), dist.LogNormal(0.0, 1.0)])
def test_an_exact_zero_is_weighed_by_its_probability(family):
    def model():
        y = pyro.sample("y", dist.Bernoulli(0.5))
        pyro.sample("rain", dist.ZeroInflatedDistribution(family, gate=0.2 + 0.6 * y))

    assert_values(observe(model, {"rain": [0.0, 1.5]}), [[0.3], [-0.3]])


@pytest.mark.filterwarnings("ignore::ppshap.SlowModelWarning")
@pytest.mark.parametrize(
    ("family", "message"),
    [
        (lambda y: dist.Poisson(0.5) if y else dist.Normal(0.0, 0.1), "cannot be compared"),
        (lambda y: dist.MaskedMixture(y > 0, dist.Normal(0.0, 1), dist.Delta(y * 0)), "compared"),
        (lambda y: dist.Gamma(1 - y / 2, 10.0), "is infinite"),
        (lambda y: dist.Binomial(3, probs=1 + 0 * y), "impossible"),
    ],
)
def test_values_without_one_finite_density_are_refused(family, message):
    def model():
        pyro.sample("x", family(pyro.sample("y", dist.Bernoulli(0.5))))

    with pytest.raises(ValueError, match=message):
        observe(model, {"x": 0.0})


def test_a_shifted_distribution_has_a_support_that_moves():
    def model():
        shift = dist.transforms.AffineTransform(pyro.sample("y", dist.Normal(0.0, 1.0)), 1.0)
        pyro.sample("x", dist.TransformedDistribution(dist.Gamma(2.0, 1.0), shift))

    y, row = np.linspace(-8, 8, 100_001), {"x": 1.0}
    truth = by_integration({"x": stats.gamma.pdf(1 - y, 2)}, y, stats.norm.pdf(y), row)
    assert_values(observe(model, row), truth)


def test_a_level_that_arithmetic_has_rounded_is_still_that_level():
    def model():
        y = pyro.sample("y", dist.Binomial(3, 0.5))
        pyro.deterministic("dose", y * 0.1)

    assert_values(observe(model, {"dose": 0.3}), 1.5)


def test_a_function_is_not_blamed_for_cases_that_never_arise():
    def model():
        pyro.sample("b", dist.Bernoulli(0.5 * pyro.sample("a", dist.Bernoulli(0.5))))

    e = observe(model, {"a": 1, "b": 0}, lambda x: (x.a - x.b).where(x.a >= x.b))
    assert_values(e, shapley(lambda s: {0: 1 / 4, 2: 1}.get(len(s), 1 / (2 + ("b" in s))), "ab"))
