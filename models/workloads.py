"""Nonlinear, non-Gaussian simulators of any size.

`Simulator(n, seed)` is one structural model in two forms: `model` is an ordinary Pyro
program for ppshap, and `simulate` is a vectorised NumPy twin, so that a peer library is
timed on the fastest payoff that a careful user could write for it by hand.
"""

import networkx as nx
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch


class Simulator:
    """Features x0..x{n-1}, each with at most three parents and all ancestors of `y`."""

    def __init__(self, n: int, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.n = n
        self.features = [f"x{j}" for j in range(n)]
        self.parents = [
            sorted(rng.choice(j, k, replace=False).tolist()) if k else []
            for j in range(n)
            for k in [min(j, int(rng.integers(0, 4)))]
        ]
        leaves = set(range(n)).difference(*self.parents)
        self.parents.append(sorted(leaves | set(rng.choice(n, 3, replace=False).tolist())))
        self.weights = [
            (
                rng.uniform(0.5, 1.3, len(p)) * rng.choice([-1, 1], len(p)) / max(1, len(p)) ** 0.5
            ).tolist()
            for p in self.parents
        ]
        self.shape = rng.integers(0, 3, n + 1).tolist()
        self.laplace = (rng.random(n + 1) < 0.3).tolist()
        self.scale = [0.5 if p else 1.0 for p in self.parents]

    def _mean(self, xp, j, values):
        parents = [values[k] for k in self.parents[j]]
        if not parents:
            return 0.0
        s = sum(w * v for w, v in zip(self.weights[j], parents, strict=True))
        if self.shape[j] == 0:
            mean = 2 * xp.tanh(s)
        elif self.shape[j] == 1:
            mean = s + 0.5 * xp.sin(2 * s)
        else:
            mean = s + xp.sqrt(1 + s * s) - 1.5
        return mean + 0.7 * xp.tanh(parents[0]) * parents[1] if len(parents) > 1 else mean

    def model(self) -> None:
        values = []
        for j, name in enumerate([*self.features, "y"]):
            family = dist.Laplace if self.laplace[j] else dist.Normal
            values.append(pyro.sample(name, family(self._mean(torch, j, values), self.scale[j])))

    def noise(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Scaled noise of shape (n, count)."""
        draw = [rng.laplace if heavy else rng.normal for heavy in self.laplace]
        return np.stack([draw[j](0, self.scale[j], count) for j in range(self.n)])

    def simulate(self, forced: np.ndarray, x: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """E[y | its parents] with x[j] imposed wherever forced[j]; the arguments broadcast."""
        values = []
        for j in range(self.n):
            values.append(np.where(forced[j], x[j], self._mean(np, j, values) + noise[j]))
        return self._mean(np, self.n, values)

    def rows(self, count: int, seed: int) -> np.ndarray:
        """Rows drawn from the simulator itself, shape (count, n)."""
        noise, values = self.noise(count, np.random.default_rng(seed)), []
        for j in range(self.n):
            values.append(self._mean(np, j, values) + noise[j])
        return np.stack(values, axis=1)

    def table(self, count: int, seed: int) -> pd.DataFrame:
        """Rows with their outcome, as an analyst would have them."""
        rows, rng = self.rows(count, seed), np.random.default_rng([seed, 1])
        noise = (rng.laplace if self.laplace[-1] else rng.normal)(0, self.scale[-1], count)
        outcome = self._mean(np, self.n, list(rows.T)) + noise
        return pd.DataFrame(rows, columns=self.features).assign(y=outcome)

    def graph(self) -> nx.DiGraph:
        names = [*self.features, "y"]
        return nx.DiGraph((names[k], names[j]) for j, own in enumerate(self.parents) for k in own)


def measured_loop(steps=200):
    """A slow nonlinear process whose every step is a feature."""
    state = total = torch.tensor(0.0)
    for step in range(steps):
        state = pyro.sample(f"x{step}", dist.Normal(0.7 * state + 0.3 * state.sin(), 0.3))
        total = total + state
    pyro.deterministic("y", (total / steps).tanh() + state)


def predators(steps=1000):
    """Lotka and Volterra's equations by Runge and Kutta's rule, with six uncertain inputs."""
    growth, predation, death, conversion, prey, hunters = (
        pyro.sample(f"x{i}", dist.LogNormal(0.0, 0.15)) for i in range(6)
    )

    def slopes(x, y):
        return x * (growth - predation * y), y * (conversion * x - death)

    x, y, h = 2 * prey, hunters, 5 / steps
    for _ in range(steps):
        a1, b1 = slopes(x, y)
        a2, b2 = slopes(x + h / 2 * a1, y + h / 2 * b1)
        a3, b3 = slopes(x + h / 2 * a2, y + h / 2 * b2)
        a4, b4 = slopes(x + h * a3, y + h * b3)
        x, y = x + h / 6 * (a1 + 2 * (a2 + a3) + a4), y + h / 6 * (b1 + 2 * (b2 + b3) + b4)
    pyro.deterministic("y", x)
