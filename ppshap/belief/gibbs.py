"""Chains over DAGs that redraw all the parents of a block of nodes at once, exactly.

Given the other nodes' parents, the graph is acyclic if and only if the block is, counting a path
through outside nodes as an edge. So each step is a small exact draw, and no graph is favoured.
"""

import numpy as np
import torch

from ppshap.belief.families import Families
from ppshap.belief.layering import UNDERFLOW, draw_dags
from ppshap.belief.score import members
from ppshap.smc import IMPOSSIBLE

BLOCK, LARGE_BLOCK = 8, 11
_LARGE_EVERY = 30  # sweeps. Large blocks cost ten times as much, but cross between more modes
_BOOST, _MIN_PROPOSED = 20, 100  # families are proposed far above their use, and so many at least
_STRANGERS = 0.2  # the pull, in edges, of all the nodes that no edge joins to a block
_STUCK_GAP, _STUCK_SPREADS = 6, 3  # in log weight, and in a chain's standard deviations


class Chains:
    """Markov chains over DAGs, which advance together.

    Attributes:
        state: Each node's family in each chain, ``(chains, nodes)``.
    """

    def __init__(self, families: Families, count: int, seed: int) -> None:
        self._families, self._nodes, self._sweeps = families, len(families.nodes), 0
        self._rng = np.random.default_rng(seed)
        self._generator = torch.Generator().manual_seed(seed)
        start = [families.index[family] for family in enumerate(families.required)]
        self.state = np.tile(start, (count, 1))
        self._parents = np.zeros((0, 1), np.intp)
        self.tune(self.state, np.zeros(len(families.listed)))

    def tune(self, graphs: np.ndarray, use: np.ndarray) -> None:
        """Learn which nodes to redraw together, and how often to propose each family."""
        nodes, listed = self._nodes, self._families.listed
        new = [members(parents) for _, parents in listed[len(self._parents) :]]
        width = max([self._parents.shape[1], *map(len, new)])
        padding = ((0, 0), (0, width - self._parents.shape[1]))
        known = np.pad(self._parents, padding, constant_values=nodes)
        added = np.array([parents + [nodes] * (width - len(parents)) for parents in new], int)
        self._parents = np.vstack([known, added.reshape(-1, width)])
        owners = np.array([node for node, _ in listed])
        self._by_node = [np.flatnonzero(owners == node) for node in range(nodes)]
        least = _MIN_PROPOSED / np.bincount(owners)[owners]
        self._chances = np.maximum(_BOOST * use, least).clip(max=1)
        edges = self.edges(graphs).mean(0)
        self._affinity = edges + edges.T + _STRANGERS / nodes

    def edges(self, graphs: np.ndarray) -> np.ndarray:
        """Return the adjacency matrices, ``(..., causes, effects)``."""
        edges = np.zeros((*graphs.shape, self._nodes + 1), bool)
        np.put_along_axis(edges, self._parents[graphs], True, -1)
        return edges[..., :-1].swapaxes(-1, -2)

    def rescue(self, states: np.ndarray) -> bool:
        """Restart chains that are stuck where the graphs are far less likely, if there are any."""
        scores = self._families.weights[states].sum(-1)
        means = scores.mean(1)
        stuck = means < means.max() - max(_STUCK_GAP, _STUCK_SPREADS * np.median(scores.std(1)))
        self.state[stuck] = self.state[self._rng.choice(np.flatnonzero(~stuck), stuck.sum())]
        return stuck.any()

    def run(self, sweeps: int) -> np.ndarray:
        """Return the state after each sweep, ``(chains, sweeps, nodes)``."""
        states = []
        for _ in range(sweeps):
            self._sweeps += 1
            waiting = np.ones(self._nodes, bool)
            while waiting.any():
                size = LARGE_BLOCK if self._sweeps % _LARGE_EVERY == 0 else BLOCK
                block = self._block(int(self._rng.choice(np.flatnonzero(waiting))), size)
                self._redraw(block)
                waiting[block] = False
            states.append(self.state.copy())
        return np.stack(states, 1)

    def _block(self, first: int, size: int) -> list[int]:
        block = [first]
        while len(block) < min(size, self._nodes - 2):
            pull = self._affinity[block].sum(0)
            pull[block] = 0
            block.append((pull / self._rng.exponential(size=self._nodes)).argmax())
        return block

    def _redraw(self, block: list[int]) -> None:
        chains, size = len(self.state), len(block)
        options, weights = zip(*map(self._options, block), strict=True)
        slots = np.repeat(np.arange(size), list(map(len, options)))[:, None]
        reached = np.bitwise_or.reduce(self._reach(block)[self._parents[np.hstack(options)].T])
        cells = torch.from_numpy(((np.arange(chains) * size + slots) << size | reached).ravel())
        flat = torch.from_numpy(np.vstack(weights).ravel())
        peaks = flat.new_full((chains * size << size,), IMPOSSIBLE)
        peaks.scatter_reduce_(0, cells, flat, "amax")
        shares = (flat - peaks[cells]).clamp_(min=UNDERFLOW).exp_()
        totals = torch.zeros_like(peaks).index_add_(0, cells, shares).clamp_(min=1).log_() + peaks
        drawn = draw_dags(totals.view(chains, size, -1), torch.arange(chains), self._generator)
        chances = shares.numpy().reshape(-1, chains) * (reached == drawn.numpy().T[slots[:, 0]])
        parts = np.split(chances, np.cumsum(list(map(len, options)))[:-1])
        for node, families, part in zip(block, options, parts, strict=True):
            cumulative = part.cumsum(0)
            picks = (cumulative <= cumulative[-1] * self._rng.random(chains)).sum(0)
            self.state[:, node] = families[picks]

    def _options(self, node: int) -> tuple[np.ndarray, np.ndarray]:
        """Return some of a node's families, and their weights in each chain.

        A chain sees its current family and a random subset of the others. Dividing each weight by
        its chance of being proposed keeps the step exact.
        """
        families, current = self._by_node[node], self.state[:, node]
        proposed = families[self._rng.random(len(families)) < self._chances[families]]
        options = np.concatenate([proposed, np.setdiff1d(current, proposed)])
        seen = (np.arange(len(options)) < len(proposed))[:, None] | (options[:, None] == current)
        weights = self._families.weights[options] - np.log(self._chances[options])
        return options, np.where(seen, weights[:, None], IMPOSSIBLE)

    def _reach(self, block: list[int]) -> np.ndarray:
        """Return the members that lead to each node from outside, ``(nodes, chains)``."""
        chains = np.arange(len(self.state))
        reach = np.zeros((self._nodes + 1, len(chains)), np.uint16)
        reach[block] = 1 << np.arange(len(block))[:, None]
        outside = np.delete(np.arange(self._nodes), block)
        sources = self._parents[self.state[:, outside]].T * len(chains) + chains
        while ((found := np.bitwise_or.reduce(reach.take(sources))) != reach[outside]).any():
            reach[outside] = found
        return reach
