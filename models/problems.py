"""Random problems that are hard on error bars, and whose values have closed forms."""

import math
from itertools import product

import networkx as nx
import numpy as np
import pyro
import pyro.distributions as dist
import torch
from scipy import special

from models.generate import random_dag

KINDS = ("steps", "heavy", "rare")


class Thresholds:
    """Each x is Gaussian around what its parents' states give. Its own is whether it passes a cut.

    The target is a table of the states, times ``1 + h``. With "heavy", h has a tail index from 0.2
    to 0.4; with "rare", one state has probability 1e-3 and a great effect.
    """

    def __init__(self, kind, seed):
        rng = self.rng = np.random.default_rng([seed, KINDS.index(kind)])
        self.graph = random_dag(rng, 4)
        self.order = list(nx.topological_sort(self.graph))
        self.features = [*self.order, "h"]
        self.shifts = {edge: float(rng.normal()) for edge in self.graph.edges}
        self.cuts = {node: float(rng.normal(0, 0.7)) for node in self.order}
        self.table, alpha = rng.normal(size=[2] * 4), float(rng.uniform(2.5, 5))
        self.h = dist.Uniform(0.0, 1.0)
        if kind == "heavy":
            tails = dist.Pareto(1.0, alpha), dist.StudentT(alpha, 1.0), dist.LogNormal(0.0, 1.2)
            self.h = tails[seed % 3]
        if kind == "rare":
            self.cuts[self.order[0]] = float(special.ndtri(0.999))
            self.table[1] += rng.choice([10, 100, 1000]) * rng.normal(size=[2] * 3)
        self.row = {node: float(rng.normal(0, 1.2)) for node in self.order} | {
            "h": 1.5 - 0.7 * (kind != "heavy")
        }

    def _mean(self, node, states):
        return sum(self.shifts[parent, node] * states[parent] for parent in self.graph.pred[node])

    def function(self, values):
        states = [1 * (values[node] > self.cuts[node]) for node in self.order]
        table = torch.tensor(self.table) if torch.is_tensor(values["h"]) else self.table
        return table.flatten()[sum(s * 2**k for k, s in enumerate(states[::-1]))[None]][0] * (
            1 + values["h"]
        )

    def predictor(self, table):
        return self.function({name: table[name].to_numpy() for name in table})

    def model(self):
        values, states = {"h": pyro.sample("h", self.h)}, {}
        for node in self.order:
            values[node] = pyro.sample(node, dist.Normal(self._mean(node, states), 1.0))
            states[node] = (values[node] > self.cuts[node]).double()
        pyro.deterministic("y", self.function(values))

    def worth(self, payoff, coalition):
        own = {node: int(self.row[node] > self.cuts[node]) for node in self.order}
        total = mass = 0.0
        for states in (dict(zip(self.order, s, strict=True)) for s in product((0, 1), repeat=4)):
            chance = 1.0
            for node, state in states.items():
                mean = self._mean(node, states)
                if node not in coalition or payoff == "marginal":
                    chance *= special.ndtr((2 * state - 1) * (mean - self.cuts[node]))
                else:
                    density = math.exp(-((self.row[node] - mean) ** 2) / 2)
                    chance *= (state == own[node]) * (density if payoff == "observational" else 1)
            cell = tuple(own[node] if node in coalition else states[node] for node in self.order)
            total, mass = total + chance * self.table[cell], mass + chance
        return total / mass * (1 + (self.row["h"] if "h" in coalition else float(self.h.mean)))


class Ridge:
    """A function of one direction, whose mean under any Gaussian is known."""

    def __init__(self, kind, means, covariance, rng):
        self.kind, self.means, self.covariance = kind, means, covariance
        weights = rng.normal(size=len(means))
        self.weights = weights / (weights @ covariance @ weights) ** 0.5
        self.cut = special.ndtri(0.999) if kind == "rare" else rng.normal(0, 0.7)

    def __call__(self, table):
        s = (table[self.means.index] - self.means).to_numpy() @ self.weights
        return self._mean(s, 0.0)

    def _mean(self, s, std):
        if self.kind == "heavy":
            return np.exp(1.2 * s + (1.2 * std) ** 2 / 2)
        return special.ndtr((s - self.cut) / std) if std > 1e-7 else 1.0 * (s > self.cut)

    def worth(self, row, coalition):
        given, sigma = self.means.index.isin(coalition), self.covariance.to_numpy()
        cross = sigma[given] @ self.weights
        slopes = np.linalg.solve(sigma[np.ix_(given, given)], cross)
        s = slopes @ (row[self.means.index] - self.means)[given]
        return self._mean(s, max(0.0, 1 - slopes @ cross) ** 0.5)
