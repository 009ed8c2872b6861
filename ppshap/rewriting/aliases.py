"""Tensors that a twin has apart, though in a plain run they may be one and so change together."""

import weakref

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ppshap.rewriting.numbers import NoTwin


class Aliases:
    def __init__(self) -> None:
        self._groups = WeakIdKeyDictionary()
        self._versions: list[tuple[Tensor, int]] = []

    def __contains__(self, tensor: Tensor) -> bool:
        return tensor in self._groups

    def joined(self, result: Tensor, *sources: object) -> Tensor:
        """Note that ``result`` stands for one of the sources, and return it."""
        tensors = [x for x in (result, *sources) if isinstance(x, Tensor)]
        group = {id(y): y for x in tensors for ref in self.of(x) if (y := ref()) is not None}
        references = [*map(weakref.ref, group.values())]
        self._groups.update((x, references) for x in group.values())
        self._versions += [(x.detach(), x._version) for x in tensors]
        return result

    def of(self, tensor: Tensor) -> list[weakref.ref[Tensor]]:
        """Return it, and all that a change to it might reach."""
        whole = [] if tensor._base is None else [weakref.ref(tensor._base)]
        return self._groups.get(tensor, [weakref.ref(tensor)]) + whole

    def check_unchanged(self) -> None:
        if any(x._version != version for x, version in self._versions):
            raise NoTwin
