"""Flipping each player in or out of a coalition, and recomputing only what lies below it."""

from collections.abc import Hashable, Iterator
from functools import cached_property, partial, reduce
from itertools import compress

import torch
from torch import Tensor

from ppshap.games.game import Flips, Gains
from ppshap.kernel.functions import APPROXIMATE, EXACT
from ppshap.kernel.graph import Graph, Node, Sink
from ppshap.kernel.plan import VectorPlan, as_arrays, given_nodes, layout
from ppshap.kernel.program import Program
from ppshap.programs.circuit import Circuit
from ppshap.tapes.tape import Slot, Values


class Flipper:
    """Gives each flip's outputs or, where the kernel can run every step, only the sums of gains.

    Args:
        masks: Each player's that can reach the outputs.
        varying: The slots that depend on a switch, and that the outputs or the checks need.

    Attributes:
        kept: What flips read of a coalition's own run, with the outputs and the checks.
    """

    def __init__(
        self, circuit: Circuit, masks: list[list[Slot]], varying: set[Slot], checks: list[Slot]
    ) -> None:
        self._lowering, self._outputs, tape = circuit.lowering, circuit.outputs, circuit.tape
        self._masks, self._checks = masks, checks
        self._steps = {slot for slot in varying if tape.steps[slot].inputs}
        self._causal = tape.upstream(self._outputs) & varying
        self.kept = {*checks, *self._outputs}
        switched = tape.sources_of(mask for group in masks for mask in group)
        for slot in self._causal:
            differs = (tape.sources[slot] ^ tape.sources[x] for x in tape.steps[slot].inputs)
            self.kept.update(compress(tape.steps[slot].inputs, (x & switched for x in differs)))
        ends = tape.reads(self._steps).union(checks, self._outputs) - self._steps
        self._reads = sorted(ends.difference(tape.constants, *masks))
        self._programs: dict[Hashable, Program] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_programs": {}}  # addresses do not travel

    def runs(self, known: Values, flips: Flips, dtype: torch.dtype) -> Iterator[Values]:
        """Yield the coalitions' outputs and checks, and then the outputs of each player's flip."""
        unflipped, *plans = self._plans
        yield (values := unflipped(known, dtype))
        for player in flips.players:
            masks = self._masks[player]
            yield plans[player](values | dict.fromkeys(masks, 1 - values[masks[0]]), dtype)

    @cached_property
    def _plans(self) -> list[VectorPlan]:
        plan, tape = partial(VectorPlan, self._lowering), self._lowering.tape
        cones = (tape.downstream(masks, self._causal) for masks in self._masks)
        return [plan(self._steps, self.kept), *(plan(cone, self._outputs) for cone in cones)]

    @cached_property
    def fits_kernel(self) -> bool:
        return any(self._masks) and all(map(self._lowering.can, self._steps))

    def gains(
        self,
        known: Values,
        flips: Flips,
        weights: Tensor | None,
        dtype: torch.dtype,
        counting: bool,
    ) -> Gains | None:
        """Return None if a check fails or a gain is not finite, for `runs` to find the cause."""
        inputs: dict[Hashable, object] = {slot: known[slot] for slot in self._reads}
        inputs["coalitions"] = flips.coalitions.T[None]
        inputs["scales"] = flips.scales[None]
        inputs["weights"] = True if weights is None else weights[None]
        if (key := (dtype, layout(inputs.values()))) not in self._programs:
            self._programs[key] = self._program(inputs, dtype)
        wanted = ["sums", "squares", "failed", *["differences", "highest", "lowest"] * counting]
        results = self._programs[key](as_arrays(inputs), wanted, flips.players)
        found = {name: torch.from_numpy(array) for name, array in results.items()}
        sums = found["sums"].permute(0, 2, 3, 1)
        if found["failed"].any() or not sums.sum().isfinite():
            return None
        differences, ranges = torch.zeros(sums.shape[:2]).long(), torch.zeros_like(sums[:, :, 0])
        if counting:
            differences = found["differences"].sum((1, 3)).long()
            ranges = (found["highest"].amax(3) + found["lowest"].amax(3)).clamp(min=0).mT
        return Gains(sums, found["squares"][0, 0], differences, ranges)

    def _program(self, inputs: dict[Hashable, object], dtype: torch.dtype) -> Program:
        nodes = given_nodes(graph := Graph(), inputs)

        def call(name: str, *operands: Node) -> Node:
            return graph.apply(APPROXIMATE.get(name) or EXACT[name], *operands)

        held, (scale,), (weight,) = nodes["coalitions"], nodes["scales"], nodes["weights"]
        nodes |= {mask: (held[i],) for i, masks in enumerate(self._masks) for mask in masks}
        self._lowering.lower(graph, self._steps, nodes, [*self._outputs, *self._checks])
        outputs = [node for slot in self._outputs for node in nodes[slot]]
        outputs = [call("copy", x) if graph.is_number(x) else x for x in outputs]
        before = [graph.placeholder(("before", i)) for i in range(len(outputs))]
        sign = graph.placeholder("sign")
        variants = [
            {x: call("logical_not", x), sign: call("where", x, call("neg", scale), scale)}
            | dict(zip(before, outputs, strict=True))
            for x in held
        ]
        gains = [
            call("mul", call("sub", *pair), sign) for pair in zip(outputs, before, strict=True)
        ]
        weighed = gains if inputs["weights"] is True else [call("mul", x, weight) for x in gains]
        differ = (call("ne", x, graph.constant(0)) for x in weighed)
        checks = (node for slot in self._checks for node in nodes[slot])
        failed = call("logical_not", reduce(partial(call, "mul"), checks, graph.constant(1)))
        squares = (call("square", x) for x in gains)
        sinks = {
            "sums": Sink("sum", weighed),
            "squares": Sink("add", [reduce(partial(call, "add"), squares)]),
            "differences": Sink("sum", [reduce(partial(call, "logical_or"), differ)]),
            "highest": Sink("max", weighed),
            "lowest": Sink("max", [call("neg", x) for x in weighed]),
            "failed": Sink("sum", [failed]),
        }
        return Program(graph, sinks, dtype, variants)
