"""Trying out where a rare event is suspected, and keeping the places that matter."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import torch
from torch import Tensor

from ppshap.proposal import Proposal, Tilt, Tilted

# Yields so many draws in parts, as series of ``(rows, draws, outputs)``, with how they were tilted.
type Sampler = Callable[[Proposal | None, int], Iterator[tuple[Iterable[Tensor], Tilted | None]]]

# Of the draws, for each unit of effect; at least enough to meet the events, and at most so many
# that whatever else varies takes twice the draws.
_SHARE_BY_EFFECT, _LEAST_SHARE, _MOST_SHARE = 2.0**-8, 1 / 8, 1 / 2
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
    plain = torch.cat([torch.stack([*draws]) for draws, _ in sampler(None, _PLAIN_TRIALS)], 2)
    centre = plain.median(2, keepdim=True).values
    ordinary = (plain - centre).abs().kthvalue(int(_USUAL * _PLAIN_TRIALS), 2, keepdim=True).values
    # Rounding is no event, and any other in a series that never varies is all but infinite.
    ordinary += _ROUNDING * plain.abs().amax((0, 2), keepdim=True) + _LEAST_DISTANCE

    def measured(tilts: Sequence[Tilt], care: int) -> dict[Tilt, float]:
        trials = torch.tensor([care * tilt.trials for tilt in tilts], dtype=torch.float64)
        count, totals = int(trials.sum()), torch.zeros_like(centre).repeat(1, 1, len(tilts) + 1, 1)
        try:
            for draws, tilted in sampler(Proposal(tilts, trials / count), count):
                assert tilted
                for series, middle, unit, total in zip(
                    draws, centre, ordinary, totals, strict=True
                ):
                    excess = (series - middle).abs_().div_(unit).sub_(_EXTREME).clamp_(min=0)
                    (at,) = excess.sum((0, 2)).nonzero(as_tuple=True)  # few draws are extreme
                    shares = excess[:, at] * tilted.weights[at, None] / count
                    total.index_add_(1, tilted.components[at], shares)
        except Exception:
            if len(tilts) > 1:
                half = len(tilts) // 2
                return measured(tilts[:half], care) | measured(tilts[half:], care)
            if tilts[0].is_guess:
                return {}
            raise
        return dict(zip(tilts, (totals.amax((0, 1, 3))[:-1] / _ALLOWED_FOR).tolist(), strict=True))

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
    share = (_SHARE_BY_EFFECT * sizes.sum()).clamp(_LEAST_SHARE, _MOST_SHARE)
    return Proposal(ranked[harmless:], share * (sizes / sizes.sum() + 1 / len(sizes)) / 2)
