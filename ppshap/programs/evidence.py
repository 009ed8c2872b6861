"""What a Bayesian program may be explained with: its evidence, and draws from its posterior."""

from collections.abc import Collection, Mapping
from typing import Any

import networkx as nx
import numpy as np
import torch
from torch import Tensor

from ppshap.errors import check_known, listing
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
    draws = {
        str(name): value.detach() if isinstance(value, Tensor) else torch.tensor(np.asarray(value))
        for name, value in samples.items()
    }
    draws = {name: v.double() if v.is_floating_point() else v for name, v in draws.items()}
    lengths = {name: len(value) if value.dim() else 0 for name, value in draws.items()}
    if len(set(lengths.values())) > 1 or 0 in lengths.values():
        raise ValueError(
            "Each site in posterior_samples needs the same number of draws along its first axis, "
            f"and at least one, but they have {lengths}."
        )
    if bad := [name for name, value in draws.items() if not value.isfinite().all()]:
        raise ValueError(f"posterior_samples has NaN or infinity for {listing(bad)}.")
    return draws


def check_evidence(
    trace: Trace, parameters: Collection[str], explained: Collection[str], graph_is_known: bool
) -> None:
    """Raise if running the program forward would ignore its evidence, or cut a causal path.

    Args:
        parameters: The sites that have posterior draws.
        explained: The features and the target.
    """
    graph, sites = trace.graph, trace.sites
    for name in parameters:
        check_known(name, sites, "key of posterior_samples", "a site of the model")
        causes = nx.ancestors(graph, name).intersection(explained)
        if name in explained or (causes and graph_is_known):
            raise ValueError(
                f"posterior_samples has draws of {name!r}, which is a feature, the target or an "
                "effect of one, and so must be simulated. Pass the draws of parameters only."
            )
    # Draws cut the path from an observation to whatever lies behind them.
    open_paths = graph.subgraph(set(graph).difference(parameters))
    for name, site in sites.items():
        if not site.statement.observed or name in parameters:
            continue
        if not parameters and graph.in_degree(name):
            raise unanswered_evidence(name)
        informed = {other: sites[other].statement for other in nx.ancestors(open_paths, name)}
        if shared := [
            other
            for other, s in informed.items()
            if not (other in explained or s.in_plate or s.deterministic or s.observed)
            and not nx.ancestors(graph, other).intersection(explained)
        ]:
            raise ValueError(
                f"The evidence {name!r} informs {listing(sorted(shared))}, but posterior_samples "
                "has no draws of that. Add them, or pass poutine.uncondition(model) to draw "
                "it from its prior."
            )
