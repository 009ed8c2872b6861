"""Few runs: explain an imitation of the game, and correct it with runs that it has not seen.

    values of the game = values of the imitation + values of (the game - the imitation)

The last term is sampled on noise that played no part in the fit, so the sum is unbiased whatever
the imitation. A good one only makes that term small, and its error with it.
"""

import copy
import math
from dataclasses import replace

import torch
from scipy import special
from torch import Tensor

from ppshap.errors import OutOfRuns
from ppshap.estimators.budget import Budget
from ppshap.estimators.gains import by_player
from ppshap.estimators.sampling import Sampled, sample
from ppshap.estimators.summation import Summation
from ppshap.games.costly import Costly, Imitation
from ppshap.games.estimate import Estimate, mean, norm, stderr
from ppshap.games.game import Game
from ppshap.games.tails import refuse_if_heavy
from ppshap.noise import REPLICATES, Noise, NoiseSequence

LEAST_DRAWS = 8  # of the correction; with fewer, its error bar is a guess
_FIRST_POINTS, _MOST_POINTS = 64, 1536  # to study; the fit's cost grows as their cube
_LEAST_POINTS = 1024  # if they can be afforded, to meet a cliff that one draw in 200 falls off
_POINTS_TO_JUDGE_TAILS = 512
_GAINS = 4  # about the variance of a draw's gains, in squared misses
_POOR, _PROGRESS = 0.02, 0.8  # a share of the variance missed, and of the misses after a doubling
_UNEVEN = 0.3  # the mean size of misses, squared, over their mean square; 0.64 if they are normal
_ENOUGH_DIFFERENCES, _PATIENCE = 8, 1024  # draws that show one, and how many to wait for them
_ROUGH = 0.05  # the tolerance of a first look at the imitation, which gives the values' scale
_SHARE = 0.5  # the imitation's own sampling error, against the tolerance or the correction's


def least_runs(summation: Summation, game: Costly, rows: Tensor, seed: int) -> int:
    """Return the fewest further runs that give an honest answer."""
    noise = NoiseSequence(summation.noise_sizes, seed).block(0, LEAST_DRAWS)
    return game.runs_per_point + game.price(lambda game: _walks(summation, game, rows, noise))


def emulate(
    summation: Summation, game: Costly, rows: Tensor, budget: Budget, runs: float
) -> Sampled:
    """Sample a `Costly` game until every row meets the tolerance, or ``runs`` more are spent."""
    last, tolerance = game.spent + runs, budget.tolerance
    imitation = _study(summation, game, rows, budget, runs)
    glimpsed = copy.copy(imitation.game)
    glimpsed.bounded = True  # a first look has too few draws to judge tails by

    def explained(cheap: Game, tolerance: float, most: int | None) -> Estimate:
        limits = replace(budget, tolerance=tolerance, max_samples=most, seed=budget.seed + 2)
        terms, outputs = [Summation(cheap, summation.index)], imitation.worths.shape[1]
        return sample(terms, torch.ones(1).double(), rows, outputs, limits).estimate

    rough = explained(glimpsed, _ROUGH, 512)
    correction = _Correction(summation, game, imitation, rows, budget.seed)
    most, goal = budget.max_samples or game.max_samples, math.sqrt(1 - _SHARE**2) * tolerance
    wanted = REPLICATES
    while correction.extend(min(wanted, most), last - game.spent):
        error = correction.error(rough)
        if correction.draws >= wanted:
            if (error <= goal).all() and not correction.is_waiting:
                break
            growth = (1.2 * (error / goal).square().max()).clamp(1.25, 2)
            wanted = int(correction.draws * (2 if correction.is_waiting else growth))
    if correction.draws < LEAST_DRAWS:
        raise OutOfRuns("The runs gave out before their error could be measured. Raise max_runs.")

    reached = float(correction.error(rough, wary=False).median())
    imitated = explained(imitation.game, _SHARE * max(tolerance, reached), None)
    estimate = correction.added_to(imitated)
    scale = correction.scale(estimate)
    error = (norm(stderr(estimate.values[0], 0), 1) / scale).nan_to_num().amax(-1)
    is_unsure = (correction.error(estimate) > tolerance) | correction.is_quiet
    draws = torch.full((len(rows),), correction.draws)
    return Sampled(estimate, draws, error, (error > tolerance) | is_unsure, scale)


def _study(
    summation: Summation, game: Costly, rows: Tensor, budget: Budget, runs: float
) -> Imitation:
    """Double the points studied, while that is likely to repay itself in the correction."""
    needed = least_runs(summation, game, rows, budget.seed) - game.runs_per_point
    kept = max(needed, min(runs / 2, max(runs / 3, 2.5 * needed)))  # for the correction
    affordable = (runs - kept) / game.runs_per_point if runs < math.inf else runs
    most, before = int(min(_MOST_POINTS, max(1, affordable))), math.inf
    sizes = {"level": 1, "row": 1} | summation.noise_sizes
    sequence, points = NoiseSequence(sizes, budget.seed + 1), _FIRST_POINTS
    while points < needed / 2:
        points *= 2
    while True:
        points = most if 1.4 * points > most else points
        noise = sequence.block(0, points)
        # Points lie where the walks will go, so that the imitation is good there.
        ranks = summation.index.sample(noise).where(game.relevant[:, None], math.inf)
        levels = noise.uniform("level", 1).T * (1 + game.relevant.sum())
        coalitions = ranks.argsort(0).argsort(0) < levels.floor()
        chosen = rows[(noise.uniform("row", 1)[:, 0] * len(rows)).long()]
        imitation = game.imitation(coalitions, chosen, noise)
        missed, typical = imitation.missed
        likely = min(runs, _GAINS * missed / budget.tolerance**2 * needed / LEAST_DRAWS)
        is_stuck = missed > _POOR and typical > _PROGRESS * before  # by noise, or by jumps
        share = 1 / 20 if is_stuck else 1 / 5 if missed > _POOR / 2 else 2 / 3
        is_enough = points >= _LEAST_POINTS and points * game.runs_per_point > share * likely
        if points == most or is_enough:
            break
        points, before = 2 * points, typical
    if points >= _POINTS_TO_JUDGE_TAILS and not game.bounded and _keeps_rising(imitation.worths):
        refuse_if_heavy(imitation.worths, None)
    return imitation


def _keeps_rising(worths: Tensor) -> bool:
    """Say whether the largest grow at every scale, as in a heavy tail, and not by one jump."""
    sizes = (worths - worths.median(0).values).abs().amax(1).sort(descending=True).values
    return bool((sizes[[1, 7, 31]] > 1.7 * sizes[[7, 31, 127]]).all())


def _walks(summation: Summation, game: Game, rows: Tensor, noise: Noise) -> Tensor:
    """Return ``(draws, rows, players + 2, outputs)``: the gains, the base and the full worth."""
    ends = game.ends(rows, noise)
    gains = [gain for _, gain in by_player(Summation(game, summation.index), rows, noise, ends)]
    parts = [x.expand(len(rows), noise.draws, -1) for x in (*gains, *ends)]
    return torch.stack(parts, 2).transpose(0, 1)


class _Correction:
    """Draws of the game less its imitation, summed by replicate."""

    def __init__(
        self, summation: Summation, game: Costly, imitation: Imitation, rows: Tensor, seed: int
    ) -> None:
        self._summation, self._game, self._imitation, self._rows = summation, game, imitation, rows
        self._sequence, self.draws = NoiseSequence(summation.noise_sizes, seed), 0
        shape = len(rows), len(game.relevant) + 2, imitation.worths.shape[1]
        self._sums = torch.zeros(REPLICATES, *shape, dtype=torch.float64)
        self._squares = torch.zeros(shape, dtype=torch.float64)
        self._peaks = torch.zeros_like(self._squares[:, :1])  # the largest gain in each row
        self._differences = torch.zeros(len(rows), dtype=torch.int64)
        self._low, self._high = imitation.worths.aminmax(dim=0)

    def extend(self, wanted: int, runs: float) -> bool:
        """Draw towards ``wanted``, as far as ``runs`` go, and say whether that was any way."""
        count = min(wanted - self.draws, max(1, self._game.batch // len(self._rows)))
        while count > 0 and runs < math.inf and (price := self._price(count)) > runs:
            count = int(count * runs / price)
        if count <= 0:
            return False
        noise = self._sequence.block(self.draws, self.draws + count)
        try:
            real = _walks(self._summation, self._game, self._rows, noise)
        except OutOfRuns:  # one function's results have sent another further than its price allowed
            return False
        left = real - _walks(self._summation, self._imitation.game, self._rows, noise)
        self._sums.index_add_(0, torch.arange(self.draws, self.draws + count) % REPLICATES, left)
        self._squares += left.square().sum(0)
        self._peaks = self._peaks.maximum(left[:, :, :-2].abs().amax((0, 2))[:, None])
        self._differences += (left[:, :, :-1] != 0).flatten(2).any(2).sum(0)
        ends = real[:, :, -2:].flatten(0, 2)
        self._low, self._high = self._low.minimum(ends.amin(0)), self._high.maximum(ends.amax(0))
        self._full, self.draws = real[0, :, -1], self.draws + count
        return True

    def _price(self, count: int) -> int:
        noise = self._sequence.block(self.draws, self.draws + count)
        return self._game.price(lambda game: _walks(self._summation, game, self._rows, noise))

    @property
    def is_quiet(self) -> Tensor:
        """The rows in which the imitation has hardly ever been wrong, as behind a threshold."""
        return self._differences < min(_ENOUGH_DIFFERENCES, self.draws // 2)

    @property
    def is_waiting(self) -> bool:
        return bool(self.is_quiet.any()) and self.draws < _PATIENCE

    def _replicates(self) -> Tensor:
        """Return replicates with the mean and the error of the draws, however few those are."""
        counts = torch.bincount(torch.arange(self.draws) % REPLICATES, minlength=REPLICATES)
        centre, groups = self._sums.sum(0) / self.draws, max(2, min(self.draws, REPLICATES))
        deviations = (self._sums - counts.view(-1, 1, 1, 1) * centre) * (REPLICATES / self.draws)
        widening = special.stdtrit(groups - 1, 0.975) / special.stdtrit(REPLICATES - 1, 0.975)
        deviations *= widening * math.sqrt(groups / (groups - 1) * (1 - 1 / REPLICATES))
        signs = (-1.0) ** torch.arange(REPLICATES).view(-1, 1, 1, 1)
        return centre + deviations + signs * self._unseen() / self.draws * math.sqrt(REPLICATES - 1)

    def _unseen(self) -> Tensor:
        """Return the size of a difference that the draws may have missed by chance."""
        missed, typical = self._imitation.missed
        # One player's jump could as well have fallen to another.
        has_jumps = missed > _POOR / 4 and typical**2 < _UNEVEN * missed
        # Where hardly any have differed, the next might by as much as the target ever has.
        size = torch.where(
            self.is_quiet[:, None, None], self._high - self._low, has_jumps * self._peaks / 2
        )
        ends = torch.tensor([True, not self._game.full_is_fixed])
        return size * torch.cat([self._summation.adding, ends])[:, None]

    def added_to(self, imitated: Estimate) -> Estimate:
        replicates = self._replicates()
        values = imitated.values[0] + replicates[:, :, :-2]
        base = imitated.base[0] + replicates[:, :, -2]
        full = imitated.full[0] + replicates[:, :, -1]
        if self._game.full_is_fixed:
            full = self._full.expand_as(full)
        adding = self._summation.adding[:, None].double()
        excess = mean(full - base - values.sum(2), 0)[:, None]
        values = values + excess * adding / adding.sum().clamp(min=1)
        return Estimate(values[None], base[None], full[None])

    def scale(self, estimate: Estimate) -> Tensor:
        floor = 0.1 * self._imitation.worths.std(0, correction=0)
        return norm(mean(estimate.values[0], 0), 1).maximum(floor)

    def error(self, imitated: Estimate, wary: bool = True) -> Tensor:
        """Return each row's own error, on the scale of the tolerance.

        Args:
            wary: Whether to allow for misses that the study has seen, and these draws not yet.
        """
        error = norm(stderr(self._replicates()[:, :, :-2], 0), 1)
        seen = (self._squares[:, :-2].sum(1) + self._squares[:, -2]).mean(0) / self.draws
        unseen = (self._imitation.misses.square().mean(0) - seen).clamp(min=0) * wary
        error = (error.square() + unseen / self.draws).sqrt()
        return (error / self.scale(self.added_to(imitated))).nan_to_num().amax(-1)
