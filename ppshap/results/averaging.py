"""The weighting layer: from each model's replicates to one answer with its errors."""

import torch
from torch import Tensor

from ppshap.estimators.estimate import Estimate, average, mean, stderr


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
