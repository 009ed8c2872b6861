"""Draws built from uniform noise follow the distributions that Pyro's own samplers do."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats
from torch import tensor

from ppshap import SlowModelWarning, explain
from ppshap.distributions import counts
from ppshap.distributions.gamma import log_gamma_quantile
from ppshap.tapes.precision import working_precision
from tests.assertions import assert_values, assert_within_error

EYE, ONES = torch.eye(2), torch.ones(2)

# Each family depends on a parent s in (0, 1).
FAMILIES = {
    "Normal": lambda s: dist.Normal(s, 1 + s),
    "LogNormal": lambda s: dist.LogNormal(s, 0.5),
    "HalfNormal": lambda s: dist.HalfNormal(s),
    "Uniform": lambda s: dist.Uniform(-s, 2 * s),
    "Exponential": lambda s: dist.Exponential(s),
    "Laplace": lambda s: dist.Laplace(s, s),
    "Cauchy": lambda s: dist.Cauchy(s, s),
    "Gumbel": lambda s: dist.Gumbel(s, s),
    "Weibull": lambda s: dist.Weibull(s, 1 + s),
    "Pareto": lambda s: dist.Pareto(s, 3.0),
    "Logistic": lambda s: dist.Logistic(s, s),
    "Gamma": lambda s: dist.Gamma(3 * s, 1 + s),
    "Chi2": lambda s: dist.Chi2(1 + s),
    "InverseGamma": lambda s: dist.InverseGamma(2 + s, s),
    "Beta": lambda s: dist.Beta(s, 2 - s),
    "StudentT": lambda s: dist.StudentT(2 + s, s, 2.0),
    "Bernoulli": lambda s: dist.Bernoulli(s),
    "Bernoulli logits": lambda s: dist.Bernoulli(logits=3 * s),
    "Geometric": lambda s: dist.Geometric(s),
    "Poisson": lambda s: dist.Poisson(3 * s),
    "Binomial": lambda s: dist.Binomial(4, s),
    "NegativeBinomial": lambda s: dist.NegativeBinomial(1.5, probs=0.8 * s),
    "GammaPoisson": lambda s: dist.GammaPoisson(2 * s, 1.0),
    "BetaBinomial": lambda s: dist.BetaBinomial(s, 2.0, 5),
    "ZeroInflatedPoisson": lambda s: dist.ZeroInflatedPoisson(tensor(2.0), gate=s),
    "Categorical": lambda s: dist.Categorical(torch.stack([s, 1 - s, s * s])),
    "OrderedLogistic": lambda s: dist.OrderedLogistic(s, tensor([-1.0, 1.0])),
    "OneHotCategorical": lambda s: dist.OneHotCategorical(logits=s * tensor([0.0, 1, 3])),
    "Multinomial": lambda s: dist.Multinomial(4, logits=s * tensor([0.0, 1, 3])),
    "Dirichlet": lambda s: dist.Dirichlet(s + tensor([0.0, 1, 3])),
    "MultivariateNormal": lambda s: dist.MultivariateNormal(s * ONES, EYE + s),
    "LowRank": lambda s: dist.LowRankMultivariateNormal(s * ONES, s * ONES[:, None], ONES),
    "Independent": lambda s: dist.Normal(s, 1.0).expand([2]).to_event(1),
    "masked": lambda s: dist.Normal(s, 1.0).mask(False),
    "Folded": lambda s: dist.FoldedDistribution(dist.Normal(s, 1.0)),
    "Delta": lambda s: dist.Delta(2 * s),
    "mixture": lambda s: dist.MixtureSameFamily(
        dist.Categorical(torch.stack([s, 1 - s])), dist.Normal(tensor([-2.0, 1.0]), s)
    ),
}


def moments(x):
    """Bounded statistics of a draw, so that every family has their means."""
    x = x.double().reshape(-1)
    return torch.stack([x[0].atan(), x[-1].cos(), (x[0] * x[-1]).tanh()])


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_is_batched_and_draws_as_pyro_does(name):
    def model():
        s = pyro.sample("s", dist.Uniform(0.2, 0.9))
        pyro.deterministic("y", moments(pyro.sample("x", FAMILIES[name](s))))

    e = explain(model, {"s": 0.3}, target="y", tolerance=0.2)
    pyro.set_rng_seed(0)
    native = torch.vmap(moments)(FAMILIES[name](tensor(0.3)).sample((50_000,))).numpy()
    error = native.std(0) / len(native) ** 0.5
    assert_within_error(e.full_values[0], native.mean(0), e.full_stderr[0], error, 1e-7)


def test_a_subclass_with_its_own_sampler_is_not_taken_for_its_parent():
    class Rectified(dist.Normal):
        def rsample(self, sample_shape=()):
            return super().rsample(sample_shape).abs()

    def model():
        pyro.sample("y", Rectified(0.0, pyro.sample("scale", dist.Exponential(1.0))))

    with pytest.warns(SlowModelWarning, match='pyro.sample\\("y", Rectified|super'):
        e = explain(model, {"scale": 3.0}, target="y", tolerance=0.05)
    assert_values(e, 2 * (2 / np.pi) ** 0.5)


def test_count_quantiles_equal_scipys_from_tiny_to_huge_parameters():
    rng = np.random.default_rng(0)
    u = np.concatenate([rng.random(3000), 10 ** rng.uniform(-9, 0, 500)])
    u = np.concatenate([u, 1 - u[-500:]])
    size, p = 10 ** rng.uniform(-2, 6, len(u)), rng.beta(0.5, 0.5, len(u))
    n = np.floor(size)
    for ours, parameters, expected in [
        (counts.poisson_quantile, [size], stats.poisson.ppf(u, size)),
        (counts.binomial_quantile, [n, p], stats.binom.ppf(u, n, p)),
        (counts.negative_binomial_quantile, [size, p / 2], stats.nbinom.ppf(u, size, 1 - p / 2)),
    ]:
        assert (ours(*map(tensor, [u, *parameters])).numpy() == expected).all()


def test_count_quantiles_at_the_edges():
    u = tensor([1e-16, 0.5, 1 - 2e-16], dtype=torch.float64)
    assert counts.poisson_quantile(u, tensor(0.0)).tolist() == [0, 0, 0]
    assert counts.binomial_quantile(u, tensor(7.0), tensor(1.0)).tolist() == [7, 7, 7]
    assert counts.binomial_quantile(u, tensor(7.0), tensor(0.0)).tolist() == [0, 0, 0]
    assert counts.poisson_quantile(u, tensor(torch.nan)).isnan().all()
    assert counts.poisson_quantile(u[:0], tensor(1.0)).tolist() == []
    assert counts.negative_binomial_quantile(u[1], tensor(1e17), tensor(3e-17)) == 3


def test_count_quantiles_of_many_draws_with_common_parameters():
    rng = np.random.default_rng(1)
    u, mean = rng.random(4000), 10 ** rng.uniform(-1, 3, (25, 1))
    n, p = np.ceil(2 * mean), rng.random((25, 1))
    assert (
        counts.poisson_quantile(tensor(u), tensor(mean)).numpy() == stats.poisson.ppf(u, mean)
    ).all()
    ours = counts.binomial_quantile(tensor(u), tensor(n), tensor(p))
    assert (ours.numpy() == stats.binom.ppf(u, n, p)).all()


def test_the_gamma_quantile_is_scipys():
    rng = np.random.default_rng(0)
    u, shape = stats.norm.cdf(rng.uniform(-5, 5, 1000)), 10 ** rng.uniform(-1, 5, (100, 1))
    with working_precision():
        gaps = (
            log_gamma_quantile(tensor(u), tensor(shape)) - tensor(stats.gamma.ppf(u, shape)).log()
        )
    assert (gaps.abs().numpy() * shape**0.5).max() < 1e-7


@pytest.mark.parametrize("family", [dist.Beta, lambda a, b: dist.Dirichlet(torch.stack([a, b]))])
def test_tiny_concentrations_keep_their_odds(family):
    def model():
        a = pyro.sample("a", dist.Uniform(1e-5, 1e-3))
        pyro.deterministic("y", pyro.sample("x", family(a, 3 * a)).flatten()[0])

    e = explain(model, {"a": 1e-4}, target="y", tolerance=0.2)
    assert_within_error(e.full_values, 0.25, e.full_stderr)


def test_a_count_of_minus_zero_trials_has_no_successes():
    u = torch.tensor([0.2, 0.9], dtype=torch.float64)
    assert not counts.binomial_quantile(u, torch.tensor(-0.0), torch.tensor(0.5)).any()
