"""The kinds of mechanism that can be fitted to a node."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn import functional
from torch.special import ndtr, ndtri

from ppshap.distributions.gaussian import truncated_normal
from ppshap.fitting.sample import Sample
from ppshap.fitting.training import Training, deepened, inputs_of, least_squares, with_log_scale
from ppshap.models.columns import Column
from ppshap.models.distributions import Curve, Numbered, Shape, Shaped
from ppshap.models.mechanisms import Fitted, Learned, Network, Regressor, as_frame
from ppshap.noise import seeded_generator

Learner = Callable[[Sample], Fitted]


@dataclass(frozen=True)
class Task:
    """One node to be fitted on its parents. Each method is a `Learner`."""

    node: Column
    parents: Sequence[Column]
    seed: int
    steps: int = 600

    def gaussian(self, sample: Sample) -> Fitted:
        return sample.equation(self.node.name, [parent.name for parent in self.parents])

    def frequencies(self, sample: Sample) -> Fitted:
        """A two-valued root, as an equation, so that its linear effects stay exact."""
        levels = tuple(self.node.classes.tolist())
        return sample.equation(self.node.name, [])._replace(levels=levels)

    def additive(self, sample: Sample, deep: bool = False, normal: bool = False) -> Fitted:
        """A mean, plus noise with the residuals' own shape."""
        y = sample.values[self.node.name]
        mean = self.regress(sample, y, curved=deep, deep=deep)
        residuals = y - mean(sample.values)[..., 0]
        if normal:
            family = partial(_normal, std=float(residuals.std().clamp(min=1e-9 * self.node.scale)))
            return Learned(mean, family, self._named(deep, "Gaussian noise"))
        if deep and (
            both := with_log_scale(mean, inputs_of(sample, self.parents, True), residuals)
        ):
            logs = both(sample.values)[:, 1]
            scaled = residuals / logs.exp()
            form = self._form(scaled - scaled.mean(), None)
            family = partial(_spreading, form=form, least=float(logs.min()), most=float(logs.max()))
            return Learned(both, family, self._named(deep, "noise of varying spread"))
        return Learned(mean, self._shaped(residuals, None), self._named(deep, "empirical noise"))

    def warped(self, sample: Sample, deep: bool = False) -> Fitted:
        """The same on the scale of normal scores, for skewed, bounded and tied values."""
        y, generator = sample.values[self.node.name], self._generator()
        ranked = y.sort().values
        low, high = (
            ndtri(torch.searchsorted(ranked, y, right=r) / len(y)).double() for r in (False, True)
        )
        inputs = inputs_of(sample, self.parents, True)
        centre, std = torch.zeros_like(y), torch.ones((), dtype=y.dtype)
        for _ in range(12):  # stochastic EM: tied values have only a range of scores
            u = torch.rand(len(y), generator=generator, dtype=y.dtype)
            scores = truncated_normal(centre, std, low, high, u)
            centre = least_squares(self.parents, True, inputs, scores).forward(inputs)[:, 0]
            std = (scores - centre).std().clamp(min=0.01)
        mean = self.regress(sample, scores, curved=True, deep=deep)
        centre = mean(sample.values)[..., 0].expand_as(y)
        residuals = scores - centre
        # Match quantiles, so that the node keeps its distribution even if the fit is off.
        latent = centre + residuals[torch.randperm(len(y), generator=generator)]
        spread = y + self.node.is_whole * (torch.rand(len(y), generator=generator) - 0.5)
        link = Curve(
            _quantiles(latent, 1.0, 8).y, _quantiles(spread, self.node.scale, 8).y
        ).steadied()
        return Learned(mean, self._shaped(residuals, link), self._named(deep, "on normal scores"))

    def counts(self, sample: Sample, deep: bool = False, log_link: bool = False) -> Fitted:
        y = sample.values[self.node.name]
        link = partial(
            _rate, mean=float(y.mean()) + 1e-9, most=float(y.max()) if log_link else None
        )
        dispersion = max(1.0, float(y.var() / y.mean()) ** 0.5)

        def loss(outputs: Tensor) -> Tensor:
            rate = link(outputs)
            return (rate - y * rate.log()).sum() / dispersion

        network = self._train(sample, torch.zeros(1), loss, deep)
        rate = link(network(sample.values)).expand_as(y)
        excess = float((((y - rate).square() - rate) / rate.clamp(min=0.1)).sum() / rate.sum())
        size = 1 / excess if excess * float(y.mean()) > 0.02 else None
        name = self._named(deep, "negative binomial" if size else "Poisson")
        return Learned(network, partial(_count, link=link, size=size), "log-" * log_link + name)

    def classes(self, sample: Sample, deep: bool = False) -> Fitted:
        y, levels = sample.values[self.node.name], self.node.classes
        codes = self.node.codes(y)
        prior = (torch.bincount(codes, minlength=len(levels)) + 0.5).log().double()

        def loss(logits: Tensor) -> Tensor:
            # Half a row for every class keeps one that is absent from being impossible.
            smoothing = min(1.0, 0.5 * len(levels) / len(y))
            return functional.cross_entropy(
                logits, codes, reduction="sum", label_smoothing=smoothing
            )

        network = self._train(sample, prior, loss, deep)
        return Learned(network, class_family(self.node), self._named(deep, "logistic"))

    def given(self, estimator: Any, sample: Sample) -> Fitted:
        """The user's regressor, with noise from its errors on rows that it did not see."""
        from sklearn.base import clone
        from sklearn.model_selection import PredefinedSplit, cross_val_predict

        x = as_frame(self.parents, [sample.values[parent.name].numpy() for parent in self.parents])
        y, estimator = sample.values[self.node.name], clone(estimator)
        unseeded = [
            k for k, v in estimator.get_params().items() if k.endswith("random_state") and v is None
        ]
        estimator.set_params(**dict.fromkeys(unseeded, self.seed))
        # The copies of a row in a bootstrap resample stay together, or they would leak.
        rows, copies = sample.origins.unique(return_inverse=True)
        folds = PredefinedSplit(
            (torch.randperm(len(rows), generator=self._generator()) % 5)[copies].numpy()
        )
        residuals = y - torch.tensor(cross_val_predict(estimator, x, y.numpy(), cv=folds)).flatten()
        return Learned(
            Regressor(self.parents, estimator.fit(x, y.numpy())),
            self._shaped(residuals - residuals.mean(), None),
            f"{type(estimator).__name__}, empirical noise",
            1 - float(residuals.square().mean()) / self.node.scale**2,
        )

    def regress(self, sample: Sample, y: Tensor, curved: bool, deep: bool) -> Network:
        inputs, centre, scale = inputs_of(sample, self.parents, curved), y.mean(), y.std() + 1e-300
        scores = (y - centre) / scale
        network = least_squares(self.parents, curved, inputs, scores)
        if deep:
            generator = self._generator()
            network = deepened(network, generator)
            for steps in (self.steps // 3, self.steps - self.steps // 3):
                loss = _error_loss(scores, scores - network.forward(inputs)[:, 0])
                network = Training(network, inputs, loss).regress(scores, steps, generator)
        offset = centre + scale * (scores - network.forward(inputs)[:, 0]).mean()
        (weights, bias), layers = network.direct, list(network.layers)
        layers[-1:] = [(w * scale, b * scale) for w, b in layers[-1:]]
        return replace(network, direct=(weights * scale, bias * scale + offset), layers=layers)

    def _train(
        self, sample: Sample, bias: Tensor, loss: Callable[..., Tensor], deep: bool
    ) -> Network:
        inputs = inputs_of(sample, self.parents, deep)
        start = Network(self.parents, deep, (bias.new_zeros(len(bias), inputs.shape[1]), bias))
        if not self.parents:
            return start
        start = deepened(start, self._generator()) if deep else start
        return Training(start, inputs, loss).descend(self.steps)

    def _shaped(self, residuals: Tensor, link: Curve | None) -> Callable[[Tensor], Any]:
        return partial(_shaped, form=self._form(residuals, link))

    def _form(self, residuals: Tensor, link: Curve | None) -> Shape:
        noise = _quantiles(residuals, 1.0 if link else self.node.scale)
        grid = ndtri((torch.arange(4096).double() + 0.5) / 4096)
        noise = Curve(noise.x, noise.y - noise(grid).mean() + residuals.mean())
        return Shape(noise, link, self.node.low, self.node.high, self.node.is_whole)

    def _named(self, deep: bool, family: str) -> str:
        return f"{'network' if deep else 'linear'}, {family}" if self.parents else family

    def _generator(self) -> torch.Generator:
        return seeded_generator(self.seed, self.node.name, [parent.name for parent in self.parents])


def _error_loss(y: Tensor, residuals: Tensor) -> Callable[[Tensor], Tensor]:
    """Return a Gaussian's loss at its best scale; or Laplace's, if residuals so far look like it.

    That is twice as efficient on such noise, and while the noise is symmetric finds the same mean.
    """
    target, z = y.float(), (residuals - residuals.mean()) / residuals.std()
    if len(y) > 1000 and z.abs().mean() < 0.74 and z.median().abs() < 0.03:
        softness = float(0.05 * residuals.var())
        return lambda out: len(y) * ((out[:, 0] - target).square() + softness).sqrt().mean().log()
    return lambda out: len(y) / 2 * (functional.mse_loss(out[:, 0], target) + 1e-4).log()


def _quantiles(values: Tensor, scale: float, fineness: int = 1) -> Curve:
    """Return the map from a normal score to the same quantile of ``values``."""
    reach = float(ndtri(torch.tensor(1 - 1 / (len(values) + 1.5))))
    knots = torch.linspace(
        -reach, reach, min(49, 3 + int(len(values) ** 0.5)) * fineness, dtype=torch.float64
    )
    ranks = (ndtr(knots) * (len(values) + 1) - 1).clamp(0, len(values) - 1)
    ranked = values.sort().values
    quantiles = ranked[ranks.floor().long()].lerp(ranked[ranks.ceil().long()], ranks.frac())
    return Curve(knots, quantiles + 1e-6 * scale * knots)  # strictly rising, even through ties


# Families are plain functions, so that fitted models can be pickled.


def class_family(node: Column) -> Callable[[Tensor], Any]:
    """Return the distribution of a discrete node, as a function of its classes' logits."""
    families = {"binary": _binary, "categorical": _categorical}
    return families.get(node.kind, partial(Numbered, values=node.classes))


def _normal(outputs: Tensor, std: float) -> Any:
    return dist.Normal(outputs[..., 0], std)


def _shaped(outputs: Tensor, form: Shape) -> Any:
    return Shaped(outputs[..., 0], form)


def _spreading(outputs: Tensor, form: Shape, least: float, most: float) -> Any:
    return Shaped(outputs[..., 0], form, outputs[..., 1].clamp(least, most).exp())


def _rate(outputs: Tensor, mean: float, most: float | None) -> Tensor:
    """Return a count's mean: linear until it nears zero, or else exponential up to a limit."""
    if most is None:
        return mean * functional.softplus(1 + outputs[..., 0], beta=20).clamp(min=1e-12)
    # Beyond the data a log link would explode, so it stops at ten times their largest count.
    return mean * outputs[..., 0].clamp(-30, math.log(10 * (most + 1) / mean)).exp()


def _count(outputs: Tensor, link: Callable[[Tensor], Tensor], size: float | None) -> Any:
    if size is None:
        return dist.Poisson(link(outputs))
    return dist.NegativeBinomial(size, logits=(link(outputs) / size).log())


def _binary(outputs: Tensor) -> Any:
    return dist.Bernoulli(logits=outputs[..., 1] - outputs[..., 0])


def _categorical(outputs: Tensor) -> Any:
    return dist.Categorical(logits=outputs)
