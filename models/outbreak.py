"""An SEIR epidemic in plain SciPy, which knows nothing of Pyro or torch."""

import numpy as np
from scipy import stats
from scipy.integrate import solve_ivp

DAYS = 200
INPUTS = {
    "contact": stats.gamma(25, scale=0.02),  # infections per infectious person and day
    "recovery": stats.uniform(0.1, 0.1),  # per day
    "incubation": stats.lognorm(0.25, scale=4),  # days
    "immune": stats.beta(4, 16),  # share of the population
    "caution": stats.uniform(0, 10),  # how sharply contacts fall as cases rise
}


def rates(day, state, contact, recovery, incubation, caution):
    susceptible, exposed, infectious = state
    infections = contact * susceptible * infectious / (1 + caution * infectious)
    onsets = exposed / incubation
    return np.array([-infections, infections - onsets, onsets - recovery * infectious])


def peak(contact, recovery, incubation, immune, caution):
    """Return the most people in a thousand who are infectious on one day."""
    start, constants = [0.99 - immune, 0, 0.01], (contact, recovery, incubation, caution)
    solution = solve_ivp(rates, (0, DAYS), start, t_eval=np.arange(DAYS), args=constants, rtol=1e-5)
    return 1000 * solution.y[2].max()
