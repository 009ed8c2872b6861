"""Plots of results, on matplotlib. Each takes ``ax``, and returns the Axes that it drew on.

``row`` picks a row by position, and ``output`` a class or an entry of a vector target.
"""

from ppshap.plots.bars import bar, waterfall
from ppshap.plots.curves import sensitivity
from ppshap.plots.grid import models
from ppshap.plots.network import graph
from ppshap.plots.swarm import beeswarm

__all__ = ["bar", "beeswarm", "graph", "models", "sensitivity", "waterfall"]
