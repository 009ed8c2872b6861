"""The back ends, in order of preference."""

from ppshap.backends import background, chain, external, looped, mechanisms
from ppshap.backends.backend import Backend, Evaluation, Problem
from ppshap.backends.discrete import network
from ppshap.backends.linear import gaussian, intervened
from ppshap.backends.particles import conditioned
from ppshap.backends.recorded import replayed

BACKENDS: tuple[Backend, ...] = (
    background.evaluate,
    chain.evaluate,
    intervened.evaluate,
    gaussian.evaluate,
    network.evaluate,
    conditioned.evaluate,
    mechanisms.evaluate,
    external.evaluate,
    replayed.evaluate,
    looped.evaluate,
)


def evaluate(problem: Problem) -> Evaluation:
    """Return the game of the first back end that can evaluate the problem."""
    for backend in BACKENDS:
        if evaluation := backend(problem):
            return evaluation
    raise ValueError(f"The {problem.question.payoff} payoff cannot be evaluated for this model.")
