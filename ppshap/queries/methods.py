"""Choosing, for one model, the fastest way to the answer that is known to be right."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import networkx as nx
import pandas as pd
import torch
from torch import Tensor

from ppshap.errors import check_known
from ppshap.estimators.estimate import Estimate
from ppshap.estimators.linear import linear_values
from ppshap.models.linear import LinearSEM
from ppshap.payoffs.interventional import Looped, Replayed
from ppshap.payoffs.outcome import Outcome
from ppshap.payoffs.payoff import Payoff
from ppshap.programs.simulator import Simulator
from ppshap.tapes.obstacles import Obstacle

MAX_LINEAR_NODES = 10_000


@dataclass(frozen=True, eq=False)
class Method:
    """How one model is explained.

    Attributes:
        source: A payoff to sample, or a function from row positions to the exact answer.
        ancestors: Which players can affect the target; NaN if that cannot be established.
        output_shape: The shape of the target's mean.
        obstacle: Why the model runs one draw at a time, if it does.
        variants: The payoff at each posterior draw, if there are any.
    """

    name: str
    source: Payoff | Callable[[Tensor], Estimate]
    ancestors: Tensor
    output_shape: tuple[int, ...] = ()
    obstacle: Obstacle | None = None
    variants: Sequence[Payoff] = ()


def for_program(
    simulator: Simulator, columns: Mapping[str, Tensor], index: pd.Index, target: str
) -> Method:
    outcome, players = Outcome(target), [[name] for name in columns]
    simulator.hold(columns, index)
    trace, obstacle = simulator.trace(outcome.read, [target])
    reading = outcome.read(simulator.statements[target], simulator.naturals[target])
    assert reading is not None
    arguments = simulator, trace, outcome, players
    payoff: Looped | Replayed = Looped(*arguments) if obstacle else Replayed(*arguments)
    return Method(
        "sampling one draw at a time" if obstacle else "batched sampling",
        payoff,
        torch.full((len(players),), torch.nan) if obstacle else payoff.relevant,
        reading.shape,
        obstacle,
        [payoff.given(draw) for draw in range(simulator.draw_count)] if simulator.draws else (),
    )


def for_linear(model: LinearSEM, columns: Mapping[str, Tensor], target: str) -> Method:
    check_known(target, model.graph, "target", "a node of the model")
    for name, column in columns.items():
        check_known(name, model.graph, "feature", "a node of the model")
        if column.dim() > 1:
            raise ValueError(f"{name!r} needs one number per row, not shape {column.shape[1:]}.")
    ancestors = nx.ancestors(model.graph, target)
    nodes = [*(node for node in model.nodes if node in ancestors), target]
    if len(nodes) > MAX_LINEAR_NODES:
        raise ValueError(
            f"The target has {len(ancestors):,} ancestors; the limit is {MAX_LINEAR_NODES:,}."
        )
    weights, intercepts, _ = model.matrices(nodes)
    means = torch.linalg.solve_triangular(
        -weights, intercepts[:, None], upper=False, unitriangular=True
    )[:, 0]
    position = {name: i for i, name in enumerate(columns)}
    features = torch.tensor([i for i, node in enumerate(nodes) if node in position]).long()
    players = torch.tensor([position[node] for node in nodes if node in position]).long()
    depth = _depth(model.graph, nodes)

    def estimate(rows: Tensor) -> Estimate:
        data = torch.stack(list(columns.values()), 1)[rows]
        values = torch.zeros_like(data)
        deviations = data[:, players] - means[features]
        values[:, players] = linear_values(weights, features, deviations, depth)
        return Estimate.exact(values[..., None], means[-1], means[-1] + values.sum(1, True))

    return Method("exact linear", estimate, torch.tensor([name in ancestors for name in columns]))


def _depth(graph: nx.DiGraph, nodes: Sequence[str]) -> int:
    depths: dict[str, int] = {}
    for node in nodes:
        depths[node] = 1 + max(map(depths.__getitem__, graph.pred[node]), default=-1)
    return depths[nodes[-1]]
