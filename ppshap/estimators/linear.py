"""Exact interventional Shapley values of a linear model, in polynomial time.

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

from ppshap.estimators.estimate import Estimate
from ppshap.payoffs.linear import LinearEffects

_MEMORY = 2**20  # numbers in one batch of matrices
_COLUMNS = 256


def linear_estimate(effects: LinearEffects, rows: Tensor) -> Estimate:
    deviations = effects.deviations[rows]
    if effects.marginal:  # each feature adds the same, whoever is there
        by_feature = deviations * effects.slopes(effects.relevant[:, None]).T
    else:
        by_feature = _integrate(effects.weights, effects.features, deviations, effects.depth)
    values = deviations.new_zeros(len(rows), len(effects.relevant))
    values.index_add_(1, effects.owners, by_feature)
    return Estimate.exact(values[..., None], effects.base, effects.base + values.sum(1, True))


def _integrate(weights: Tensor, features: Tensor, deviations: Tensor, depth: int) -> Tensor:
    """Return the values of ``features`` for the last node, ``(rows, features)``.

    Args:
        weights: ``(effects, causes)``, strictly lower triangular.
        features: The features' positions among the nodes, ascending.
        deviations: The rows minus the features' natural means, ``(rows, features)``.
        depth: The number of edges on the longest path.
    """
    nodes = len(weights)
    # Values are linear in the rows, so many rows cost no more than one per feature.
    by_basis = 2 * len(deviations) > len(features)
    basis = torch.eye(len(features), dtype=weights.dtype) if by_basis else deviations.T
    held = weights.new_zeros(nodes, basis.shape[1]).index_copy(0, features, basis)
    is_feature = weights.new_zeros(nodes, 1).index_fill(0, features, 1.0)
    last = weights.new_zeros(1, nodes).index_fill(1, torch.tensor(nodes - 1), 1.0)

    values, own = torch.zeros_like(held), weights.new_zeros(nodes, 1)
    chunks = (part.split(max(1, _MEMORY // nodes**2)) for part in _quadrature(depth))
    for t, share in zip(*chunks, strict=True):
        system = (t * is_feature - 1) * weights  # the unit diagonal is implied
        reach = torch.linalg.solve_triangular(
            system, last, upper=False, left=False, unitriangular=True
        )
        # At a feature, x - B m equals (x - m) / (1 - t).
        factor = share * reach.mT / (1 - t)
        own += factor.sum(0)
        for start in range(0, held.shape[1], _COLUMNS):
            # A feature moves nothing before it, which spares most of the work on a basis.
            top, columns = int(features[start]) if by_basis else 0, slice(start, start + _COLUMNS)
            means = torch.linalg.solve_triangular(
                system[:, top:, top:], held[top:, columns], upper=False, unitriangular=True
            )
            values[top:, columns] -= means.mul_((t * factor)[:, top:]).sum(0)
    values += own * held
    return deviations @ values[features].T if by_basis else values[features].T


@cache
def _quadrature(depth: int) -> tuple[Tensor, Tensor]:
    """Return Gauss-Legendre nodes and weights on [0, 1], each ``(points, 1, 1)``.

    A path contributes a multiple of ``(1 - t)^k``, whose Legendre coefficients fall like
    ``exp(-n^2 / k)``. So on deep graphs far fewer than ``depth / 2`` points reach rounding error.
    """
    points = min(depth // 2 + 1, math.ceil(3 * math.sqrt(depth)) + 2)
    nodes, weights = (torch.from_numpy(x) for x in np.polynomial.legendre.leggauss(points))
    return ((nodes + 1) / 2).view(-1, 1, 1), (weights / 2).view(-1, 1, 1)
