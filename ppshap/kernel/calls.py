"""Rules for the calls that only rearrange, add up or fold the elements of short vectors."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

from ppshap.kernel.functions import APPROXIMATE, EXACT
from ppshap.kernel.graph import Graph, Node
from ppshap.kernel.machine import Operation
from ppshap.kernel.rules import Nodes, Rule, each, picked, product, total
from ppshap.kernel.vectors import Vector
from ppshap.tapes.batching import Vectorised
from ppshap.tapes.precision import working_precision
from ppshap.tapes.tape import Step, Tape

LARGEST_MATRIX = 256  # numbers in a constant
_EXACTLY_SCALED = 2.0**200  # beside this, a linear map's offset is rounded away
_GATHERING = frozenset(["cat", "concat", "concatenate", "hstack", "stack", "vstack"])
_PICKING = frozenset(["__getitem__", "flatten", "flip", "repeat", "reshape", "roll"])
_LINEAR = frozenset(["__matmul__", "__rmatmul__", "dot", "linear", "matmul", "mv"])
_SUMMING = frozenset(["cumsum", "mean", "sum"])
_FOLDS = {"all": "logical_and", "any": "logical_or", "amax": "maximum", "amin": "minimum"}
_FOLDS |= {"max": "maximum", "min": "minimum", "prod": "mul", "logsumexp": "logaddexp"}


def call_rule(tape: Tape, step: Step, exact: bool) -> Rule | None:
    """Learn what a call does by trying it on numbers that tell its inputs' elements apart."""
    name = step.name
    varying = [i for i, read in enumerate(step.inputs) if read not in tape.constants]
    if step.options["writes"] or "dtype" in step.options["kwargs"]:
        return None
    if name in _GATHERING or (name in _PICKING and varying == [0]):
        data = range(len(step.inputs)) if name in _GATHERING else [0]
        picks = _tried(tape, step, data, lambda n: torch.arange(n)[None])[0].long().tolist()
        return lambda graph, *x: picked([node for i in data for node in x[i]], picks)
    if len(varying) != 1 or (step.dtype == torch.int64 and name not in _SUMMING):
        return None
    (at,) = varying
    is_whole = not tape.is_float(step.inputs[at]) and name != "mean"
    if name in _LINEAR | _SUMMING and (not exact or (is_whole and name in _SUMMING)):
        tried = _tried(tape, step, varying, _basis)
        weights, offsets = (tried[1:] - tried[0]).T / _EXACTLY_SCALED, tried[0]
        if weights.count_nonzero() <= LARGEST_MATRIX and tried.isfinite().all():
            return partial(_affine, at, weights.tolist(), offsets.tolist())
    elif name in _FOLDS and at == 0 and not (exact and name in ("prod", "logsumexp")):
        summing = Step("call", step.inputs, step.shape, torch.float64, step.options, torch.sum)
        groups = [x.nonzero()[:, 0].tolist() for x in _tried(tape, summing, [0], _basis)[1:].T]
        operation = (EXACT | APPROXIMATE)[_FOLDS[name]]
        return partial(_folded, operation, groups, step.dtype == torch.bool)
    return None


def _tried(tape: Tape, step: Step, data: Sequence[int], trials: Callable[[int], Tensor]) -> Tensor:
    """Return the call's flat results, where the inputs ``data`` hold ``(trials, elements)``."""
    steps, constants = tape.steps, tape.constants
    inputs: list[Any] = [constants.get(read) for read in step.inputs]
    shapes = [steps[step.inputs[i]].shape for i in data]
    sizes = [math.prod(shape) for shape in shapes]
    call, results = Vectorised(step.function or torch.sum, (), **step.options), []
    with working_precision():
        for trial in trials(sum(sizes)).double():
            for i, shape, part in zip(data, shapes, trial.split(sizes), strict=True):
                inputs[i] = part.view(shape)
            results.append(call.once(*inputs).flatten())
    return torch.stack(results)


def _basis(size: int) -> Tensor:
    return torch.eye(size + 1, dtype=torch.float64)[:, 1:] * _EXACTLY_SCALED


def _affine(
    at: int, weights: list[list[float]], offsets: list[float], graph: Graph, *x: Nodes
) -> Nodes:
    def row(line: list[float], offset: float) -> Node:
        pairs = zip(line, x[at], strict=True)
        terms = [product(graph, graph.constant(weight), node) for weight, node in pairs if weight]
        return total(graph, [graph.constant(offset), *terms])

    return tuple(map(row, weights, offsets, strict=True))


def _folded(
    operation: Operation, groups: list[list[int]], is_logical: bool, graph: Graph, x: Nodes
) -> Nodes:
    x = each(Vector.truth)(graph, x) if is_logical else x
    return tuple(reduce(partial(graph.apply, operation), picked(x, group)) for group in groups)
