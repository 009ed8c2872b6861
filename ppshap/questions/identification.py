"""Refusing a question that a model fitted around hidden variables cannot answer."""

from collections.abc import Hashable

from ppshap.errors import NotIdentifiedError, check_known, listing
from ppshap.fitting.dummies import check_held_together
from ppshap.fitting.hidden import LatentFit
from ppshap.games.players import Players
from ppshap.graphs.identification import Confounding, find_clash, find_hedge
from ppshap.graphs.pattern import shown
from ppshap.models.chain import ChainModel
from ppshap.models.linear import LinearSEM
from ppshap.models.model import Candidate
from ppshap.models.structural import LATENT_FIT, StructuralModel
from ppshap.payoffs.payoff import World
from ppshap.programs.simulator import Simulator


class Identifier:
    """Checks each distinct graph once, for one question."""

    def __init__(self, players: Players, site: str | None, world: World) -> None:
        self._players, self._site, self._world = players, site, world
        # A predictor of features that are all held needs only their natural distribution.
        responds = site is not None or not world.always_held.issuperset(players.features)
        self._intervenes = responds and not world.conditioned
        self._passed: set[Hashable] = set()

    def __call__(self, model: Candidate) -> Candidate:
        """Return the model to explain in place of ``model``, or raise."""
        if self._intervenes and isinstance(model, StructuralModel | ChainModel):
            check_held_together(model, self._players.members)
        if not isinstance(model, StructuralModel) or not (fit := model.latent_fit):
            return model
        key = frozenset(fit.graph.items()), tuple(fit.assumed)
        if key not in self._passed:
            self._check(fit)
            self._passed.add(key)
        if isinstance(model, LinearSEM) and (self._intervenes or model.is_gaussian):
            return model
        if self._intervenes:
            return fit.for_interventions(self._players.features, self._site)
        return fit.for_observations()

    def _check(self, fit: LatentFit) -> None:
        graph, features, site = fit.projection, self._players.features, self._site
        for name in [*features, *([site] if site else [])]:
            role = "target" if name == site else "feature"
            if name in fit.graph and name not in graph.directed:
                raise NotIdentifiedError(f"The {role} {name!r} is hidden: no data show its values.")
            check_known(name, graph.directed, role, "a node of the model")
        if not self._intervenes or not graph.confounded.edges:
            return
        for held in self._players.members:
            if found := find_hedge(graph, held, [site] if site else features):
                raise _refusal(fit, found, f"The value of {found.feature!r} is not identified")
        if site and self._world.natural and (found := find_clash(graph, features, site)):
            claim = f"The marginal payoff of {found.feature!r} cannot be shown to be identified"
            raise _refusal(fit, found, claim)


def check_not_wrapped(simulator: Simulator) -> None:
    """Raise if a program runs a confounded fit, whose question then cannot be checked."""
    outer_fit = getattr(simulator.program.model, "latent_fit", None)
    for name, statement in simulator.statements.items():
        fit = statement.infer.get(LATENT_FIT)
        if fit and fit is not outer_fit and fit.projection.confounded.edges:
            raise NotIdentifiedError(
                f"The site {name!r} comes from a model that was fitted around a hidden "
                "confounder. Inside another program, there is no telling whether the data identify "
                "its effects. Explain the fitted model itself; the target may be any function."
            )


def _refusal(fit: LatentFit, found: Confounding, claim: str) -> NotIdentifiedError:
    edges = listing(shown(fit.drawn.edges, "directed"), most=30)
    return NotIdentifiedError(
        f"{claim}: the data cannot tell its effect on {found.effect!r} from the confounding path "
        f"{found.path}, in the graph {edges}. "
        "To see how strong the confounding must be to matter, use ppshap.sensitivity(graph, data, "
        f"rows, target=..., between=({found.feature!r}, {found.effect!r}))."
    )
