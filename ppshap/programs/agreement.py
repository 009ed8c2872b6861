"""Holding a trace against plain runs under ``poutine.do``, before it is trusted."""

from collections.abc import Collection
from functools import partial

import torch
from torch import Tensor

from ppshap.noise import NoiseSequence, seeded_generator
from ppshap.obstacles import Obstacle
from ppshap.programs.handlers import Statement
from ppshap.programs.simulator import Simulator
from ppshap.programs.trace import Reader, Trace
from ppshap.tapes.executor import run_what_can
from ppshap.tapes.tape import Slot


def disagreement(
    simulator: Simulator, trace: Trace, read: Reader, outputs: Collection[str], trials: int = 3
) -> Obstacle | None:
    """Return why a batched replay cannot stand in for the model, or None if it can.

    The trials go from no feature held to all, and each compares every site that it reaches.
    """
    sites = [trace.sites[name] for name in outputs]
    end = max(site.end for site in sites)
    wanted = [slot for s in sites for slot in (s.value, *s.readings.values())]
    if obstacle := trace.obstacle(wanted, end):
        return obstacle

    shares, circuit = torch.linspace(0, 1, trials), trace.circuit(wanted)
    noise = NoiseSequence({}, seed=1).block(0, trials)
    rows = torch.linspace(0, len(simulator.index) - 1, trials).long()
    posterior_draws = torch.linspace(0, max(simulator.draw_count - 1, 0), trials).long()
    masks = torch.rand(len(circuit.switches), trials, generator=seeded_generator()) < shares
    values = {**circuit.tape.constants, **circuit.noise_values(noise, range(end))}
    for name, slot in circuit.parameters.items():
        values[slot] = simulator.draws[name][None, posterior_draws]
    for (name, switch), mask in zip(circuit.switches.items(), masks, strict=True):
        values[switch.mask], values[switch.held] = mask[None], simulator.held[name][None, rows]
    # Every step runs, needed or not: one that cannot be batched may have set a later shape.
    if failed := run_what_can(circuit.tape, range(end), values):
        reason = "uses an operation that torch.vmap cannot batch"
        return Obstacle(reason, trace.recorder.lines.get(failed[0]))

    expected: dict[tuple[str, Slot], dict[int, Tensor]] = {}
    for trial, (mask, row) in enumerate(zip(masks.T.tolist(), rows.tolist(), strict=True)):
        found: dict[tuple[str, Slot], Tensor] = {}
        everything = simulator.at(row, circuit.switches)
        held = {name: x for (name, x), on in zip(everything.items(), mask, strict=True) if on}
        visit = partial(_collect, trace, read, simulator.as_meant(row), found)
        simulator.run(noise, trial, visit, held, row, int(posterior_draws[trial]))
        for key in found:
            if key[1] in values:
                expected.setdefault(key, {})[trial] = found[key]
    for (name, slot), results in expected.items():
        replayed = values[slot][0].expand(trials, *values[slot].shape[2:])
        if not _agree(replayed[list(results)], list(results.values())):
            reason = f"gives {name!r} another value when it is replayed in a batch"
            return Obstacle(reason, trace.sites[name].line)
    return None


def _collect(
    trace: Trace,
    read: Reader,
    row: dict[str, Tensor],
    found: dict[tuple[str, Slot], Tensor],
    statement: Statement,
    natural: Tensor,
) -> None:
    """Note what a plain run has in each of a site's slots."""
    if site := trace.sites.get(name := statement.name):
        found[name, site.natural] = natural.detach().clone()
        for key, reading in read(statement, natural, row.get(name)).items():
            found[name, site.readings.get(key, -1)] = reading.detach().clone()


def _agree(replayed: Tensor, results: list[Tensor]) -> bool:
    if any(result.shape != replayed.shape[1:] for result in results):
        return False
    expected, replayed = torch.stack(results).double(), replayed.double()
    # Plain runs keep a model's own float32 arithmetic, which the tape does in float64.
    finite = expected.nan_to_num(0.0, 0.0, 0.0)
    allowance = 1e-4 * (finite.amax(0) - finite.amin(0)) + 1e-6 * finite.abs()
    same = (replayed == expected) | (replayed.isnan() & expected.isnan())
    return bool((same | ((replayed - expected).abs() <= allowance)).all())
