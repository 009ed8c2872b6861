"""The observational payoff of a linear-Gaussian model."""

from collections.abc import Hashable, Iterator, Mapping

import pandas as pd
import torch
from torch import Tensor
from torch.linalg import solve_triangular

from ppshap.backends.backend import BATCH_NUMBERS, OVERHEAD, Evaluation, Problem, draws_that_fit
from ppshap.backends.linear.regressions import Regressions
from ppshap.distributions.gaussian import among_held, determined
from ppshap.distributions.quantiles import normal_quantile
from ppshap.games.game import Affine, Flippable, Flips, Game
from ppshap.games.players import Players
from ppshap.graphs.acyclic import with_ancestors
from ppshap.models.linear import LinearSEM
from ppshap.noise import Noise
from ppshap.proposal import Tilt, blind_tilts
from ppshap.targets.target import Target


def evaluate(problem: Problem) -> Evaluation | None:
    model, target = problem.model.linear, problem.question.target
    if not (model and problem.world.only_conditions and model.is_gaussian):
        return None
    rows, labels = problem.rows, problem.question.table.index
    if node := target.as_node(model):
        alone = all(len(names) <= 1 for names in problem.players.members)
        kind = GaussianFlips if alone and problem.index.uniform else GaussianOutcome
        game: Game = kind(*node, problem.players, rows)
    else:
        game = GaussianPrediction(model, target, problem.players, rows, labels)
    return Evaluation("Gaussian" if node else "Gaussian sampling", game, target, problem.graph)


class _Gaussian(Game):
    """The joint distribution of the features that matter, then of ``others``, standardised."""

    def __init__(
        self, model: LinearSEM, players: Players, columns: Mapping[str, Tensor], *others: str
    ) -> None:
        self.names, count = players.features, len(players.features)
        nodes = with_ancestors(model.graph, [*self.names, *others])
        weights, intercepts, std = model.matrices(nodes)
        position = {node: i for i, node in enumerate(nodes)}
        places = [position[name] for name in [*self.names, *others]]
        wanted = torch.eye(len(nodes), dtype=std.dtype)[places]
        effects = solve_triangular(-weights, wanted, upper=False, left=False, unitriangular=True)
        self.means, loadings = effects @ intercepts, effects * std
        largest = loadings[:count].abs().amax(1)  # squares of extreme scales would not be finite
        self.scales = largest * (loadings[:count] / largest[:, None]).norm(dim=1)
        loadings[:count] /= self.scales[:, None]
        self.covariance = loadings @ loadings.T
        self.correlation = self.covariance[:count, :count]
        if (fixed := determined(self.correlation)) is not None:
            raise ValueError(
                f"The feature {self.names[fixed]!r} is constant, or a deterministic function of "
                "other features, so conditioning on it has no density. Leave it out, or give it "
                "some noise."
            )
        rows = std.new_zeros(len(next(iter(columns.values()))), 0)
        self.data = torch.column_stack([rows, *(columns[name] for name in self.names)])
        self.scores = (self.data - self.means[:count]) / self.scales
        self.owners = torch.from_numpy(players.membership.argmax(0))
        self.sizes = torch.from_numpy(players.membership.sum(1))
        self.relevant = self.sizes > 0
        self.batch_draws = draws_that_fit(1 + count**2)

    def _factorised(self, order: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the features in order of arrival, their Cholesky factor, and where players end."""
        turns = torch.zeros(len(self.sizes), order.shape[1], dtype=torch.long)
        turns.scatter_(0, order, torch.arange(len(order))[:, None].expand_as(order))
        features = turns[self.owners].T.argsort(1)
        factor = torch.linalg.cholesky(self.correlation[features[:, :, None], features[:, None]])
        return features, factor, self.sizes[order].cumsum(0)


class GaussianOutcome(_Gaussian, Affine):
    """E[target | coalition], by regression."""

    def __init__(
        self, model: LinearSEM, target: str, players: Players, columns: Mapping[str, Tensor]
    ) -> None:
        _Gaussian.__init__(self, model, players, columns, target)
        Affine.__init__(self, self.scores)
        self._cross = self.covariance[-1, :-1]
        self.batch = 2 * BATCH_NUMBERS // (2 * OVERHEAD + len(self.names))

    def exactly(self, coalitions: Tensor, rows: Tensor) -> Tensor:
        held = coalitions[self.owners].T
        slopes = torch.linalg.solve(among_held(self.correlation, held), self._cross * held)
        return (self.means[-1] + self.deviations[rows] @ slopes.T)[..., None]

    def along(self, order: Tensor, rows: Tensor, noise: Noise) -> Iterator[Tensor]:
        """One factorisation serves a whole ordering: each feature adds its innovation's share."""
        features, factor, ends = self._factorised(order)
        sides = torch.column_stack([self._cross, self.deviations[rows].T])[features]
        solved = solve_triangular(factor, sides, upper=False)
        worth = self.means[-1] + (solved[..., :1] * solved[..., 1:]).cumsum(1)
        draws = torch.arange(noise.draws)
        for end in ends[:-1]:
            yield worth[draws, end - 1].T[..., None]


class GaussianFlips(GaussianOutcome, Flippable):
    """Where each player is one feature, one regression tells what every flip would change."""

    def __init__(
        self, model: LinearSEM, target: str, players: Players, columns: Mapping[str, Tensor]
    ) -> None:
        super().__init__(model, target, players, columns)
        self._regressions = Regressions(self.correlation, self._cross, self.deviations)
        self.batch_draws = draws_that_fit(OVERHEAD + len(self.names))

    def worth(
        self, coalitions: Tensor, rows: Tensor, noise: Noise, dtype: torch.dtype = torch.float64
    ) -> Tensor:
        return self.exactly(coalitions, rows)

    def flipped(
        self, flips: Flips, rows: Tensor, noise: Noise, dtype: torch.dtype
    ) -> Iterator[Tensor]:
        worth, changes = self._regressions(flips.coalitions[self.owners].T, rows)
        yield (worth := (worth + self.means[-1]).T[..., None])
        features = {player: i for i, player in enumerate(self.owners.tolist())}
        for player in flips.players:
            yield worth + changes[features[player]].T[..., None]

    def float32_suffices(self, coalitions: Tensor, rows: Tensor, noise: Noise) -> Tensor:
        return torch.zeros(len(rows), dtype=torch.bool)  # a residual is a small difference


class GaussianPrediction(_Gaussian):
    """E[f(features) | coalition], by moving one natural draw to agree with each arrival."""

    def __init__(
        self,
        model: LinearSEM,
        target: Target,
        players: Players,
        columns: Mapping[str, Tensor],
        index: pd.Index,
    ) -> None:
        super().__init__(model, players, columns)
        self._target, self._index = target, index
        self._inputs = [self.names.index(name) for name in target.sites]
        self._factor = torch.linalg.cholesky(self.correlation)
        self.batch = BATCH_NUMBERS // 2 // (OVERHEAD + len(self.names))

    @property
    def noise_sizes(self) -> dict[Hashable, int]:
        return {"features": len(self.names)}

    def suspects(self) -> list[Tilt]:
        return blind_tilts(self.noise_sizes)

    def _natural(self, noise: Noise) -> Tensor:
        return normal_quantile(noise.uniform("features", len(self.names))) @ self._factor.T

    def _predict(self, features: Tensor, rows: Tensor | None) -> Tensor:
        draws = self._target([features[i] for i in self._inputs])
        return self._target.checked(draws, self._index, rows)

    def ends(self, rows: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        natural = self.means + self.scales * self._natural(noise)
        base = self._predict(natural.T[:, None], None)
        return base, self._predict(self.data[rows].T[..., None], rows)

    def along(self, order: Tensor, rows: Tensor, noise: Noise) -> Iterator[Tensor]:
        features, factor, ends = self._factorised(order)
        natural, draws = self._natural(noise), torch.arange(noise.draws)
        gaps = (self.scores[rows].T - natural[..., None]).take_along_dim(features[..., None], 1)
        innovations = solve_triangular(factor, gaps, upper=False)
        arrival = features.argsort(1)
        pulls = factor.take_along_dim(arrival[..., None], 1) * self.scales[:, None]
        values = (self.means + self.scales * natural).T[:, None].repeat(1, len(rows), 1)
        for end, size in zip(ends[:-1], self.sizes[order[:-1]], strict=True):
            for member in range(int(size.max())):
                at = (end - 1 - member).clamp(min=0)
                pull = pulls[draws, :, at].T * (member < size)
                values.addcmul_(pull.contiguous()[:, None], innovations[draws, at].T.contiguous())
            held = (end > arrival.T).contiguous()[:, None]
            yield self._predict(torch.where(held, self.data[rows].T[..., None], values), rows)
