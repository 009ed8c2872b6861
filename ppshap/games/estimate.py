"""What every estimator returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from scipy import special
from torch import Tensor

_UPPER_QUANTILE = 0.975  # of a two-sided 95% interval


@dataclass(frozen=True)
class Estimate:
    """Independent replicates of each model's answer. An exact answer is a single replicate.

    Attributes:
        values: ``(models, replicates, rows, players, outputs)``.
        base, full: The worth of nobody and of everybody, ``(models, replicates, rows, outputs)``.
    """

    values: Tensor
    base: Tensor
    full: Tensor

    @classmethod
    def exact(cls, values: Tensor, base: Tensor, full: Tensor) -> Estimate:
        """Wrap one model's ``(rows, players, outputs)`` values."""
        return cls(values[None, None], base.expand_as(full)[None, None], full[None, None])

    @classmethod
    def join(cls, estimates: Sequence[Estimate]) -> Estimate:
        """Put estimates side by side along the axis of models."""
        if len(estimates) == 1:
            return estimates[0]
        replicates = max(estimate.values.shape[1] for estimate in estimates)
        parts = ([t.expand(-1, replicates, *t.shape[2:]) for t in e.parts()] for e in estimates)
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    def split(self) -> list[Estimate]:
        """Undo `join`."""
        return list(
            map(Estimate, self.values.split(1), self.base.split(1), self.full.split(1), strict=True)
        )

    def parts(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.values, self.base, self.full

    def centred_on(self, pooled: Estimate, weights: Tensor | None = None) -> Estimate:
        """Shift these models together, so that they have the same average as ``pooled``."""
        centre = partial(mean, axis=0) if weights is None else partial(average, weights=weights)
        pairs = zip(self.parts(), pooled.parts(), strict=True)
        return Estimate(*(centre(known) + (part - centre(part)) for part, known in pairs))


def mean(replicates: Tensor, axis: int) -> Tensor:
    """Return the mean along ``axis``; bit for bit the common value, if all are equal."""
    first = replicates.select(axis, 0)
    if replicates.shape[axis] == 1:
        return first
    return first + (replicates - first.unsqueeze(axis)).mean(axis)


def average(models: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted mean along the first axis; the common value, if all are equal."""
    if len(models) == 1:
        return models[0]
    anchor = models[weights.argmax()]
    return anchor + torch.tensordot(weights, models - anchor, 1)


def stderr(replicates: Tensor, axis: int) -> Tensor:
    """Return the standard error of the mean, widened so that 1.96 of them cover 95%."""
    count = replicates.shape[axis]
    if count == 1:
        return torch.zeros_like(replicates.squeeze(axis))
    deviations = replicates - mean(replicates, axis).unsqueeze(axis)
    widening = special.stdtrit(count - 1, _UPPER_QUANTILE) / special.ndtri(_UPPER_QUANTILE)
    return norm(deviations, axis) * (widening / (count * (count - 1)) ** 0.5)


def norm(values: Tensor, axis: int) -> Tensor:
    return values.square().sum(axis).sqrt()
