"""Programs with evidence, explained with their posterior and never silently with their prior."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoNormal
from pyro.infer.reparam import LocScaleReparam

from ppshap import Candidates, SlowModelWarning, explain
from tests.assertions import assert_values

DOSES = torch.linspace(-2, 2, 20)
RESPONSES = 3 * DOSES


def regression():
    slope = pyro.sample("slope", dist.Normal(0.0, 10.0))
    with pyro.plate("trial", len(DOSES)):
        pyro.sample("responses", dist.Normal(slope * DOSES, 1.0), obs=RESPONSES)
    dose = pyro.sample("dose", dist.Normal(0.0, 1.0))
    pyro.sample("y", dist.Normal(slope * dose, 1.0))


def from_mcmc():
    mcmc = MCMC(NUTS(poutine.block(regression, hide=["dose", "y"])), 200, 100, disable_progbar=True)
    mcmc.run()
    return mcmc.get_samples()


def from_svi():
    model = poutine.block(regression, hide=["dose", "y"])
    guide = AutoNormal(model)
    svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.05}), Trace_ELBO())
    for _ in range(400):
        svi.step()
    return Predictive(model, guide=guide, num_samples=200, return_sites=["slope"])()


@pytest.mark.parametrize("infer", [from_mcmc, from_svi])
def test_values_and_interval_follow_the_posterior(infer):
    pyro.set_rng_seed(0)
    with pyro.get_param_store().scope():
        samples = infer()
    slopes = samples["slope"].detach().double().numpy().ravel()
    e = explain(regression, {"dose": 2.0}, target="y", posterior_samples=samples)
    assert e.values[0, 0] == pytest.approx(6, abs=0.5)
    assert_values(e, 2 * slopes.mean())
    assert e.model_values.shape == (200, 1, 1)
    np.testing.assert_allclose(e.model_weights @ e.model_values[:, 0], e.values[0])
    quantiles = np.quantile(2 * slopes, [0.05, 0.95], method="inverted_cdf")
    np.testing.assert_allclose(np.ravel(e.interval()), quantiles, atol=4.5 * e.model_stderr.max())


def test_evidence_without_draws_is_refused_and_the_prior_must_be_asked_for():
    with pytest.raises(ValueError, match=r"'responses'.*posterior_samples.*poutine\.uncondition"):
        explain(regression, {"dose": 2.0}, target="y")
    assert_values(explain(poutine.uncondition(regression), {"dose": 2.0}, target="y"), 0.0)


@pytest.mark.parametrize("leave_torch", [lambda x: x, float])
def test_a_factor_is_evidence_too(leave_torch):
    def model():
        a = pyro.sample("a", dist.Normal(0.0, 1.0))
        pyro.sample("y", dist.Normal(a, 1.0))
        pyro.factor("tilt", torch.as_tensor(leave_torch(a)))

    with pytest.raises(ValueError, match="conditions on 'tilt'"):
        explain(model, {"a": 1.0}, target="y")


def test_an_observed_mediator_responds_to_its_parents():
    def model():
        slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
        a = pyro.sample("a", dist.Normal(0.0, 1.0), obs=torch.tensor(0.3))
        m = pyro.sample("m", dist.Normal(slope * a, 1.0), obs=torch.tensor(1.0))
        pyro.sample("y", dist.Normal(m, 1.0), obs=torch.tensor(1.0))

    e = explain(model, {"a": 2.0}, target="y", posterior_samples={"slope": [2.0, 4.0]})
    assert_values(e, 6.0)


def test_an_observed_root_informs_nothing_and_keeps_its_value():
    def model():
        season = pyro.sample("season", dist.Normal(0.0, 1.0), obs=torch.tensor(5.0))
        pyro.sample("y", dist.Normal(season * pyro.sample("a", dist.Normal(0.0, 1.0)), 1.0))

    assert_values(explain(model, {"a": 2.0}, target="y"), 10.0)


def test_draws_that_agree_give_no_spread():
    e = explain(regression, {"dose": 2.0}, target="y", posterior_samples={"slope": np.ones(50)})
    assert np.ptp(e.interval()) == 0


def test_draws_work_one_at_a_time_and_across_candidates():
    def slow():
        slope = pyro.sample("slope", dist.Normal(0.0, 10.0)).tolist()
        pyro.sample("responses", dist.Normal(slope * DOSES, 1.0).to_event(1), obs=RESPONSES)
        pyro.sample("y", dist.Normal(slope * pyro.sample("dose", dist.Normal(0.0, 1.0)), 1.0))

    models = Candidates({"fast": regression, "slow": slow})
    samples = {"slope": [1.0, 5.0]}
    with pytest.warns(SlowModelWarning, match="Candidate 'slow'"):
        e = explain(models, {"dose": 2.0}, target="y", posterior_samples=samples, tolerance=0.05)
    assert_values(e, 6.0)
    assert e.model_names == [("fast", 0), ("fast", 1), ("slow", 0), ("slow", 1)]
    assert (abs(e.model_values.ravel() - [2, 10, 2, 10]) <= 4.5 * e.model_stderr.ravel()).all()


def test_a_parameter_left_out_of_the_draws_is_not_taken_from_its_prior():
    def model():
        slope, shift = (pyro.sample(name, dist.Normal(0.0, 1.0)) for name in ("slope", "shift"))
        pyro.sample("seen", dist.Normal(slope + shift, 1.0), obs=torch.tensor(4.0))
        pyro.sample("y", dist.Normal(slope * shift * pyro.sample("a", dist.Normal(0.0, 1.0)), 1.0))

    with pytest.raises(ValueError, match="'seen' informs 'shift'"):
        explain(model, {"a": 1.0}, target="y", posterior_samples={"slope": [1.0, 2.0]})


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ({"slop": [1.0]}, "Did you mean 'slope'"),
        ({"slope": [1.0], "dose": [1.0]}, "draws of 'dose'.*parameters only"),
        ({"slope": [1.0], "y": [1.0]}, "draws of 'y'.*parameters only"),
        ({"slope": [1.0, 2.0], "responses": np.ones((3, 20))}, "same number of draws"),
        ({"slope": np.ones((2, 50))}, "chains joined"),
        ({"slope": [np.nan]}, "NaN or infinity for 'slope'"),
        ([1.0], "must map site names"),
    ],
)
def test_bad_draws_are_named(samples, message):
    with pytest.raises((ValueError, TypeError), match=message):
        explain(regression, {"dose": 2.0}, target="y", posterior_samples=samples)


def hierarchy():
    mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
    with pyro.plate("clinics", 2):
        slopes = pyro.sample("slopes", dist.Normal(mean, 5.0))
        pyro.sample("seen", dist.Normal(slopes, 0.1), obs=torch.tensor([5.0, -5.0]))
    pyro.sample("y", dist.Normal(slopes[0] * pyro.sample("a", dist.Normal(0.0, 1.0)), 1.0))


def test_draws_of_a_reparameterised_site_are_used():
    model = poutine.reparam(hierarchy, {"slopes": LocScaleReparam(0.0)})
    samples = {"mean": [0.0], "slopes": [[5.0, -5.0]]}
    assert_values(explain(model, {"a": 2.0}, target="y", posterior_samples=samples), 10.0)


def test_a_parameter_in_a_plate_needs_draws_too():
    with pytest.raises(ValueError, match="'seen' informs 'slopes'"):
        explain(hierarchy, {"a": 2.0}, target="y", posterior_samples={"mean": [0.0]})


@pytest.mark.parametrize("leave_torch", [lambda x: x, float])
def test_draws_of_a_mediator_are_refused(leave_torch):
    def model():
        m = pyro.sample("m", dist.Normal(leave_torch(pyro.sample("a", dist.Normal(0.0, 1.0))), 1.0))
        return pyro.sample("y", dist.Normal(m, 1.0)).item()

    with pytest.raises(ValueError, match="draws of 'm'"):
        explain(model, {"a": 2.0}, target="y", posterior_samples={"m": [0.0, 1.0]})


def test_observations_that_no_feature_reaches_keep_their_values():
    def model():
        scale = pyro.sample("scale", dist.HalfNormal(1.0))
        kind = pyro.sample("kind", dist.Categorical(torch.ones(2)))
        unsamplable = dist.LogNormalNegativeBinomial(torch.tensor(3.0), scale, torch.tensor(0.3))
        pyro.sample("count", unsamplable, obs=torch.tensor(3.0))
        season = pyro.sample("season", dist.Normal(0.0, 1.0), obs=torch.tensor(5.0))
        slope = torch.tensor([0.0, 1.0])[kind] * scale * season
        pyro.sample("y", dist.Normal(slope * pyro.sample("a", dist.Normal(0.0, 1.0)), 1.0))

    samples = {"scale": [3.0], "kind": np.ones(1)}
    assert_values(explain(model, {"a": 1.0}, target="y", posterior_samples=samples), 15.0)
    with pytest.raises(ValueError, match=r"'scale' is outside.*posterior draw 0"):
        explain(model, {"a": 1.0}, target="y", posterior_samples=samples | {"scale": [-3.0]})


@pytest.mark.filterwarnings("ignore::ppshap.SlowModelWarning")
def test_evidence_on_a_rare_branch_after_the_target_is_not_missed():
    def model():
        a = pyro.sample("a", dist.Normal(0.0, 1.0))
        pyro.sample("y", dist.Normal(a, 1.0))
        if a > 2.5:
            pyro.factor("selection", torch.tensor(5.0))

    with pytest.raises(ValueError, match="conditions on 'selection'"):
        explain(model, {"a": 1.0}, target="y")
