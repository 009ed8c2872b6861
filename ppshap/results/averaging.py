"""From each model's replicates to one answer with its errors, and how the models disagree."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ppshap.games.estimate import Estimate, average, mean, stderr
from ppshap.graphs.pattern import Edge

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


def rank_edges(
    values: np.ndarray, weights: np.ndarray, edges: Sequence[Edge], present: np.ndarray
) -> pd.DataFrame:
    """Return the variance between the states of each pair: one way, the other way, or no edge.

    Args:
        values: ``(models, rows, ...)``. Variances are summed over features and averaged over rows.
        present: Whether each model has each edge, ``(models, edges)``.
    """
    flat = values.reshape(len(values), -1) / values.shape[1] ** 0.5
    flat = flat - flat[weights.argmax()]
    deviations = flat - weights @ flat
    chances, position = np.append(weights @ present, 0), {edge: i for i, edge in enumerate(edges)}
    reverse = np.array([position.get((b, a), -1) for a, b in edges], int)
    # Each pair is listed once, in its likelier direction.
    ahead, behind, edge = chances[:-1], chances[reverse], np.arange(len(edges))
    first = (ahead > behind) | ((ahead == behind) & (edge < reverse))
    listed = edge[first & (ahead < 1 - ROUNDING)]
    forward = present[:, listed]
    backward = np.where(reverse[listed] < 0, 0, present[:, reverse[listed]])
    states = np.stack([forward, backward, 1 - forward - backward]).transpose(0, 2, 1) * weights
    shares = states.sum(2).clip(0)
    moved = np.stack([np.square(state @ deviations).sum(1) for state in states])
    variance = np.divide(moved, shares, out=np.zeros_like(moved), where=shares > ROUNDING).sum(0)
    total = weights @ np.square(deviations).sum(1)
    table = pd.DataFrame(
        dict(zip(["p_forward", "p_backward", "p_absent"], shares, strict=True))
        | {"variance": variance, "share": variance / (total or 1)},
        pd.MultiIndex.from_tuples([edges[i] for i in listed], names=["cause", "effect"]),
    )
    return table.sort_values("variance", ascending=False, kind="stable")
