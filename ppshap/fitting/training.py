"""Fitting a `Network` by penalised maximum likelihood."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from ppshap.fitting.sample import Sample
from ppshap.models.columns import Column
from ppshap.models.mechanisms import Network, design

Loss = Callable[[Tensor], Tensor]  # minus the log-likelihood of all rows, given the outputs

_HIDDEN = (12, 8)


def inputs_of(sample: Sample, parents: Sequence[Column], curved: bool) -> Tensor:
    return (
        design(parents, sample.values, curved) if parents else torch.zeros(len(sample), 0).double()
    )


def least_squares(parents: Sequence[Column], curved: bool, inputs: Tensor, y: Tensor) -> Network:
    centre = inputs.mean(0)
    centred = inputs - centre
    # The slight ridge settles rare categories, and those that sum to one.
    gram = centred.T @ centred + 1e-3 * torch.eye(len(centre))
    weights = torch.linalg.solve(gram, centred.T @ (y - y.mean()))
    return Network(parents, curved, (weights[None], (y.mean() - weights @ centre)[None]))


def train(
    start: Network, inputs: Tensor, loss: Loss, deep: bool, steps: int, generator: torch.Generator
) -> Network:
    """Improve on ``start``, with hidden layers if ``deep``."""
    layers = list(start.layers)
    if deep and not layers:
        for before, after in pairwise([inputs.shape[1], *_HIDDEN, len(start.direct[1])]):
            weights = torch.randn(after, before, generator=generator) / before**0.5
            layers.append((weights, 0.5 * torch.randn(after, generator=generator)))
        layers[-1] = (0.1 * layers[-1][0], 0 * layers[-1][1])
    tensors = [tensor for layer in (start.direct, *layers) for tensor in layer]
    sizes, inputs = [tensor.numel() for tensor in tensors], inputs.T.float().contiguous().T
    # With few rows a firm prior would leave nothing but the line; with many, a weak one overfits.
    precision = min(10.0, 1 + len(inputs) / 800)
    penalty = torch.cat([torch.full((t.numel(),), precision * (t.dim() > 1)) for t in tensors])
    penalty[: sizes[0]] = 0.01  # the linear part needs only to be kept finite

    def network(flat: Tensor) -> Network:
        parts = [
            part.view(like.shape) for part, like in zip(flat.split(sizes), tensors, strict=True)
        ]
        direct, *rest = zip(parts[::2], parts[1::2], strict=True)
        return Network(start.parents, start.curved, direct, rest)

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        flat = torch.tensor(point, dtype=torch.float32, requires_grad=True)
        value = (
            loss(network(flat).forward(inputs, _by_column)) + penalty.float() @ flat.square() / 2
        ) / len(inputs)
        return value.item(), torch.autograd.grad(value, flat)[0].double().numpy()

    point = torch.cat([tensor.flatten().double() for tensor in tensors]).numpy()
    with torch.enable_grad():
        options = {"maxiter": steps, "ftol": 1e-7, "maxcor": 20}
        found = optimize.minimize(objective, point, jac=True, method="L-BFGS-B", options=options)
    return network(torch.from_numpy(found.x))


def _by_column(inputs: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    """Return ``linear``, stored with the rows last. For few units that is much quicker."""
    return torch.addmm(bias[:, None], weights, inputs.T).T
