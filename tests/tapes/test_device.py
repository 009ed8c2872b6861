"""A GPU against the CPU. All but the refusals are skipped where there is none."""

import networkx as nx
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch

from models import confounded, epidemic, paper
from models.generate import dag, natural_row, random_program, random_question
from models.workloads import Simulator
from ppshap import Background, Candidates, explain, fit, posterior, sensitivity
from tests.assertions import assert_within_error

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize(
    ("device", "message"), [("cuda:99", r"torch sees \w+ GPU"), ("gpu", "device must be")]
)
def test_a_device_that_is_not_there_is_refused(device, message):
    with pytest.raises(ValueError, match=message):
        explain(paper.CHAIN, paper.CHAIN_ROW, target="X3", device=device)


def assert_agree(model, rows, **options):
    cpu, gpu = (explain(model, rows, device=d, tolerance=0.03, **options) for d in ("cpu", "cuda"))
    assert_within_error(gpu.values, cpu.values, gpu.stderr, cpu.stderr, 1e-5)
    assert gpu.estimator == cpu.estimator


@needs_gpu
@pytest.mark.parametrize(
    "options", [{}, {"payoff": "marginal"}, {"orderings": "distal"}, {"n_jobs": 2}]
)
def test_a_simulator(options):
    simulator = Simulator(12, 0)
    assert_agree(
        simulator.model,
        simulator.table(2000 if "n_jobs" in options else 40, 0),
        target="y",
        **options,
    )


@needs_gpu
@pytest.mark.parametrize("seed", range(6))
def test_discrete_and_bounded_sites(seed):
    rng, graph, target, features = random_question(seed, 7)
    program = random_program(rng, graph)
    assert_agree(program, natural_row(program, features, seed), target=target)


@needs_gpu
def test_a_time_loop():
    assert_agree(epidemic.epidemic, {"masked": 0.4, "imported": 12}, target="total_cases")


@needs_gpu
@pytest.mark.parametrize("home", ["cpu", "cuda"])
def test_a_model_and_a_predictor_with_tensors_of_their_own(home):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1)).to(
        home
    )
    chances, floor = (
        torch.tensor([[0.2, 0.8], [0.6, 0.4]], device=home),
        torch.tensor(-0.3, device=home),
    )

    def model():
        k = pyro.sample("k", dist.Categorical(chances[0]))
        with pyro.plate("plots", 2):
            v = pyro.sample(
                "v", dist.Normal(torch.zeros(2, device=home) + chances[k[None]][0], 1.0)
            )
        v[0] = v[0].clamp(min=floor)
        a = pyro.sample("a", dist.Normal(network(v.to(home))[0], 0.3))
        b = pyro.sample("b", dist.Normal(v.sum() * a, 1.0))
        pyro.sample("y", dist.Categorical(logits=torch.stack([a, b, a * b])))

    assert_agree(model, {"k": 1, "a": 0.5, "b": -1.0}, target="y")
    assert_agree(model, {"a": 0.5, "b": -1.0}, target=network, features=["a", "b"])
    assert_agree(model, {"a": 0.5, "b": -1.0}, target=lambda t: t.a * t.b)
    background = Background({"a": [0.0, 1.0], "b": [2.0, 1.0]})
    assert_agree(
        background, {"a": 0.5, "b": -1.0}, target=network, features=["a", "b"], payoff="marginal"
    )
    assert next(network.parameters()).device.type == home


@needs_gpu
def test_fitted_mechanisms():
    table = confounded.measure(confounded.front_door, 3000, 0)
    graph = nx.DiGraph(confounded.GRAPHS[confounded.front_door])
    assert_agree(fit(graph, table, hidden=["u"]), table[:5], target="y")
    mixed = table.assign(x=np.where(table.x > 0, "high", "low"), m=np.exp(table.m).round())
    assert_agree(fit(dag("x>m m>y x>y"), mixed), mixed[:5], target="y")
    assert_agree(Candidates(posterior(table > 0).models[:3]), (table > 0)[:5], target="y")
    sweep = sensitivity(
        dag("x>m m>y"),
        table,
        table[:2],
        target="y",
        between=("m", "y"),
        device="cuda",
        correlations=[0.5],
        tolerance=0.05,
    )
    assert_agree(sweep.models[0], table[:2], target="y")


@needs_gpu
def test_posterior_draws_and_errors():
    def model():
        slope, x = (pyro.sample(name, dist.Normal(0.0, 1.0)) for name in ("slope", "x"))
        pyro.sample("y", dist.Normal(slope * (x + 9).log(), 1.0))

    assert_agree(model, {"x": 2.0}, target="y", posterior_samples={"slope": torch.arange(5.0)})
    with pytest.raises(ValueError, match="row 7"):
        explain(model, {"x": [0.0] * 7 + [-10.0] + [0.0] * 50}, target="y", device="cuda")
