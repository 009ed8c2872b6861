"""Small systems for the examples, whose true values can be computed and held against a fit."""

import pyro
import pyro.distributions as dist


def greenhouse():
    """Linear and Gaussian, so data cannot direct the edges among light, heat and dryness."""
    light = pyro.sample("light", dist.Normal(0.0, 1.0))
    heat = pyro.sample("heat", dist.Normal(0.8 * light, 0.6))
    dryness = pyro.sample("dryness", dist.Normal(0.7 * heat, 0.7))
    feed = pyro.sample("feed", dist.Normal(0.0, 1.0))
    growth = pyro.sample("growth", dist.Normal(0.8 * heat + 0.5 * feed, 0.5))
    return {"light": light, "heat": heat, "dryness": dryness, "feed": feed, "growth": growth}


def orchard(pull=1.0, synergy=0.0):
    """Nobody measures ``soil``. Growers feed good soil more, and it also bears more by itself.

    By default it is linear, and the noises of feed and crop have a correlation of 0.5.

    Args:
        pull: The effect of soil on the crop.
        synergy: How much better feed works in good soil.
    """
    soil = pyro.sample("soil", dist.Normal(0.0, 1.0))
    sun = pyro.sample("sun", dist.Normal(0.0, 1.0))
    feed = pyro.sample("feed", dist.Normal(0.6 * sun + soil, 1.0))
    mean = 0.8 * sun + (0.3 + synergy * soil) * feed + pull * soil
    return {"sun": sun, "feed": feed, "crop": pyro.sample("crop", dist.Normal(mean, 1.0))}
