"""Values along a sweep of confounding."""

from collections.abc import Hashable

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ppshap.errors import wrong_type
from ppshap.plots import style
from ppshap.plots.style import FAINT, INK, PALETTE, PLAIN, short
from ppshap.results.sensitivity import Sensitivity

_FEW = 8  # correlations, up to which each gets a dot
_MARKERS = "^sD"  # for the strongest measured common causes


def sensitivity(
    s: Sensitivity,
    row: int | None = None,
    *,
    output: Hashable | None = None,
    max_display: int | None = 7,
    ax: Axes | None = None,
    show: bool = False,
) -> Axes:
    """Draw one row's values against the correlation, with a ring where each changes sign."""
    if not isinstance(s, Sensitivity):
        raise wrong_type("This plot takes what ppshap.sensitivity returns", s)
    if row is None and len(s.index) > 1:
        raise ValueError(f"The curves show one row, and there are {len(s.index)}. Pass row=0.")
    order, last = s.correlations.argsort(), s.output_position(output)
    x, ruled_out, row = s.correlations[order], s.ruled_out[order], row or 0
    values, errors = (field[order, row][(..., *last)] for field in (s.values, s.stderr))
    tipping, rank_change = s.tipping_points[row][(..., *last)], s.rank_changes[row][last]
    shown = style.largest(np.nanmax(abs(values), 0), max_display)

    ax = style.canvas(ax, 4.2, 8.0)
    key: list[Artist] = []
    for i, feature in enumerate(shown):
        colour, dash = PALETTE[i % len(PALETTE)], ["-", "--", "-."][i // len(PALETTE) % 3]
        y, error, point = values[:, feature], style.Z_95 * errors[:, feature], tipping[feature]
        note = "" if np.isnan(point) else f", flips at {point:.2f}"
        label = short(s.feature_names[feature], 24) + note
        key += ax.plot(x, y, dash, color=colour, marker="." if len(x) <= _FEW else "", label=label)
        ax.fill_between(x, y - error, y + error, color=colour, alpha=0.2, lw=0)
        if x[0] <= point <= x[-1]:
            ax.plot(point, 0, "o", mfc="w", mec=colour, mew=2, zorder=3)
    if x[0] <= rank_change <= x[-1]:
        label = "the top feature changes"
        key.append(ax.axvline(rank_change, color=INK, lw=0.8, ls=":", label=label))
    if ruled_out.any():
        cells = np.r_[x[0], (x[1:] + x[:-1]) / 2, x[-1]].repeat(2)[1:-1]
        where, whole_height = ruled_out.repeat(2).tolist(), ax.get_xaxis_transform()
        band = ax.fill_between(cells, 0, 1, where, transform=whole_height)
        band.set(color=FAINT, alpha=0.2, lw=0, label="ruled out by the data")
        key.append(band)
    key += _yardsticks(ax, s)
    ax.axhline(0, color=INK, lw=0.8, zorder=1)
    pairs = short(", ".join(f"{short(a, 16)} and {short(b, 16)}" for a, b in s.between), 40)
    ax.set_xlabel(f"correlation of the noises of {pairs}", **PLAIN)
    ax.set_ylabel(f"value for {short(s.target)}", **PLAIN)
    # A legend would skip a label that starts with an underscore, so the text is set afterwards.
    legend = ax.legend(key, [""] * len(key), loc="upper left", **style.LEGEND)
    for text, artist in zip(legend.get_texts(), key, strict=True):
        text.set(text=artist.get_label(), **PLAIN)
    return style.finish(ax, show)


def _yardsticks(ax: Axes, s: Sensitivity) -> list[Line2D]:
    strongest = s.yardsticks.iloc[style.largest(s.yardsticks.abs().to_numpy(), len(_MARKERS))]
    marks, on_axis = list[Line2D](), ax.get_xaxis_transform()
    for ((*_, cause), size), marker in zip(strongest.items(), _MARKERS, strict=False):
        label = f"as strong as {short(cause, 20)}: {size:.2f}"
        marks += ax.plot(size, 0, marker, color=INK, clip_on=False, transform=on_axis, label=label)
    return marks
