"""Choosing a node's mechanism by its fit to rows held out."""

import math
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.special import ndtri

from ppshap.fitting.learners import Learner, Task
from ppshap.fitting.sample import Sample
from ppshap.models.distributions import from_score
from ppshap.models.mechanisms import Equation, Mechanism
from ppshap.noise import seeded_generator

MIN_ROWS = 50  # with fewer, held-out rows cannot tell mechanisms apart
_FOLDS = 5
_TRIAL_STEPS = 150
_ENOUGH_HELD_OUT = 1500
_LEVELS = (torch.arange(20, dtype=torch.float64)[:, None] + 0.5) / 20


class _Trial(NamedTuple):
    """For each held-out row, a proper loss, and the squared error that is reported."""

    losses: Tensor
    errors: Tensor


def select(task: Task, sample: Sample, only_linear: bool) -> tuple[Learner, float | None]:
    """Return the simplest learner that no other clearly beats, and its held-out R²."""
    final = list(chain(*_candidates(task, sample, only_linear)))
    if len(sample) < MIN_ROWS:
        return final[0], None
    simple, deep = _candidates(replace(task, steps=_TRIAL_STEPS), sample, only_linear)
    order = torch.randperm(len(sample), generator=seeded_generator(task.seed))
    folds = order.tensor_split(_FOLDS)

    @cache
    def on_fold(learner: Learner, fold: int) -> _Trial:
        training = sample.take(torch.cat([rows for i, rows in enumerate(folds) if i != fold]))
        return _trial(task, learner(training), sample.take(folds[fold]))

    def trial(learner: Learner, count: int) -> _Trial:
        parts = zip(*(on_fold(learner, fold) for fold in range(count)), strict=True)
        return _Trial(*map(torch.cat, parts))

    # Networks are slow to fit, so they are judged on no more folds than it takes.
    few = min(_FOLDS, -(-_ENOUGH_HELD_OUT // len(folds[0])))
    best, count = simple[0], _FOLDS
    for learner in [*simple[1:], *deep]:
        both = few if learner in deep else _FOLDS
        if _clearly_better(trial(learner, both).losses, trial(best, both).losses):
            best, count = learner, both
    chosen = final[[*simple, *deep].index(best)]
    if not task.parents:
        return chosen, None
    alone = _candidates(replace(task, parents=[]), sample, only_linear)[0][0]
    baseline = trial(alone, count).errors.mean()
    return chosen, float(1 - trial(best, count).errors.mean() / baseline) if baseline else None


def _candidates(
    task: Task, sample: Sample, only_linear: bool
) -> tuple[list[Learner], list[Learner]]:
    """Return the learners that suit a node: simple ones, in order of preference, and networks."""
    node = task.node
    numeric = all(parent.kind != "categorical" for parent in task.parents)
    normal = task.gaussian if numeric else partial(task.additive, normal=True)
    flexible: list[Any]
    if node.only_classes:
        flexible = [task.classes]
    elif only_linear:
        return [normal], []
    elif node.kind == "count":
        flexible = [task.counts, partial(task.counts, log_link=True), task.additive, task.warped]
        flexible += [task.classes] if node.levels is not None else []
    else:
        flexible = [task.additive, task.warped]
    # Held-out loss hardly sees a heap of equal values, such as exact zeros, but predictors do.
    counts = sample.values[node.name].unique(return_counts=True)[1]
    if heaped := len(counts) > 20 and bool(counts.max() > 0.2 * len(sample)):
        flexible.sort(key=lambda learner: learner != task.warped)
    # Without a bound, a network's mean can do whatever a change of scale would.
    bounded = heaped or node.low > -math.inf
    curved = [f for f in flexible if not isinstance(f, partial) and (bounded or f != task.warped)]
    deep: list[Learner] = [partial(learner, deep=True) for learner in curved]
    fits = node.kind == "continuous" and not heaped and _keeps_bounds(task, normal(sample), sample)
    return [normal] * fits + flexible, deep if task.parents and not only_linear else []


def _keeps_bounds(task: Task, mechanism: Mechanism, sample: Sample) -> bool:
    """Say whether Gaussian noise would all but never leave the bounds that the data keep to."""
    d = mechanism.distribution(sample.values)
    if isinstance(mechanism, Equation) and not mechanism.std:
        return True
    inside = d.cdf(torch.tensor(task.node.high)) - d.cdf(torch.tensor(task.node.low))
    return bool(inside.mean() > 1 - 1e-8)


def _trial(task: Task, mechanism: Mechanism, sample: Sample) -> _Trial:
    d, y = mechanism.distribution(sample.values), sample.values[task.node.name]
    if task.node.only_classes:
        losses = -d.log_prob(y.long() if task.node.kind == "categorical" else y)
        return _Trial(losses, losses)
    # The mean pinball loss is the CRPS, which compares counts and densities on equal terms.
    gaps = y - from_score(d, ndtri(_LEVELS).expand(-1, len(y)))
    return _Trial((gaps * (_LEVELS - (gaps < 0).double())).mean(0), gaps.mean(0).square())


def _clearly_better(losses: Tensor, rival: Tensor) -> bool:
    gains = rival - losses
    noise = gains.std() / len(gains) ** 0.5
    return bool(gains.mean() > max(3 * noise, 0.002 * losses.mean()))
