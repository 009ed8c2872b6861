"""Many DAGs, stored by the families that they share."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, product

import numpy as np
from scipy import sparse

from ppshap.graphs.acyclic import Parents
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
        families, members = _incidence(graph.items() for graph in graphs)
        return cls([(node, frozenset(parents)) for node, parents in families], members)

    @classmethod
    def pooled(cls, groups: Iterable[Mapping[Family, int]]) -> GraphList:
        """List groups of graphs, by how often each has each family."""
        families, members = _incidence(counts := list(groups))
        members.data[:] = [count for group in counts for count in group.values()]
        return cls(families, members)

    def __len__(self) -> int:
        return self.members.shape[0]

    def __getitem__(self, graph: int) -> Parents:
        return dict(self.families[i] for i in self.positions(graph))

    def positions(self, graph: int) -> list[int]:
        start, stop = self.members.indptr[graph : graph + 2]
        return self.members.indices[start:stop].tolist()

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(node for node, _ in self.families))

    @cached_property
    def edges(self) -> tuple[list[Edge], sparse.csr_array]:
        """Every edge that occurs, and which graphs have it, ``(graphs, edges)``."""
        edges, by_family = _incidence(product(sorted(causes), [n]) for n, causes in self.families)
        return edges, self.members @ by_family


def _incidence[T](rows: Iterable[Iterable[T]]) -> tuple[list[T], sparse.csr_array]:
    """Return the distinct items, and which of them each row has."""
    index: dict[T, int] = {}
    columns = [[index.setdefault(item, len(index)) for item in row] for row in rows]
    return list(index), ones_at(columns, len(index))


def ones_at(rows: Sequence[Collection[int]], width: int) -> sparse.csr_array:
    """Return the matrix that has a 1 in the given columns of each row."""
    columns = np.fromiter(chain.from_iterable(rows), np.int64)
    starts = np.cumsum([0, *map(len, rows)])
    return sparse.csr_array((np.ones(len(columns)), columns, starts), (len(rows), width))
