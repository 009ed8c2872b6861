"""The causal graph, with the values on it."""

import textwrap
from collections.abc import Collection, Hashable
from itertools import chain

import networkx as nx
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import CenteredNorm
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.textpath import TextPath
from scipy import interpolate

from ppshap.errors import check_limit
from ppshap.graphs.pattern import Edge
from ppshap.models.candidates import Candidates
from ppshap.plots import style
from ppshap.plots.layout import layered
from ppshap.plots.style import INK, PLAIN, number, short
from ppshap.results.explanation import Explanation

MAX_NODES, MAX_EDGES = 200, 1000
_BOX = np.array([0.62, 0.66])  # a node's width and height, in layers and in places
_INCHES = np.array([1.75, 0.68])
_ROUNDED = "round,pad=0,rounding_size=0.04"
_SURE = 0.95  # the probability from which an edge needs no label


def graph(
    e: Explanation | Candidates,
    row: int | None = None,
    *,
    output: Hashable | None = None,
    min_probability: float = 0.1,
    ax: Axes | None = None,
    show: bool = False,
) -> Axes:
    """Draw nodes coloured by their values, and edges as dark as they are probable.

    Nodes that are neither features nor the target are dashed. For several rows, the colour is the
    mean size of the values. `Candidates`, such as a posterior, give the edges alone.
    """
    values: dict[str, float] = {}
    if isinstance(e, Candidates):
        chances, target, solid = e.edge_probabilities.stack().to_dict(), None, e.nodes
    else:
        e = style.selected(e, row, output)
        believed = e.model_weights > 0
        shares = e.model_weights[believed] @ e.model_edges[believed]
        if not e.edges or np.isnan(shares).any():
            raise ValueError("There is no graph to draw: a model's edges are absent or unknown.")
        sizes = e.values[0] if len(e) == 1 else abs(e.values).mean(0)
        values = {n: size for names, size in zip(e.members, sizes, strict=True) for n in names}
        chances, target, solid = dict(zip(e.edges, shares, strict=True)), e.target, list(values)
    chances = {edge: p for edge, p in chances.items() if p > 0 and p >= min_probability}
    backbone = _backbone(chances, solid)
    places, routes = layered(backbone)
    points = np.vstack([*places.values(), *routes.values()])
    low, high = points.min(0) - 0.45, points.max(0) + 0.45
    width, height = (high - low) * _INCHES * min(1, 16 / ((high - low) * _INCHES).max())
    ax = style.canvas(ax, max(height, 1.8) + 0.3, max(width, 3) + 1.1)
    ax.set(xlim=(low[0], high[0]), ylim=(high[1], low[1]))
    ax.axis("off")
    labels = {node: textwrap.fill(short(node, 14), 9, break_long_words=False) for node in places}
    labels |= {node: f"{labels[node]}\n{number(value)}" for node, value in values.items()}
    lettering = _Lettering(ax, labels.values())
    font, earlier = lettering.size, len(ax.texts)

    for (a, b), chance in chances.items():
        shift = 0.14 * ((b, a) in chances)  # edges that run both ways are drawn side by side
        if (a, b) in routes:
            _arrow(ax, routes[a, b], chance, shift, font)
        else:  # the backbone has it the other way round
            _arrow(ax, routes[b, a][::-1], chance, -shift, font)
    largest = max(map(abs, values.values()), default=0)
    colours = ScalarMappable(CenteredNorm(0, style.HEADROOM * largest or 1), style.SIGNED)
    for node, place in places.items():
        box = FancyBboxPatch(place - _BOX / 2, _BOX[0], _BOX[1], _ROUNDED, mutation_aspect=2.5)
        fill = colours.to_rgba(np.array(values[node])) if node in values else "w"
        box.set(fc=fill, ec=INK, lw=2 if node == target else 0.8, zorder=2)
        box.set_linestyle("-" if node in solid or node == target else "--")
        ax.add_patch(box)
        ax.text(place[0], place[1], labels[node], ha="center", va="center", size=font, **PLAIN)
    lettering.texts = list(ax.texts)[earlier:]
    if isinstance(e, Explanation):
        key = ax.figure.colorbar(colours, ax=ax, aspect=30, shrink=min(1, 4 / height))
        key.set_label(style.value_label(e, len(sizes)), size="small", **PLAIN)
    return style.finish(ax, show)


class _Lettering(Artist):
    """Keeps text as large as the boxes allow. Only at drawing has a layout settled their size."""

    zorder = -1

    def __init__(self, ax: Axes, labels: Collection[str]) -> None:
        super().__init__()
        lines = [label.split("\n") for label in labels]
        widths = (TextPath((0, 0), f"|{x}|".replace("$", "S"), 1) for x in chain(*lines))
        width = max(np.ptp(np.asarray(path.vertices)[:, 0]) for path in widths)
        self._ems = np.array([width, 1.35 * max(map(len, lines))])
        self._ax, self.texts = ax, list[Text]()
        self.size = self._fitting()
        self.set_in_layout(False)
        ax.add_artist(self)

    def _fitting(self) -> float:
        corners = self._ax.transData.transform(np.outer([0, 1], _BOX)) * 72 / self._ax.figure.dpi
        return float(np.clip((np.ptp(corners, axis=0) / self._ems).min(), 3, 10))

    def draw(self, renderer: object) -> None:
        before, self.size = self.size, self._fitting()
        for text in self.texts:
            text.set_fontsize(float(text.get_fontsize()) * self.size / before)


def _backbone(chances: dict[Edge, float], features: list[str]) -> nx.DiGraph:
    """Return the likeliest edges that make no cycle, which decide the layers."""
    dag = nx.empty_graph([*features, *(node for edge in chances for node in edge)], nx.DiGraph)
    check_limit("The graph to draw", len(dag), "nodes", MAX_NODES)
    remedy = "Raise min_probability, or use plots.bar."
    check_limit("The graph to draw", len(chances), "edges", MAX_EDGES, remedy)
    for a, b in sorted(chances, key=lambda edge: -chances[edge]):
        if (b, a) not in dag.edges:
            dag.add_edge(*((b, a) if nx.has_path(dag, b, a) else (a, b)))
    return dag


def _arrow(ax: Axes, route: np.ndarray, chance: float, shift: float, font: float) -> None:
    """Go from one box's side to the other's, and pass the boxes between on the level."""
    side = np.array([np.sign(route[-1, 0] - route[0, 0]) * _BOX[0] / 2, 0])
    knots = np.stack([route - side, route + side], 1).reshape(-1, 2)[1:-1]
    knots[:, 1] += shift
    # Edges fan out along a box's side, so that their heads stay apart.
    knots[[0, -1], 1] += 0.16 * np.tanh(knots[[1, -2], 1] - knots[[0, -1], 1])
    x = np.linspace(knots[0, 0], knots[-1, 0], 12 * len(knots))
    curve = np.c_[x, interpolate.PchipInterpolator(*knots[knots[:, 0].argsort()].T)(x)]
    arrow = FancyArrowPatch(path=Path(curve), arrowstyle="-|>", mutation_scale=1.2 * font)
    width = (0.6 + 0.9 * chance) * (font / 9) ** 0.5
    arrow.set(color=str(0.8 - 0.7 * min(chance, 1)), lw=width, zorder=chance)
    ax.add_patch(arrow)
    if chance < _SURE:
        plate, middle = {"fc": "w", "ec": "none", "pad": 0.3}, curve[len(curve) * 2 // 5]
        ax.annotate(f"{chance:.2f}", middle, ha="center", va="center", size=0.75 * font, bbox=plate)
