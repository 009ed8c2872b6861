"""The precision that a model or a tape computes in, which is torch's default dtype."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor


@contextmanager
def working_precision(dtype: torch.dtype = torch.float64) -> Iterator[None]:
    """Set the dtype that a model's Python floats, and the results of a tape, take."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def to_working_precision(value: Any) -> Any:
    floating = isinstance(value, Tensor) and value.is_floating_point()
    return value.to(torch.get_default_dtype()) if floating else value
