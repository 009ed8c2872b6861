"""Trying out where a rare event is suspected, and keeping the places that matter."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from torch import Tensor

from ppshap.proposal import Proposal, Tilt, Tilted

# Yields so many draws in parts, as ``(series, rows, draws, outputs)``, with how they were tilted.
type Sampler = Callable[[Proposal | None, int], Iterator[tuple[Tensor, Tilted | None]]]

_TILTED_SHARE = 0.5  # so that whatever else varies takes at most twice the draws
_PLAIN_TRIALS = 256
# A draw is extreme at this many times the distance that all but 1% of plain ones stay within.
_EXTREME = 3
# Every standard error allows for about this share of that distance, with no help.
_ALLOWED_FOR = 2.0**-12
_CARE = 3  # times the draws, in a second trial
_ROUNDING = 2.0**-40
_USUAL, _LEAST_DISTANCE = 0.99, 1e-150  # the share of plain draws that set it, and its floor


def effects_of(tilts: Sequence[Tilt], sampler: Sampler) -> dict[Tilt, float]:
    """Return how far each tilt's extreme draws move some mean, over what is allowed for."""
    if not tilts:
        return {}
    plain = torch.cat([draws for draws, _ in sampler(None, _PLAIN_TRIALS)], 2)
    centre = plain.median(2, keepdim=True).values
    ordinary = (plain - centre).abs().kthvalue(int(_USUAL * _PLAIN_TRIALS), 2, keepdim=True).values
    # Rounding is no event, and any other in a series that never varies is all but infinite.
    ordinary += _ROUNDING * plain.abs().amax((0, 2), keepdim=True) + _LEAST_DISTANCE

    def measured(tilts: Sequence[Tilt], care: int) -> dict[Tilt, float]:
        trials = torch.tensor([care * tilt.trials for tilt in tilts], dtype=torch.float64)
        count, totals = int(trials.sum()), trials.new_zeros(len(tilts) + 1, centre.numel())
        try:
            for draws, tilted in sampler(Proposal(tilts, trials / count), count):
                assert tilted
                excess = ((draws - centre).abs() / ordinary - _EXTREME).clamp(min=0)
                shares = excess.transpose(0, 2).flatten(1) * tilted.weights[:, None] / count
                totals.index_add_(0, tilted.components, shares)
        except Exception:
            if len(tilts) > 1:
                half = len(tilts) // 2
                return measured(tilts[:half], care) | measured(tilts[half:], care)
            if tilts[0].is_guess:
                return {}
            raise
        return dict(zip(tilts, (totals[:-1].amax(1) / _ALLOWED_FOR).tolist(), strict=True))

    # Where one rare event matters, others like it may have been missed by chance.
    effects = measured(tilts, 1)
    is_mixed = sum(effects.values()) > 1 and not all(effects.values())
    return measured(list(effects), _CARE) if is_mixed else effects


def proposal_from(effects: Mapping[Tilt, float]) -> Proposal | None:
    """Return a mixture of the tilts, less those whose effects together are allowed for."""
    ranked = sorted(effects, key=effects.__getitem__)
    sizes = torch.tensor([effects[tilt] for tilt in ranked], dtype=torch.float64)
    if (harmless := int((sizes.cumsum(0) <= 1).sum())) == len(ranked):
        return None
    # Effects were measured roughly, so half is shared out evenly.
    sizes = sizes[harmless:]
    return Proposal(ranked[harmless:], _TILTED_SHARE * (sizes / sizes.sum() + 1 / len(sizes)) / 2)
