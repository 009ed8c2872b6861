"""Whether float32 does a tape any harm."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import torch
from torch import Tensor

from ppshap.tapes.tape import Slot, Values

# These lose no more than a rounding, and what reads them shows any loss that came before.
HARMLESS = frozenset(["copy", "lift", "mul", "neg", "switch", "view"])
_AT_ONCE = 64
_ALLOWED = 1e-4  # far below any tolerance


def unspoilt(
    rough: Values, fine: Values, slots: Iterable[Slot], outputs: Collection[Slot]
) -> Tensor:
    """Return the rows in which each slot's rounding is small beside its spread over draws."""
    alike, verdicts = defaultdict(list), []
    for slot in slots:
        alike[fine[slot].shape, slot in outputs].append(slot)
    for (_, is_output), own in alike.items():
        for start in range(0, len(own), _AT_ONCE):
            some = own[start : start + _AT_ONCE]
            exact, found = (torch.stack([run[s] for s in some]).double() for run in (fine, rough))
            error = found.sub_(exact).abs_().flatten(2).sum(2)
            spread = (exact - exact[:, :, :1]).abs_().flatten(2).sum(2)
            verdicts.append((error <= _ALLOWED * spread).all(0))
            if is_output:  # their squares must stay in range too
                verdicts.append(((spread > 1e-9) & (spread < 1e12)).all(0))
    return torch.stack(torch.broadcast_tensors(*verdicts)).all(0)
