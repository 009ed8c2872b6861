"""Exact draws of DAGs whose weight is a product over nodes, in time ``3^nodes``.

Every DAG has one layering: its roots, the roots of what is left, and so on. So drawing it layer by
layer favours no DAG, as drawing an order would (Talvitie, Vuoksenmaa and Koivisto, 2019). Sets of
nodes are bit masks, and weights are logarithms.
"""

from collections.abc import Iterator
from functools import cache

import torch
from torch import Tensor

from ppshap.smc import IMPOSSIBLE
from ppshap.subsets import all_subsets

_MEMORY = 2**18
UNDERFLOW = -700  # the exponential of anything less is subnormal or zero, and slow


def draw_dags(weights: Tensor, problems: Tensor, generator: torch.Generator) -> Tensor:
    """Return each node's parents, ``(draws, nodes)``.

    Args:
        weights: Of each set of parents, ``(problems, nodes, 2^nodes)``.
        problems: The problem that each draw is for, ``(draws,)``.
    """
    sums = [weights - weights.amax(-1, keepdim=True)]
    for bit in range(weights.shape[1]):  # sums[k] adds over subsets of the lowest k bits
        sums.append(sums[-1].clone())
        without, including = sums[-1].unflatten(-1, (-1, 2, 2**bit)).unbind(-2)
        including.copy_(torch.logaddexp(including, without))
    earlier, last = _Layers(sums[-1].mT.contiguous()).draw(problems, generator)
    return _draw_parents(sums, problems, earlier, last, generator)


class _Layers:
    """Draws the layering of a DAG, each layer given those before it.

    Args:
        within: The weight of all of a node's parent sets inside a set, ``(problems, sets, nodes)``.
    """

    def __init__(self, within: Tensor) -> None:
        self._within, self._nodes = within, within.shape[-1]
        # The weight of all the ways to go on, once a set is placed; by inclusion and exclusion.
        self._onward = within.new_zeros(within.shape[:2])
        problems = torch.arange(len(within))[:, None]
        for left in range(1, self._nodes + 1):
            signs = 2 * (_subsets(left).sum(0)[1:] % 2) - 1
            for placed in _placed(self._nodes, left).split(_chunk(len(within) << left)):
                terms = self._terms(problems, placed, *self._choices(placed, left))[..., 1:]
                peak = terms.amax(-1, keepdim=True)
                total = (terms - peak).clamp_(min=UNDERFLOW).exp_() @ signs
                self._onward[:, placed] = peak[..., 0] + total.clamp(min=1).log()

    def _choices(self, placed: Tensor, left: int) -> tuple[Tensor, Tensor]:
        """Return the nodes not yet placed, and every set of them."""
        free = (_subsets(self._nodes).T[placed] == 0).nonzero()[:, 1].view(-1, left)
        return free, ((1 << free).double() @ _subsets(left)).long()

    def _terms(self, problems: Tensor, placed: Tensor, free: Tensor, sets: Tensor) -> Tensor:
        """Return the weight of going on with at least each of ``sets`` in the next layer."""
        weights = self._within[problems[..., None], placed[:, None], free]
        onward = self._onward[problems[..., None], placed[:, None] | sets]
        return weights @ _subsets(free.shape[1]) + onward

    def draw(self, problems: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Return the nodes in all layers before each node's, and in the last of those."""
        nodes = self._nodes
        placed, layer = torch.zeros(2, len(problems), dtype=torch.long)
        earlier, last = torch.zeros(2, len(problems), nodes, dtype=torch.long)
        u = torch.rand(nodes, len(problems), generator=generator, dtype=torch.float64)
        for left in range(nodes, 0, -1):
            (draws,) = (_sizes(nodes)[placed] == nodes - left).nonzero(as_tuple=True)
            keys = ((problems << nodes | placed) << nodes | layer)[draws]
            for which, chosen in self._next_layers(keys, left, u[left - 1, draws]):
                at, members = draws[which], _subsets(nodes).T[chosen].long()
                earlier[at] += members * placed[at, None]
                last[at] += members * layer[at, None]
                placed[at], layer[at] = placed[at] | chosen, chosen
        return earlier, last

    def _next_layers(self, keys: Tensor, left: int, u: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield some draws and their next layers. Draws in the same state share the work."""
        nodes, step = self._nodes, _chunk(2**left)
        states, which = keys.unique(return_inverse=True)
        for start in range(0, len(states), step):
            part = states[start : start + step]
            problems, placed, layer = part >> 2 * nodes, (part >> nodes) % 2**nodes, part % 2**nodes
            free, sets = self._choices(placed, left)
            terms = self._terms(problems, placed, free, sets)
            chances = (terms - terms[:, :1]).clamp_(UNDERFLOW, 0).exp_()
            for bit in range(left):  # from "at least this set" to "exactly this set"
                without, including = chances.unflatten(-1, (-1, 2, 2**bit)).unbind(-2)
                without -= including
            # Each member needs a parent in the last layer, or it would have been in that one.
            among = torch.stack([placed, placed ^ layer])
            now, before = self._within[problems[:, None], among[..., None], free]
            share = torch.where(placed[:, None] > 0, _log_rest(before - now), 0.0)
            logits = chances.clamp_(min=0).log_() + share @ _subsets(left)
            cumulative = logits[:, 1:].softmax(1).cumsum(1) + torch.arange(len(part))[:, None]
            (draws,) = ((which >= start) & (which < start + step)).nonzero(as_tuple=True)
            picks = torch.searchsorted(cumulative.flatten(), which[draws] - start + u[draws])
            yield draws, sets[:, 1:].flatten()[picks]


def _draw_parents(
    sums: list[Tensor], problems: Tensor, earlier: Tensor, last: Tensor, generator: torch.Generator
) -> Tensor:
    """Keep or drop each earlier node in turn, so that one in the last layer is kept."""
    _, nodes, sets = sums[0].shape
    offsets, kept = (problems[:, None] * nodes + torch.arange(nodes)) * sets, earlier
    u = torch.rand(nodes, *kept.shape, generator=generator, dtype=torch.float64)
    for bit in reversed(range(nodes)):
        options = torch.stack([kept, kept & ~(1 << bit)])
        total, missing = (sums[bit].take(offsets + mask) for mask in (options, options & ~last))
        settled = (options & last) >> bit > 0
        keep, drop = total + torch.where(settled, 0.0, _log_rest(missing - total))
        kept = torch.where(u[bit] < (keep - drop).sigmoid(), kept, options[1])
    return kept


def _log_rest(log_share: Tensor) -> Tensor:
    return log_share.clamp(max=0).expm1_().neg_().log_().clamp_(min=IMPOSSIBLE)


def _chunk(size: int) -> int:
    return max(1, _MEMORY // size)


@cache
def _subsets(count: int) -> Tensor:
    """Return which members each set has, ``(members, sets)``."""
    return torch.from_numpy(all_subsets(count).T).contiguous().double()


@cache
def _sizes(nodes: int) -> Tensor:
    return _subsets(nodes).sum(0).long()


@cache
def _placed(nodes: int, left: int) -> Tensor:
    return (_sizes(nodes) == nodes - left).nonzero()[:, 0]
