"""The kinds of mechanism that can be fitted to a node."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.nn.functional import cross_entropy, mse_loss, softplus
from torch.special import ndtr, ndtri

from ppshap.distributions.gaussian import truncated_normal
from ppshap.fitting import training
from ppshap.fitting.sample import Sample
from ppshap.fitting.training import Loss, Training, deepened, inputs_of, least_squares
from ppshap.models.columns import Column
from ppshap.models.distributions import Curve, Numbered, Shape, Shaped
from ppshap.models.mechanisms import Family, Fitted, Learned, Network, Regressor, as_frame
from ppshap.noise import seeded_generator

Learner = Callable[[Sample], Fitted]
_Range = tuple[float, float]

_FOLDS = 5  # for the errors of the user's regressor
_EM_STEPS, _MIN_SCORE_STD = 12, 0.01  # without some noise, tied rows would keep their first scores
_LINK_FINENESS = 8  # a link needs more knots than noise does, since it must follow ties
_MAX_KNOTS, _GRID = 49, 4096  # for noise's quantiles, and for its mean
_MIN_RATE, _OVERDISPERSED = 0.1, 0.02  # variance this much above Poisson's is worth a parameter
# Mean |z| is 0.71 for Laplace noise and 0.80 for Gaussian; it takes many rows to tell them apart.
_LAPLACE_ROWS, _LAPLACE_SIZE, _SYMMETRIC = 1000, 0.74, 0.03
_TINY, _UNDERFLOW = 1e-9, 1e-300  # keep a scale or a mean positive, and a divisor
_SOFTNESS, _LEAST_ERROR = 0.05, 1e-4  # shares of a variance, which keep the two losses smooth at 0
_RISE = 1e-6  # of a scale, for each standard deviation: quantiles must rise even through ties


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
            std = float(residuals.std().clamp(min=_TINY * self.node.scale))
            return Learned(mean, partial(_normal, std=std), self._named(deep, "Gaussian noise"))
        if deep and (both := training.with_log_scale(mean, sample, residuals)):
            logs = both(sample.values)[:, 1]
            scaled, limits = residuals / logs.exp(), (float(logs.min()), float(logs.max()))
            family = self._shaped(scaled - scaled.mean(), None, limits)
            return Learned(both, family, self._named(deep, "noise of varying spread"))
        return Learned(mean, self._shaped(residuals, None), self._named(deep, "empirical noise"))

    def warped(self, sample: Sample, deep: bool = False) -> Fitted:
        """The same on the scale of normal scores, for skewed, bounded and tied values."""
        y, generator = sample.values[self.node.name], self._generator()
        ranks = (torch.searchsorted(y.sort().values, y, right=right) for right in (False, True))
        low, high = (ndtri(rank / len(y)).double() for rank in ranks)
        inputs = inputs_of(sample, self.parents, True)
        centre, std = torch.zeros_like(y), torch.ones((), dtype=y.dtype)
        for _ in range(_EM_STEPS):  # stochastic EM: tied values have only a range of scores
            u = torch.rand(len(y), generator=generator, dtype=y.dtype)
            scores = truncated_normal(centre, std, low, high, u)
            centre = least_squares(self.parents, True, inputs, scores).forward(inputs)[:, 0]
            std = (scores - centre).std().clamp(min=_MIN_SCORE_STD)
        mean = self.regress(sample, scores, curved=True, deep=deep)
        centre = mean(sample.values)[..., 0].expand_as(y)
        residuals = scores - centre
        # Match quantiles, so that the node keeps its distribution even if the fit is off.
        latent = centre + residuals[torch.randperm(len(y), generator=generator)]
        spread = y + self.node.is_whole * (torch.rand(len(y), generator=generator) - 0.5)
        knots = _quantiles(latent, 1.0, _LINK_FINENESS).y
        link = Curve(knots, _quantiles(spread, self.node.scale, _LINK_FINENESS).y).steadied()
        return Learned(mean, self._shaped(residuals, link), self._named(deep, "on normal scores"))

    def counts(self, sample: Sample, deep: bool = False, log_link: bool = False) -> Fitted:
        y = sample.values[self.node.name]
        most = float(y.max()) if log_link else None
        link = partial(_rate, mean=float(y.mean()) + _TINY, most=most)
        dispersion = max(1.0, float(y.var() / y.mean()) ** 0.5)

        def loss(outputs: Tensor) -> Tensor:
            rate = link(outputs)
            return (rate - y * rate.log()).sum() / dispersion

        network = self._train(sample, torch.zeros(1), loss, deep)
        rate = link(network(sample.values)).expand_as(y)
        excess = float((((y - rate).square() - rate) / rate.clamp(_MIN_RATE)).sum() / rate.sum())
        size = 1 / excess if excess * float(y.mean()) > _OVERDISPERSED else None
        name = self._named(deep, "negative binomial" if size else "Poisson")
        return Learned(network, partial(_count, link=link, size=size), "log-" * log_link + name)

    def classes(self, sample: Sample, deep: bool = False) -> Fitted:
        y, levels = sample.values[self.node.name], self.node.classes
        codes = self.node.codes(y)
        prior = (torch.bincount(codes, minlength=len(levels)) + 0.5).log().double()
        # Half a row for every class keeps one that is absent from being impossible.
        share = min(1.0, 0.5 * len(levels) / len(y))
        loss = partial(cross_entropy, target=codes, reduction="sum", label_smoothing=share)
        network = self._train(sample, prior, loss, deep)
        return Learned(network, class_family(self.node), self._named(deep, "logistic"))

    def given(self, regressor: object, sample: Sample) -> Fitted:
        """The user's regressor, with noise from its errors on rows that it did not see."""
        from sklearn.base import clone
        from sklearn.model_selection import PredefinedSplit, cross_val_predict

        x = as_frame(self.parents, [sample.values[parent.name].numpy() for parent in self.parents])
        y, estimator = sample.values[self.node.name], clone(regressor)
        seeds = [k for k, v in estimator.get_params().items() if v is None]
        estimator.set_params(**{key: self.seed for key in seeds if key.endswith("random_state")})
        # The copies of a row in a bootstrap resample stay together, or they would leak.
        rows, copies = sample.origins.unique(return_inverse=True)
        order = torch.randperm(len(rows), generator=self._generator())
        folds = PredefinedSplit((order % _FOLDS)[copies].numpy())
        residuals = y - torch.tensor(cross_val_predict(estimator, x, y.numpy(), cv=folds)).flatten()
        mean = Regressor(self.parents, estimator.fit(x, y.numpy()))
        family = self._shaped(residuals - residuals.mean(), None)
        score = 1 - float(residuals.square().mean()) / self.node.scale**2
        return Learned(mean, family, f"{type(estimator).__name__}, empirical noise", score)

    def regress(self, sample: Sample, y: Tensor, curved: bool, deep: bool) -> Network:
        inputs = inputs_of(sample, self.parents, curved)
        centre, scale = y.mean(), y.std() + _UNDERFLOW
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

    def _train(self, sample: Sample, bias: Tensor, loss: Loss, deep: bool) -> Network:
        inputs = inputs_of(sample, self.parents, deep)
        start = Network(self.parents, deep, (bias.new_zeros(len(bias), inputs.shape[1]), bias))
        if not self.parents:
            return start
        start = deepened(start, self._generator()) if deep else start
        return Training(start, inputs, loss).descend(self.steps)

    def _shaped(self, residuals: Tensor, link: Curve | None, logs: _Range | None = None) -> Family:
        noise = _quantiles(residuals, 1.0 if link else self.node.scale)
        grid = ndtri((torch.arange(_GRID).double() + 0.5) / _GRID)
        noise = Curve(noise.x, noise.y - noise(grid).mean() + residuals.mean())
        form = Shape(noise, link, self.node.low, self.node.high, self.node.is_whole)
        return partial(_shaped, form=form, logs=logs)

    def _named(self, deep: bool, family: str) -> str:
        return f"{'network' if deep else 'linear'}, {family}" if self.parents else family

    def _generator(self) -> torch.Generator:
        return seeded_generator(self.seed, self.node.name, [parent.name for parent in self.parents])


def _error_loss(y: Tensor, residuals: Tensor) -> Loss:
    """Return a Gaussian's loss at its best scale; or Laplace's, if residuals so far look like it.

    That is twice as efficient on such noise, and while the noise is symmetric finds the same mean.
    """
    target, z = y.float(), (residuals - residuals.mean()) / residuals.std()
    if len(y) > _LAPLACE_ROWS and z.abs().mean() < _LAPLACE_SIZE and z.median().abs() < _SYMMETRIC:
        softness = float(_SOFTNESS * residuals.var())
        return lambda out: len(y) * ((out[:, 0] - target).square() + softness).sqrt().mean().log()
    return lambda out: len(y) / 2 * (mse_loss(out[:, 0], target) + _LEAST_ERROR).log()


def _quantiles(values: Tensor, scale: float, fineness: int = 1) -> Curve:
    """Return the map from a normal score to the same quantile of ``values``."""
    reach = float(ndtri(torch.tensor(1 - 1 / (len(values) + 1.5))))
    count = min(_MAX_KNOTS, 3 + int(len(values) ** 0.5)) * fineness
    knots = torch.linspace(-reach, reach, count, dtype=torch.float64)
    ranks = (ndtr(knots) * (len(values) + 1) - 1).clamp(0, len(values) - 1)
    ranked = values.sort().values
    quantiles = ranked[ranks.floor().long()].lerp(ranked[ranks.ceil().long()], ranks.frac())
    return Curve(knots, quantiles + _RISE * scale * knots)


# Families are plain functions, so that fitted models can be pickled.


def class_family(node: Column) -> Family:
    """Return the distribution of a discrete node, as a function of its classes' logits."""
    families = {"binary": _binary, "categorical": _categorical}
    return families.get(node.kind, partial(Numbered, values=node.classes))


def _normal(outputs: Tensor, std: float) -> Distribution:
    return dist.Normal(outputs[..., 0], std)


def _shaped(outputs: Tensor, form: Shape, logs: _Range | None) -> Distribution:
    """With ``logs``, a second output is the log of the noise's spread, kept within them."""
    return Shaped(outputs[..., 0], form, outputs[..., 1].clamp(*logs).exp() if logs else 1.0)


def _rate(outputs: Tensor, mean: float, most: float | None) -> Tensor:
    """Return a count's mean: linear until it nears zero, or else exponential up to a limit."""
    if most is None:
        return mean * softplus(1 + outputs[..., 0], beta=20).clamp(min=1e-12)
    # Beyond the data a log link would explode, so it stops at ten times their largest count.
    return mean * outputs[..., 0].clamp(-30, math.log(10 * (most + 1) / mean)).exp()


def _count(outputs: Tensor, link: Callable[[Tensor], Tensor], size: float | None) -> Distribution:
    if size is None:
        return dist.Poisson(link(outputs))
    return dist.NegativeBinomial(size, logits=(link(outputs) / size).log())


def _binary(outputs: Tensor) -> Distribution:
    return dist.Bernoulli(logits=outputs[..., 1] - outputs[..., 0])


def _categorical(outputs: Tensor) -> Distribution:
    return dist.Categorical(logits=outputs)
