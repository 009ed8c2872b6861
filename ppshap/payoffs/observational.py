"""E[target | S]: members are seen, and so are evidence about their causes too."""

from ppshap.payoffs.payoff import Payoff, World

OBSERVATIONAL = Payoff("observational", lambda features: World(conditioned=True))
