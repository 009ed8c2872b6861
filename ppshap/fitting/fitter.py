"""From graphs to models, fitting each (node, parents) pair once."""

from collections.abc import Collection, Mapping
from copy import replace
from functools import cached_property, partial
from typing import Any, cast

import torch
from torch import Tensor

from ppshap.distributions.gaussian import determined, draw_within
from ppshap.fitting.dummies import Dummies, category_name, root_dummy, with_categories
from ppshap.fitting.hidden import LatentFit
from ppshap.fitting.learners import Learner, Task
from ppshap.fitting.sample import Sample, redundant_parent
from ppshap.fitting.selection import select
from ppshap.fitting.training import inputs_of
from ppshap.graphs.acyclic import Parents
from ppshap.graphs.chain import ChainGraph
from ppshap.models.chain import ChainModel, Component
from ppshap.models.columns import OneHot
from ppshap.models.distributions import Numbered, score_range
from ppshap.models.dummies import Dummy
from ppshap.models.linear import assembled
from ppshap.models.mechanisms import Learned, Mechanism
from ppshap.models.structural import StructuralModel
from ppshap.noise import seeded_generator
from ppshap.tapes.precision import working_precision

_KEPT_CELLS = 2**25  # in all the resamples that are kept
_MAX_REDRAWS = 100  # a resample that has lost all of a rare value cannot be fitted
_EM_STEPS, _EM_AVERAGED = 24, 8  # averaging the last few evens out their noise
_MAX_SCORE = 4  # stands for an infinite end of a range of scores
_COLLINEAR, _CONSTANT = 1e-12, 1e-9  # a variance and a deviation that are only rounding


class Fitter:
    """Fits graphs to one table, or to its bootstrap resamples, which are numbered from 1.

    Args:
        regressors: The user's own, by node.
    """

    def __init__(
        self, sample: Sample, only_linear: bool, regressors: Mapping[str, object], seed: int
    ) -> None:
        self.only_linear, self.regressors, self._seed = only_linear, regressors, seed
        self.sample, self._samples = sample, {0: sample}
        self.dummies = Dummies(sample)
        self._learners: dict[tuple[str, frozenset[str]], tuple[Learner, float | None]] = {}
        self._mechanisms: dict[tuple[str, frozenset[str], int], Mechanism] = {}

    def model(self, graph: Parents | ChainGraph, resample: int = 0) -> StructuralModel | ChainModel:
        columns = self.sample.columns
        if isinstance(graph, ChainGraph):
            return ChainModel(self._components(self.dummies.split(graph), resample), columns)
        graph = self.dummies.joined(graph)
        if graph.keys() - columns.keys():
            fit = partial(self.mechanism, resample=resample)
            return LatentFit(graph, self._sample(resample), fit, self.only_linear).model()
        return assembled({n: self.mechanism(n, graph[n], resample) for n in graph}, columns)

    def mechanism(self, node: str, parents: frozenset[str], resample: int = 0) -> Mechanism:
        if (key := (node, parents, resample)) not in self._mechanisms:
            fit = self._dummy if self.sample.columns[node].one_hot else self._learned
            self._mechanisms[key] = fit(node, self.sample.distinct(parents), resample)
        return self._mechanisms[key]

    def _learned(self, node: str, parents: frozenset[str], resample: int) -> Mechanism:
        with working_precision():
            if (node, parents) not in self._learners:  # resamples keep the whole table's choice
                self._learners[node, parents] = self._choose(node, parents)
            learner, score = self._learners[node, parents]
            mechanism: Any = learner(self._sample(resample))  # `replace` takes either kind
        # Without a score from the choice, it keeps any that its learner gave it.
        return mechanism if score is None else replace(mechanism, score=score)

    def _dummy(self, node: str, parents: frozenset[str], resample: int) -> Mechanism:
        one_hot = cast(OneHot, self.sample.columns[node].one_hot)
        others = {name: level for level, name in enumerate(one_hot.names) if name in parents}
        causes = parents.difference(others)
        if self.only_linear and not causes:
            return root_dummy(self._sample(resample), node, list(others))
        category = self._categories.mechanism(category_name(one_hot), causes, resample)
        return Dummy(category, one_hot.names.index(node), others)

    @cached_property
    def _categories(self) -> Fitter:
        return Fitter(with_categories(self.sample), self.only_linear, {}, self._seed)

    def _sample(self, resample: int) -> Sample:
        if resample not in self._samples:
            whole, generator = self.sample, seeded_generator(self._seed, "bootstrap", resample)
            for _ in range(_MAX_REDRAWS):
                drawn = whole.take(torch.randint(len(whole), (len(whole),), generator=generator))
                if drawn.varying == whole.varying:
                    break
            if len(self._samples) > max(1, _KEPT_CELLS // (len(whole) * len(whole.columns))):
                self._samples.popitem()  # it can be drawn again
            self._samples[resample] = drawn
        return self._samples[resample]

    def _choose(self, node: str, parents: Collection[str]) -> tuple[Learner, float | None]:
        sample = self.sample
        task = Task(sample.columns[node], [sample.columns[p] for p in sorted(parents)], self._seed)
        if self.only_linear and all(parent.kind != "categorical" for parent in task.parents):
            if task.node.kind == "continuous":
                return task.gaussian, None
            if task.node.is_two_valued and not parents:
                return task.frequencies, None
        _check_identified(task, sample)
        if node in self.regressors and parents:
            return partial(task.given, self.regressors[node]), None
        return select(task, sample, self.only_linear)

    def _components(self, graph: ChainGraph, resample: int) -> list[Component]:
        components, earlier, sample = [], frozenset[str](), self._sample(resample)
        for members, confounded in zip(graph.components, graph.confounded, strict=True):
            fitted = {node: self.mechanism(node, earlier, resample) for node in members}
            with working_precision():
                ordered = _with_ordered_levels(fitted, sample)
                correlation = self._correlation(ordered, sample)
            components.append(Component(ordered, correlation, confounded))
            earlier = earlier.union(members)
        return components

    def _correlation(self, mechanisms: Mapping[str, Mechanism], sample: Sample) -> Tensor:
        """Return the copula's correlation, by stochastic EM if some members are discrete."""
        history, values = [torch.eye(len(mechanisms))], sample.values
        if len(mechanisms) == 1:
            return history[0]
        ranges = [score_range(mechanisms[n].distribution(values), values[n]) for n in mechanisms]
        low, high = (torch.stack(ends, 1) for ends in zip(*ranges, strict=True))
        uniform = partial(torch.rand, generator=seeded_generator(self._seed, list(mechanisms)))
        for _ in range(_EM_STEPS if (low < high).any() else 1):
            scores = draw_within(history[-1].inverse(), low, high, lambda _: uniform(low.shape))
            correlation = scores.T.corrcoef().nan_to_num().fill_diagonal_(1)
            if determined(correlation) is not None:
                raise ValueError(
                    f"One of {list(mechanisms)} is determined by the others and their parents, so "
                    "the component has no density. Remove that column."
                )
            history.append(correlation)
        return torch.stack(history[1:][-_EM_AVERAGED:]).mean(0)


def _with_ordered_levels(mechanisms: dict[str, Mechanism], sample: Sample) -> dict[str, Mechanism]:
    """Order each category's levels by how the other members vary with them.

    A copula gives a member one score, so the alphabet would otherwise decide what it can express.
    """

    def residuals(node: str) -> Tensor:
        d, value = mechanisms[node].distribution(sample.values), sample.values[node]
        if sample.columns[node].kind == "categorical":
            return sample.columns[node].inputs(value, curved=False) - cast(Numbered, d).probs
        ends = torch.stack(score_range(d, value), 1).clamp(-_MAX_SCORE, _MAX_SCORE)
        return ends.mean(1, keepdim=True)

    ordered = dict(mechanisms)
    for node, fitted in mechanisms.items():
        column = sample.columns[node]
        if column.output_shape and isinstance(fitted, Learned) and len(mechanisms) > 1:
            others = torch.cat([residuals(other) for other in mechanisms if other != node], 1)
            counts = column.inputs(sample.values[node], curved=False).sum(0) + 1
            weighted = residuals(node).T @ others / counts.sqrt()[:, None]
            order = (torch.linalg.svd(weighted).U[:, 0] / counts.sqrt()).argsort()
            ordered[node] = replace(fitted, family=partial(_in_order, order=order))
    return ordered


def _in_order(logits: Tensor, order: Tensor) -> Numbered:
    return Numbered(logits[..., order], order.double())


def _check_identified(task: Task, sample: Sample) -> None:
    """Raise if the data never vary a parent apart from the others."""
    blocks = [inputs_of(sample, [parent], curved=False) for parent in task.parents]
    if blocks and len(sample) <= len(blocks) + 1:
        task.gaussian(sample)  # which says that there are too few rows
    blocks = [block - block.mean(0) for block in blocks]
    for i, (parent, block) in enumerate(zip(task.parents, blocks, strict=True)):
        others = torch.cat([block[:, :0], *blocks[:i], *blocks[i + 1 :]], 1)
        inverse = torch.linalg.pinv(others.T @ others, rtol=_COLLINEAR, hermitian=True)
        slopes = inverse @ (others.T @ block)
        if (block - others @ slopes).square().sum() <= _COLLINEAR * len(sample):
            rest = [other.name for other in task.parents if other is not parent]
            varies = block.abs().max() > _CONSTANT
            raise redundant_parent(task.node.name, parent.name, rest if varies else [])
