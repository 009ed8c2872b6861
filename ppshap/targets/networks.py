"""Calling torch modules, exported ones too, on any number of rows."""

import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from typing import cast

import torch
from torch import Tensor
from torch.fx import GraphModule, Node


class Network:
    """Calls a module without dropout or batch statistics, which would mix up the rows.

    Args:
        call: The module, or its ``forward``, perhaps with some arguments bound.
    """

    def __init__(
        self, call: Callable[[Tensor], Tensor], module: torch.nn.Module, device: torch.device
    ) -> None:
        self._call, self._module = call, module
        exports = [part for part in module.modules() if hasattr(part, "range_constraints")]
        nodes = [node for part in exports for node in cast(GraphModule, part).graph.nodes]
        if training := [node for node in nodes if _is_training(node)]:
            raise ValueError(
                f"The module was exported in training mode, which {training[0].name} cannot leave. "
                "Export module.eval() instead."
            )
        tensors = chain(module.parameters(), module.buffers())
        floats = (tensor for tensor in tensors if tensor.is_floating_point())
        like = next(floats, torch.zeros((), dtype=torch.float64, device=device))
        self._device, self._dtype = like.device, like.dtype
        self._fewest, self._most = 1, sys.maxsize
        inputs = (node for node in nodes if node.op == "placeholder")  # as they were exported
        if nodes and (example := next(inputs).meta.get("val")) is not None:
            self._dtype = example.dtype if example.is_floating_point() else like.dtype
            self._fewest, self._most = _batch_limits(exports[0], example.shape[0])

    def __call__(self, inputs: Tensor) -> Tensor:
        modes = {part: part.training for part in self._module.modules()}
        try:
            for part in modes:
                part.training = False
            with suppress(NotImplementedError):  # from an exported part
                self._module.eval()
            with torch.no_grad():
                inputs = inputs.to(self._device, self._dtype)
                if self._fewest <= len(inputs) <= self._most:
                    result = self._call(inputs)
                else:
                    result = torch.cat([self._padded(batch) for batch in inputs.split(self._most)])
            return result.double() if isinstance(result, Tensor) else result
        finally:
            for part, training in modes.items():
                part.training = training

    def _padded(self, inputs: Tensor) -> Tensor:
        repeated = inputs[torch.arange(max(len(inputs), self._fewest)) % len(inputs)]
        result = self._call(repeated)
        is_squeezed = len(repeated) == 1 and result.shape[:1] != (1,)
        return result[None] if is_squeezed else result[: len(inputs)]


def _batch_limits(module: torch.nn.Module, size: int | torch.SymInt) -> tuple[int, int]:
    """Return the fewest and the most rows that an exported module takes."""
    if isinstance(size, int):
        return size, size
    limits = vars(module)["range_constraints"][size.node.expr]
    return int(limits.lower), int(min(limits.upper, sys.maxsize))


def _is_training(node: Node) -> bool:
    """Say whether an exported operation drops units, or uses the statistics of its batch."""
    if (schema := getattr(node.target, "_schema", None)) is None:
        return False
    names = [argument.name for argument in schema.arguments]
    given = dict(zip(names, node.args, strict=False)) | node.kwargs
    is_idle = given.get("p", given.get("dropout")) == 0
    in_training = given.get("train") or given.get("training") or given.get("dropout_p")
    return bool(in_training) and not is_idle
