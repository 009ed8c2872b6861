"""Fitting a `Network` by penalised maximum likelihood."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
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
_CURVATURE_ROWS = 2000
_MOST_FOR_CURVATURE = 500  # parameters; the cost of a step grows with their square
_STEP_WORTH = 12  # in steps of L-BFGS
_RIDGE = 1e-3  # settles rare categories, and those that sum to one
_LINEAR_PRECISION = 0.01  # the linear part need only stay finite
# With few rows a firm prior leaves nothing but the line; with many, a weak one overfits.
_MAX_PRECISION, _ROWS_PER_PRECISION = 10.0, 800
_SCALE_RIDGE, _SCALE_STEPS = 10, 20  # for the noise's spread
_MAX_PULL, _STEP_SHARE = 20, 0.7  # so that an outlier cannot make scoring diverge
_TRIES = 8  # at more damping
_DIAGONAL_SHARE = 1e-5  # of damping, which outweighs float32's rounding


def inputs_of(sample: Sample, parents: Sequence[Column], curved: bool) -> Tensor:
    if not parents:
        return torch.zeros(len(sample), 0).double()
    return design(parents, sample.values, curved)


def least_squares(parents: Sequence[Column], curved: bool, inputs: Tensor, y: Tensor) -> Network:
    centre = inputs.mean(0)
    centred = inputs - centre
    gram = centred.T @ centred + _RIDGE * torch.eye(len(centre))
    weights = torch.linalg.solve(gram, centred.T @ (y - y.mean()))
    return Network(parents, curved, (weights[None], (y.mean() - weights @ centre)[None]))


def deepened(network: Network, generator: torch.Generator) -> Network:
    """Add hidden layers, which at first change the outputs little."""
    outputs, inputs = network.direct[0].shape
    layers = []
    for before, after in pairwise([inputs, *_HIDDEN, outputs]):
        weights = torch.randn(after, before, generator=generator) / before**0.5
        layers.append((weights, 0.5 * torch.randn(after, generator=generator)))
    layers[-1] = (0.1 * layers[-1][0], 0 * layers[-1][1])
    return replace(network, layers=layers)


def with_log_scale(network: Network, sample: Sample, residuals: Tensor) -> Network | None:
    """Add an output for the log of the noise's spread, if that clearly varies with the inputs."""
    inputs = inputs_of(sample, network.parents, network.curved)
    units = torch.cat([inputs, network.hidden(inputs)], 1)
    centre, scale = units.mean(0), units.std(0) + 1e-9
    features = torch.cat([(units - centre) / scale, units.new_ones(len(units), 1)], 1)
    sizes = residuals.abs() / residuals.abs().mean()
    # Scoring for a gamma regression: its curvature is the same at every step.
    gram = features.T @ features + _SCALE_RIDGE * torch.eye(features.shape[1])
    weights = torch.zeros_like(features[0])
    for _ in range(_SCALE_STEPS):
        pulls = (sizes * (-features @ weights).exp() - 1).clamp(max=_MAX_PULL)
        gradient = features.T @ pulls - _SCALE_RIDGE * weights
        weights = weights + _STEP_SHARE * torch.linalg.solve(gram, gradient)
    logs = features @ weights
    left = sizes * (-logs).exp()
    if not (1 - logs - left).sum() / left.var() > len(weights) * math.log(len(units)) / 2:
        return None
    slopes = weights[:-1] / scale
    direct, last = slopes.split([inputs.shape[1], units.shape[1] - inputs.shape[1]])
    added = (direct, weights[-1] - slopes @ centre), (last, torch.zeros(()))
    head, tail = (
        (torch.cat([w, row[None]]), torch.cat([b, bias[None]]))
        for (w, b), (row, bias) in zip((network.direct, network.layers[-1]), added, strict=True)
    )
    return replace(network, direct=head, layers=[*network.layers[:-1], tail])


class Training:
    """The search for a network's parameters, as one flat vector, from those of ``start``."""

    def __init__(self, start: Network, inputs: Tensor, loss: Loss) -> None:
        self.start, self.loss, self.inputs = start, loss, inputs.T.float().contiguous().T
        self.tensors = [tensor for layer in (start.direct, *start.layers) for tensor in layer]
        self.first = torch.cat([tensor.flatten().double() for tensor in self.tensors])
        precision = min(_MAX_PRECISION, 1 + len(inputs) / _ROWS_PER_PRECISION)
        penalties = [torch.full((t.numel(),), precision * (t.dim() > 1)) for t in self.tensors]
        self.penalty = torch.cat(penalties).float()
        self.penalty[: start.direct[0].numel()] = _LINEAR_PRECISION

    def descend(self, steps: int) -> Network:
        """Minimise any loss, by L-BFGS."""

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self._value_and_gradient(torch.tensor(point))
            return value / len(self.inputs), gradient.numpy() / len(self.inputs)

        options, first = {"maxiter": steps, "ftol": 1e-7, "maxcor": 20}, self.first.numpy()
        found = optimize.minimize(objective, first, jac=True, method="L-BFGS-B", options=options)
        return self._network(torch.from_numpy(found.x))

    def regress(self, y: Tensor, steps: int, generator: torch.Generator) -> Network:
        """Minimise a loss of the errors from ``y`` by Levenberg-Marquardt, which is quicker."""
        if len(self.first) > _MOST_FOR_CURVATURE:
            return self.descend(steps)
        flat, damping = self.first, len(y) / 100
        for _ in range(steps // _STEP_WORTH):
            value, gradient = self._value_and_gradient(flat)
            curvature = self._curvature(flat.float(), y.float(), generator)
            for _ in range(_TRIES):
                damped = curvature + (damping + _DIAGONAL_SHARE * curvature.diag()).diag()
                moved = flat - torch.linalg.solve(damped, gradient)
                if self._value(moved.float()) < value:
                    flat, damping = moved, damping / 3
                    break
                damping *= 4
            else:
                break
        return self._network(flat)

    def _network(self, flat: Tensor) -> Network:
        pieces = flat.split([tensor.numel() for tensor in self.tensors])
        parts = [piece.view(like.shape) for piece, like in zip(pieces, self.tensors, strict=True)]
        direct, *layers = zip(parts[::2], parts[1::2], strict=True)
        return replace(self.start, direct=direct, layers=layers)

    def _value(self, flat: Tensor) -> Tensor:
        outputs = self._network(flat).forward(self.inputs, _by_column)
        return self.loss(outputs) + self.penalty @ flat.square() / 2

    @torch.enable_grad()
    def _value_and_gradient(self, flat: Tensor) -> tuple[float, Tensor]:
        value = self._value(flat := flat.float().requires_grad_())
        return value.item(), torch.autograd.grad(value, flat)[0].double()

    @torch.enable_grad()
    def _curvature(self, flat: Tensor, y: Tensor, generator: torch.Generator) -> Tensor:
        """Return the Gauss-Newton matrix of reweighted least squares, from some of the rows."""
        rows = torch.randperm(len(y), generator=generator)[:_CURVATURE_ROWS]
        seen: list[tuple[Tensor, Tensor]] = []

        def affine(inputs: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
            seen.append((inputs.detach().T, _by_column(inputs, weights, bias)))
            return seen[-1][1]

        outputs = self._network(flat.requires_grad_()).forward(self.inputs[rows], affine)
        seen.insert(0, seen.pop(-2))  # the direct map is first among the parameters
        slopes = torch.autograd.grad(outputs.sum(), [after for _, after in seen])
        blocks = []
        for (before, _), slope in zip(seen, slopes, strict=True):
            blocks += [(slope.T[:, None] * before).flatten(0, 1), slope.T]
        fitted = self._network(flat.detach()).forward(self.inputs, _by_column).requires_grad_()
        pulls = torch.autograd.grad(self.loss(fitted), fitted)[0][rows, 0]
        errors = fitted.detach()[rows, 0] - y[rows]
        weights = (pulls * errors / (errors.square() + 1e-20)).clamp(min=0) * len(y) / len(rows)
        jacobian = torch.cat(blocks) * weights.sqrt()
        return (jacobian @ jacobian.T + self.penalty.diag()).double()


def _by_column(inputs: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    """Return ``linear``, stored with the rows last. For few units that is much quicker."""
    return torch.addmm(bias[:, None], weights, inputs.T).T
