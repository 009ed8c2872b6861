"""From each model's replicates to one answer with its errors."""

import numpy as np
import torch
from torch import Tensor

from ppshap.games.estimate import Estimate, average, mean, stderr

ROUNDING = 1e-12  # in a sum of weights


def averaged_fields(estimate: Estimate, weights: Tensor) -> dict[str, Tensor]:
    """Return the fields of an `Explanation` that end in an axis of outputs.

    Models are averaged within each replicate, so errors hold however their noise is correlated.
    """
    values, base, full = (average(part, weights) for part in estimate.parts())
    gaps = estimate.full - estimate.base
    # Each model's sign comes from all its replicates; noise would inflate a mean of abs values.
    intervenability = average(gaps * mean(gaps, 1).sign()[:, None], weights)
    spread = stderr(estimate.values - values, 1)
    return {
        "values": mean(values, 0),
        "stderr": stderr(values, 0),
        "base_values": mean(base, 0),
        "base_stderr": stderr(base, 0),
        "full_values": mean(full, 0),
        "full_stderr": stderr(full, 0),
        "intervenability": mean(intervenability, 0),
        "intervenability_stderr": stderr(intervenability, 0),
        "model_values": mean(estimate.values, 1),
        "model_stderr": stderr(estimate.values, 1),
        "model_base_values": mean(estimate.base, 1),
        "spread_stderr": torch.tensordot(weights, spread.square(), 1).sqrt(),
    }


def central_interval(
    values: np.ndarray, weights: np.ndarray, prob: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return weighted inverse-CDF quantiles along the first axis."""
    if not 0 < prob <= 1:
        raise ValueError(f"prob must be above 0 and at most 1, such as 0.9, not {prob!r}.")
    values, weights = values[weights > 0], weights[weights > 0]
    order = values.argsort(0)
    ranked, cumulative = np.take_along_axis(values, order, 0), weights[order].cumsum(0)
    # The slack keeps rounding in the cumulative sum from deciding a tie.
    lower, upper = (
        np.take_along_axis(ranked, (cumulative >= level - ROUNDING).argmax(0)[None], 0)[0]
        for level in ((1 - prob) / 2, (1 + prob) / 2)
    )
    return lower, upper
