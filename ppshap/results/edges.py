"""What to find out next: the edges whose doubt the attributions inherit."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ppshap.graphs.pattern import Edge
from ppshap.results.averaging import ROUNDING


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
