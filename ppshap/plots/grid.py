"""Each candidate's values beside its weight."""

from collections.abc import Hashable
from numbers import Integral

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm

from ppshap.models.candidates import Draw
from ppshap.plots import style
from ppshap.plots.style import FAINT, INK, PLAIN, number, short
from ppshap.results.explanation import Explanation

_TINY = 1e-300  # added to weights, since a candidate without any still has values
_NEGLIGIBLE = 1e-3  # of the largest cell, below which a cell reads 0


def models(
    e: Explanation,
    row: int | None = None,
    *,
    output: Hashable | None = None,
    max_display: int | None = 10,
    max_models: int = 12,
    ax: Axes | None = None,
    show: bool = False,
) -> Axes:
    """Draw a line for each of the heaviest candidates, with its parameter draws averaged.

    For several rows, a cell is the mean size of the candidate's values.
    """
    e = style.selected(e, row, output)
    owners = [name.candidate if isinstance(name, Draw) else name for name in e.model_names]
    which, names = pd.Index(owners, tupleize_cols=False).factorize()
    weights = np.bincount(which, e.model_weights)
    heaviest = np.sort(style.largest(weights, max_models))
    members = [np.flatnonzero(which == i) for i in heaviest]
    labels = _labels(e, list(names[heaviest]), [int(m[0]) for m in members])
    if rest := len(names) - len(heaviest):
        members.append(np.flatnonzero(~np.isin(which, heaviest)))
        labels.append(f"{rest:,} other{'s' * (rest > 1)}")
    means = [np.average(e.model_values[m], 0, e.model_weights[m] + _TINY) for m in members]
    cells = np.array([*means, e.values])
    cells = cells[:, 0] if len(e) == 1 else abs(cells).mean(1)
    shown = style.largest(abs(cells).max(0), max_display)
    cells, shares = cells[:, shown], [e.model_weights[m].sum() for m in members]

    width = 2.5 + 0.075 * max(map(len, labels)) + 0.62 * len(shown)
    ax = style.canvas(ax, 2.2 + 0.32 * len(cells), width)
    reach = abs(cells).max() or 1.0
    ax.imshow(cells, style.SIGNED, CenteredNorm(0, style.HEADROOM * reach), aspect="auto")
    for (line, column), value in np.ndenumerate(cells):
        text = number(float(f"{value:.2g}") if abs(value) > _NEGLIGIBLE * reach else 0)
        ax.text(column, line, text, ha="center", va="center", size="x-small", color=INK)
    left, span = len(shown) - 0.3, max(0.6, len(shown) / 6)
    lengths = np.multiply(shares, span / max(shares))
    bars = ax.barh(range(len(shares)), lengths, 0.6, left, color=FAINT)
    ax.bar_label(bars, [f"{share:.2f}" for share in shares], padding=3, size="small")
    ax.axhline(len(shares) - 0.5, color="w", lw=4)
    columns = [*(short(e.feature_names[i], 22) for i in shown), "weight"]
    places = [*range(len(shown)), left + span / 2]
    ax.set_xticks(places, columns, rotation=35, ha="right", rotation_mode="anchor", **PLAIN)
    ax.set_xlim(-0.5, left + 1.6 * span)
    style.name_lines(ax, [*labels, "average"])
    ax.spines["bottom"].set_visible(False)
    ax.set_title(style.value_label(e, len(shown)), size="medium", **PLAIN)
    return style.finish(ax, show)


def _labels(e: Explanation, names: list[Hashable], positions: list[int]) -> list[str]:
    """A candidate that has only a number is told by how its edges differ from the first's."""
    labels, first = [], e.model_edges[positions[0]]
    for name, present in zip(names, e.model_edges[positions], strict=True):
        changes = zip(e.edges, present - first, strict=True)
        changed = {edge: change for edge, change in changes if abs(change) == 1}
        notes = [
            f"{'' if change > 0 else 'no '}{short(a, 10)}→{short(b, 10)}"
            for (a, b), change in changed.items()
            if change > 0 or (b, a) not in changed
        ]
        note = ", ".join(notes[:2]) + ", …" * (len(notes) > 2)
        if isinstance(name, Integral) and notes:
            labels.append(f"{name}: {note}")
        else:
            labels.append(number(name) if isinstance(name, float) else short(name))
    return labels
