"""Graphs whose edges are not all directed, and the marks by which other tools say so."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import networkx as nx
import numpy as np

from ppshap.errors import check_unique, listing, prefixed
from ppshap.graphs.acyclic import causal_order, digraph

Edge = tuple[str, str]
Ends = tuple[str, str]  # each a "tail", an "arrow" or a "circle"
Attributes = Mapping[str, object]

MAX_EDGES = 100_000  # in a file
FORWARD, BACK = ("tail", "arrow"), ("arrow", "tail")
NEITHER, BOTH = ("tail", "tail"), ("arrow", "arrow")
KINDS = {"directed": [FORWARD, BACK], "undirected": [NEITHER], "bidirected": [BOTH]}
MARK = re.compile(r"(?!-$)([<o@]?)-+([>o@]?)")  # a lone minus may be the sign of an effect
ANSWERS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "1.0"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0", "0.0"], False),
}
# The value of each attribute that makes a node latent.
_LATENT_IF = {
    **dict.fromkeys(["latent", "islatent", "hidden", "unobserved", "unmeasured"], True),
    **dict.fromkeys(["observed", "isobserved", "observable", "measured"], False),
}
KIND_KEYS = ("kind", "type", "edge", "edgetype", "interaction", "direction", "mark")
_OF_A_KIND = re.compile("directed|bidir|undir|confound|latent|hidden|circle")
_SYMBOLS = {"directed": "->", "undirected": "--", "bidirected": "<->"}
_MARK_ENDS = {"": "tail", "<": "arrow", ">": "arrow", "o": "circle", "@": "circle"}
_DOT_DIRECTIONS = {"none": NEITHER, "forward": FORWARD, "back": BACK, "both": BOTH}
_DOT_ENDS = {"none": "tail", "odot": "circle", "dot": "circle"}
_CAUSAL_LEARN_ENDS = {-1: "tail", 1: "arrow", 2: "circle"}
_ALL_ENDS = [(a, b) for a, b in product(["tail", "arrow", "circle"], repeat=2)]


@dataclass
class Pattern:
    """Nodes, and edges of three kinds. Dicts stand in for sets, to keep the order of input.

    In networkx form, an edge that is not directed is an arc each way, with its ``kind``. Where a
    directed edge and a bidirected one join the same pair, the directed one keeps its arc.
    """

    nodes: dict[str, None] = field(default_factory=dict)
    edges: dict[str, dict[Edge, None]] = field(default_factory=lambda: {k: {} for k in KINDS})
    latent: dict[str, None] = field(default_factory=dict)

    @classmethod
    def of(cls, graph: object) -> Pattern:
        """Read a networkx graph, pgmpy's included, or a result of causal-learn's PC or GES."""
        pattern = cls()
        if isinstance(graph, nx.Graph):
            pattern._read_networkx(graph)
        elif (learned := causal_learn_graph(graph)) is not None:
            for node in learned.get_nodes():
                pattern.add_node(node.get_name(), {"latent": str(node.get_node_type()) == "LATENT"})
            names = learned.get_node_names()
            for i, j in np.argwhere(np.triu(learned.graph)):
                ends = (_CAUSAL_LEARN_ENDS.get(learned.graph[x], "?") for x in ((i, j), (j, i)))
                pattern.add_by_ends(names[i], names[j], *ends)
        else:
            raise TypeError(
                f"Expected a networkx graph or a causal-learn result, not {type(graph).__name__}. "
                'Make one from its edges with networkx.DiGraph([("cause", "effect")]).'
            )
        causal_order(pattern.directed_part())
        return pattern

    def _read_networkx(self, graph: nx.Graph) -> None:
        if hasattr(graph, "get_factor_nodes"):
            raise TypeError("A factor graph has nodes that are not variables. Pass a causal graph.")
        check_unique([str(node) for node in graph], "The graph")
        usual = FORWARD if graph.is_directed() else NEITHER
        # networkx sets a DOT file's defaults aside, and forgets which statements they came before.
        nodes, edges = (graph.graph.get(key, {}) for key in ("node", "edge"))
        if is_latent("node [...]", nodes) or _ends("[...]", edges, usual) != usual:
            raise ValueError(
                "The graph has DOT defaults that mark its nodes or edges, but does not say which "
                "ones. Read its file with ppshap.read_graph."
            )
        for node, attributes in graph.nodes.items():
            self.add_node(str(node), attributes)
        self.latent |= dict.fromkeys(sorted(map(str, getattr(graph, "latents", ()))))
        for a, b, attributes in graph.edges(data=True):
            if "marks" in attributes:
                raise ValueError(
                    "The graph is a MAG or a PAG, whose arrows mean ancestry and not direct "
                    "causes. Pass a DAG with latent nodes, or pgmpy's ADMG."
                )
            # pgmpy's PDAG has an arc each way, and its mixed graphs keep a mark under each end.
            if hasattr(graph, "undirected_edges") and graph.has_edge(b, a):
                self.add_by_ends(str(a), str(b), *NEITHER)
            elif re.fullmatch("[->o]-[->o]", mark := f"{attributes.get(a)}-{attributes.get(b)}"):
                self.add_by_ends(str(a), str(b), *ends_of(re.sub("^>", "<", mark)))
            elif ends := _ends(f"{a} - {b}", attributes, usual):
                if ends in KINDS["directed"] and not graph.is_directed():
                    raise ValueError(
                        f"The edge between {a} and {b} is marked as directed, but an undirected "
                        "graph does not keep the order of its ends. Use a directed graph."
                    )
                self.add_by_ends(str(a), str(b), *ends)

    def add_node(self, name: str, attributes: Attributes) -> None:
        self.nodes[name] = None
        if is_latent(name, attributes):
            self.latent[name] = None

    def add_edge(self, a: str, b: str, attributes: Attributes, usual: Ends) -> None:
        """Add a file's edge, which has the ``usual`` ends unless its attributes say otherwise."""
        if sum(map(len, self.edges.values())) >= MAX_EDGES:
            raise ValueError(f"The graph has more than {MAX_EDGES:,} edges, which is the limit.")
        if ends := _ends(f"{a} - {b}", attributes, usual):
            self.add_by_ends(a, b, *ends)

    def add_by_ends(self, a: str, b: str, at_a: str, at_b: str) -> None:
        """Add an edge by its marks, each a "tail" or an "arrow"."""
        if "circle" in (ends := (at_a, at_b)):
            raise ValueError(
                f"The edge between {a} and {b} has a circle mark, as in a PAG. ppshap cannot "
                "average over the graphs that it stands for: choose its direction, or use <->."
            )
        if not (kind := next((kind for kind in KINDS if ends in KINDS[kind]), None)):
            raise ValueError(f"The edge between {a} and {b} has a mark that is not understood.")
        a, b = (b, a) if ends == BACK else (a, b)
        if a == b:
            raise ValueError(f"The graph has the cycle {a} {_SYMBOLS[kind]} {a}.")
        rivals = self.edges["undirected" if kind == "directed" else "directed"]
        if kind != "bidirected" and ((a, b) in rivals or (b, a) in rivals):
            raise ValueError(f"The edge between {a} and {b} is both directed and undirected.")
        self.nodes |= {a: None, b: None}
        if kind == "directed" or (b, a) not in self.edges[kind]:
            self.edges[kind][a, b] = None

    def directed_part(self) -> nx.DiGraph:
        return digraph(self.nodes, self.edges["directed"])

    def with_hidden_causes(self) -> nx.DiGraph:
        """Return the directed part, with a latent node for each bidirected edge."""
        dag = self.directed_part()
        dag.add_nodes_from(self.latent, latent=True)
        for a, b in self.edges["bidirected"]:
            dag.add_node(cause := hidden_cause(a, b), latent=True)
            dag.add_edges_from([(cause, a), (cause, b)])
        return dag

    def to_networkx(self) -> nx.DiGraph:
        graph = nx.empty_graph(self.nodes, nx.DiGraph)
        graph.add_nodes_from(self.latent, latent=True)
        for a, b in self.edges["bidirected"]:
            graph.add_edges_from([(a, b), (b, a)], kind="bidirected")
        for a, b in self.edges["undirected"]:
            if graph.has_edge(a, b):
                raise ValueError(f"{a} and {b} are joined by both -- and <->. Direct the first.")
            graph.add_edges_from([(a, b), (b, a)], kind="undirected")
        graph.add_edges_from(self.edges["directed"], kind="directed")
        return graph


def ends_of(mark: str) -> Ends:
    """Return the two ends of an edge that is written like ``-->`` or ``o-o``."""
    if not (match := MARK.fullmatch(mark)):
        raise ValueError(
            f"{mark[:40]!r} is not a kind of edge. Use {listing(KINDS)}, or a mark such as <->."
        )
    return _MARK_ENDS[match[1]], _MARK_ENDS[match[2]]


def is_true(answer: str, subject: str) -> bool:
    if answer.lower() not in ANSWERS:
        raise ValueError(f"{subject}={answer[:40]!r} is not understood. Use true or false.")
    return ANSWERS[answer.lower()]


def is_latent(name: str, attributes: Attributes) -> bool:
    """Say whether a node's attributes mark it as unmeasured. Refuse a selection node."""
    given = _plain(attributes, [*_LATENT_IF, "selected", "selection", "roles"])
    roles = re.findall(r"\w+", given.pop("roles", ""))  # pgmpy's
    flags = {key: is_true(value, f"{name}'s mark {key}") for key, value in given.items()}
    if flags.get("selected") or flags.get("selection"):
        raise ValueError(f"{name} is a selection node. ppshap does not model selection.")
    latent = {flags[key] == value for key, value in _LATENT_IF.items() if key in flags}
    if len(latent := latent | ({True} if "latents" in roles else set())) > 1:
        raise ValueError(f"{name} is marked as both latent and measured.")
    return True in latent


def _ends(edge: str, attributes: Attributes, usual: Ends) -> Ends | None:
    """Return the ends that all of an edge's attributes allow, or None if it is only for layout."""
    if not attributes:
        return usual
    if "invis" in _plain(attributes, ["style"]).get("style", ""):
        return None
    if is_latent(edge, _plain(attributes, _LATENT_IF)):
        raise ValueError(f"The edge {edge} is marked as latent. Mark a node, or make it <->.")
    given = _plain(attributes, [*KIND_KEYS, *KINDS, "dir", "arrowtail", "arrowhead"])
    with prefixed(f"On the edge {edge},"):
        choices = list(_choices(given, usual))
    for ends in [usual, *_ALL_ENDS]:
        if all(ends in allowed for allowed in choices):
            return ends
    raise ValueError(f"The marks of the edge {edge} disagree: {given}.")


def _choices(attributes: Mapping[str, str], usual: Ends) -> Iterator[list[Ends]]:
    """Yield the ends that each attribute allows."""
    for key, value in attributes.items():
        # Under the other keys a word may as well describe the edge, as "activation" does.
        is_kind = key == "kind" or _OF_A_KIND.search(value) or MARK.fullmatch(value)
        if key in KIND_KEYS and is_kind:
            yield KINDS.get(value) or [ends_of(value)]
        elif key in KINDS:
            flag = is_true(value, key)
            yield [ends for ends in _DOT_DIRECTIONS.values() if (ends in KINDS[key]) == flag]
    if attributes.keys() & {"dir", "arrowtail", "arrowhead"}:
        if not (drawn := _DOT_DIRECTIONS.get(attributes["dir"]) if "dir" in attributes else usual):
            raise ValueError(f"dir={attributes['dir']} is not understood.")
        at_a, at_b = (
            end if end == "tail" else _DOT_ENDS.get(attributes.get(key, ""), end)
            for end, key in zip(drawn, ("arrowtail", "arrowhead"), strict=True)
        )
        yield [(at_a, at_b)]


def _plain(attributes: Attributes, keys: Iterable[str]) -> dict[str, str]:
    """Return those of ``keys`` that are set, in lower case and without pydot's quotes."""
    spelt = {str(key).strip('"').lower().replace("_", ""): v for key, v in attributes.items()}
    texts = {key: str(spelt[key]).strip('" ') for key in keys if spelt.get(key) is not None}
    return {key: text.lower() for key, text in texts.items() if text}


def hidden_cause(a: str, b: str) -> str:
    return f"cause of {min(a, b)} and {max(a, b)}"


def causal_learn_graph(result: object) -> Any:
    """Return the ``GeneralGraph`` in a result of causal-learn's, or None if it is not one."""
    graph = result.get("G") if isinstance(result, dict) else getattr(result, "G", result)
    return graph if hasattr(graph, "get_node_names") else None


def shown(edges: Iterable[Edge], kind: str) -> list[str]:
    return [f"{a} {_SYMBOLS[kind]} {b}" for a, b in edges]
