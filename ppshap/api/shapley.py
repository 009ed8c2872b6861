"""Shapley values of plain cooperative games."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import compress
from numbers import Real

import pandas as pd
import torch

from ppshap.errors import check_among, check_unique, listing
from ppshap.games.players import Players
from ppshap.indices.choices import Choice, resolve

MAX_COALITIONS = 2**20

type Coalition = frozenset[Hashable]
type Worths = Mapping[Coalition, float]
type Worth = Callable[[Coalition], float]


def shapley(
    game: Worths | Worth, players: Iterable[Hashable], *, orderings: Choice = "uniform"
) -> pd.Series:
    """Return each player's exact Shapley value.

    Args:
        game: The payoff of each coalition, as a mapping or a function of a frozenset. A mapping
            may leave out the empty coalition, which is then worth 0.
        orderings: As in `explain`, apart from the choices that need a model's graph.
    """
    labels = list(players)
    check_unique([str(label) for label in labels], "players")
    if not labels:
        raise ValueError("players is empty.")
    worth = _lookup(game, labels) if isinstance(game, Mapping | pd.Series) else game
    everyone = torch.ones(len(labels), dtype=torch.bool)
    table = resolve(orderings, Players.of(labels), None, None).table(everyone, MAX_COALITIONS)
    if table is None:
        raise ValueError(
            f"These orderings of {len(labels)} players take more than {MAX_COALITIONS:,} "
            "coalitions, which is the limit."
        )
    payoffs = []
    for present in table.coalitions.T.numpy():
        payoff = worth(coalition := frozenset(compress(labels, present)))
        if not (isinstance(payoff, Real) or hasattr(payoff, "item")) or not math.isfinite(payoff):
            subject = f"The payoff of {_shown(coalition)}"
            raise ValueError(f"{subject} is {payoff!r}, not a finite number.")
        payoffs.append(float(payoff))
    gains = torch.tensor(payoffs, dtype=torch.float64) - payoffs[0]
    return pd.Series((table.weights @ gains).numpy(), pd.Index(labels, tupleize_cols=False))


def _lookup(game: Worths, players: list[Hashable]) -> Worth:
    payoffs: dict[Coalition, float] = {}
    for key, payoff in game.items():
        if not isinstance(key, frozenset | tuple):
            raise TypeError(f"A game's keys are frozensets of players, not {key!r}.")
        check_among(key, players, "member of a coalition,", "a player")
        if payoffs.setdefault(frozenset(key), payoff) != payoff and payoff == payoff:
            raise ValueError(f"The game has two payoffs for {_shown(frozenset(key))}.")

    def worth(coalition: Coalition) -> float:
        if coalition and coalition not in payoffs:
            raise ValueError(f"The game has no payoff for {_shown(coalition)}.")
        return payoffs.get(coalition, 0.0)

    return worth


def _shown(coalition: Coalition) -> str:
    return f"the coalition {{{listing(sorted(coalition, key=str), most=20)}}}"
