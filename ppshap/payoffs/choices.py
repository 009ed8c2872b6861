"""From the ``payoff`` argument to a payoff."""

from ppshap.errors import check_known
from ppshap.payoffs.interventional import INTERVENTIONAL
from ppshap.payoffs.marginal import MARGINAL
from ppshap.payoffs.observational import OBSERVATIONAL
from ppshap.payoffs.payoff import Payoff

PAYOFFS = {payoff.name: payoff for payoff in (INTERVENTIONAL, OBSERVATIONAL, MARGINAL)}


def as_payoff(choice: str | Payoff) -> Payoff:
    if isinstance(choice, Payoff):
        return choice
    check_known(choice, PAYOFFS, "payoff", "known")
    return PAYOFFS[choice]
