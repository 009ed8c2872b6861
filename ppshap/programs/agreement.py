"""Holding a trace against plain runs under ``poutine.do``, before it is trusted."""

from collections.abc import Collection
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ppshap.noise import NoiseSequence, seeded_generator
from ppshap.programs.handlers import Statement
from ppshap.programs.isolation import working_precision
from ppshap.programs.trace import Reader, Trace
from ppshap.tapes.obstacles import Obstacle
from ppshap.tapes.tape import Slot, Values

if TYPE_CHECKING:
    from ppshap.programs.simulator import Simulator

# The share of features held in each trial. Every site is compared in every trial.
_SHARES = torch.tensor([0.0, 0.3, 0.5, 0.7, 1.0])


def disagreement(
    simulator: "Simulator", trace: Trace, read: Reader, outputs: Collection[str]
) -> Obstacle | None:
    """Return why a batched replay cannot stand in for the model, or None if it can."""
    sites = [trace.sites[name] for name in outputs]
    end = max(site.end for site in sites)
    wanted = [slot for s in sites for slot in (s.value, s.reading) if slot is not None]
    if obstacle := trace.obstacle(wanted, end):
        return obstacle

    trials = len(_SHARES)
    noise = NoiseSequence({}, seed=1).block(0, trials)
    rows = torch.linspace(0, len(simulator.index) - 1, trials).long()
    posterior_draws = torch.linspace(0, simulator.draw_count - 1, trials).long()
    masks = torch.rand(len(trace.switches), trials, generator=seeded_generator()) < _SHARES
    values = {**trace.tape.constants, **trace.noise_values(noise, range(end))}
    for name, slot in trace.parameters.items():
        values[slot] = simulator.draws[name][None, posterior_draws]
    for (name, switch), mask in zip(trace.switches.items(), masks, strict=True):
        values[switch.mask], values[switch.held] = mask[None], simulator.held[name][None, rows]
    if obstacle := _replay(trace, values, end):
        return obstacle

    expected: dict[tuple[str, Slot], list[Tensor]] = {}

    def visit(statement: Statement, value: Tensor) -> None:
        if site := trace.sites.get(statement.name):
            for slot, result in {site.reading: read(statement, value), site.natural: value}.items():
                if slot in values and result is not None:
                    expected.setdefault((statement.name, slot), []).append(result.detach().clone())

    for trial, mask in enumerate(masks.T.tolist()):
        coalition = [name for name, held in zip(trace.switches, mask, strict=True) if held]
        simulator.run(noise, trial, visit, coalition, int(rows[trial]), int(posterior_draws[trial]))
    for (name, slot), results in expected.items():
        if not _agree(values[slot][0], results, trials):
            reason = f"gives {name!r} another value when it is replayed in a batch"
            return Obstacle(reason, trace.sites[name].line)
    return None


def _replay(trace: Trace, values: Values, end: int) -> Obstacle | None:
    """Run every step, needed or not: one that cannot be batched may have set a later shape."""
    with working_precision():
        for slot, step in enumerate(trace.tape.steps[:end]):
            if step.function and all(read in values for read in step.inputs):
                try:
                    values[slot] = step.function(*[values[read] for read in step.inputs])
                except Exception:
                    reason = "uses an operation that torch.vmap cannot batch"
                    return Obstacle(reason, trace.recorder.lines.get(slot))
    return None


def _agree(replayed: Tensor, results: list[Tensor], trials: int) -> bool:
    if len(results) != trials or any(result.shape != replayed.shape[1:] for result in results):
        return False
    expected, replayed = torch.stack(results).double(), replayed.double()
    # Plain runs keep a model's own float32 arithmetic, which the tape does in float64.
    finite = expected.nan_to_num(0.0, 0.0, 0.0)
    allowance = 1e-4 * (finite.amax(0) - finite.amin(0)) + 1e-6 * finite.abs()
    same = (replayed == expected) | (replayed.isnan() & expected.isnan())
    return bool((same | ((replayed - expected).abs() <= allowance)).all())
