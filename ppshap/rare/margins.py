"""How near each draw comes to each of a tape's events.

An event is one side of a threshold, or a combination of those. Its margin is positive where it
happens, and otherwise rises towards zero as it comes nearer, so that a search can climb it.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor

from ppshap.tapes.executor import run_what_can
from ppshap.tapes.tape import Slot, Step, Tape, Values

_COMPARISONS = frozenset(["eq", "ge", "gt", "le", "lt", "ne"])
_KINKS_AT_ZERO = frozenset(["abs", "elu", "heaviside", "leaky_relu", "relu", "sign"])
_BOUNDS = frozenset(["clamp", "clamp_max", "clamp_min", "maximum", "minimum"])
_COUNTS = frozenset(["binomial_quantile", "negative_binomial_quantile", "poisson_quantile"])
_S_CURVES = frozenset(["erf", "erfc", "sigmoid", "tanh"])
_RAMPS = frozenset(["gelu", "silu", "softplus"])
_THRESHOLDS = _COMPARISONS | _KINKS_AT_ZERO | _BOUNDS | _COUNTS | _S_CURVES | _RAMPS
_ACTIVATIONS = _KINKS_AT_ZERO | _S_CURVES | _RAMPS
_FLAT_BEYOND = 3.0  # where those curves have all but levelled off

_AND = frozenset(["addcmul", "bitwise_and", "logical_and", "mul"])
_OR = frozenset(["add", "bitwise_or", "logical_or"])
_ALL, _ANY = frozenset(["all", "amin", "min", "prod"]), frozenset(["amax", "any", "max", "sum"])
_SAME_EVENT = frozenset(["bitwise_not", "cast", "copy", "div", "logical_not", "neg"])
_REARRANGING = frozenset(["cat", "stack", "view"])

_STAIRCASES = frozenset(["ceil", "floor", "floor_divide", "fmod", "remainder", "round", "trunc"])
_STEEP = frozenset(["exp", "expm1", "logaddexp"])  # from which any curve can be built
_EXTREMES = frozenset(["amax", "amin", "max", "min"])
_SMOOTH = _REARRANGING | {"__matmul__", "cumsum", "dot", "linear", "matmul", "mean", "prod", "sum"}
_LEAST_UNITS = 8
_FAR = 10.0  # the margin of what no noise can change
_TINY = 1e-300


def has_thresholds(tape: Tape, slots: Collection[Slot]) -> bool:
    return any(_is_threshold(tape, tape.steps[slot]) for slot in slots)


def _is_threshold(tape: Tape, step: Step) -> bool:
    return step.name in _THRESHOLDS and not _is_hidden_layer(tape, step)


def _is_hidden_layer(tape: Tape, step: Step) -> bool:
    """A network's units bend at all depths, and none by itself is an event worth a search."""
    is_wide = math.prod(step.shape) >= _LEAST_UNITS
    return is_wide and step.op in _ACTIVATIONS and tape.steps[step.inputs[0]].name == "linear"


def hides_thresholds(tape: Tape, slots: Collection[Slot]) -> bool:
    """Say whether any of these steps may jump or soar in a way that has no margin."""

    def hides(step: Step) -> bool:
        truncates = step.op == "cast" and _is_float(tape.steps[step.inputs[0]]) > _is_float(step)
        is_unknown = step.op == "call" and step.name not in _SMOOTH
        is_power = step.op == "pow" and tape.number(step.inputs[1]) not in (0.5, 2)
        is_unknown = is_unknown or _is_hidden_layer(tape, step)
        return truncates or is_unknown or is_power or step.op in _STAIRCASES | _STEEP | _COUNTS

    return any(hides(tape.steps[slot]) for slot in slots)


def _is_float(step: Step) -> bool:
    return step.dtype is None or step.dtype.is_floating_point


class _Finding(NamedTuple):
    """What a step shows: how far its value is from turning zero or non-zero, and its events."""

    distance: Tensor | None = None
    events: tuple[Tensor, ...] = ()


class Margins:
    """Maps the values of ``slots`` to the margins of their events. The first call fixes the units.

    Attributes:
        slots: The step of each event.
    """

    def __init__(self, tape: Tape, slots: Collection[Slot]) -> None:
        self._tape, self._order = tape, sorted(slots)
        self._units: dict[tuple[Slot, int], Tensor] = {}
        self._values: Values = {}
        self._nonzero: dict[Slot, Tensor] = {}  # the margin of the event that a slot is not zero
        self.slots: list[Slot] = []

    def __call__(self, values: Values, lead: tuple[int, int]) -> Tensor:
        """Return ``(rows, draws, events)``."""
        self._values, self._nonzero, self.slots = values, {}, []
        parts = [torch.zeros(0, *lead)]
        for slot in self._order:
            step = self._tape.steps[slot]
            follows = not self._nonzero.keys().isdisjoint(step.inputs)
            is_threshold = _is_threshold(self._tape, step)
            if not (slot in values and step.dtype and (follows or is_threshold)):
                continue
            rule = self._of_threshold if is_threshold else self._of_logic
            distance, events = rule(slot, step)
            if distance is not None:
                self._nonzero[slot] = _signed(distance, values[slot] != 0)
            for event in events:
                parts.append(event.reshape(*event.shape[:2], -1).expand(*lead, -1).permute(2, 0, 1))
                self.slots += [slot] * len(parts[-1])
        return torch.cat(parts).nan_to_num_(-torch.inf).permute(1, 2, 0)

    def _of_threshold(self, slot: Slot, step: Step) -> _Finding:
        x, *others = (self._values[read] for read in step.inputs)
        if step.op in _S_CURVES | _RAMPS:
            x = x * step.options.get("beta", 1)
            sides = (x,) if step.op in _RAMPS else (x, -x)
            return _Finding(events=tuple(self._in_units(_FLAT_BEYOND + s, slot) for s in sides))
        if step.op in _COUNTS:  # its first input is the uniform noise
            slack = torch.where(self._values[slot] == 0, 1 - x, x)
            return _Finding(slack, (_signed(slack, self._values[slot] != 0),))
        bounds = [0.0] if step.op in _KINKS_AT_ZERO else [b for b in others if b is not None]
        gaps = [self._in_units(_gap(x, bound), slot, i) for i, bound in enumerate(bounds)]
        if step.op not in _COMPARISONS:
            is_hinge = step.op == "relu" or self._tape.number(step.inputs[-1]) == 0
            is_hinge = is_hinge or (step.op == "clamp" and self._tape.number(step.inputs[1]) == 0)
            return _Finding(gaps[0] if is_hinge else None, (*gaps, *(-gap for gap in gaps)))
        # A count or an indicator, compared with 0 or 1, is as near to changing as it is itself.
        level = self._tape.number(step.inputs[1])
        is_switch = level is not None and 0 <= level <= 1 - (step.op in ("gt", "le")) / 2
        gap = self._nonzero.get(step.inputs[0], gaps[0]) if is_switch else gaps[0]
        distance, events = _either_side(gap, self._values[slot])
        source = self._tape.steps[step.inputs[0]]
        if source.name in _EXTREMES and level is not None:  # any one element may be the one to pass
            sign = 1 if "max" in source.name else -1
            events += (self._in_units(sign * (self._values[source.inputs[0]] - level), slot, 1),)
        return _Finding(distance, events)

    def _of_logic(self, slot: Slot, step: Step) -> _Finding:
        name, inputs, known = step.name, step.inputs, self._nonzero
        if name in _SAME_EVENT or (name == "sub" and self._tape.number(inputs[0]) == 1):
            return _Finding(known.get(inputs[name == "sub"]))
        if name == "switch":
            return _Finding(known.get(inputs[-1]))
        if name in _REARRANGING:
            moved = {read: self._margin(read) for read in inputs}
            run_what_can(self._tape, [slot], moved)
            return _Finding(moved.get(slot))
        if name == "where" and any(x in known or self._tape.number(x) == 0 for x in inputs[1:]):
            chosen, first, second = map(self._margin, inputs)
            neither = _both(-_both(chosen, first), -_both(-chosen, second))
            return _either_side(neither, self._values[slot] != 0)
        if name in _ALL | _ANY:
            return self._of_reduction(slot, step)
        margins = [known[read] for read in inputs[name == "addcmul" :] if read in known]
        if name == "addcmul" and len(margins) == 2:  # the event is its product's
            return _Finding(events=(_both(*margins),))
        if name in _AND - {"addcmul"} and len(margins) == 1:
            return _Finding(margins[0])
        if name in _AND | _OR and len(margins) == 2:
            pair = margins if name in _AND else [-margin for margin in margins]
            return _either_side(_both(*pair), self._values[slot] != 0)
        return _Finding()

    def _of_reduction(self, slot: Slot, step: Step) -> _Finding:
        margins, (_, *axes) = self._nonzero.get(step.inputs[0]), step.options["args"]
        if margins is None or margins.dim() == 2 or (step.shape and axes != [-1]):
            return _Finding()
        margins = margins.reshape(*margins.shape[:2], *step.shape, -1)
        sign = 1 if step.name in _ALL else -1
        distance, events = _either_side(_all(sign * margins), self._values[slot] != 0)
        if step.name == "sum" and self._tape.steps[step.inputs[0]].op == "lt":
            # A class is drawn by counting the thresholds passed, so each lies between two.
            events += (margins[..., :-1].minimum(-margins[..., 1:]),)
        return _Finding(distance, events)

    def _margin(self, slot: Slot) -> Tensor:
        if slot in self._nonzero:
            return self._nonzero[slot]
        return torch.where(torch.as_tensor(self._values[slot]) != 0, _FAR, -_FAR).double()

    def _in_units(self, gap: Tensor, slot: Slot, which: int = 0) -> Tensor:
        if (slot, which) not in self._units:
            spread = (gap - gap[:1, :1]).abs().flatten(0, 1).nanmean(0)
            self._units[slot, which] = torch.where((spread > 0) & spread.isfinite(), spread, 1.0)
        return gap / self._units[slot, which]


def _gap(a: Tensor | float, b: Tensor | float) -> Tensor:
    first, second = (torch.as_tensor(x, dtype=torch.float64) for x in (a, b))
    return first - second


def _signed(distance: Tensor, happens: Tensor) -> Tensor:
    return distance.abs().add_(_TINY) * (2 * happens.bool().to(distance) - 1)


def _either_side(distance: Tensor, happens: Tensor) -> _Finding:
    margin = _signed(distance, happens)
    return _Finding(distance, (margin, -margin))


def _both(a: Tensor, b: Tensor) -> Tensor:
    """Return what `_all` would of two."""
    return torch.minimum(a, b) + torch.maximum(a, b).clamp_(max=0)


def _all(margins: Tensor) -> Tensor:
    """Return the margin of all the events along the last axis. Each that is missing counts."""
    return margins.clamp(max=0).sum(-1) + margins.amin(-1).clamp(min=0)
