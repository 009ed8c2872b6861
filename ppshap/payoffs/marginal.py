"""Every feature is held, and the absent ones at their values in one natural run."""

from ppshap.payoffs.payoff import Payoff, World

MARGINAL = Payoff("marginal", lambda features: World(natural=frozenset(features)))
