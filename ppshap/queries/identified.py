"""Refusing a question that a model fitted around hidden variables cannot answer."""

from typing import Any

from ppshap.errors import NotIdentifiedError, check_known, listing
from ppshap.fitting.dummies import check_held_together
from ppshap.fitting.hidden import Recipe
from ppshap.graphs.identification import Confounding, find_clash, find_hedge
from ppshap.graphs.pattern import shown
from ppshap.models.chain import ChainModel
from ppshap.models.linear import LinearSEM
from ppshap.models.structural import RECIPE, StructuralModel
from ppshap.orderings.players import Players
from ppshap.programs.simulator import Simulator


class Identifier:
    """Checks each distinct graph once, for one question."""

    def __init__(self, players: Players, site: str | None, payoff: str) -> None:
        self._players, self._site, self._payoff = players, site, payoff
        self._intervenes = payoff == "interventional" or (payoff == "marginal" and site is not None)
        self._passed: set[Any] = set()

    def __call__(self, model: Any) -> Any:
        """Return the model to explain in place of ``model``, or raise."""
        if self._intervenes and isinstance(model, StructuralModel | ChainModel):
            check_held_together(model, self._players.members)
        if not isinstance(model, StructuralModel) or not (recipe := model.recipe):
            return model
        if (key := (frozenset(recipe.graph.items()), tuple(recipe.assumed))) not in self._passed:
            self._check(recipe)
            self._passed.add(key)
        if isinstance(model, LinearSEM) and (self._intervenes or model.is_gaussian):
            return model
        if self._intervenes:
            return recipe.for_interventions(self._players.features, self._site)
        return recipe.for_observations()

    def _check(self, recipe: Recipe) -> None:
        graph, features, site = recipe.projection, self._players.features, self._site
        for name in [*features, *([site] if site else [])]:
            role = "target" if name == site else "feature"
            if name in recipe.graph and name not in graph.directed:
                raise NotIdentifiedError(
                    f"The {role} {name!r} is hidden, so the data say nothing of its values."
                )
            check_known(name, graph.directed, role, "a node of the model")
        if not self._intervenes or not graph.confounded.edges:
            return
        for held in self._players.members:
            if found := find_hedge(graph, held, [site] if site else features):
                raise _refusal(recipe, found, f"The value of {found.feature!r} is not identified")
        if site and self._payoff == "marginal" and (found := find_clash(graph, features, site)):
            claim = f"The marginal payoff of {found.feature!r} cannot be shown to be identified"
            raise _refusal(recipe, found, claim)


def check_not_wrapped(simulator: Simulator) -> None:
    """Raise if a program runs a confounded fit, whose question then cannot be checked."""
    own = getattr(simulator.program.model, "recipe", None)
    for name, statement in simulator.statements.items():
        recipe = statement.infer.get(RECIPE)
        if recipe and recipe is not own and recipe.projection.confounded.edges:
            raise NotIdentifiedError(
                f"The site {name!r} comes from a model that was fitted around a hidden "
                "confounder. Inside another program, there is no telling whether the data identify "
                "its effects. Explain the fitted model itself; the target may be any function."
            )


def _refusal(recipe: Recipe, found: Confounding, claim: str) -> NotIdentifiedError:
    return NotIdentifiedError(
        f"{claim}: the data cannot tell its effect on {found.effect!r} from the confounding path "
        f"{found.path}, in the graph {listing(shown(recipe.drawn.edges, 'directed'), most=30)}. "
        "To see how strong the confounding must be to matter, use ppshap.sensitivity(graph, data, "
        f"rows, target=..., between=({found.feature!r}, {found.effect!r}))."
    )
