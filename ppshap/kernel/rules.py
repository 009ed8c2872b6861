"""What the rules for all kinds of step are made of."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial, reduce
from itertools import batched

from ppshap.kernel.functions import APPROXIMATE, EXACT
from ppshap.kernel.graph import Graph, Node
from ppshap.kernel.machine import Operation

type Nodes = tuple[Node, ...]  # a value's elements, flattened
type Rule = Callable[..., Nodes]  # of a graph, and the nodes of each input

_LONG_SUM = 6  # terms; from here on a change to one is cheaper to carry through a balanced tree
ZERO, _ONE = (0.0).hex(), (1.0).hex()


@cache
def each(operation: Operation) -> Rule:
    if operation is EXACT["mul"]:
        return lambda graph, a, b: tuple(map(partial(product, graph), a, b, strict=True))
    return lambda graph, *x: tuple(map(partial(graph.apply, operation), *x, strict=True))


def product(graph: Graph, a: Node, b: Node) -> Node:
    a, b = sorted((a, b), key=lambda node: (bool(graph.axes[node]), node))
    return b if graph.sources[a] == _ONE else graph.apply(EXACT["mul"], a, b)


def total(graph: Graph, terms: list[Node]) -> Node:
    add = partial(graph.apply, APPROXIMATE["add"])
    terms = [node for node in terms if graph.sources[node] != ZERO] or terms[:1]
    while len(terms) >= _LONG_SUM:
        terms = [reduce(add, pair) for pair in batched(terms, 2, strict=False)]
    return reduce(add, terms)


def picked(nodes: Sequence[Node], positions: Iterable[int]) -> Nodes:
    return tuple(nodes[i] for i in positions)
