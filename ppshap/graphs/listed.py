"""Many DAGs, stored by the families that they share."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from scipy import sparse

from ppshap.graphs.equivalence import Parents
from ppshap.graphs.pattern import Edge

Family = tuple[str, frozenset[str]]  # a node and its parents


@dataclass(frozen=True, eq=False)
class GraphList:
    """Graphs as the rows of a sparse matrix, with a column for each distinct family.

    Attributes:
        members: Which families each graph has, ``(graphs, families)``.
    """

    families: Sequence[Family]
    members: sparse.csr_array

    @classmethod
    def of(cls, graphs: Iterable[Mapping[str, Collection[str]]]) -> GraphList:
        """List graphs whose sets of parents can be hashed."""
        index: dict[tuple[str, Collection[str]], int] = {}
        rows = [[index.setdefault(own, len(index)) for own in graph.items()] for graph in graphs]
        return cls([(node, frozenset(own)) for node, own in index], ones_at(rows, len(index)))

    @classmethod
    def pooled(cls, groups: Iterable[Mapping[Family, int]]) -> GraphList:
        """List groups of graphs, by how often each has each family."""
        index: dict[Family, int] = {}
        counts = list(groups)
        rows = [[index.setdefault(family, len(index)) for family in own] for own in counts]
        members = ones_at(rows, len(index))
        members.data[:] = [count for own in counts for count in own.values()]
        return cls(list(index), members)

    def __len__(self) -> int:
        return self.members.shape[0]

    def __getitem__(self, graph: int) -> Parents:
        return dict(self.families[own] for own in self.positions(graph))

    def positions(self, graph: int) -> list[int]:
        start, stop = self.members.indptr[graph : graph + 2]
        return self.members.indices[start:stop].tolist()

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(node for node, _ in self.families))

    @cached_property
    def edges(self) -> tuple[list[Edge], sparse.csr_array]:
        """Every edge that occurs, and which graphs have it, ``(graphs, edges)``."""
        index: dict[Edge, int] = {}
        rows = [
            [index.setdefault((parent, node), len(index)) for parent in sorted(parents)]
            for node, parents in self.families
        ]
        return list(index), self.members @ ones_at(rows, len(index))


def ones_at(rows: Sequence[Collection[int]], width: int) -> sparse.csr_array:
    """Return the matrix that has a 1 in the given columns of each row."""
    columns = np.fromiter(chain.from_iterable(rows), np.int64)
    starts = np.cumsum([0, *map(len, rows)])
    return sparse.csr_array((np.ones(len(columns)), columns, starts), (len(rows), width))
