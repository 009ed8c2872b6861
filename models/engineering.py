"""Simulators in NumPy, with their inputs' distributions. Each takes numbers or arrays of runs."""

import numpy as np
from scipy import stats

from models import outbreak


def between(low, high):
    return stats.uniform(low, high - low)


def epidemic(contact, recovery, incubation, immune, caution):
    """`outbreak.peak` by Runge-Kutta steps of a day, so that its true values can be afforded.

    It has a kink where an outbreak fails to start.
    """
    constants = contact, recovery, incubation, caution
    zero = 0 * (sum(constants) + immune)
    state, highest = np.array([0.99 - immune + zero, zero, 0.01 + zero]), zero + 0.01
    for day in range(outbreak.DAYS):
        a = outbreak.rates(day, state, *constants)
        b = outbreak.rates(day, state + a / 2, *constants)
        c = outbreak.rates(day, state + b / 2, *constants)
        state = state + (a + 2 * b + 2 * c + outbreak.rates(day, state + c, *constants)) / 6
        highest = np.maximum(highest, state[2])
    return 1000 * highest


def circuit(first, second, feedback, collector, emitter, gain):
    """The midpoint voltage of a push-pull amplifier (Ben-Ari and Steinberg 2007)."""
    base, load = 12 * second / (first + second) + 0.74, gain * (emitter + 9)
    return (base * load + 11.35 * feedback + 0.74 * feedback * load / collector) / (load + feedback)


def piston(mass, area, volume, spring, pressure, ambient, gas):
    """The seconds that a piston's cycle takes (Kenett and Zacks 1998)."""
    force, heat = pressure * area + 19.62 * mass - spring * volume / area, pressure * volume / gas
    filled = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * heat * ambient) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + area**2 * heat * ambient / filled**2))


def borehole(radius, influence, upper, upper_head, lower, lower_head, length, conductivity):
    """The flow of `models.borehole`."""
    log_ratio = np.log(influence / radius)
    resistance = log_ratio * (1 + upper / lower) + 2 * length * upper / (radius**2 * conductivity)
    return 2 * np.pi * upper * (upper_head - lower_head) / resistance


def river(
    flow, effluent, load, upstream, deficit, heat, decay, settling, speed, depth, distance, bed
):
    """The oxygen in mg/l below a sewage outfall, by Streeter and Phelps's equation."""
    demand = (flow * upstream + effluent * load) / (flow + effluent)
    use = decay * 1.047 ** (heat - 20)
    aeration = 3.93 * np.sqrt(speed) / depth**1.5 * 1.024 ** (heat - 20)
    days, loss = distance / (86.4 * speed), use + settling
    left = np.exp(-aeration * days)
    sag = use * demand * (np.exp(-loss * days) - left) / (aeration - loss)
    return 468 / (31.6 + heat) - sag - deficit * left - bed / (depth * aeration) * (1 - left)


def flood(discharge, friction, downstream, upstream, dyke, width):
    """A dyke's yearly cost, which jumps when the river tops it (after Iooss and Lemaitre 2015)."""
    height = (discharge / (width * friction * np.sqrt((upstream - downstream) / 5000))) ** 0.6
    overflow = downstream + height - dyke - 50
    return np.where(overflow > 0, 1 + 0.2 * overflow, 0.2 * np.exp(overflow)) + dyke / 20


def fishery(growth, capacity, harvest, stock, weather, rng):
    """A fish stock after ten years of Ricker growth in random weather."""
    for shock in rng.normal(size=(10, *np.shape(stock))):
        stock = stock * np.exp(growth * (1 - stock / capacity) + weather * shock) * (1 - harvest)
    return stock


INPUTS = {
    epidemic: outbreak.INPUTS,
    circuit: {
        "first": between(50, 150),
        "second": between(25, 70),
        "feedback": between(0.5, 3),
        "collector": between(1.2, 2.5),
        "emitter": between(0.25, 1.2),
        "gain": between(50, 300),
    },
    piston: {
        "mass": between(30, 60),
        "area": between(0.005, 0.02),
        "volume": between(0.002, 0.01),
        "spring": between(1000, 5000),
        "pressure": between(90_000, 110_000),
        "ambient": between(290, 296),
        "gas": between(340, 360),
    },
    borehole: {
        "radius": stats.norm(0.10, 0.0161812),
        "influence": stats.lognorm(1.0056, scale=np.exp(7.71)),
        "upper": between(63_070, 115_600),
        "upper_head": between(990, 1110),
        "lower": between(63.1, 116),
        "lower_head": between(700, 820),
        "length": between(1120, 1680),
        "conductivity": between(9855, 12_045),
    },
    river: {
        "flow": stats.lognorm(0.3, scale=10),
        "effluent": between(0.5, 1.5),
        "load": stats.lognorm(0.3, scale=100),
        "upstream": between(1, 4),
        "deficit": between(0, 2),
        "heat": stats.norm(18, 3),
        "decay": between(0.2, 0.5),
        "settling": between(0, 0.2),
        "speed": between(0.2, 0.5),
        "depth": between(1.5, 3),
        "distance": between(20, 60),
        "bed": between(0.5, 2),
    },
    flood: {
        "discharge": stats.gamma(4, scale=330),
        "friction": between(20, 40),
        "downstream": stats.triang(0.5, 49, 2),
        "upstream": stats.triang(0.5, 54, 2),
        "dyke": between(2, 4),
        "width": between(280, 320),
    },
    fishery: {
        "growth": between(0.3, 0.9),
        "capacity": stats.lognorm(0.25, scale=1000),
        "harvest": between(0.05, 0.3),
        "stock": between(200, 800),
        "weather": between(0.05, 0.25),
    },
}
