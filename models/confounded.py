"""Nonlinear systems in which ``u`` is not measured. The features come before the outcome ``y``."""

import pandas as pd
import pyro
import pyro.distributions as dist
import torch


def front_door(grip=1.0):
    """The tighter the ``grip`` of x on m, the less the data show of m apart from x."""
    u = pyro.sample("u", dist.Normal(0.0, 1.0))
    x = pyro.sample("x", dist.Normal(u + 0.3 * torch.sin(2 * u), 0.7))
    m = pyro.sample("m", dist.Normal(grip * torch.tanh(x), 0.7))
    y = pyro.sample("y", dist.Normal(m + 0.3 * m**2 + 1.5 * u + 0.4 * torch.tanh(u) * m, 0.5))
    return {"x": x, "m": m, "y": y}


def mediated():
    x = pyro.sample("x", dist.Normal(0.0, 1.0))
    u = pyro.sample("u", dist.Normal(2 * torch.tanh(x), 0.6))
    m = pyro.sample("m", dist.Normal(x + 0.5 * torch.sin(2 * x), 0.7))
    y = pyro.sample("y", dist.Normal(u + 0.2 * u**2 + torch.tanh(m), 0.5))
    return {"x": x, "m": m, "y": y}


def shared_cause():
    u = pyro.sample("u", dist.Normal(0.0, 1.0))
    x = pyro.sample("x", dist.Normal(u, 0.6))
    m = pyro.sample("m", dist.Normal(u + 0.3 * u**2, 0.6))
    y = pyro.sample("y", dist.Normal(torch.tanh(x) + m + 0.4 * x * m, 0.5))
    return {"x": x, "m": m, "y": y}


GRAPHS = {
    front_door: [("u", "x"), ("u", "y"), ("x", "m"), ("m", "y")],
    mediated: [("x", "u"), ("u", "y"), ("x", "m"), ("m", "y")],
    shared_cause: [("u", "x"), ("u", "m"), ("x", "y"), ("m", "y")],
}


def measure(system, rows, seed):
    """Return a table of what ``system`` returns."""
    pyro.set_rng_seed(seed)
    with pyro.plate("rows", rows):
        return pd.DataFrame({name: value.double().numpy() for name, value in system().items()})
