"""How a predictor is called, which is all that a reader is told."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Call:
    """``estimator.method(inputs, **keywords)``.

    Attributes:
        dtypes: Those of the columns of the inputs, which are all alike for an array.
    """

    estimator: Any
    method: str
    keywords: Mapping[str, object]
    dtypes: Sequence[Any]
    is_array: bool


def is_exactly(estimator: object, module: str, names: str) -> bool:
    """Say whether its class is one of these. If the module was never imported, it cannot be."""
    kind = type(estimator)
    is_theirs = getattr(sys.modules.get(module), kind.__name__, None) is kind
    return is_theirs and kind.__name__ in names.split()
