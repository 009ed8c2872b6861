"""The posterior over all DAGs: by listing them, by exact draws, or by chains."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
import torch
from scipy import special
from tqdm.auto import tqdm

from ppshap.belief.families import Families
from ppshap.belief.gibbs import Chains
from ppshap.belief.layering import draw_dags
from ppshap.belief.score import members
from ppshap.belief.ties import shuffled, tied_evidence
from ppshap.errors import ConvergenceError, listing
from ppshap.graphs.listed import GraphList, ones_at
from ppshap.smc import IMPOSSIBLE

MAX_LISTED, MAX_EXACT, MAX_NODES = 5, 15, 100
BATCHES = 16  # of independent draws; one for each chain
_MOST_DRAWS = 2**18  # enough for the least tolerance, 0.001
_SWEEPS = 10  # between checks
_MISSED = 0.002  # the share of draws that may go to families only just listed
_MIN_ROUNDS = 6  # of sweeps; fewer cannot show a drift
MIN_TOLERANCE = 1e-3  # a smaller one would take more draws than are ever made


class Belief(NamedTuple):
    """Graphs with their weights.

    Attributes:
        batches: Independent estimates of the weights, ``(batches, graphs)``; one if it is exact.
    """

    graphs: GraphList
    batches: np.ndarray
    method: str
    names: Sequence[Hashable] = ()  # this and the next are only for graphs that were given
    log_evidence: np.ndarray | None = None


@dataclass(frozen=True)
class Effort:
    """The standard error to aim for in a probability, and when chains give up."""

    tolerance: float
    max_sweeps: int
    seed: int

    def __post_init__(self) -> None:
        precise = isinstance(self.tolerance, Real) and MIN_TOLERANCE <= self.tolerance <= 1
        if not (precise and isinstance(self.max_sweeps, Integral) and self.max_sweeps >= 1):
            raise ValueError("tolerance must be from 0.001 to 1, and max_sweeps a positive count.")


def search(families: Families, effort: Effort) -> Belief:
    if len(families.nodes) <= MAX_LISTED:
        return _listed(families)
    if len(families.nodes) <= MAX_EXACT:
        draws = _exact_draws(families, effort.tolerance, effort.seed)
        return _counted(shuffled(draws, families, effort.seed), families, "exact draws")
    return _by_chains(families, effort.tolerance, effort.max_sweeps, effort.seed)


def _table(families: Families) -> tuple[np.ndarray, np.ndarray]:
    """Return the position and the weight of every family, ``(nodes, sets)``."""
    nodes = len(families.nodes)
    positions = np.full((nodes, 2**nodes), -1)
    positions[tuple(np.array(families.listed).T)] = np.arange(len(families.listed))
    return positions, np.append(families.weights, IMPOSSIBLE)[positions]


@cache
def _all_dags(nodes: int) -> np.ndarray:
    """Return the parents in every DAG, ``(graphs, nodes)``."""
    options = [[mask for mask in range(2**nodes) if not mask >> node & 1] for node in range(nodes)]
    grid = np.meshgrid(*np.array(options, np.uint8), indexing="ij")
    left = np.full(grid[0].shape, 2**nodes - 1, np.uint8)
    for _ in range(nodes):  # peel off the roots
        for node, parents in enumerate(grid):
            left &= ~(((parents & left) == 0).view(np.uint8) << node)
    return np.stack([parents[left == 0] for parents in grid], 1)


def _listed(families: Families) -> Belief:
    positions, weights = _table(families)
    every = (np.array(families.nodes), _all_dags(len(families.nodes)))
    scores = weights[every].sum(1)
    graphs, scores = (array[scores > IMPOSSIBLE / 2] for array in (positions[every], scores))
    if families.score.directs:
        prior = np.ravel([families.prior(node, [mask]) for node, mask in families.listed])[graphs]
        listed, prior = _named(graphs, families), prior.sum(1)
        scores = prior + tied_evidence(listed, scores - prior, prior, families.score)
    order = np.argsort(-scores, kind="stable")
    listed = _named(graphs[order], families)
    return Belief(listed, special.softmax(scores[order])[None], "enumeration")


def _exact_draws(families: Families, tolerance: float, seed: int) -> np.ndarray:
    generator, nodes = torch.Generator().manual_seed(seed), np.array(families.nodes)

    def draw(count: int) -> np.ndarray:
        positions, weights = _table(families)
        problems = torch.zeros(count, dtype=torch.long)
        return positions[nodes, draw_dags(torch.from_numpy(weights)[None], problems, generator)]

    fresh = 0
    while not families.complete and ((graphs := draw(256)) >= fresh).mean() > _MISSED:
        fresh = len(families.listed)
        families.grow(graphs)
    # These cost little more for being many, so they aim at a third of the error.
    each = math.ceil(min((1.5 / tolerance) ** 2, _MOST_DRAWS) / BATCHES)
    return draw(BATCHES * each).reshape(BATCHES, each, -1)


def _by_chains(families: Families, tolerance: float, max_sweeps: int, seed: int) -> Belief:
    chains, fresh, names = Chains(families, BATCHES, seed), 0, families.score.nodes
    kept, edges = list[np.ndarray](), list[np.ndarray]()
    with tqdm(desc="ppshap", unit=" sweeps", leave=False, delay=3) as bar:
        for _ in range(0, max_sweeps, _SWEEPS):
            kept.append(chains.run(_SWEEPS))
            edges.append(chains.edges(kept[-1]).mean(1))
            bar.update(_SWEEPS)
            recent = np.hstack(kept[-4:]).reshape(-1, len(names))
            growing, fresh = (kept[-1] >= fresh).mean() > _MISSED, len(families.listed)
            # Tuning gets rarer and rarer, so that it does not bend the distribution.
            if growing or len(kept).bit_count() == 1:
                chains.tune(recent, families.grow(recent))
            start = len(kept) // 3  # the warm-up
            errors = _errors(np.stack(edges[start:]))
            if growing or (len(kept) % 3 == 0 and chains.rescue(np.hstack(kept[-2:]))):
                kept, edges = kept[-1:], edges[-1:]
            elif len(kept) >= _MIN_ROUNDS and errors.max() <= tolerance:
                draws = shuffled(np.hstack(kept[start:]), families, seed)
                return _counted(draws, families, "Gibbs sampling")
    worst = zip(*np.unravel_index(np.argsort(-errors, None)[:3], errors.shape), strict=True)
    raise ConvergenceError(
        f"After {max_sweeps:,} sweeps the {BATCHES} chains over graphs have not settled: the "
        f"probabilities of {listing(f'{names[a]} -> {names[b]}' for a, b in worst)} have errors up "
        f"to {errors.max():.2g}, and the tolerance is {tolerance:.2g}. Raise max_sweeps, give "
        f"knowledge about those edges, or use at most {MAX_EXACT} columns, which needs no chains."
    )


def _errors(edges: np.ndarray) -> np.ndarray:
    """Return each edge's error, from its shares in ``(rounds, chains)``.

    Chains that disagree raise it, and so does a drift that they all share.
    """
    between = edges.mean(0).std(0, ddof=1) / BATCHES**0.5
    drift = edges[: -(-len(edges) // 2)].mean((0, 1)) - edges[len(edges) // 2 :].mean((0, 1))
    return np.maximum(between, abs(drift) / 6)


def _counted(draws: np.ndarray, families: Families, method: str) -> Belief:
    """Merge the equal graphs among ``(batches, draws, nodes)``, the commonest first."""
    graphs, which = np.unique(draws.reshape(-1, draws.shape[2]), axis=0, return_inverse=True)
    counts = np.array([np.bincount(x, None, len(graphs)) for x in which.reshape(BATCHES, -1)])
    order = np.argsort(-counts.sum(0), kind="stable")
    return Belief(_named(graphs[order], families), counts[:, order] / draws.shape[1], method)


def _named(graphs: np.ndarray, families: Families) -> GraphList:
    used, rows = np.unique(graphs, return_inverse=True)
    kept, names = [families.listed[position] for position in used], families.score.nodes
    named = [(names[node], frozenset(names[p] for p in members(parents))) for node, parents in kept]
    return GraphList(named, ones_at(list(rows.reshape(graphs.shape)), len(used)))
