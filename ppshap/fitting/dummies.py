"""Finding the binary columns that stand for one category, and fitting them as one.

Each dummy is drawn given those before it, so that at most one is hot and each has a density.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import networkx as nx
import numpy as np
import pandas as pd
import torch
from scipy.special import gammaln

from ppshap.errors import listing
from ppshap.fitting.sample import Sample
from ppshap.graphs.acyclic import Parents, as_dag
from ppshap.graphs.chain import ChainGraph
from ppshap.models.chain import ChainModel
from ppshap.models.columns import Column, OneHot
from ppshap.models.mechanisms import Equation
from ppshap.models.structural import StructuralModel

_FALSE_ALARM = 0.01  # the chance of taking any two independent columns for dummies


class _Exclusions:
    """Which binary columns are never 1 together, and whether chance could explain that."""

    def __init__(self, sample: Sample) -> None:
        self.names = [name for name, column in sample.columns.items() if column.kind == "binary"]
        self.rows = len(sample)
        hot = np.reshape([sample.values[name].numpy() for name in self.names], (-1, self.rows))
        self.counts = hot.sum(1)
        self.apart = (hot @ hot.T == 0) & (np.outer(self.counts, self.counts) > 0)
        self._limit = math.log(_FALSE_ALARM / max(1, math.comb(len(self.names), 2)))

    def _log_chance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """That independent columns with so many ones would never coincide."""
        free = self.rows + 1
        ways = gammaln(free - first) + gammaln(free - second)
        return ways - gammaln(free) - gammaln(free - first - second)

    def pairs(self) -> list[tuple[str, str]]:
        first, second = np.triu(self.apart).nonzero()
        clear = self._log_chance(self.counts[first], self.counts[second]) < self._limit
        return [(self.names[a], self.names[b]) for a, b in np.c_[first, second][clear]]

    def one_hots(self) -> list[OneHot]:
        # The commonest come first, since they are the least likely to miss others by chance.
        left = [i for i in np.argsort(-self.counts, kind="stable") if self.apart[i].any()]
        candidates = []
        for first in left:
            members, apart = [first], self.apart[first]
            for other in left:
                if apart[other]:
                    members.append(other)
                    apart = apart & self.apart[other]
            candidates.append(self._beyond_chance(members))
        found: list[OneHot] = []
        for members in sorted(candidates, key=lambda members: -self.counts[members].sum()):
            names = tuple(self.names[i] for i in sorted(members))
            if names and all(set(names).isdisjoint(other.names) for other in found):
                found.append(OneHot(names, self._is_complete(members)))
        return found

    def _is_complete(self, members: list[int]) -> bool:
        return bool(self.counts[members].sum() == self.rows)

    def _beyond_chance(self, members: list[int]) -> list[int]:
        """Return those that miss the rest too clearly for chance. A complete set goes as one."""
        counts = self.counts[members]
        if self._is_complete(members):
            together = self._log_chance(counts, counts.cumsum() - counts).sum()
            return members if together < self._limit else []
        clear = self._log_chance(counts, counts.sum() - counts) < self._limit
        return members if clear.all() else self._beyond_chance(np.array(members)[clear].tolist())


def with_one_hots(sample: Sample) -> Sample:
    """Return the sample with its dummies marked."""
    columns = dict(sample.columns)
    for one_hot in _Exclusions(sample).one_hots():
        columns |= {name: replace(columns[name], one_hot=one_hot) for name in one_hot.names}
    return replace(sample, columns=columns)


def category_name(one_hot: OneHot) -> str:
    return " or ".join(one_hot.names)


def with_categories(sample: Sample) -> Sample:
    """Return the sample with a column for each category. A level that was dropped is the last."""
    columns, values = dict(sample.columns), dict(sample.values)
    for one_hot in sample.one_hots:
        name, names = category_name(one_hot), one_hot.names
        levels = pd.RangeIndex(len(names) + (not one_hot.complete))
        columns[name] = Column(name, levels.dtype, "categorical", levels)
        none = torch.full((len(sample),), 0.5, dtype=torch.float64)
        values[name] = torch.stack([*(values[n] for n in names), none]).argmax(0).double()
    return Sample(columns, values, sample.origins)


def root_dummy(sample: Sample, node: str, others: Sequence[str]) -> Equation:
    """Return the dummy of a category without causes. Its mean is linear in the other dummies."""
    free = len(sample) - sum(float(sample.values[other].sum()) for other in others)
    share = float(sample.values[node].sum()) / max(1, free)
    std = math.sqrt(share * (1 - share) * free / len(sample))
    return Equation(tuple(others), (-share,) * len(others), share, std, levels=(0, 1))


class Dummies:
    """Redraws graphs so that they keep to the exclusions in one table."""

    def __init__(self, sample: Sample) -> None:
        self._sample, self._pairs = sample, _Exclusions(sample).pairs()

    def joined(self, graph: Parents) -> Parents:
        """Return the DAG with an edge between every two dummies of a category."""
        for one_hot in self._sample.one_hots:
            graph = self._join(graph, one_hot)
        for a, b in self._pairs:
            if a in graph and b in graph and not _adjacent(graph, a, b):
                raise ValueError(
                    f"{a!r} and {b!r} exclude each other in the data, but no edge joins them, so "
                    "the model would draw both. Add one, or make each category one column."
                )
        return graph

    def _join(self, graph: Parents, one_hot: OneHot) -> Parents:
        """Unless all those edges were drawn, a cause of one dummy is a cause of the category."""
        names = [name for name in one_hot.names if name in graph]
        if all(_adjacent(graph, *pair) for pair in combinations(names, 2)):
            return graph
        causes = frozenset[str]().union(*(graph[name] for name in names)).difference(names)
        if not causes.issubset(self._sample.columns):
            raise one_hot.refusal("they have a hidden cause")
        dag = as_dag(graph)
        if between := causes & set().union(*(nx.descendants(dag, name) for name in names)):
            raise one_hot.refusal(f"{listing(sorted(between))} is both their cause and an effect")
        order = list(nx.lexicographical_topological_sort(dag.subgraph(names), names.index))
        return {**graph, **{name: causes.union(order[:i]) for i, name in enumerate(order)}}

    def split(self, graph: ChainGraph) -> ChainGraph:
        """Return the chain graph with each dummy in a component of its own."""
        parts: list[tuple[Sequence[str], bool]] = []
        for members, confounded in zip(graph.components, graph.confounded, strict=True):
            one_hots = {self._sample.columns[name].one_hot for name in members}
            if (one_hot := next(filter(None, one_hots), None)) and len(one_hots) > 1:
                raise one_hot.refusal("they share a component with other nodes")
            parts += [([n], confounded) for n in members] if one_hot else [(members, confounded)]
        return ChainGraph([members for members, _ in parts], [flag for _, flag in parts])


def _adjacent(graph: Parents, a: str, b: str) -> bool:
    return a in graph[b] or b in graph[a]


def check_held_together(model: StructuralModel | ChainModel, groups: list[list[str]]) -> None:
    """Raise if a dummy would be held while one that is drawn before it may be hot."""
    for held in groups:
        for name in held:
            if name not in model.columns or not (one_hot := model.columns[name].one_hot):
                continue
            causes = model.causes(name) if isinstance(model, ChainModel) else model.parents[name]
            if set(one_hot.names).intersection(causes).difference(held):
                raise ValueError(
                    f"{listing(one_hot.names)} exclude each other in the data, so {name!r} cannot "
                    f"be set on its own. Pass groups={{'category': {list(one_hot.names)}}}, or "
                    "replace them with one categorical column."
                )
