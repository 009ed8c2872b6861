"""From the ``orderings`` argument to a distribution over orderings."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import chain, islice

import networkx as nx
import torch

from ppshap.errors import check_known
from ppshap.games.players import Players
from ppshap.graphs.separation import Separation
from ppshap.indices.blanket import MarkovBlanket, blanket_orderings
from ppshap.indices.causal import ConsistentOrderings, consistent
from ppshap.indices.orderings import Listed, Orderings, Uniform
from ppshap.indices.sparse import sparsest
from ppshap.weights import probabilities

type _Explicit = Sequence[Collection[Hashable]] | Mapping[tuple[Hashable, ...], float]
type Choice = str | _Explicit | MarkovBlanket | ConsistentOrderings

NAMES = ("uniform", "sparsest", "markov_blanket", "distal", "proximate")
_KINDS = {MarkovBlanket: "markov_blanket", ConsistentOrderings: "consistent", Mapping: "explicit"}


def describe(choice: Choice) -> str:
    """Return a name for the choice, or raise if it is not one."""
    if isinstance(choice, str):
        check_known(choice, NAMES, "choice of orderings", "known")
        return choice
    for kind, name in [*_KINDS.items(), (list | tuple, "block")]:
        if isinstance(choice, kind):
            return name
    raise TypeError(
        "orderings must be a name, a list of blocks, a mapping from ordering to weight, or what "
        f"markov_blanket or consistent_orderings returns, not a {type(choice).__name__}."
    )


def uses_graph(choice: Choice) -> bool:
    return describe(choice) in NAMES[1:]


def resolve(
    choice: Choice, players: Players, graph: nx.DiGraph | None, target: str | None
) -> Orderings:
    """Return the orderings for one model.

    Args:
        graph: The model's graph, if it has one and that could be established.
        target: The site being explained; None for a predictor or a plain game.
    """
    kind = describe(choice)
    match choice:
        case MarkovBlanket():
            if target not in (None, given := choice.target):
                raise ValueError(f"The blanket is that of {given!r}, but the target is {target!r}.")
            players.check_in(set(choice.dependence.variables), "among the blanket's variables")
            truth = Separation(graph) if graph and target else None
            return blanket_orderings(choice, players, truth)
        case ConsistentOrderings():
            return consistent(choice.graphs, players)
        case Mapping():
            return _explicit(choice, players)
        case list() | tuple():
            return _blocks(choice, players)
    if kind == "uniform":
        return Orderings([Uniform(range(len(players)))])
    if kind in ("sparsest", "markov_blanket") and target is None:
        raise ValueError(
            f'orderings="{kind}" needs a site as the target: a function has no blanket of its '
            'own. Pass orderings=markov_blanket(graph, "Y") for the variable Y that it predicts.'
        )
    if graph is None:
        raise ValueError(
            f'orderings="{kind}" needs a causal graph, and none can be established here. Pass '
            "orderings=consistent_orderings([graph]) or markov_blanket(graph, target) instead."
        )
    if target is None or kind in ("distal", "proximate"):
        return consistent([graph if kind == "distal" else graph.reverse()], players)
    separation = Separation(graph)
    if kind == "sparsest":
        reachable = players.holding(separation.reachable(target, players.features))
        return sparsest(separation, target, players, reachable)
    return blanket_orderings(MarkovBlanket.find(separation, target), players, separation)


def _blocks(blocks: Sequence[Collection[Hashable]], players: Players) -> Orderings:
    if not all(isinstance(block, Collection) and not isinstance(block, str) for block in blocks):
        raise TypeError(
            'A list of orderings holds blocks that arrive in turn: [["a", "b"], ["c"]].'
        )
    positions = iter(players.positions(chain.from_iterable(blocks), "the blocks"))
    return Orderings([Uniform(list(islice(positions, len(block)))) for block in blocks])


def _explicit(weights: Mapping[tuple[Hashable, ...], float], players: Players) -> Orderings:
    if not weights or not all(isinstance(ordering, tuple) for ordering in weights):
        raise TypeError('A mapping of orderings has tuples as keys: {("a", "b"): 0.7, ...}.')
    chances = torch.tensor(probabilities(list(weights.values()), list(weights), "ordering"))
    orders = torch.tensor([players.positions(o, f"the ordering {o!r}") for o in weights])
    arrivals = orders.argsort(1)[chances > 0].T
    return Orderings([Listed(range(len(players)), arrivals, chances[chances > 0])])
