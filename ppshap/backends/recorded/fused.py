"""A coalition, all its flips and the sums of their gains, as one program for the kernel."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import chain

import torch
from torch import Tensor

from ppshap.games.game import Flips, Gains
from ppshap.kernel.functions import APPROXIMATE, EXACT
from ppshap.kernel.graph import ROWS, Graph, Node, Sink
from ppshap.kernel.plan import as_arrays, axes_of
from ppshap.kernel.program import Program
from ppshap.programs.circuit import Circuit
from ppshap.tapes.tape import Slot, Values

_COUNTS = ("differences", "highest", "lowest")


@dataclass(frozen=True)
class FusedFlips:
    """Its methods return None if a check fails or a gain is not finite, and leave the cause open.

    Attributes:
        masks: Each player's that can reach the outputs.
        steps, reads: What depends on a switch, and what else that is computed from.
    """

    circuit: Circuit
    masks: list[list[Slot]]
    checks: list[Slot]
    steps: set[Slot]
    reads: set[Slot]
    _programs: dict[Hashable, Program] = field(default_factory=dict)

    @classmethod
    def of(
        cls, circuit: Circuit, masks: list[list[Slot]], varying: set[Slot], checks: list[Slot]
    ) -> FusedFlips | None:
        """Return None unless the kernel can run every step."""
        tape = circuit.tape
        steps = {slot for slot in varying if tape.steps[slot].inputs}
        reads = tape.reads(steps).union(checks, circuit.outputs)
        reads = reads.difference(steps, tape.constants, chain(*masks))
        fits = all(map(circuit.lowering.can, steps))
        return cls(circuit, masks, checks, steps, reads) if fits else None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_programs": {}}  # addresses do not travel

    def gains(
        self,
        known: Values,
        flips: Flips,
        weights: Tensor | None,
        dtype: torch.dtype,
        counting: bool,
    ) -> Gains | None:
        found = self._run(known, flips, weights, dtype, ["sums", "squares", *_COUNTS * counting])
        if not (found and (sums := found["sums"].permute(0, 2, 3, 1)).sum().isfinite()):
            return None
        differences, ranges = torch.zeros(sums.shape[:2]).long(), torch.zeros_like(sums[:, :, 0])
        if counting:
            differences = found["differences"].sum((1, 3)).long()
            ranges = (found["highest"].amax(3) + found["lowest"].amax(3)).clamp(min=0).mT
        return Gains(sums, found["squares"][0, 0], differences, ranges)

    def worths(self, known: Values, flips: Flips, dtype: torch.dtype) -> list[Tensor] | None:
        """Return the draws for the coalitions, and then for each flip."""
        if not (found := self._run(known, flips, None, dtype, ["outputs", "changes"])):
            return None
        worths = torch.cat(
            [found["outputs"].expand_as(found["changes"][:1]), found["changes"][flips.players]]
        )
        worths[1:] += worths[0]
        return list(worths.permute(0, 2, 3, 1)) if worths.sum().isfinite() else None

    def _run(
        self,
        known: Values,
        flips: Flips,
        weights: Tensor | None,
        dtype: torch.dtype,
        wanted: list[str],
    ) -> dict[str, Tensor] | None:
        inputs: dict[Hashable, Tensor] = {slot: known[slot] for slot in self.reads}
        inputs["coalitions"], inputs["scales"] = flips.coalitions.T[None], flips.scales[None]
        inputs["weights"] = torch.ones(1, len(flips.scales)) if weights is None else weights[None]
        # One row is laid out like many, so that it needs no program of its own.
        axes = {name: axes_of(x) for name, x in inputs.items()}
        axes |= {x.held: ROWS for x in self.circuit.switches.values() if x.held in axes}
        if (key := tuple(axes.values())) not in self._programs:
            graph = Graph()
            nodes = {k: graph.given(k, x.shape[2:].numel(), axes[k]) for k, x in inputs.items()}
            self._programs[key] = self._program(graph, nodes)
        results = self._programs[key](as_arrays(inputs), [*wanted, "failed"], dtype, flips.players)
        return (
            None
            if results["failed"].any()
            else {k: torch.from_numpy(x) for k, x in results.items()}
        )

    def _program(self, graph: Graph, nodes: dict) -> Program:
        def call(name: str, *operands: Node) -> Node:
            return graph.apply(APPROXIMATE.get(name) or EXACT[name], *operands)

        held, (scale,), (weight,) = nodes["coalitions"], nodes["scales"], nodes["weights"]
        nodes |= {mask: (held[i],) for i, masks in enumerate(self.masks) for mask in masks}
        self.circuit.lowering.lower(graph, self.steps, nodes, [*self.circuit.outputs, *self.checks])
        outputs = [node for slot in self.circuit.outputs for node in nodes[slot]]
        outputs = [call("copy", x) if graph.is_number(x) else x for x in outputs]
        checks = (node for slot in self.checks for node in nodes[slot])
        before = [graph.placeholder(("before", i)) for i in range(len(outputs))]
        sign = graph.placeholder("sign")
        variants = [
            {x: call("logical_not", x), sign: call("where", x, call("neg", scale), scale)}
            | dict(zip(before, outputs, strict=True))
            for x in held
        ]
        changes = [call("sub", *pair) for pair in zip(outputs, before, strict=True)]
        gains = [call("mul", x, sign) for x in changes]
        weighed = [call("mul", x, weight) for x in gains]
        differ = (call("ne", x, graph.constant(0)) for x in weighed)
        sinks = {
            "outputs": Sink("store", outputs),
            "changes": Sink("store", changes),
            "failed": Sink(
                "sum",
                [call("logical_not", reduce(partial(call, "mul"), checks, graph.constant(1)))],
            ),
            "sums": Sink("sum", weighed),
            "squares": Sink(
                "add", [reduce(partial(call, "add"), (call("square", x) for x in gains))]
            ),
            "differences": Sink("sum", [reduce(partial(call, "logical_or"), differ)]),
            "highest": Sink("max", weighed),
            "lowest": Sink("max", [call("neg", x) for x in weighed]),
        }
        return Program(graph, sinks, variants)
