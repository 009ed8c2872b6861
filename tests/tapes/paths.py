"""One program on both of its paths."""

import numpy as np
import pandas as pd
import torch
from torch import tensor

from ppshap.backends.looped import Looped
from ppshap.backends.recorded.replayed import Replayed
from ppshap.games.players import Players
from ppshap.noise import NoiseSequence
from ppshap.payoffs.payoff import World
from ppshap.programs.isolation import isolated
from ppshap.programs.simulator import Simulator
from ppshap.programs.tracing import checked_trace
from ppshap.tapes.devices import CPU
from ppshap.targets.outcome import Outcome


def batched_and_slow(program, row, draws=128):
    """Return the worth of random coalitions on the same noise by both paths, or None if slow."""
    target, players = Outcome("y"), Players.of(list(row))
    with isolated(0):
        simulator = Simulator(program, dict.fromkeys([*row, "y"], "site"), {})
        columns = {name: tensor([value], dtype=torch.float64) for name, value in row.items()}
        simulator.hold(columns, pd.Index([0]))
        trace, obstacle = checked_trace(simulator, target.read, ["y"])
        if obstacle:
            return None
        circuit, noise = trace.circuit(target.slots(trace)), NoiseSequence({}, 0).block(0, draws)
        coalitions = torch.from_numpy(np.random.default_rng(0).random((len(row), draws)) < 0.3)
        paths = (
            Replayed(simulator, target, players, circuit, CPU),
            Looped(simulator, target, players, circuit, World()),
        )
        return [path.worth(coalitions, tensor([0]), noise).expand(1, draws, 1) for path in paths]
