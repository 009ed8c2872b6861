"""Every row's values at once."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes

from ppshap.plots import style
from ppshap.plots.style import FAINT, PLAIN, short
from ppshap.results.explanation import Explanation

_BINS = 90  # across the plot, so that each is about a dot wide
_CROWDED = 500  # rows, from which dots are smaller
_MAX_VECTOR_DOTS = 5000  # more would make a PDF slow to open


def beeswarm(
    e: Explanation,
    *,
    output: Hashable | None = None,
    max_display: int | None = 12,
    ax: Axes | None = None,
    show: bool = False,
) -> Axes:
    """Draw a dot for each row and feature, coloured by the feature's value if it is a number."""
    e = style.selected(e, None, output)
    shown = style.largest(abs(e.values).mean(0), max_display)
    ax, values = style.canvas(ax, 1.5 + 0.38 * len(shown)), e.values[:, shown].T
    width = np.ptp(values) / _BINS or 1.0
    heights = [line + _stacked(np.rint(x / width)) for line, x in enumerate(values)]
    ranks = [pd.to_numeric(pd.Series(x), errors="coerce").rank() for x in e.data[:, shown].T]
    size, shades = 14 if len(e) < _CROWDED else 6, (np.ravel(ranks) - 0.5) / len(e)
    cmap = colormaps["viridis"].with_extremes(bad=FAINT)
    dots = ax.scatter(values, heights, size, shades, cmap=cmap, linewidths=0, plotnonfinite=True)
    dots.set(clim=(0, 1), rasterized=values.size > _MAX_VECTOR_DOTS)
    ax.axvline(0, color=FAINT, lw=0.8, zorder=0)
    style.name_lines(ax, [short(e.feature_names[i]) for i in shown])
    ax.set_xlabel(style.value_label(e[0], len(shown)), **PLAIN)
    key = ax.figure.colorbar(dots, ax=ax, aspect=30, label="the feature's own value")
    key.set_ticks([0, 1], labels=["low", "high"])
    return style.finish(ax, show)


def _stacked(bins: np.ndarray) -> np.ndarray:
    """Return offsets that pile the dots of each bin above and below the line in turn."""
    place = pd.Series(bins).groupby(bins).cumcount().to_numpy()
    offsets = (place + 1) // 2 * (-1) ** place
    return offsets * min(0.12, 0.4 / max(1, abs(offsets).max()))
