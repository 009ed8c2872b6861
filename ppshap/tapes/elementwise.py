"""The functions that act on each element alone, under one name however they are spelt."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_NAMES = """
    abs acos acosh add addcdiv addcmul asin asinh atan atan2 atanh bitwise_and bitwise_not
    bitwise_or bitwise_xor ceil clamp clamp_max clamp_min cos cosh digamma div elu eq erf erfc
    erfinv exp expm1 floor floor_divide fmod ge gelu gt heaviside hypot isfinite isnan le leaky_relu
    lerp lgamma log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor logit
    logsigmoid lt maximum minimum mul nan_to_num ne neg pow reciprocal relu remainder round rsqrt
    sigmoid sign silu sin sinh softplus sqrt square sub tan tanh trunc where xlogy
    """.split()  # noqa: SIM905
_SYNONYMS = {
    "and": "bitwise_and",
    "clip": "clamp",
    "expit": "sigmoid",
    "floordiv": "floor_divide",
    "greater": "gt",
    "greater_equal": "ge",
    "invert": "bitwise_not",
    "less": "lt",
    "less_equal": "le",
    "max": "maximum",
    "min": "minimum",
    "mod": "remainder",
    "or": "bitwise_or",
    "true_divide": "div",
    "truediv": "div",
    "xor": "bitwise_xor",
}
TESTS = frozenset(
    "eq ge gt le logical_and logical_not logical_or logical_xor lt ne".split()  # noqa: SIM905
)
_OPERANDS: frozenset[type] = frozenset([Tensor, bool, float, int, type(None)])
FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    name: getattr(torch, name, None) or getattr(functional, name) for name in _NAMES
}


class Elementwise(NamedTuple):
    op: str
    operands: tuple[Any, ...]
    options: dict[str, Any]
    function: Callable[..., Tensor] | None = None


def elementwise[F: Callable[..., Tensor]](function: F) -> F:
    """Declare that ``function`` acts on each element of its broadcast arguments alone."""
    vars(function)["is_elementwise"] = True
    return function


def as_elementwise(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Elementwise | None:
    """Return the call in its standard form, if it is elementwise. One in place loses its write."""
    if hasattr(function, "is_elementwise"):
        return Elementwise(function.__name__, args, kwargs, function)
    if not (args and (spelling := _SPELLINGS.get(function))):
        return None
    op, swapped = spelling
    args = (args[1], args[0], *args[2:]) if swapped and len(args) > 1 else args
    options = {key: value for key, value in kwargs.items() if key != "inplace"}
    if op == "clamp":
        args += tuple(options.pop(bound, None) for bound in ("min", "max")[len(args) - 1 :])
    # These have other meanings: `max` along an axis, and `where` for positions.
    if op in ("maximum", "minimum") and not (len(args) == 2 and isinstance(args[1], Tensor)):
        return None
    if (op == "where" and len(args) != 3) or any(map(torch.is_tensor, options.values())):
        return None
    if not _OPERANDS.issuperset(map(type, args)):
        args = tuple(x.item() if isinstance(x, np.generic) else x for x in args)
        if not all(isinstance(x, tuple(_OPERANDS)) for x in args):
            return None
    return Elementwise(op, args, options)


@lru_cache(1024)
def only_computes(function: Callable[..., Any]) -> bool:
    """Say whether, given no keywords, it is one of torch's that return a new tensor."""
    name = function.__name__
    writes = name.endswith("_") and not name.startswith("__")
    return function in _SPELLINGS and not (
        writes or (name.startswith("__i") and name != "__invert__")
    )


def _spellings() -> Iterator[tuple[Callable[..., Any], tuple[str, bool]]]:
    """Yield each function with its standard name, and whether its first two arguments swap."""
    for name, op in (dict(zip(_NAMES, _NAMES, strict=True)) | _SYNONYMS).items():
        for spelling in (f"__r{name}__", name, f"{name}_", f"__{name}__", f"__i{name}__"):
            for home in (torch, Tensor, functional, torch.special):
                if function := getattr(home, spelling, None):
                    swapped = spelling == f"__r{name}__" or function is Tensor.where
                    yield function, (op, swapped)


_SPELLINGS = dict(_spellings())
