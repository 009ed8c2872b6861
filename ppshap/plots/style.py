"""What the plots share: colours, plain text, and the choice of what to show."""

from collections.abc import Hashable, Iterable
from numbers import Integral, Real
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from ppshap.errors import wrong_type
from ppshap.results.explanation import Explanation

# From Okabe and Ito's palette, which stays distinct under each kind of colour blindness.
UP, DOWN, INK, FAINT = "#D55E00", "#0072B2", "#222222", "#888888"
PALETTE = [DOWN, UP, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", INK]
SIGNED = LinearSegmentedColormap.from_list("signed", [DOWN, "#F7F7F7", UP])
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # a $ in a name is a dollar
LEGEND: dict[str, Any] = {"bbox_to_anchor": (1, 1), "frameon": False, "fontsize": "small"}
Z_95 = 1.96  # standard errors in half of a 95% interval
HEADROOM = 1.15  # of a colour scale, so that text stays legible on the largest value


def canvas(ax: Axes | None, height: float, width: float = 7.0) -> Axes:
    ax = ax or plt.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def finish(ax: Axes, show: bool) -> Axes:
    if show:
        plt.show()
    return ax


def short(name: object, most: int = 32) -> str:
    """Cut the middle out of a long name, since names tend to differ at their ends."""
    text = " ".join(str(name).split())
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def number(value: object, sign: str = "") -> str:
    if isinstance(value, Real) and not isinstance(value, bool):
        return format(value, f"{sign},.0f" if 1e3 <= abs(float(value)) < 1e6 else f"{sign}.3g")
    return short(", ".join(map(number, value)) if isinstance(value, tuple) else value, 20)


def name_lines(ax: Axes, labels: Iterable[str]) -> None:
    """Label one line for each, from the top down."""
    names = list(labels)
    ax.set_yticks(range(len(names)), names, **PLAIN)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)


def selected(e: Explanation, row: int | None, output: Hashable | None) -> Explanation:
    if not isinstance(e, Explanation):
        raise wrong_type("This plot takes what ppshap.explain returns", e)
    return (e if row is None else e[row]).for_output(output)


def largest(sizes: np.ndarray, most: int | None) -> np.ndarray:
    if most is not None and not (isinstance(most, Integral) and most > 0):
        raise ValueError(f"max_display must be a positive count, or None for all, not {most!r}.")
    return np.argsort(-sizes, kind="stable")[:most]


def value_label(e: Explanation, shown: int) -> str:
    total = len(e.feature_names)
    label = f"{'mean size of the ' * (len(e) > 1)}value for {short(e.target)}"
    return label + (f" ({shown} of {total} features)" if shown < total else "")
