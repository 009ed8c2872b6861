"""Values as bars, with their Monte Carlo errors and their intervals."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ppshap.plots import style
from ppshap.plots.style import DOWN, FAINT, INK, PLAIN, UP, number, short
from ppshap.results.explanation import Explanation


def waterfall(
    e: Explanation,
    row: int | None = None,
    *,
    output: Hashable | None = None,
    max_display: int | None = 12,
    prob: float = 0.9,
    ax: Axes | None = None,
    show: bool = False,
) -> Axes:
    """Draw the steps from the base value to one row's, the largest first."""
    e = style.selected(e, row, output)
    if len(e) != 1:
        raise ValueError(f"A waterfall shows one row, and there are {len(e)}. Pass row=0.")
    table = _lines(e, prob, max_display)
    if rest := len(e.feature_names) - len(table):
        others = f"{rest} other feature{'s' * (rest > 1)}"
        remainder = pd.DataFrame({"value": e.values.sum() - table.value.sum()}, [others])
        table = pd.concat([table, remainder])
    base, full = e.base_values[0], e.full_values[0]
    ends = base + table.value.cumsum().to_numpy()
    ax = _bars(ax, table, ends - table.value.to_numpy(), prob)
    lines = np.arange(len(table) - 1)
    ax.vlines(ends[:-1], lines + 0.3, lines + 0.7, FAINT, lw=0.8)
    marks = ("base", base, -0.55, "bottom"), ("full", full, len(table) - 0.45, "top")
    for name, x, y, side in marks:
        ax.axvline(x, color=FAINT, lw=0.8, ls=":", zorder=0)
        ax.text(x, y, f"{name} {number(x)}", ha="center", va=side, backgroundcolor="w", zorder=1)
    ax.set_ylim(len(table) + 0.3, -1.3)
    ax.set_xlabel(short(e.target), **PLAIN)
    return style.finish(ax, show)


def bar(
    e: Explanation,
    row: int | None = None,
    *,
    output: Hashable | None = None,
    max_display: int | None = 12,
    prob: float = 0.9,
    ax: Axes | None = None,
    show: bool = False,
) -> Axes:
    """Draw one row's values, or the mean size of several rows'."""
    e = style.selected(e, row, output)
    table = _lines(e, prob, max_display)
    ax = _bars(ax, table, np.zeros(len(table)), prob, signed=len(e) == 1)
    ax.axvline(0, color=INK, lw=0.8)
    ax.set_xlabel(style.value_label(e, len(table)), **PLAIN)
    return style.finish(ax, show)


def _lines(e: Explanation, prob: float, most: int | None) -> pd.DataFrame:
    table, labels = e.importance(prob), list(map(short, e.feature_names))
    if len(e) == 1:
        table = e.summary(prob)
        labels = [f"{name} = {number(x)}" for name, x in zip(labels, e.data[0], strict=True)]
    return table.set_axis(labels).iloc[style.largest(table.value.abs().to_numpy(), most)]


def _bars(
    ax: Axes | None, table: pd.DataFrame, starts: np.ndarray, prob: float, signed: bool = True
) -> Axes:
    ax, lines = style.canvas(ax, 1.5 + 0.34 * len(table)), np.arange(len(table))
    values, error = table.value.to_numpy(), style.Z_95 * table.stderr.fillna(0).to_numpy()
    colours = [(UP if value > 0 else DOWN) if signed else FAINT for value in values]
    ax.use_sticky_edges = False
    ax.barh(lines, values, 0.6, starts, color=colours)
    tips, rightmost = starts + values, np.maximum(values + error, 0)
    if "lower" in table:
        lower, upper = starts + table[["lower", "upper"]].to_numpy().T
        ax.hlines(lines + 0.15, lower, upper, INK, lw=2.5, label=f"{prob:.0%} interval over models")
        rightmost = np.fmax(rightmost, table.upper.to_numpy())
    if error.any():
        bars = ax.errorbar(tips, lines - 0.1, xerr=error, fmt="none", c=INK, lw=0.8, capsize=2)
        bars.set_label("95% Monte Carlo error")
    for line, x, value in zip(lines, starts + rightmost, values, strict=True):
        text = number(value, "+" if signed and value else "")
        ax.annotate(text, (x, line), (4, 0), textcoords="offset points", va="center", size="small")
    ax.margins(x=0.14)
    style.name_lines(ax, table.index)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="lower right", ncols=2, **style.LEGEND)
    return ax
