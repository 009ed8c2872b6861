"""Exact interventional Shapley values of linear models, in polynomial time.

Hold each feature independently with probability ``t``. The centred means then solve the triangular
system ``m = t x + (1 - t) B m``, with ``t = 0`` at sites that are not features. Holding feature
``j`` for certain moves its mean by ``x_j - (B m)_j``, which reaches the target through row
``target`` of the system's inverse. The Shapley value is the integral of that gain over ``t``
(Owen's multilinear extension), and the integrand is a polynomial.
"""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.linalg import solve_triangular

from ppshap.backends.linear.systems import LinearSystems
from ppshap.games.estimate import Estimate

_MEMORY = 2**19  # numbers in one batch of matrices
_COLUMNS = 256  # solved together, so that each block can skip the zeros above it


def linear_estimate(systems: LinearSystems, rows: Tensor) -> Estimate:
    models, nodes = systems.order.shape
    values = torch.zeros(models, systems.players + 1, len(rows), dtype=torch.float64)
    for part in torch.arange(models).split(max(1, _MEMORY // nodes**2)):
        order, weights = systems.order[part], systems.weights[part]
        is_feature = (systems.owners[order] < systems.players)[..., None].double()
        deviations = (systems.data[:, rows][order] - systems.means[part, :, None]) * is_feature
        if systems.is_additive:
            by_node = _reach(-weights) * deviations
        else:
            by_node = _integrate(weights, is_feature, deviations, systems.depth)
        owners = systems.owners[order, None].expand_as(by_node)
        values[part] = values[part].scatter_add_(1, owners, by_node)
    values, base = values[:, None, :-1].mT[..., None], systems.means[:, -1, None, None, None]
    return Estimate(values, base.expand_as(values[..., 0, :]), base + values.sum(3))


def _reach(system: Tensor) -> Tensor:
    """Return each node's effect on the last, ``(..., nodes, 1)``. The unit diagonal is implied."""
    last = torch.zeros_like(system[..., :1, :])
    last[..., -1] = 1
    return solve_triangular(system, last, upper=False, left=False, unitriangular=True).mT


def _integrate(weights: Tensor, is_feature: Tensor, deviations: Tensor, depth: int) -> Tensor:
    """Return each node's value for the last one, ``(models, nodes, rows)``.

    Args:
        weights: ``(models, effects, causes)``, strictly lower triangular.
        deviations: The rows minus the features' natural means, and zero at other nodes.
        depth: The number of edges on the longest path.
    """
    # Values are linear in the rows, so many rows cost no more than one per node.
    by_basis = 2 * deviations.shape[-1] > weights.shape[-1]
    held = is_feature[..., 0].diag_embed() if by_basis else deviations
    values, diagonal = torch.zeros_like(held), torch.zeros_like(is_feature)
    chunks = (part.split(max(1, _MEMORY // weights.numel())) for part in _quadrature(depth))
    for t, share in zip(*chunks, strict=True):
        system = (t * is_feature - 1) * weights
        # At a feature, x - B m equals (x - m) / (1 - t).
        factor = share * _reach(system) * is_feature / (1 - t)
        diagonal += factor.sum(0)
        for start in range(0, held.shape[-1], _COLUMNS):
            # A feature moves nothing before it, which spares most of the work on a basis.
            top, columns = start * by_basis, slice(start, start + _COLUMNS)
            below, sides = system[..., top:, top:], held[:, top:, columns]
            means = solve_triangular(below, sides, upper=False, unitriangular=True)
            values[:, top:, columns] -= means.mul_((t * factor)[..., top:, :]).sum(0)
    values += diagonal * held
    return values @ deviations if by_basis else values


@cache
def _quadrature(depth: int) -> tuple[Tensor, Tensor]:
    """Return Gauss-Legendre nodes and weights on [0, 1], each ``(points, 1, 1, 1)``.

    A path contributes a multiple of ``(1 - t)^k``, whose Legendre coefficients fall like
    ``exp(-n^2 / k)``. So on deep graphs far fewer than ``depth / 2`` points reach rounding error.
    """
    points = min(depth // 2 + 1, math.ceil(3 * math.sqrt(depth)) + 2)
    nodes, weights = (torch.from_numpy(x) for x in np.polynomial.legendre.leggauss(points))
    return ((nodes + 1) / 2).view(-1, 1, 1, 1), (weights / 2).view(-1, 1, 1, 1)
