"""Sets as rows of booleans."""

import numpy as np
from numpy.typing import NDArray


def all_subsets(count: int) -> NDArray[np.bool_]:
    """Return which members each set has, ``(sets, members)``. Row ``i`` has the bits of ``i``."""
    return (np.arange(2**count)[:, None] >> np.arange(count)) % 2 > 0


def distinct(sets: NDArray[np.bool_]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return where each distinct row first stands, and which of them each row is.

    They are sorted so that a set comes after all its subsets.
    """
    packed = np.packbits(np.pad(sets, ((0, 0), (0, max(0, 64 - sets.shape[1])))), axis=1)
    dtype = ">u8" if packed.shape[1] == 8 else f"V{packed.shape[1]}"  # integers sort faster
    keys = np.ascontiguousarray(packed).view(dtype)
    _, first, which = np.unique(keys[:, 0], return_index=True, return_inverse=True)
    return first, which
