"""E[target | do(S)]: members are set, and everything else responds."""

from ppshap.payoffs.payoff import Payoff, World

INTERVENTIONAL = Payoff("interventional", lambda features: World())
