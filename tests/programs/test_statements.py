"""All that a ``pyro.sample`` statement says is honoured, or the program is refused."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer.reparam import LocScaleReparam
from scipy import stats
from torch import tensor

from models.generate import unbatchable
from ppshap import explain, posterior
from tests.assertions import assert_values

pytestmark = pytest.mark.filterwarnings("ignore::ppshap.SlowModelWarning")
N = dist.Normal


def with_mean(mean):
    return lambda: pyro.sample("y", N(mean(pyro.sample("a", N(0.0, 1.0))), 1.0))


def spread(loc=0.0, scale=1.0):
    return loc + scale * (1 + 0.1 * torch.randn(()))


@pytest.mark.parametrize(
    ("draw", "mean"),
    [
        (lambda: pyro.sample("z", spread, scale=10.0), 10),
        (lambda: pyro.sample("z", spread, 4.0, 2.0), 6),
        (lambda: pyro.sample("z", N(1.0, 1.0), (3,)).sum(), 3),
        (lambda: pyro.sample("z", N(1.0, 1.0), sample_shape=(2, 2)).sum(), 4),
    ],
)
def test_further_arguments_reach_the_sampler(draw, mean):
    e = explain(with_mean(lambda a: a * draw()), {"a": 2.0}, target="y", tolerance=0.05)
    assert_values(e, 2 * mean)


def test_a_deterministic_site_returns_the_very_tensor():
    def mean(a):
        kept = pyro.deterministic("b", b := 2 * a)
        b += 1
        return kept * kept

    assert_values(explain(with_mean(mean), {"a": 2.0}, target="y", tolerance=0.05), 25 - 5)


def test_a_state_that_is_logged_and_then_changed_is_still_batched():
    def mean(a):
        state = a.clone()
        for step in range(3):
            pyro.deterministic(f"state{step}", state)
            state += a
        return state

    e = explain(with_mean(mean), {"a": 2.0}, target="y")
    assert e.estimator == "batched sampling"
    assert_values(e, 8)


@pytest.mark.parametrize("payoff", ["interventional", "observational", "marginal"])
def test_an_observed_root_feature_is_drawn_afresh_when_absent(payoff):
    model = poutine.condition(with_mean(lambda a: a), {"a": tensor(3.0)})
    assert_values(explain(model, {"a": 2.0}, target="y", payoff=payoff), 2)


def test_so_is_one_whose_data_imply_its_plate():
    def model():
        pyro.sample("y", N(pyro.sample("a", N(0.0, 1.0), obs=torch.ones(3)).sum(), 1.0))

    assert_values(explain(model, {"a": 2.0}, target="y"), 6)


def test_an_observed_delta_is_evidence():
    def model():
        a, b = (pyro.sample(name, N(0.0, 1.0)) for name in "ab")
        pyro.sample("seen", dist.Delta(b[None]).to_event(1), obs=tensor([1.0]))
        pyro.sample("y", N(a * b, 1.0))

    with pytest.raises(ValueError, match="conditions on 'seen'"):
        explain(model, {"a": 2.0}, target="y")


class SetAfterwards(poutine.messenger.Messenger):
    """Intervenes as ChiRho does."""

    def _pyro_post_sample(self, msg):
        if msg["name"] == "a":
            msg["value"] = tensor(5.0)


def sometimes_held():
    is_held = pyro.sample("held", dist.Bernoulli(0.02))
    with poutine.do(data={"a": tensor(5.0)} if is_held else {}):
        with_mean(lambda a: a)()


PLAIN = with_mean(lambda a: a)


@pytest.mark.parametrize(
    "model",
    [
        SetAfterwards()(PLAIN),
        poutine.replay(PLAIN, poutine.trace(PLAIN).get_trace()),
        sometimes_held,
    ],
)
def test_a_feature_that_the_model_overrules_is_refused(model):
    with pytest.raises(ValueError, match=r"own poutine\.do to the (feature|target)"):
        explain(model, {"a": 2.0}, target="y")


def test_such_a_handler_stands_on_a_hidden_site():
    model = SetAfterwards()(with_mean(lambda a: a * pyro.sample("b", N(0.0, 1.0))))
    assert_values(explain(model, {"b": 2.0}, target="y"), 10)


def sloped(slope, site):
    return lambda: site(N(slope * pyro.sample("a", N(0.0, 1.0)), 1.0))


def scaled(d):
    with poutine.scale(scale=0.5):
        pyro.sample("b", d)


def masked_by_handler(d):
    with poutine.mask(mask=False):
        pyro.sample("b", d)


@pytest.mark.parametrize(
    ("site", "weights"),
    [
        (lambda d: pyro.sample("b", d.mask(False)), [0, 0, 0]),
        (masked_by_handler, [0, 0, 0]),
        (lambda d: pyro.sample("b", d.mask(d.loc >= 0)), [1, 1, 0]),
        (scaled, [0.5, 0.5, 0.5]),
    ],
)
def test_masks_and_scales_count_in_a_programs_evidence(site, weights):
    data = pd.DataFrame({"a": [1.0, 2.0, -1.0], "b": [1.0, 2.5, 3.0]})
    slopes = [1.0, 0.1]
    found = posterior(data, [sloped(slope, site) for slope in slopes]).log_evidence
    each = [stats.norm.logpdf(data.b, slope * data.a) @ weights for slope in slopes]
    np.testing.assert_allclose(found, stats.norm.logpdf(data.a).sum() + np.array(each))


def test_a_partly_masked_feature_informs_by_its_other_elements():
    def model():
        z = pyro.sample("z", N(0.0, 1.0))
        pyro.sample("x", N(z, 1.0).expand([2]).mask(tensor([True, False])).to_event(1))
        pyro.sample("y", N(z, 1.0))

    assert_values(explain(model, {"x": [2.0, 9.0]}, target="y", payoff="observational"), 1)


def test_a_masked_prior_is_refused_where_it_must_be_inferred():
    def model():
        z = pyro.sample("z", N(0.0, 1.0).mask(False))
        pyro.sample("x", N(z, 1.0))
        pyro.sample("y", N(z, 1.0))

    with pytest.raises(ValueError, match="density of 'z' is masked"):
        explain(model, {"x": 2.0}, target="y", payoff="observational")


def measured(site):
    def model():
        z = pyro.sample("z", N(0.0, 1.0))
        site(z)
        pyro.sample("y", N(z, 1.0))

    return model


@pytest.mark.parametrize("payoff", ["interventional", "observational"])
def test_evidence_that_is_masked_out_informs_nothing(payoff):
    model = measured(lambda z: pyro.sample("seen", N(z, 1.0).mask(False), obs=tensor(3.0)))
    assert_values(explain(model, {"z": 2.0}, target="y", payoff=payoff), 2)


def test_a_reparameterised_feature_is_conditioned_on_by_its_own_density():
    model = measured(lambda z: pyro.sample("x", N(z, 1.0)))
    model = poutine.reparam(model, {"x": LocScaleReparam(0.0)})
    assert_values(explain(model, {"x": 2.0}, target="y", payoff="observational"), 1)


def test_a_scaled_count_has_probabilities_and_no_jacobian():
    def model():
        big = pyro.sample("big", dist.Bernoulli(0.5))
        transform = dist.transforms.AffineTransform(0.0, 0.1 + 0.1 * big)
        pyro.sample("x", dist.TransformedDistribution(dist.Poisson(3.0), transform))
        pyro.sample("y", N(big, 1.0))

    small, large = stats.poisson.pmf([6, 3], 3)
    e = explain(model, {"x": [0.6, 0.3]}, target="y", payoff="observational", tolerance=0.03)
    assert_values(e, [[large / (small + large) - 0.5], [-0.5]])


@pytest.mark.parametrize("classes", [2, 3])
def test_a_mixture_of_categoricals_is_explained_by_its_classes(classes):
    table = torch.eye(classes).double()[:2] * 0.4 + 0.6 / classes

    def model():
        share = pyro.sample("share", dist.Uniform(0.0, 1.0))
        choice = dist.Categorical(torch.stack([1 - share, share]))
        pyro.sample("y", dist.MixtureSameFamily(choice, dist.Categorical(table)))

    assert_values(
        explain(model, {"share": 1.0}, target="y"), [0.2] if classes == 2 else [-0.2, 0.2, 0]
    )


LIMIT, EDGES = tensor(0.1), tensor([0.1, 0.7])
ABOVE = {
    "at least": (lambda a: 1.0 * (a >= LIMIT), 1),
    "more than": (lambda a: 1.0 * (a > LIMIT), 0),
    "difference": (lambda a: 1.0 * (a - LIMIT >= 0), 1),
    "bins": (lambda a: torch.bucketize(a, EDGES, right=True).clamp(max=1) * 1.0, 1),
    "size": (lambda a: 1.0 * ((-a).abs() >= LIMIT), 1),
    "opposite": (lambda a: 1.0 * (-a <= -LIMIT), 1),
    "NumPy": (lambda a: 1.0 * (a >= np.float32(0.1)), 1),
    "literal": (lambda a: 1.0 * (a > 0.1), 0),
    "branch": (lambda a: 1.0 if a >= LIMIT else 0.0, 1),
    "slow branch": (lambda a: 1.0 if (a >= LIMIT).tolist() else 0.0, 1),
}


@pytest.mark.parametrize("row", [0.1, np.float32(0.1), LIMIT.item()])
@pytest.mark.parametrize("name", ABOVE)
def test_a_row_on_a_cut_off_takes_the_branch_that_it_takes_in_float32(name, row):
    step, taken = ABOVE[name]
    assert step(tensor(0.1)) == taken
    e = explain(with_mean(step), {"a": row}, target="y", tolerance=0.1)
    assert e.full_values == taken


def test_so_it_does_when_the_cut_off_is_a_posterior_draw():
    def model():
        limit = pyro.sample("limit", N(0.0, 1.0))
        pyro.sample("y", N(1.0 * (pyro.sample("a", N(0.0, 1.0)) >= limit), 1.0))

    e = explain(model, {"a": 0.1}, target="y", posterior_samples={"limit": LIMIT.expand(3)})
    assert e.full_values == 1


def test_a_row_that_meets_its_cut_off_in_both_precisions_is_refused():
    with pytest.raises(ValueError, match="both in float32 and in float64"):
        explain(with_mean(lambda a: 1.0 * (a >= LIMIT) + (a > 0.1)), {"a": 0.1}, target="y")


def test_a_factor_is_refused_where_programs_are_weighed():
    def model():
        pyro.factor("doubt", tensor(-5.0))
        pyro.sample("a", N(0.0, 1.0))

    with pytest.raises(ValueError, match="unnormalised"):
        posterior(pd.DataFrame({"a": [0.0, 1.0, 2.0]}), [model])


def test_a_predictor_still_gets_that_row_bit_for_bit():
    e = explain(with_mean(ABOVE["at least"][0]), {"a": 0.1}, target=lambda x: x.a)
    assert e.full_values == 0.1


def test_a_row_near_a_cut_off_that_float32_holds_exactly_keeps_its_side():
    limit = tensor(1.7e9)
    assert (
        explain(with_mean(lambda a: 1.0 * (a > limit)), {"a": 1.7e9 + 1}, target="y").full_values
        == 1
    )


@pytest.mark.parametrize("slow", [False, True])
@pytest.mark.parametrize(
    ("levels", "row"),
    [
        (tensor([1e6 + 0.25, 1e6 + 0.5]), 1e6 + 0.5),
        (tensor([1e6 + 0.1, 1e6 + 0.3]), 1e6 + 0.3),
        (tensor([1e9 + 1 / 3, 1e9 + 2 / 3], dtype=torch.float64), 1e9 + 2 / 3),
        (0.1 * tensor([2.0, 3.0], dtype=torch.float64), 0.3),
        (tensor([0.2, 0.3]), 0.3),
    ],
)
def test_levels_are_told_apart_however_close_and_matched_however_rounded(levels, row, slow):
    chances = tensor([0.3, 0.7])

    def model():
        i = pyro.sample("i", dist.Categorical(chances))
        pyro.deterministic("x", levels[i])
        pyro.sample("y", N(1.0 * i, 1.0))

    e = explain(
        unbatchable(model) if slow else model, {"x": row}, target="y", payoff="observational"
    )
    assert_values(e, 0.3, truth_stderr=1e-7)
