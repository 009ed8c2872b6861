"""Draws of a fitted network, by a Laplace approximation to its output weights."""

from dataclasses import replace

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import pad

from ppshap.fitting.sample import Sample
from ppshap.fitting.training import inputs_of
from ppshap.models.distributions import Shaped
from ppshap.models.mechanisms import Learned, Network
from ppshap.tapes.precision import working_precision

_MEMORY = 2**22


class Laplace:
    def __init__(self, node: str, centre: Learned, network: Network, sample: Sample) -> None:
        self._centre, self._network = centre, network
        with working_precision():
            inputs = inputs_of(sample, network.parents, network.curved)
            hidden = network.hidden(inputs) if network.layers else inputs[:, :0]
            outputs = network(sample.values).expand(len(sample), -1).clone()
            slopes = _root_information(centre, outputs, sample.values[node])
        self._widths = [inputs.shape[1], 1, hidden.shape[1]]
        features = torch.cat([inputs, inputs.new_ones(len(inputs), 1), hidden], 1)
        size = slopes.shape[1] * features.shape[1]
        # A prior worth one row settles weights that the data leave open.
        precision = torch.eye(size, dtype=torch.float64) * slopes.square().sum(1).mean()
        for rows in torch.arange(len(sample)).split(max(1, _MEMORY // size)):
            jacobian = (slopes[rows, :, None] * features[rows, None]).flatten(1)
            precision += jacobian.T @ jacobian
        self._factor = torch.linalg.cholesky(precision, upper=True)

    def __call__(self, count: int, rng: np.random.Generator) -> list[Learned]:
        noise = torch.from_numpy(rng.normal(size=(len(self._factor), count)))
        shifts = torch.linalg.solve_triangular(self._factor, noise, upper=True).T
        return [self._shifted(shift.reshape(-1, sum(self._widths))) for shift in shifts]

    def _shifted(self, shift: Tensor) -> Learned:
        # An output for the noise's spread is taken as known.
        shift = pad(shift, (0, 0, 0, len(self._network.direct[1]) - len(shift)))
        of_inputs, of_bias, of_hidden = shift.split(self._widths, 1)
        (weights, bias), layers = self._network.direct, list(self._network.layers)
        layers[-1:] = [(last + of_hidden, offset) for last, offset in layers[-1:]]
        direct = weights + of_inputs, bias + of_bias[:, 0]
        return replace(self._centre, function=replace(self._network, direct=direct, layers=layers))


@torch.enable_grad()
def _root_information(mechanism: Learned, outputs: Tensor, y: Tensor) -> Tensor:
    """Return, for each row, a vector whose outer square is its information on the outputs."""
    d = mechanism.family(outputs.requires_grad_())
    if isinstance(d, Shaped):  # fitted by least squares, on the scale of its noise
        scores = torch.special.ndtri((torch.arange(1000) + 0.5) / 1000)
        spread = torch.as_tensor(d.scale).detach() * d.form.noise(scores).std()
        return (1 / spread).expand(len(y))[:, None]
    if isinstance(d, dist.Normal):
        return 1 / d.scale[:, None]
    return torch.autograd.grad(d.log_prob(y).sum(), outputs)[0]
