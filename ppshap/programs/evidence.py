"""What a Bayesian program may be explained with: its evidence, and draws from its posterior."""

from collections.abc import Collection, Mapping
from typing import Any

import networkx as nx
import numpy as np
import torch
from torch import Tensor

from ppshap.errors import listing
from ppshap.graphs.acyclic import with_ancestors
from ppshap.programs.program import unanswered_evidence
from ppshap.programs.trace import Trace


def read_draws(samples: Any) -> dict[str, Tensor]:
    """Return ``posterior_samples`` as finite tensors that share their first axis."""
    if samples is None:
        return {}
    if not isinstance(samples, Mapping) or not samples:
        raise TypeError(
            "posterior_samples must map site names to their draws, as mcmc.get_samples() does."
        )
    arrays = (x.numpy(force=True) if isinstance(x, Tensor) else x for x in samples.values())
    draws = {str(k): torch.tensor(np.asarray(x)) for k, x in zip(samples, arrays, strict=True)}
    lengths = {name: len(value) if value.dim() else 0 for name, value in draws.items()}
    if len(set(lengths.values())) > 1 or 0 in lengths.values():
        raise ValueError(
            "Each site in posterior_samples needs the same number of draws along its first axis, "
            f"and at least one, but they have {lengths}."
        )
    if bad := [name for name, value in draws.items() if not value.isfinite().all()]:
        raise ValueError(f"posterior_samples has NaN or infinity for {listing(bad)}.")
    return draws


def settle(
    trace: Trace, drawn: Collection[str], explained: Collection[str]
) -> tuple[list[str], set[str]]:
    """Return the sites that take posterior draws, and the ``obs=`` sites to draw afresh.

    Raises if running the program forward would ignore its evidence, or cut a causal path.

    Args:
        drawn: The sites that the user has draws of.
        explained: The features and the target.
    """
    graph, sites = trace.graph, {name: site.statement for name, site in trace.sites.items()}
    causes, effects = set(with_ancestors(graph, explained)), _effects(graph, explained)
    # A deterministic effect of a feature is simply recomputed.
    recomputed = {name for name in effects.difference(explained) if sites[name].deterministic}
    parameters = [name for name in drawn if name not in recomputed]
    if simulated := [name for name in parameters if name in effects]:
        raise ValueError(
            f"posterior_samples has draws of {listing(simulated)}, which is a feature or the "
            "target, or may be an effect of one, and so must be simulated. Pass the draws of "
            "parameters only, and sample those before the features."
        )
    # Draws cut the path from an observation to whatever lies behind them.
    open_paths = graph.subgraph(set(graph).difference(parameters))
    unknown = {n for n, site in sites.items() if not (site.observed or site.deterministic)}
    unknown -= _effects(trace.seen_graph, explained)
    unknown &= set(with_ancestors(open_paths, explained))
    observed = [name for name in open_paths if sites[name].observed]
    for name in (name for name in observed if sites[name].informs):
        if not drawn and graph.in_degree(name):
            raise unanswered_evidence(name)
        if missing := unknown & nx.ancestors(open_paths, name):
            raise ValueError(
                f"The evidence {name!r} informs {listing(sorted(missing))}, but posterior_samples "
                "has no draws of that. Add them, or pass poutine.uncondition(model) to draw "
                "it afresh."
            )
    return parameters, (causes & effects).intersection(observed)


def _effects(graph: nx.DiGraph, nodes: Collection[str]) -> set[str]:
    return set(with_ancestors(graph.reverse(copy=False), nodes))
