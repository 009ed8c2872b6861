"""Choosing a node's mechanism by its fit to rows held out."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.special import ndtri

from ppshap.fitting.learners import Learner, Task
from ppshap.fitting.sample import Sample
from ppshap.models.distributions import from_score
from ppshap.models.mechanisms import Equation, Fitted, Mechanism
from ppshap.noise import seeded_generator

MIN_ROWS = 50  # with fewer, held-out rows cannot tell mechanisms apart
_FOLDS = 5
_TRIAL_STEPS = 150
_ENOUGH_HELD_OUT = 1500
_LEVELS = (torch.arange(20, dtype=torch.float64)[:, None] + 0.5) / 20
_HEAP_VALUES, _HEAP_SHARE = 20, 0.2  # among so many values, one with this share of rows stands out
_ESCAPE = 1e-8  # the chance of leaving the data's bounds that no simulation would notice
_CLEAR_ERRORS, _CLEAR_GAIN = 3, 0.002  # a gain must be beyond chance, and a share worth having

_Kind = Callable[..., Fitted]  # a method of `Task`, not yet bound to one


class _Trial(NamedTuple):
    """For each held-out row, a proper loss, and the squared error that is reported."""

    losses: Tensor
    errors: Tensor


def _cross_validation(task: Task, sample: Sample) -> Callable[[_Kind, int], _Trial]:
    """Return the trial of a kind on so many folds. Each kind is fitted to a fold at most once."""
    parts = torch.randperm(len(sample), generator=seeded_generator(task.seed)).tensor_split(_FOLDS)

    @cache
    def on_fold(kind: _Kind, fold: int) -> _Trial:
        others = torch.cat([*parts[:fold], *parts[fold + 1 :]])
        return _trial(task, kind(task, sample.take(others)), sample.take(parts[fold]))

    def trial(kind: _Kind, folds: int) -> _Trial:
        return _Trial(*map(torch.cat, zip(*(on_fold(kind, i) for i in range(folds)), strict=True)))

    return trial


def select(task: Task, sample: Sample, only_linear: bool) -> tuple[Learner, float | None]:
    """Return the simplest learner that no other clearly beats, and its held-out R²."""
    simple, deep = _candidates(task, sample, only_linear)
    if len(sample) < MIN_ROWS:
        return partial(simple[0], task), None
    trial = _cross_validation(replace(task, steps=_TRIAL_STEPS), sample)
    # Networks are slow to fit, so they are judged on no more folds than it takes.
    few = min(_FOLDS, math.ceil(_ENOUGH_HELD_OUT / math.ceil(len(sample) / _FOLDS)))
    best, count = simple[0], _FOLDS
    for kind in [*simple[1:], *deep]:
        both = few if kind in deep else _FOLDS
        if _clearly_better(trial(kind, both).losses, trial(best, both).losses):
            best, count = kind, both
    if not task.parents:
        return partial(best, task), None
    alone = replace(task, parents=[])
    simplest = _candidates(alone, sample, only_linear)[0][0]
    baseline = _cross_validation(alone, sample)(simplest, count).errors.mean()
    score = float(1 - trial(best, count).errors.mean() / baseline) if baseline else None
    return partial(best, task), score


def _candidates(task: Task, sample: Sample, only_linear: bool) -> tuple[list[_Kind], list[_Kind]]:
    """Return the kinds that suit a node: simple ones, in order of preference, and networks."""
    node = task.node
    numeric = all(parent.kind != "categorical" for parent in task.parents)
    normal: _Kind = Task.gaussian if numeric else partial(Task.additive, normal=True)
    flexible: list[_Kind]
    if node.only_classes:
        flexible = [Task.classes]
    elif only_linear:
        return [normal], []
    elif node.kind == "count":
        flexible = [Task.counts, partial(Task.counts, log_link=True), Task.additive, Task.warped]
        flexible += [Task.classes] if node.levels is not None else []
    else:
        flexible = [Task.additive, Task.warped]
    # Held-out loss hardly sees a heap of equal values, such as exact zeros, but predictors do.
    counts = sample.values[node.name].unique(return_counts=True)[1]
    if heaped := len(counts) > _HEAP_VALUES and bool(counts.max() > _HEAP_SHARE * len(sample)):
        flexible.sort(key=lambda kind: kind != Task.warped)
    # Without a bound, a network's mean can do whatever a change of scale would.
    bounded = heaped or node.low > -math.inf
    curved = [f for f in flexible if not isinstance(f, partial) and (bounded or f != Task.warped)]
    deep: list[_Kind] = [partial(kind, deep=True) for kind in curved]
    smooth = node.kind == "continuous" and not heaped
    simple = [normal] if smooth and _keeps_bounds(task, normal(task, sample), sample) else []
    return simple + flexible, deep if task.parents and not only_linear else []


def _keeps_bounds(task: Task, mechanism: Mechanism, sample: Sample) -> bool:
    """Say whether Gaussian noise would all but never leave the bounds that the data keep to."""
    d = mechanism.distribution(sample.values)
    if isinstance(mechanism, Equation) and not mechanism.std:
        return True
    inside = d.cdf(torch.tensor(task.node.high)) - d.cdf(torch.tensor(task.node.low))
    return bool(inside.mean() > 1 - _ESCAPE)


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
    return bool(gains.mean() > max(_CLEAR_ERRORS * noise, _CLEAR_GAIN * losses.mean()))
