"""Heskes et al.'s partial causal orders."""

from collections.abc import Iterable

import numpy as np

from ppshap.graphs.knowledge import Groups, name_lists


class ChainGraph:
    """Components in causal order. Each depends on all those before it.

    Args:
        components: Lists of nodes, whose order among themselves is not known.
        confounded: For each component, or once for all: whether its members depend on each other
            through a common cause, and so do not respond to each other; or by mutual interaction.
    """

    def __init__(self, components: Groups, confounded: bool | Iterable[bool]) -> None:
        self.components = name_lists(components, "components")
        flags = list(confounded) if isinstance(confounded, Iterable) else [confounded] * len(self)
        if len(flags) != len(self) or not all(isinstance(f, bool | np.bool_) for f in flags):
            raise ValueError(
                f"confounded must be True or False, or one of those for each of the {len(self)} "
                f"components, not {confounded!r}."
            )
        self.confounded = list(map(bool, flags))

    def __len__(self) -> int:
        return len(self.components)

    def __repr__(self) -> str:
        return f"ChainGraph({self.components}, confounded={self.confounded})"
