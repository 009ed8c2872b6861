"""Regressions on many sets of features, with what adding or dropping each feature would change.

A set's prediction is ``c[S] @ inv(C[S, S]) @ x[S]``. That equals the prediction from all features,
less the same form over the absent ones, with ``inv(C)`` for ``C`` and applied to ``c`` and ``x``.
So no matrix of more than half the features is ever factorised.
"""

import torch
from torch import Tensor
from torch.linalg import solve_triangular

_CACHE = 2**17  # numbers in the matrices that are worked on together


class Regressions:
    """Of a target on standardised features, at the ``(rows, features)`` of ``scores``."""

    def __init__(self, correlation: Tensor, cross: Tensor, scores: Tensor) -> None:
        self._correlation, self._sides = correlation, torch.column_stack([cross, scores.T])
        factor = torch.linalg.cholesky(correlation)
        self._precision = torch.cholesky_inverse(factor).contiguous()
        self._duals = torch.cholesky_solve(self._sides, factor)
        self._full = scores @ self._duals[:, 0]

    def __call__(self, held: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return predictions ``(sets, rows)``, and their changes ``(features, sets, rows)``."""
        count, columns = held.shape[1], torch.cat([rows.new_zeros(1), rows + 1])
        predictions = self._full.new_empty(len(held), len(rows))
        changes = self._full.new_empty(count, len(held), len(rows))
        is_large = 2 * held.sum(1) > count
        members = held != is_large[:, None]
        by_size = members.sum(1).argsort()  # so that little padding is needed
        sides, duals = self._sides[:, columns], self._duals[:, columns]
        duals[:, 0] *= -1
        for sets, matrix, vectors, start in (
            (by_size[~is_large[by_size]], self._correlation, sides, 0.0),
            (by_size[is_large[by_size]], self._precision, duals, self._full[rows]),
        ):
            step = max(1, _CACHE // (count * (count // 4 + len(columns))))
            for some in sets.split(step) if len(sets) else ():
                forms, flips = _forms(matrix, vectors, members[some])
                predictions[some] = start + forms
                changes.index_copy_(1, some, flips.transpose(0, 1))
        return predictions, changes


def _forms(matrix: Tensor, vectors: Tensor, members: Tensor) -> tuple[Tensor, Tensor]:
    """Return the form of the first vector with each other one, and how each flip changes it."""
    size = int(members.sum(1).max())
    real, places = members.to(matrix).topk(size)
    slab = matrix[places]
    block = slab.gather(2, places[:, None].expand(-1, size, -1)) * real[:, None] * real[..., None]
    factor = torch.linalg.cholesky(block + (1 - real).diag_embed())
    root = solve_triangular(factor, real.diag_embed(), upper=False)
    loadings, whitened = root @ slab, root @ vectors[places]
    # A newcomer adds the product of its residuals over its variance. A member takes away that of
    # its coefficients over its precision.
    residuals = torch.baddbmm(vectors, loadings.mT, whitened, alpha=-1)
    variances = matrix.diagonal() - loadings.square_().sum(1)
    sets, at = real.nonzero(as_tuple=True)
    residuals[sets, places[sets, at]] = (root.mT @ whitened)[sets, at]
    variances[sets, places[sets, at]] = -root.square().sum(1)[sets, at]
    slopes = residuals[..., :1] / variances[..., None]
    return (whitened[..., :1].mT @ whitened[..., 1:])[:, 0], residuals[..., 1:].mul_(slopes)
