"""Programs as users write them. Each either batches or falls back, and is right either way."""

import math
import random
from functools import partial

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.contrib.autoname import scope
from pyro.infer.reparam import LocScaleReparam
from pyro.nn import PyroModule, PyroParam, PyroSample
from scipy.optimize import brentq
from torch import tensor

from ppshap import SlowModelWarning, explain
from reference.definitions import do_shapley, shapley
from tests.assertions import assert_values, assert_within_error

ROW = {"a": 1.5, "b": -0.5}


def pair(mechanism):
    """Return the model a -> b, with y a function of both."""

    def model():
        a = pyro.sample("a", dist.Normal(0.0, 1.0))
        b = pyro.sample("b", dist.Normal(0.5 * a, 1.0))
        pyro.sample("y", dist.Normal(mechanism(a, b), 0.1))

    return model


def by_quadrature(function):
    """Return the values of `pair`, for a smooth NumPy twin of its mechanism."""
    z, w = np.polynomial.hermite_e.hermegauss(60)

    def worth(s):
        a = np.full((60, 1), ROW["a"]) if "a" in s else z[:, None]
        b = np.full((1, 60), ROW["b"]) if "b" in s else 0.5 * a + z
        return w @ np.broadcast_to(function(a, b), (60, 60)) @ w / w.sum() ** 2

    return shapley(worth, list(ROW))


def add_in_place(a, b):
    a += b
    a *= b
    return a


def fill_buffer(a, b):
    buffer = torch.zeros(3)
    first = buffer[0]  # a view that must see the later writes
    buffer[0] = a
    buffer[1:] = b
    buffer[0] += b
    buffer[2:].mul_(0)
    return first * buffer[1:].sum()


def assign_by_mask(a, b):
    terms = torch.stack([a, b, torch.tensor(-1e9)])
    terms[terms < -1e8] = 0
    return terms.sum() * b


def time_loop(a, b):
    total = torch.zeros(())
    for _ in range(200):
        total = total + (a + b) * b / 200
    return total


LAYER = torch.nn.Linear(2, 1, bias=False)  # float32, as networks are
torch.nn.init.ones_(LAYER.weight)
FLOAT32_ONES = torch.ones(2, 2)

# Each is (a + b) * b.
BATCHED = {
    "sum": lambda a, b: torch.stack([a, b]).sum() * b,
    "index": lambda a, b: (a + b) * torch.stack([a, b])[1],
    "computed index": lambda a, b: (a + b) * torch.stack([b, b])[(a > 0).long()],
    "unpack": lambda a, b: math.prod(torch.stack([a + b, b])),
    "any": lambda a, b: (a + b) * b * (torch.stack([a, -a]) >= 0).any(),
    "max": lambda a, b: (torch.max(a, b) + torch.stack([a, b]).min(0).values) * b,
    "matmul": lambda a, b: (FLOAT32_ONES @ torch.stack([a, b]))[0] * b,
    "broadcast": lambda a, b: ((a + b) * torch.ones(32, 5)).mean() * b,
    "like": lambda a, b: (a * torch.ones_like(b) + b.clone().float()) * b,
    "NumPy index": lambda a, b: torch.stack([a, b, b])[np.array([0, 2])].sum() * b,
    "network": lambda a, b: LAYER(torch.stack([a, b]))[0] * b,
    "in place": add_in_place,
    "mask": assign_by_mask,
    "buffer": fill_buffer,
    "time loop": time_loop,
}


@pytest.mark.parametrize("name", BATCHED)
def test_ordinary_torch_code_is_batched(name):
    e = explain(pair(BATCHED[name]), ROW, target="y")
    assert e.estimator == "batched sampling"
    assert_values(e, by_quadrature(lambda a, b: (a + b) * b))


class Weather:
    generator = np.random.default_rng(0)

    def __init__(self):
        self.streams = {"storms": self.generator}

    def shock(self):
        return 4.0 * (self.streams["storms"].random() < 0.002) - 0.008


WEATHER = Weather()


# Each is a + b on average. The text is from the line to change.
LOOPED = {
    "np.add": lambda a, b: torch.as_tensor(np.add(a.numpy(), b.numpy())),
    "tolist": lambda a, b: sum(torch.stack([a, b]).tolist()),
    "brentq": lambda a, b: brentq(lambda x: x - float(a + b), -99, 99),
    "> -99]": lambda a, b: a + b * len(a[a > -99]),
    "torch.randn": lambda a, b: a + b + torch.randn(()),
    "np.random": lambda a, b: a + b + np.random.normal(),
    "random.gauss": lambda a, b: a + b + random.gauss(0, 1),
    'self.streams["storms"].random': lambda a, b: a + b + WEATHER.shock(),
}


@pytest.mark.parametrize("line", LOOPED)
def test_other_code_runs_one_draw_at_a_time_with_one_message_that_names_the_line(line):
    with pytest.warns(SlowModelWarning) as caught:
        e = explain(pair(LOOPED[line]), ROW, target="y", tolerance=0.05)
    assert len(caught) == 1
    assert f"{__file__}, line" in str(caught[0].message) and line in str(caught[0].message)
    assert_values(e, by_quadrature(lambda a, b: a + b))


def test_a_computation_that_the_recorder_cannot_see_is_caught_by_its_kernels():
    def unseen(a, b):
        with torch._C.DisableTorchFunction():
            return a + b

    with pytest.warns(SlowModelWarning, match="return a \\+ b.*out of the recorder's sight"):
        e = explain(pair(unseen), ROW, target="y", tolerance=0.05)
    assert_values(e, by_quadrature(lambda a, b: a + b))


def test_an_edge_on_a_rarely_taken_branch_is_not_missed():
    def model():
        a = pyro.sample("a", dist.Normal(0.0, 1.0))
        rare = pyro.sample("rare", dist.Bernoulli(0.05))
        pyro.sample("y", dist.Normal(20 * a if rare.numpy() else 0.0, 1.0))

    with pytest.warns(SlowModelWarning):
        e = explain(model, {"a": 2.0}, target="y", tolerance=0.05)
    assert_values(e, 2.0)
    assert np.isnan(e.ancestor_probability).all()


def test_leaving_torch_after_the_target_costs_nothing():
    def model():
        pair(lambda a, b: a + b)()
        return pyro.sample("later", dist.Normal(0.0, 1.0)).item()

    e = explain(model, ROW | {"later": 1.0}, target="y")
    assert_values(e, [*by_quadrature(lambda a, b: a + b), 0])


@pytest.mark.parametrize("size", [1, 3, 5, 32])
def test_plates_and_vector_sites_whatever_their_size(size):
    def model():
        level = pyro.sample("level", dist.Normal(0.0, 1.0))
        with pyro.plate("plots", size):
            plots = pyro.sample("plot", dist.Normal(level, 1.0))
        pyro.sample("y", dist.Normal(plots.sum(), 1.0))

    expected = [[size, 2 * size]]  # v is 2 * size with level alone, and 3 * size with plot
    assert_values(explain(model, {"level": 2.0, "plot": 3.0}, target="y"), expected)
    vector = np.full(size, 3.0)
    assert_values(explain(model, {"level": 2.0, "plot": vector}, target="y"), expected)
    e = explain(model, {"level": 2.0, "plot": np.stack([vector, vector])}, target="y")
    assert e.values.shape == (2, 2)
    assert_values(e, expected)


def test_a_vector_target_adds_an_axis():
    def model():
        a = pyro.sample("a", dist.Normal(0.0, 1.0))
        pyro.sample("y", dist.MultivariateNormal(a * tensor([1.0, -2.0]), torch.eye(2)))

    e = explain(model, {"a": [1.0, 2.0, 3.0]}, target="y")
    assert e.output_names == [0, 1] and e.base_values.shape == (3, 2)
    assert_values(e, np.array([1, 2, 3])[:, None, None] * np.array([1, -2]))


@pytest.mark.parametrize("classes", [2, 3])
def test_classes_are_explained_by_their_probabilities(classes):
    table = torch.eye(classes).double()[:2] * 0.4 + 0.6 / classes

    def model():
        kind = pyro.sample("kind", dist.Categorical(tensor([0.75, 0.25])))
        pyro.sample("y", dist.Categorical(table[kind]))

    e = explain(model, {"kind": 1}, target="y")
    assert_values(e, [0.3] if classes == 2 else [-0.3, 0.3, 0], truth_stderr=1e-8)
    assert e.values.shape == ((1, 1) if classes == 2 else (1, 1, 3))


def test_the_target_may_have_descendants():
    e = explain(pair(lambda a, b: a + b), {"a": 2.0, "y": 9.0}, target="b")
    assert_values(e, [1, 0])
    assert e.values[0, 1] == 0 and e.ancestor_probability.tolist() == [1, 0]


def test_a_deterministic_site_can_be_held():
    def model():
        a = pyro.sample("a", dist.Normal(0.0, 1.0))
        square = pyro.deterministic("square", a**2)
        pyro.sample("y", dist.Normal(square + a, 0.1))

    row = {"a": 2.0, "square": 0.5}
    assert_values(explain(model, row, target="y"), *do_shapley(model, row, "y"))


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_a_deterministic_feature_whose_result_is_dropped_is_refused(order):
    def model():
        square = pyro.sample("a", dist.Normal(0.0, 1.0)) ** 2
        record = partial(pyro.deterministic, "square", square)
        for statement in [record, partial(pyro.sample, "y", dist.Normal(square, 0.1))][order]:
            statement()

    with pytest.raises(ValueError, match="Use the returned value"):
        explain(model, {"square": 3.0}, target="y")


def test_handlers_inside_the_model_act_once():
    plain = pair(lambda a, b: (a + b) * b)
    truth = by_quadrature(lambda a, b: (a + b) * b)
    scoped = explain(scope(plain, prefix="m"), {f"m/{k}": v for k, v in ROW.items()}, target="m/y")
    assert_values(scoped, truth)
    decentred = poutine.reparam(plain, {"b": LocScaleReparam(0.0)})
    assert_values(explain(decentred, ROW, target="y"), truth)

    scales = set()

    def scaled():
        with poutine.trace() as tracer, poutine.scale(scale=3.0):
            plain()
        scales.add(tracer.trace.nodes["b"]["scale"])

    assert_values(explain(scaled, ROW, target="y"), truth)
    assert scales == {3.0}


def test_the_models_own_do_stands_unless_it_is_on_a_feature():
    model = poutine.do(pair(lambda a, b: a * b), data={"a": tensor(2.0)})
    assert_values(explain(model, {"b": 3.0}, target="y"), 2 * (3 - 1))
    with pytest.raises(ValueError, match=r"own poutine\.do to the feature 'a'"):
        explain(model, ROW, target="y")


def test_trained_parameters_are_used_and_never_cached():
    def model():
        a = pyro.sample("a", dist.Normal(0.0, 1.0))
        pyro.sample("y", dist.Normal(pyro.param("slope", torch.randn(())) * a, 1.0))

    with pyro.get_param_store().scope():
        for slope in (5.0, -2.0):
            pyro.get_param_store()["slope"] = tensor(slope)
            assert_values(explain(model, {"a": 1.0}, target="y"), slope)
        with pytest.raises(ValueError, match="feature 'slope' is not a pyro"):
            explain(model, {"slope": 1.0}, target="y")


def test_a_pyro_module():
    class Growth(PyroModule):
        def __init__(self):
            super().__init__()
            self.rate = PyroParam(tensor(2.0), constraint=dist.constraints.positive)
            self.gain = PyroSample(dist.Normal(3.0, 1.0))

        def forward(self):
            a = pyro.sample("a", dist.Normal(0.0, 1.0))
            pyro.sample("y", dist.Normal(self.rate * self.gain * a, 1.0))

    assert_values(explain(Growth(), {"a": 1.0}, target="y"), 6.0)


def test_writing_to_a_held_value_leaves_the_callers_rows_alone():
    rows = {"a": tensor([1.5], dtype=torch.float64), "b": np.array([-0.5])}
    with pytest.warns(SlowModelWarning):
        e = explain(pair(lambda a, b: float(a.add_(b).numpy())), rows, target="y", tolerance=0.05)
    assert rows["a"] == 1.5 and rows["b"] == -0.5
    assert_values(e, by_quadrature(lambda a, b: a + b))


def test_a_held_value_arrives_bit_for_bit():
    def model():
        pyro.deterministic("y", pyro.sample("a", dist.Normal(tensor(0.0), 1.0)))

    assert explain(model, {"a": 0.1}, target="y").full_values[0] == 0.1


def test_a_name_sampled_twice_is_refused():
    def model():
        for _ in range(2):
            a = pyro.sample("a", dist.Normal(0.0, 1.0))
        pyro.sample("y", dist.Normal(a, 1.0))

    with pytest.raises(ValueError, match="samples 'a' twice"):
        explain(model, {"a": 1.0}, target="y")


@pytest.mark.filterwarnings("ignore::ppshap.SlowModelWarning")
@pytest.mark.parametrize("chance", [0.02, 0.98])
def test_a_feature_that_some_runs_lack_is_refused(chance):
    def model():
        there = pyro.sample("there", dist.Bernoulli(chance))
        b = pyro.sample("b", dist.Normal(0.0, 1.0)) if there else 0.0
        pyro.sample("y", dist.Normal(b, 1.0))

    with pytest.raises(ValueError, match=r"feature 'b'.*(every run|every branch)"):
        explain(model, {"b": 1.0}, target="y")


@pytest.mark.parametrize("family", [partial(dist.Normal, 0.0), dist.Bernoulli, dist.Poisson])
def test_an_intervention_that_breaks_a_distribution_names_the_site_and_row(family):
    def model():
        low = pyro.sample("low", dist.Uniform(0.0, 0.5))
        high = pyro.sample("high", dist.Normal(low + 0.3, 0.01))
        pyro.deterministic("y", pyro.sample("width", family(high - low)))

    with pytest.raises(ValueError, match=r"'width' gets a parameter.*row 1\b"):
        explain(model, {"high": [0.9, 0.499, 0.8]}, target="y")


def test_an_undefined_payoff_names_the_row():
    def model():
        pyro.deterministic("y", (pyro.sample("a", dist.Normal(9.0, 1.0))).log())

    with pytest.raises(ValueError, match=r"'y'.*NaN.*row 2\b"):
        explain(model, {"a": [1.0, 2.0, -1.0, 3.0]}, target="y")


def test_a_stochastic_time_loop():
    def model():
        rate = pyro.sample("rate", dist.Uniform(0.0, 0.2))
        size = pyro.sample("start", dist.Poisson(20.0))
        for step in range(8):
            size = size + pyro.sample(f"births_{step}", dist.Poisson(rate * size))
        pyro.deterministic("y", size)

    def worth(s):
        growth = 1.15**8 if "rate" in s else (1.2**9 - 1) / (9 * 0.2)
        return growth * (30 if "start" in s else 20)

    e = explain(model, {"rate": 0.15, "start": 30}, target="y")
    assert_values(e, shapley(worth, ["rate", "start"]))
    assert_within_error(e.full_values, worth({"rate", "start"}), e.full_stderr)


@pytest.mark.filterwarnings("ignore::ppshap.SlowModelWarning")
def test_a_layer_that_insists_on_float32():
    layer = torch.nn.GRU(1, 1)

    def model():
        a = pyro.sample("a", dist.Bernoulli(0.25))
        pyro.deterministic("y", layer(a.reshape(1, 1))[0].sum())

    low, high = (layer(tensor([[a]]))[0].item() for a in (0.0, 1.0))
    assert_values(explain(model, {"a": 1}, target="y", tolerance=0.1), 0.75 * (high - low), 1e-7)


def test_a_family_with_no_quantile_function():
    def model():
        a = pyro.sample("a", dist.Normal(0.0, 1.0))
        pyro.deterministic("y", pyro.sample("b", dist.RelaxedBernoulli(tensor(0.5), logits=a)))

    with pytest.warns(SlowModelWarning):
        e = explain(model, {"a": 1.0}, target="y", tolerance=0.1)
    assert_values(e, *do_shapley(model, {"a": 1.0}, "y"))
