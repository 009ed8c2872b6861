"""Candidate graphs weighted by the data, each with a posterior over its parameters."""

from collections import Counter
from collections.abc import Hashable
from functools import cached_property

import networkx as nx
import numpy as np
import pandas as pd

from ppshap.belief.parameters import Parameters
from ppshap.belief.search import BATCHES, Belief
from ppshap.graphs.acyclic import as_dag
from ppshap.graphs.listed import GraphList
from ppshap.models.candidates import Candidates, Draw
from ppshap.models.model import Candidate
from ppshap.weights import probabilities

_NEGLIGIBLE = 1e-6


class Posterior(Candidates):
    """`ppshap.explain` draws graphs and their parameters from it.

    Attributes:
        models: Each graph's model, at the centre of its parameters' posterior.
        log_evidence: Of each graph that was given, up to a constant that they share.
        method: How the weights were found.
    """

    def __init__(self, belief: Belief, parameters: Parameters) -> None:
        self._belief, self._parameters = belief, parameters
        self.names = list(belief.names or range(len(belief.graphs)))
        self.weights = probabilities(belief.batches.mean(0), self.names, "graph")
        self.log_evidence, self.method = belief.log_evidence, belief.method

    @cached_property
    def models(self) -> list[Candidate]:  # type: ignore[override]
        return [self._parameters.model(self.structures[i]) for i in range(len(self))]

    @cached_property
    def graphs(self) -> list[nx.DiGraph]:
        return [as_dag(self.structures[i]) for i in range(len(self))]

    @property
    def structures(self) -> GraphList:
        return self._belief.graphs

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys([*self._parameters.columns, *self.structures.nodes]))

    @property
    def edge_stderr(self) -> pd.DataFrame:
        """The Monte Carlo error of `edge_probabilities`."""
        shares = self._belief.batches @ self.structures.edges[1]
        return self._by_edge(shares.std(0) / max(1, len(shares) - 1) ** 0.5)

    @property
    def cheap_draws(self) -> int:
        """How many linear draws take about a second. Those with hidden nodes are each a fit."""
        return 4096 if len(self.nodes) == len(self._parameters.columns) else 512

    def draws(self, count: int, seed: int) -> tuple[Candidates, np.ndarray]:
        """Return about ``count`` weighted draws, and the independent batch that each is in."""
        rng, batches = np.random.default_rng([seed, count]), self._belief.batches
        each = count // BATCHES
        parts = [_stratified(batches[i % len(batches)], each, rng) for i in range(BATCHES)]
        chosen = np.concatenate([graphs for graphs, _ in parts])
        batch = np.repeat(np.arange(BATCHES), [len(graphs) for graphs, _ in parts])
        order, counts = chosen.argsort(kind="stable"), sorted(Counter(chosen.tolist()).items())
        graphs = [graph for i, n in counts for graph in [self.structures[i]] * n]
        names: list[Hashable] = [Draw(self.names[i], k) for i, n in counts for k in range(n)]
        models = self._parameters.draws(graphs, rng)
        weights = np.concatenate([weights for _, weights in parts])[order]
        return Candidates(dict(zip(names, models, strict=True)), weights), batch[order]

    def _parts(self) -> tuple[str, pd.DataFrame, str]:
        title = f"Posterior over {len(self):,} graphs, effectively {self.effective_size:.3g}"
        table = self._likely_edges() if self.log_evidence is None else super()._parts()[1]
        return f"{title}, by {self.method}", table, ""


def _stratified(
    weights: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return draws and their weights. A graph that is due a draw keeps its exact weight."""
    copies = np.where(weights * count >= 1, np.rint(weights * count), 0).astype(int)
    graphs = np.repeat(np.arange(len(weights)), copies)
    shares, light = weights[graphs] / copies[graphs], np.where(copies, 0, weights)
    if (rest := light.sum()) > _NEGLIGIBLE:
        draws = max(1, round(rest * count))
        points = (np.arange(draws) + rng.random(draws)) / draws
        graphs = np.append(graphs, np.searchsorted(light.cumsum() / light.cumsum()[-1], points))
        shares = np.append(shares, np.full(draws, rest / draws))
    return graphs, shares
