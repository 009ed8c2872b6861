"""A stochastic SIR epidemic in one town, with a behavioural confounder."""

import pyro
import pyro.distributions as dist
import torch

POPULATION = 5000
WEEKS = 12


def epidemic():
    """A chain-binomial SIR model, in weekly steps.

    Nobody measures ``caution``. It raises vaccination and masking and also cuts contacts, so in
    data both measures look more protective than they are.
    """
    caution = pyro.sample("caution", dist.Normal(0.0, 1.0))
    density = pyro.sample("density", dist.LogNormal(0.0, 0.25))
    vaccinated = pyro.sample("vaccinated", _share(torch.sigmoid(0.6 * caution - 0.8)))
    masked = pyro.sample("masked", _share(torch.sigmoid(0.8 * caution + density - 1.5)))
    contacts = pyro.sample("contacts", dist.Gamma(25.0, 2.5 * torch.exp(0.15 * caution) / density))
    imported = pyro.sample("imported", dist.Poisson(8 * density))

    transmission = 0.25 * contacts * (1 - 0.5 * masked)
    susceptible = at_risk = torch.round(POPULATION * (1 - 0.9 * vaccinated))
    infectious = imported
    for week in range(WEEKS):
        risk = -torch.expm1(-transmission * infectious / POPULATION)
        # An infection lasts one step, as in Reed and Frost's model.
        infectious = pyro.sample(f"cases_{week}", dist.Binomial(susceptible, risk))
        susceptible = susceptible - infectious
    pyro.deterministic("total_cases", at_risk - susceptible)


def _share(mean):
    return dist.Beta(30 * mean, 30 * (1 - mean))
