"""Importance sampling of standard normal noise, from proposals that fit its posterior."""

import math
import warnings

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

_SPREAD = 0.75  # of logistic noise, per standard deviation: a little wider, with heavier tails
_DEFENSIVE = 4  # one point in this many is drawn as if nothing had been learned


def _logistic(shape: tuple[int, int, int], generator: torch.Generator) -> Tensor:
    """Return Sobol points, shifted apart along the first axis, as logistic noise."""
    sets, points, dimensions = shape
    shifts = torch.rand(sets, 1, dimensions, generator=generator, dtype=torch.float64)
    u = (SobolEngine(dimensions).draw(points, dtype=torch.float64) + shifts) % 1
    return _SPREAD * u.logit(2.0**-53)


def _log_density(z: Tensor, centre: Tensor, factor: Tensor) -> Tensor:
    """Return that of ``centre + factor @ logistic noise``, over that of a standard normal."""
    noise = torch.linalg.solve_triangular(factor.mT, z - centre, upper=True, left=False) / _SPREAD
    logistic = -noise.abs() - 2 * (-noise.abs()).exp().log1p()
    volume = (_SPREAD * factor.diagonal(dim1=-2, dim2=-1)).log().sum(-1, keepdim=True)
    return logistic.sum(-1) - volume + (z.square() + math.log(2 * math.pi)).sum(-1) / 2


class RowProposals:
    """A proposal for each row's own noise."""

    def __init__(self, rows: int, dimensions: int) -> None:
        self._wide = torch.eye(dimensions, dtype=torch.float64)
        self._centre = self._wide.new_zeros(rows, 1, dimensions)
        self._factor = self._wide.repeat(rows, 1, 1)

    def draw(self, rows: Tensor, points: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Return noise ``(rows, points, dimensions)``, and log weights that sum to about 1."""
        if not len(self._wide):
            return self._centre[rows], self._wide.new_zeros(len(rows), 1)
        centre, factor, wide = self._centre[rows], self._factor[rows], points // _DEFENSIVE
        near = _logistic((len(rows), points - wide, len(self._wide)), generator)
        far = _logistic((len(rows), wide, len(self._wide)), generator)
        z = torch.cat([centre + near @ factor.mT, far], 1)
        learned = _log_density(z, centre, factor) + math.log(points - wide)
        return z, -learned.logaddexp(_log_density(z, 0 * centre, self._wide) + math.log(wide))

    def adapt(self, rows: Tensor, z: Tensor, weights: Tensor) -> None:
        """Move to the weighted moments, narrowing by no more than so few points can justify."""
        centre = weights[:, None] @ z
        covariance = (z - centre).mT @ ((z - centre) * weights[..., None])
        doubt = weights.square().sum(1)[:, None, None] ** 2 / 4 + 1e-3
        old = self._factor[rows] @ self._factor[rows].mT
        self._centre[rows] = centre
        self._factor[rows] = torch.linalg.cholesky(covariance + doubt * old)


class MixtureProposal:
    """A proposal with a component for each mode of a cloud of ``(particles, dimensions)``."""

    def __init__(self, cloud: Tensor) -> None:
        from sklearn.mixture import GaussianMixture

        centre, scale = cloud.mean(0), cloud.std(0) + 1e-12
        points = ((cloud - centre) / scale).numpy()
        mixtures = [GaussianMixture(k, reg_covar=1e-5, random_state=0) for k in (1, 2, 4, 6)]
        with warnings.catch_warnings(action="ignore"):  # that fewer components would do
            best = min(mixtures, key=lambda mixture: mixture.fit(points).bic(points))
        centres = centre + scale * torch.from_numpy(best.means_)
        factors = scale[:, None] * torch.linalg.cholesky(torch.from_numpy(best.covariances_))
        # In many dimensions, a proposal a little too wide in each wastes nearly all its draws.
        factors = factors * (0.8 + 0.2 * min(1, 3 / len(scale)))
        self._centres = torch.cat([centres, centre[None]])[:, None]
        self._factors = torch.cat([factors, 1.5 * scale.diag()[None]])
        self._shares = [*(0.9 * best.weights_), 0.1]

    def draw(self, points: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Return about this many points, and log weights that sum to about 1."""
        counts, dimensions = [math.ceil(s * points) for s in self._shares], len(self._factors[0])
        noise = [_logistic((1, count, dimensions), generator)[0] for count in counts]
        parts = zip(noise, self._centres, self._factors, strict=True)
        z = torch.cat([centre + part @ factor.T for part, centre, factor in parts])
        densities = _log_density(z, self._centres, self._factors)
        return z, -(densities + torch.tensor(counts).double().log()[:, None]).logsumexp(0)
