"""How often 95% error bars cover the truth when conditioning takes sequential Monte Carlo.

Each model has two hidden numbers and three measured effects of them, so a grid gives the truth.
Mechanisms are drawn at random: curved, two-moded, tight or discrete.
"""

import time

import numpy as np
import pyro
import pyro.distributions as dist
import torch

import ppshap
from reference.definitions import shapley

SHAPES = [
    lambda s, noise: dist.Normal(s, noise),
    lambda s, noise: dist.Normal(s**2, noise),
    lambda s, noise: dist.Laplace(torch.sin(2 * s) + s, noise),
    lambda s, noise: dist.Bernoulli(logits=2 * s),
    lambda s, noise: dist.Poisson(torch.exp(s)),
]


def trial(seed, tolerance):
    """Return the errors of one random problem's values, in standard errors."""
    rng = np.random.default_rng(seed)
    angles, noises = rng.uniform(0, np.pi, 3), rng.choice([0.045, 0.2, 1.0], 3)
    shapes = [SHAPES[i] for i in rng.integers(len(SHAPES), size=3)]

    def effects(y, u):
        for name, shape, angle, noise in zip("abc", shapes, angles, noises, strict=True):
            yield name, shape(np.cos(angle) * y + np.sin(angle) * u + 0.3, noise)

    def model():
        y, u = (pyro.sample(name, dist.Normal(0.0, 1.0)) for name in "yu")
        for name, distribution in effects(y, u):
            pyro.sample(name, distribution)

    pyro.set_rng_seed(seed)
    hidden = torch.tensor(rng.normal(size=2))
    hidden *= 3 / hidden.norm() if seed % 2 else 1  # every other row is three deviations out
    row = {name: distribution.sample() for name, distribution in effects(*hidden)}
    y, u = torch.cartesian_prod(*[torch.linspace(-6, 6, 1200, dtype=torch.float64)] * 2).T
    log_p = {name: distribution.log_prob(row[name]) for name, distribution in effects(y, u)}

    def worth(coalition):
        return (sum(log_p[name] for name in coalition) - (y**2 + u**2) / 2).softmax(0) @ y

    options = {"tolerance": tolerance, "random_state": seed, "progress": False}
    e = ppshap.explain(model, row, target="y", payoff="observational", **options)
    return (e.values[0] - shapley(worth, "abc")) / e.stderr[0]


def main():
    for tolerance, seeds in ((0.05, range(100)), (0.01, range(100, 160))):
        start = time.perf_counter()
        errors = np.abs([trial(seed, tolerance) for seed in seeds])
        print(
            f"tolerance {tolerance}: {np.mean(errors <= 1.96):.1%} of {errors.size} bars cover, "
            f"worst {errors.max():.1f} standard errors, {time.perf_counter() - start:.0f} s"
        )


if __name__ == "__main__":
    main()
