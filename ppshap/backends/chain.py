"""The interventional payoff of a chain graph: Heskes et al.'s causal Shapley values."""

from collections.abc import Callable, Hashable
from itertools import chain

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ppshap.backends.backend import BATCH_NUMBERS, OVERHEAD, Evaluation, Problem, draws_that_fit
from ppshap.distributions.gaussian import among_held, draw_within
from ppshap.distributions.quantiles import normal_quantile
from ppshap.games.game import Exact, Pointwise
from ppshap.models.chain import ChainModel, Component
from ppshap.models.distributions import from_score, score_range
from ppshap.models.mechanisms import Values
from ppshap.noise import Noise
from ppshap.proposal import Tilt, blind_tilts
from ppshap.tapes.precision import working_precision
from ppshap.targets.outcome import Outcome
from ppshap.targets.target import Target

_Uniform = Callable[[Hashable, int], Tensor]


def evaluate(problem: Problem) -> Evaluation | None:
    model = problem.model.chain
    if model and problem.world.conditioned and not problem.model.linear:
        raise ValueError(
            'The observational payoff of a chain graph needs mechanisms="linear" and continuous '
            "columns. It does not depend on the causal order, so fit any DAG that has the same "
            "edges instead."
        )
    if not model or not problem.world.only_intervenes:
        return None  # other worlds need only its natural distribution, which its other forms have
    rows, target = problem.rows, problem.question.target.on_model(problem.model, simulated=False)
    game: ChainGame
    if node := problem.model.linear and target.as_node(model):
        game = LinearChainGame(problem, node[0], Outcome(node[1]), rows)
    else:
        game = ChainGame(problem, model, target, rows)
    method = "chain graph" if node else "chain graph sampling"
    return Evaluation(method, game, target, None, game.relevant if target.site else None)


class ChainGame(Pointwise):
    """Draws each component given those before it, and given its held members unless confounded."""

    def __init__(self, problem: Problem, model: ChainModel, target: Target, rows: Values) -> None:
        self._target, self._columns, players = target, rows, problem.players
        self._owner, self._index = players.owner, problem.question.table.index
        last = max(i for i, c in enumerate(model.components) if c.mechanisms.keys() & target.sites)
        self._components = model.components[: last + 1]
        matter = model.causes(target.site) if target.site else set(target.sites)
        self.relevant = torch.from_numpy(players.holding(matter))
        widest = max(len(component.mechanisms) for component in self._components)
        self.batch = min(self.batch, BATCH_NUMBERS // (OVERHEAD + len(model.mechanisms)))
        self.batch_draws = min(self.batch_draws, draws_that_fit(widest**2))

    @property
    def noise_sizes(self) -> dict[Hashable, int]:
        return {c.noise_name: len(c.mechanisms) for c in self._components}

    def suspects(self) -> list[Tilt]:
        return blind_tilts(self.noise_sizes)

    def worth(self, coalitions: Tensor, rows: Tensor, noise: Noise) -> Tensor:
        return self._worth(coalitions, rows, noise.uniform)

    def _worth(self, coalitions: Tensor, rows: Tensor, uniform: _Uniform) -> Tensor:
        values: dict[str, Tensor] = {}
        with working_precision():
            for component in self._components:
                values |= self._draw(component, values, coalitions, rows, uniform)
        outputs = [values[name] for name in self._target.sites]
        if self._target.site and self._target.output_shape:
            outputs = [one_hot(outputs[0].long(), *self._target.output_shape).double()]
        return self._target.checked(self._target(outputs), self._index, rows)

    def _draw(
        self, part: Component, values: Values, coalitions: Tensor, rows: Tensor, uniform: _Uniform
    ) -> dict[str, Tensor]:
        names, correlation = list(part.mechanisms), part.correlation
        nobody, nothing = torch.zeros_like(coalitions[0]), torch.zeros(1, 1, dtype=torch.float64)
        present = [coalitions[self._owner[n]] if n in self._owner else nobody for n in names]
        held = torch.stack(present, 1)
        given = [self._columns[n][rows, None] if n in self._owner else nothing for n in names]
        if held.all():
            return dict(zip(names, given, strict=True))
        distributions = [m.distribution(values) for m in part.mechanisms.values()]
        independent = normal_quantile(uniform(part.noise_name, len(names)))
        scores = (independent @ torch.linalg.cholesky(correlation).T)[None]
        if not part.confounded and len(names) > 1 and held.any():
            ends = chain.from_iterable(map(score_range, distributions, given, strict=True))
            ranges = torch.stack(torch.broadcast_tensors(*ends), -1).unflatten(-1, (-1, 2))
            low, high = torch.where(held[..., None], ranges, 0.0).unbind(-1)
            precision = torch.linalg.inv(among_held(correlation, held))
            sweep = names[0], "sweep"
            actual = draw_within(precision, low, high, lambda k: uniform((*sweep, k), len(names)))
            # Move the natural scores to agree with the held ones, which keeps the noise shared.
            pull = (correlation * held[:, None]) @ precision
            scores = scores + torch.einsum("dij,rdj->rdi", pull, (actual - scores) * held)
        drawn = [from_score(d, scores[..., j]).double() for j, d in enumerate(distributions)]
        return {name: torch.where(held[:, j], given[j], drawn[j]) for j, name in enumerate(names)}


class LinearChainGame(Exact, ChainGame):
    """With linear mechanisms, the mean is the value at the median of all the noise."""

    def suspects(self) -> list[Tilt]:
        return []

    def exactly(self, coalitions: Tensor, rows: Tensor) -> Tensor:
        def median(name: Hashable, size: int) -> Tensor:
            return torch.full((coalitions.shape[1], size), 0.5, dtype=torch.float64)

        return self._worth(coalitions, rows, median).expand(len(rows), coalitions.shape[1], -1)
