"""Recording a program, and deciding whether the record stands for every run."""

from collections.abc import Collection
from contextlib import suppress

import networkx as nx
import numpy as np

from ppshap.obstacles import Obstacle
from ppshap.programs import cutoffs
from ppshap.programs.agreement import disagreement
from ppshap.programs.simulator import Simulator
from ppshap.programs.trace import Reader, Trace, read_nothing

_TWIN_TRIALS = 16  # a model that branches needs more runs to show its sides


def checked_trace(
    simulator: Simulator, read: Reader, outputs: Collection[str]
) -> tuple[Trace, Obstacle | None]:
    """Record the model, and say what keeps the tape from standing in for it, if anything.

    Args:
        read: Picks out what is wanted of each site.
        outputs: The sites that the tape must get right.
    """
    trace, footprint = _recorded(simulator, read), simulator.footprint
    obstacle = footprint.obstacle or disagreement(simulator, trace, read, outputs)
    if obstacle and not footprint.obstacle and (twin := simulator.twin()):
        with suppress(Exception):  # whatever stops the twin, the model itself still runs
            other = _recorded(twin, read)
            if not (
                twin.footprint.obstacle
                or disagreement(simulator, other, read, outputs, _TWIN_TRIALS)
            ):
                return other, None
    return trace, obstacle


def _recorded(simulator: Simulator, read: Reader) -> Trace:
    if _allow_for_float32(simulator, trace := simulator.record(read)):
        trace = simulator.record(read)
    for name in simulator.held:
        _check_result_is_used(trace, name)
    return trace


def traced_graph(simulator: Simulator) -> nx.DiGraph | None:
    """Return the graph of the sites that vary, if it can be established."""
    trace, obstacle = checked_trace(simulator, read_nothing, simulator.explained)
    fixed = {name for name, site in simulator.statements.items() if site.observed}
    fixed = (fixed - simulator.program.redrawn - set(simulator.explained)).union(simulator.draws)
    return None if obstacle else trace.graph.subgraph(set(trace.graph) - fixed).copy()


def _allow_for_float32(simulator: Simulator, trace: Trace) -> bool:
    """Find where the rows meet the model's rounded constants; say whether that is news."""
    tape, ties, rounded = trace.tape, {}, set()
    out_of_sight = cutoffs.as_numbers(simulator.footprint.constants if trace.recorder.exits else ())
    others = np.append(cutoffs.as_numbers(simulator.draws.values()), out_of_sight)
    anywhere = np.append(cutoffs.as_numbers(tape.constants.values()), others)
    for name, column in simulator.held.items():
        site = trace.sites[name]
        if cutoffs.has_near(column, anywhere):  # which few rows do
            met = cutoffs.constants_met(tape, site.value, trace.drawn)
            ties[name] = cutoffs.find_ties(name, column, [*met, others])
        if site.statement.is_point:
            sources = tape.upstream([site.natural], trace.drawn) & trace.recorder.float32
            used = cutoffs.as_numbers(map(tape.constants.get, sources))
            if cutoffs.is_rounded(np.append(used, column.double().numpy())).any():
                rounded.add(name)
    ties = {name: tied for name, tied in ties.items() if tied} | dict(simulator.program.ties)
    is_news = (ties, rounded) != (simulator.program.ties, simulator.program.rounded)
    simulator.program.ties, simulator.program.rounded = ties, frozenset(rounded)
    return is_news


def _check_result_is_used(trace: Trace, name: str) -> None:
    """Raise if the model computes with a deterministic feature, but not as ``do`` returns it."""
    site, used = trace.sites[name], trace.recorder.used
    (original,) = trace.tape.steps[site.natural].inputs
    if site.statement.deterministic and original in used and site.value not in used:
        raise ValueError(
            f"The model computes with the value that it passes to pyro.deterministic({name!r}, "
            f"...), so holding {name!r} would change nothing. Use the returned value: "
            f"`x = pyro.deterministic({name!r}, ...)`. See {site.line}."
        )
