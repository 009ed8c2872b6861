"""Markov equivalence classes: the DAGs that data alone cannot tell apart.

Within a connected part of the undirected edges, every DAG has one source. Choosing it directs some
edges and leaves smaller parts (He, Jia and Yu, 2015). That recursion lists and samples, and obeys
knowledge. cliquepicking counts the parts that no knowledge touches; its own sampler takes no seed.
"""

import math
import random
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, combinations, product
from typing import NamedTuple

import cliquepicking
import networkx as nx

from ppshap.errors import listing
from ppshap.graphs.acyclic import Parents, as_dag
from ppshap.graphs.knowledge import Knowledge
from ppshap.graphs.pattern import Edge, Pattern, shown

MAX_PARTS = 20_000
MAX_SAMPLED = 2_000_000  # nodes, in all the graphs of one sample
_SMALL_CLIQUE = 6  # a larger one is shuffled, since the recursion would visit all its subsets

_Part = frozenset[str]


class _Choice(NamedTuple):
    """What follows from making one node the source of a part."""

    edges: list[Edge]
    parts: list[_Part]


class EquivalenceClass:
    """DAGs with the same independences. Iterate over it, or `sample` it.

    Attributes:
        size: How many there are.
    """

    def __init__(self, pattern: Pattern, knowledge: Knowledge) -> None:
        knowledge.check_in(pattern.nodes)
        dag = _extension(pattern)
        self.nodes, self.latent = list(pattern.nodes), list(pattern.latent)
        compelled = _compelled(dag)
        self._fixed_parents = {node: compelled[node] for node in dag}
        self._fixed = {(a, b): None for b in compelled for a in sorted(compelled[b])}
        self._free = nx.Graph(edge for edge in dag.edges if edge not in self._fixed)
        # A DAG stands for its whole class, but the arrows of a partly directed graph all stay.
        kept = pattern.edges["directed"] if pattern.edges["undirected"] else {}
        arcs = self._free.to_directed().edges
        self._banned = {(a, b) for a, b in arcs if (b, a) in kept or not knowledge.allows(a, b)}
        self._counts: dict[_Part, int] = {}
        self._choices: dict[_Part, tuple[list[_Choice], list[int]]] = {}
        self._parts = _connected_parts(self._free)

        adjacent = dag.to_undirected(as_view=True).has_edge
        if missing := shown((e for e in knowledge.required if not adjacent(*e)), "directed"):
            raise ValueError(f"The required {listing(missing)} is not in the graph.")
        if bad := listing(shown((e for e in self._fixed if not knowledge.allows(*e)), "directed")):
            raise ValueError(f"The knowledge rules out {bad}, which every graph in the class has.")
        for part in self._parts:
            if not self._count(part):
                banned = shown(sorted(e for e in self._banned if part.issuperset(e)), "directed")
                raise ValueError(f"No graph in the class avoids all of {listing(banned)}.")
        self.size = math.prod(map(self._count, self._parts))

    def __repr__(self) -> str:
        return f"EquivalenceClass({self.size:,} DAGs on {len(self.nodes)} nodes)"

    def __iter__(self) -> Iterator[nx.DiGraph]:
        return map(as_dag, self.parent_sets())

    def sample(self, count: int, random_state: int | None = 0) -> list[nx.DiGraph]:
        """Return ``count`` DAGs, each drawn uniformly."""
        if not 0 <= count <= (most := MAX_SAMPLED // max(1, len(self.nodes))):
            raise ValueError(f"count is {count:,}, but must be from 0 to the limit of {most:,}.")
        generator = random.Random(random_state)
        return [as_dag(self.draw(generator)) for _ in range(count)]

    @property
    def causes(self) -> set[str]:
        """The nodes that an edge might point away from."""
        free = (edge for edge in self._free.to_directed().edges if edge not in self._banned)
        return {cause for cause, _ in (*self._fixed, *free)}

    def parent_sets(self) -> Iterator[Parents]:
        pending: list[tuple[list[Edge], list[_Part]]] = [([], self._parts)]
        while pending:
            edges, parts = pending.pop()
            if parts:
                choices = reversed(self._sources(parts[0])[0])
                pending += [(edges + choice.edges, choice.parts + parts[1:]) for choice in choices]
            else:
                yield self._parents(edges)

    def draw(self, generator: random.Random) -> Parents:
        edges, pending = list[Edge](), list(self._parts)
        while pending:
            part = pending.pop()
            if len(part) > _SMALL_CLIQUE and self._count(part) == math.factorial(len(part)):
                edges += combinations(generator.sample(sorted(part), len(part)), 2)
            else:
                choices, cumulative = self._sources(part)
                choice = choices[bisect(cumulative, generator.randrange(cumulative[-1]))]
                edges += choice.edges
                pending += choice.parts
        return self._parents(edges)

    def _parents(self, edges: list[Edge]) -> Parents:
        added = defaultdict[str, list[str]](list)
        for cause, effect in edges:
            added[effect].append(cause)
        fixed = self._fixed_parents
        return fixed | {node: fixed[node].union(causes) for node, causes in added.items()}

    def _count(self, part: _Part) -> int:
        if part not in self._counts:
            if any(part.issuperset(edge) for edge in self._banned):
                if max(len(self._choices), 2 ** self._free_sources(part) - 1) > MAX_PARTS:
                    raise ValueError(
                        f"Counting the DAGs that fit this knowledge takes more than {MAX_PARTS:,} "
                        "subgraphs, which is the limit. Direct more of the edges."
                    )
                self._counts[part] = max(self._sources(part)[1], default=0)
            else:
                index = {node: i for i, node in enumerate(part)}
                arcs = [(index[a], index[b]) for a in part for b in self._free[a] if b in part]
                self._counts[part] = cliquepicking.mec_size(arcs)
        return self._counts[part]

    def _free_sources(self, part: _Part) -> int:
        """Count the nodes that can come first in any order. Each subset of them leaves a part."""
        bound = {node for edge in self._banned if part.issuperset(edge) for node in edge}
        return sum(len(part.intersection(self._free[n])) == len(part) - 1 for n in part - bound)

    def _sources(self, part: _Part) -> tuple[list[_Choice], list[int]]:
        """Return the choices of source that lead to some DAG, and the running count of those."""
        if part not in self._choices:
            choices = [self._from_source(part, source) for source in sorted(part)]
            allowed = [choice for choice in choices if self._banned.isdisjoint(choice.edges)]
            counts = [math.prod(map(self._count, choice.parts)) for choice in allowed]
            live = [choice for choice, count in zip(allowed, counts, strict=True) if count]
            self._choices[part] = live, list(accumulate(filter(None, counts)))
        return self._choices[part]

    def _from_source(self, part: _Part, source: str) -> _Choice:
        """Direct every edge that would otherwise make a new collider (Meek's first rule)."""
        near = {node: part.intersection(self._free[node]) for node in part}
        open_ends = {node: set(others) for node, others in near.items()}
        edges, pending = [], [(source, other) for other in near[source]]
        while pending:
            a, b = pending.pop()
            if b in open_ends[a]:
                open_ends[a].remove(b)
                open_ends[b].remove(a)
                edges.append((a, b))
                pending += [(b, c) for c in open_ends[b] - near[a]]
        return _Choice(edges, _connected_parts(nx.Graph(open_ends)))


def _connected_parts(graph: nx.Graph) -> list[_Part]:
    return sorted((frozenset(c) for c in nx.connected_components(graph) if len(c) > 1), key=min)


def _compelled(dag: nx.DiGraph) -> Parents:
    """Return the edges that all equivalent DAGs share (Chickering, 1995)."""
    position = {node: i for i, node in enumerate(nx.topological_sort(dag))}
    compelled: Parents = {}
    for node in position:
        if parents := compelled.setdefault(node, frozenset(dag.pred[node])):
            last = max(parents, key=position.__getitem__)
            if compelled[last] <= parents <= {last, *dag.pred[last]}:
                compelled[node] = compelled[last]
    return compelled


def _extension(pattern: Pattern) -> nx.DiGraph:
    """Return one DAG that keeps the arrows and adds no collider, or raise naming the conflict."""
    if pattern.edges["bidirected"]:
        remedy = "pass the graph itself in place of its class"
        if undirected := pattern.edges["undirected"]:
            remedy = (
                f"direct {listing(shown(undirected, 'undirected'))}; if you are unsure how, pass a "
                "list with one graph for each way"
            )
        raise ValueError(
            f"The graph has {listing(shown(pattern.edges['bidirected'], 'bidirected'))}. That is a "
            "hidden confounder or, from PC, colliders that conflict; no DAG of these nodes has it. "
            f"To keep it, {remedy}."
        )
    order, stuck = _peel(pattern, set(pattern.nodes))
    if stuck:
        for node in pattern.nodes:  # keep only what the conflict needs
            if node in stuck:
                stuck = _peel(pattern, stuck - {node})[1] or stuck
        edges = shown(filter(stuck.issuperset, pattern.edges["directed"]), "directed")
        edges += shown(filter(stuck.issuperset, pattern.edges["undirected"]), "undirected")
        raise ValueError(
            f"The graph is not a valid equivalence class: {listing(edges, most=20)} conflict, "
            "since every way to direct them makes a cycle or a new collider. Direct or remove one."
        )
    dag, position = pattern.directed_part(), {node: i for i, node in enumerate(order)}
    for edge in pattern.edges["undirected"]:
        dag.add_edge(*sorted(edge, key=position.__getitem__, reverse=True))
    return dag


def _peel(pattern: Pattern, nodes: set[str]) -> tuple[list[str], set[str]]:
    """Remove nodes that can be sinks while there are any (Dor and Tarsi, 1992); return the rest."""
    directed = pattern.directed_part().subgraph(nodes).copy()
    undirected = nx.Graph(filter(nodes.issuperset, pattern.edges["undirected"]))
    undirected.add_nodes_from(nodes)
    skeleton, order = nx.compose(undirected, directed.to_undirected()), []
    pending = [node for node in pattern.nodes if node in nodes]
    while pending:
        node = pending.pop()
        if node in skeleton and not directed.succ[node]:
            pairs = product(undirected[node], skeleton[node])
            if all(a == b or skeleton.has_edge(a, b) for a, b in pairs):
                order.append(node)
                pending += sorted(skeleton[node])
                for graph in (skeleton, undirected, directed):
                    graph.remove_node(node)
    return order, set(skeleton)
