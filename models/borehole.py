"""The borehole function, a standard test problem in uncertainty quantification."""

import math

import pyro
import pyro.distributions as dist
import torch


def borehole():
    """Water flow in m^3 per year through a borehole that joins two aquifers.

    The inputs are independent, with their customary distributions. Radii, heads and the length
    are in m, transmissivities in m^2 per year and the conductivity in m per year.
    """
    radius = pyro.sample("radius", dist.Normal(0.10, 0.0161812))
    influence = pyro.sample("radius_of_influence", dist.LogNormal(7.71, 1.0056))
    upper = pyro.sample("upper_transmissivity", dist.Uniform(63_070.0, 115_600.0))
    upper_head = pyro.sample("upper_head", dist.Uniform(990.0, 1110.0))
    lower = pyro.sample("lower_transmissivity", dist.Uniform(63.1, 116.0))
    lower_head = pyro.sample("lower_head", dist.Uniform(700.0, 820.0))
    length = pyro.sample("length", dist.Uniform(1120.0, 1680.0))
    conductivity = pyro.sample("conductivity", dist.Uniform(9855.0, 12_045.0))

    log_ratio = torch.log(influence / radius)
    resistance = log_ratio * (1 + upper / lower) + 2 * length * upper / (radius**2 * conductivity)
    pyro.deterministic("flow", 2 * math.pi * upper * (upper_head - lower_head) / resistance)
