"""How a factor's output moments become a distribution over one kind of variable.

A likelihood serves G like nodes at once. A *value* is a standardised number or a level's index,
(..., G). Its *features*, (..., G, width), are what the node's children read and what gradient
inference moves; for a discrete node they may lie between the levels.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid, one_hot, pad, softplus
from torch.nn.utils.rnn import pad_sequence
from torch.special import gammainc, log_ndtr, ndtr, ndtri

from sominfer.models.bin.factors.base import Moments
from sominfer.models.bin.factors.npn import relu_moments
from sominfer.models.bin.spec import Node
from sominfer.variables import CENSORED

# A logistic of this steepness has a variance of one.
_STEEPNESS = math.pi / math.sqrt(3)
_GUMBEL_SD = math.pi / math.sqrt(6)
_EULER = 0.5772156649015329
_LATEST = CENSORED / 4  # of a standardised time, so that none is taken for a censoring


def _constant(values: object) -> Tensor:
    """A buffer with one row for each node. It follows from the nodes, so it is not saved."""
    tensor = torch.as_tensor(values, dtype=torch.float32)
    return nn.Buffer(tensor.view(len(tensor), -1), persistent=False)


class Gaussian(nn.Module):
    """A continuous variable, and the base of the other kinds."""

    # Whether only the levels themselves, and nothing between them, are answers.
    exact_levels = False

    def __init__(self, nodes: Sequence[Node]) -> None:
        super().__init__()
        ranges = [node.points or node.bounds for node in nodes]
        self.low = _constant([ends[0] for ends in ranges])
        self.high = _constant([ends[-1] for ends in ranges])

    def embed(self, values: Tensor) -> Tensor:
        return values[..., None]

    def project(self, x: Tensor) -> Tensor:
        return x.clamp(self.low, self.high)

    def nll(self, out: Moments, x: Tensor) -> Tensor:
        """Minus the log-density of features `x`, (..., G)."""
        return _gaussian_nll(out, x).squeeze(-1)

    def point(self, out: Moments) -> Tensor:
        """The features of the forward prediction."""
        return self.project(out.mean)

    def moments(self, out: Moments) -> Moments:
        """The features' mean and variance."""
        return out

    def draw(self, out: Moments, noise: Tensor) -> Tensor:
        """The value at the quantile of standard normal `noise`, (..., G)."""
        x = out.mean + out.var.sqrt() * noise[..., None]
        return self.project(x).squeeze(-1)

    def log_weight(self, out: Moments, values: Tensor) -> Tensor:
        """The log-density of a value, or the log-probability of a level."""
        return -self.nll(out, self.embed(values))

    def fill(
        self, out: Moments, noise: Tensor, values: Tensor, known: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`values` with a draw wherever they are not `known`, and their `log_weight`."""
        values = torch.where(known, values, self.draw(out, noise))
        return values, self.log_weight(out, values)


class Gamma(Gaussian):
    """A positive variable, whose feature is its standardised logarithm.

    The output mean is the feature of the gamma's mean, and the output variance is, to first
    order, the feature's variance.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        super().__init__(nodes)
        self.log_scale = _constant([node.log_scale for node in nodes])

    def _shape(self, out: Moments) -> Tensor:
        # In float64, because the terms of the density cancel when the shape is large.
        return 1 / (out.var * self.log_scale**2).double()

    def nll(self, out: Moments, x: Tensor) -> Tensor:
        shape = self._shape(out)
        log_ratio = ((x - out.mean) * self.log_scale).double().clamp_max(30)
        log_density = shape * (log_ratio - log_ratio.exp() + shape.log()) - shape.lgamma()
        return -(log_density.float() + self.log_scale.log()).squeeze(-1)

    def draw(self, out: Moments, noise: Tensor) -> Tensor:
        shape = self._shape(out).clamp_min(0.05)
        log_ratio = _log_gamma_quantile(shape, noise[..., None].double()) - shape.log()
        return self.project(out.mean + log_ratio.float() / self.log_scale).squeeze(-1)


class Tobit(Gaussian):
    """A nonnegative variable: a Gaussian, all of whose mass below the lower bound is a zero.

    The output is in units of that Gaussian's own spread, which is wide where most rows are zero.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        super().__init__(nodes)
        self.shift = _constant([node.latent[0] for node in nodes])
        self.stretch = _constant([node.latent[1] for node in nodes])

    def _latent(self, out: Moments) -> Moments:
        return Moments(self.shift + self.stretch * out.mean, self.stretch.square() * out.var)

    def nll(self, out: Moments, x: Tensor) -> Tensor:
        latent = self._latent(out)
        log_zero = log_ndtr((self.low - latent.mean) * latent.var.rsqrt())
        is_zero = x <= self.low + 1e-5
        return torch.where(is_zero, -log_zero, _gaussian_nll(latent, x)).squeeze(-1)

    def point(self, out: Moments) -> Tensor:
        return super().point(self._latent(out))

    def moments(self, out: Moments) -> Moments:
        latent = self._latent(out)
        above = relu_moments(Moments(latent.mean - self.low, latent.var))
        return Moments(self.low + above.mean, above.var)

    def draw(self, out: Moments, noise: Tensor) -> Tensor:
        return super().draw(self._latent(out), noise)


class Survival(Gaussian):
    """A time to an event. Its feature is the standardised log of the baseline cumulative hazard.

    That is Gumbel, as the log of a Weibull time is. With one variance for all rows, this is the
    model of proportional hazards. A censored time is marked by `CENSORED`.
    """

    def nll(self, out: Moments, x: Tensor) -> Tensor:
        censored = is_censored(x)
        x = torch.where(censored, x - CENSORED, x)
        return torch.where(censored, hazard(out, x), self._event_nll(out, x)).squeeze(-1)

    def _event_nll(self, out: Moments, x: Tensor) -> Tensor:
        log_rate = _log_hazard(out, x) + math.log(_GUMBEL_SD) - out.var.log() / 2
        return hazard(out, x) - log_rate

    def draw(self, out: Moments, noise: Tensor) -> Tensor:
        exponential = -log_ndtr(-noise[..., None].clamp(-5, 5))
        x = out.mean + out.var.sqrt() * (exponential.log() + _EULER) / _GUMBEL_SD
        return x.clamp_max(_LATEST).squeeze(-1)


class GroupedSurvival(Survival):
    """An event counts by the probability of its interval between two knots, and not by a density.

    So tied times do no harm, and with nothing known the best fit is the baseline hazard itself.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        super().__init__(nodes)
        rows = [torch.tensor([-_LATEST, *node.knots, _LATEST]) for node in nodes]
        self.knots = _constant(pad_sequence(rows, batch_first=True, padding_value=_LATEST))

    def _event_nll(self, out: Moments, x: Tensor) -> Tensor:
        interval = (self.knots[:, 1:-1] < x).sum(-1, keepdim=True)
        knots = self.knots.expand(*x.shape[:-1], -1)
        start = knots.gather(-1, interval)
        end = knots.gather(-1, interval + 1)
        # The difference of the two cumulative hazards would be lost in rounding where it is small.
        share = -torch.expm1((start - end) * out.var.rsqrt() * _GUMBEL_SD)
        step = (share * hazard(out, end)).clamp_min(1e-30)
        return hazard(out, start) - (-torch.expm1(-step)).log()


def _log_hazard(out: Moments, x: Tensor) -> Tensor:
    return (x - out.mean) * out.var.rsqrt() * _GUMBEL_SD - _EULER


def hazard(out: Moments, x: Tensor) -> Tensor:
    """The cumulative hazard. Where no one survives anyway, it grows slowly enough to train."""
    log_hazard = _log_hazard(out, x)
    return log_hazard.clamp_max(4).exp() * (1 + (log_hazard - 4).relu())


def is_censored(x: Tensor) -> Tensor:
    return x > CENSORED / 2


def median_beyond(x: Tensor) -> Tensor:
    """What stands in for a censored time where a number is needed: the median of those later."""
    time = (x - CENSORED).clamp_max(_LATEST)
    at_median = (time * _GUMBEL_SD - _EULER).exp() + math.log(2)
    return (at_median.log() + _EULER) / _GUMBEL_SD


class Relaxed(Gaussian):
    """Ordered levels as in the paper: Gaussian in training and in MAP inference."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        super().__init__(nodes)
        self.points = _constant([node.points for node in nodes])

    def log_probs(self, out: Moments) -> Tensor:
        """(..., G, levels)."""
        return (-_gaussian_nll(out, self.points)).log_softmax(-1)

    def embed(self, values: Tensor) -> Tensor:
        return self.points.expand(*values.shape, -1).gather(-1, values.long()[..., None])

    def point(self, out: Moments) -> Tensor:
        if self.exact_levels:
            return self.embed(self.log_probs(out).argmax(-1))
        return super().point(out)

    def draw(self, out: Moments, noise: Tensor) -> Tensor:
        cumulative = self.log_probs(out).exp().cumsum(-1)[..., :-1]
        quantile = ndtr(noise)[..., None]
        return (cumulative < quantile).sum(-1).float()

    def log_weight(self, out: Moments, values: Tensor) -> Tensor:
        return self.log_probs(out).gather(-1, values.long()[..., None]).squeeze(-1)


class Ordered(Relaxed):
    """Ordinal levels: a logistic with the output's moments, cut at fixed thresholds.

    The cuts are spaced as the levels' quantiles, so a shift and a scale can match their shares.
    Two or more are stretched over the levels' own range. Where most rows are at one level the
    quantiles lie close together, and the variance floor would blur the other levels into one.
    """

    exact_levels = True

    def __init__(self, nodes: Sequence[Node]) -> None:
        super().__init__(nodes)
        shares = torch.tensor([node.shares for node in nodes], dtype=torch.float64)
        cuts = ndtri(shares.cumsum(-1)[:, :-1])  # (G, levels - 1)
        if cuts.shape[1] > 1:
            between = (self.points[:, 1:] + self.points[:, :-1]) / 2
            stretch = (between[:, -1:] - between[:, :1]) / (cuts[:, -1:] - cuts[:, :1])
            centred = cuts - cuts.mean(1, keepdim=True)
            cuts = between.mean(1, keepdim=True) + stretch * centred
        self.cuts = _constant(cuts)

    def log_probs(self, out: Moments) -> Tensor:
        # sigmoid(b) - sigmoid(a) = sigmoid(b) sigmoid(-a) (1 - exp(a - b)), where nothing cancels.
        steepness = out.var.rsqrt() * _STEEPNESS
        logits = (self.cuts - out.mean) * steepness
        below_upper = pad(logsigmoid(logits), (0, 1))
        above_lower = pad(logsigmoid(-logits), (1, 0))
        widths = -torch.expm1(-self.cuts.diff() * steepness)
        return below_upper + above_lower + pad(widths.log(), (1, 1))

    def nll(self, out: Moments, x: Tensor) -> Tensor:
        """Linear between the levels."""
        log_probs = self.log_probs(out)
        passed = ((x - self.points[:, :-1]) / self.points.diff()).clamp(0, 1)
        return -(log_probs[..., 0] + (passed * log_probs.diff()).sum(-1))

    def moments(self, out: Moments) -> Moments:
        probs = self.log_probs(out).exp()
        mean = (probs * self.points).sum(-1, keepdim=True)
        var = (probs * (self.points - mean).square()).sum(-1, keepdim=True)
        return Moments(mean, var)


class Binary(Ordered):
    """Two levels, as `Ordered` would have them, in a third of its operations."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        super().__init__(nodes)
        self.gap = _constant(self.high - self.low)
        self.offset = _constant(-_STEEPNESS * self.cuts)

    def _logit(self, out: Moments) -> Tensor:
        return self.offset.add(out.mean, alpha=_STEEPNESS) * out.var.rsqrt()

    def log_probs(self, out: Moments) -> Tensor:
        logit = self._logit(out)
        return logsigmoid(torch.cat([-logit, logit], -1))

    def embed(self, values: Tensor) -> Tensor:
        return self.low.lerp(self.high, values[..., None].float().floor())

    def nll(self, out: Moments, x: Tensor) -> Tensor:
        logit = self._logit(out)
        return softplus(logit).addcmul(logit, (self.low - x) / self.gap).squeeze(-1)

    def moments(self, out: Moments) -> Moments:
        above = self.gap * self._logit(out).sigmoid()
        return Moments(self.low + above, above * (self.gap - above))

    def fill(
        self, out: Moments, noise: Tensor, values: Tensor, known: Tensor
    ) -> tuple[Tensor, Tensor]:
        logit = self._logit(out).squeeze(-1)
        # Whether the level's probability exceeds that of a greater noise, both as 2p - 1.
        is_high = (logit / 2).tanh() > (noise * -math.sqrt(0.5)).erf()
        values = torch.where(known, values, is_high)
        return values, -binary_cross_entropy_with_logits(logit, values, reduction="none")


class Categorical(Relaxed):
    """Unordered levels: a softmax, tempered by the output's variance. Features are one-hot."""

    exact_levels = True

    def __init__(self, nodes: Sequence[Node]) -> None:
        super().__init__(nodes)
        self.log_shares = _constant(torch.tensor([node.shares for node in nodes]).log())

    def log_probs(self, out: Moments) -> Tensor:
        # The factor 2 lets outputs of unit size, which the weight penalty favours, be decisive.
        logits = 2 * out.mean * (1 + math.pi / 8 * out.var).rsqrt()
        return (logits + self.log_shares).log_softmax(-1)

    def embed(self, values: Tensor) -> Tensor:
        return one_hot(values.long(), self.log_shares.shape[-1]).float()

    def project(self, x: Tensor) -> Tensor:
        x = x.clamp_min(1e-9)
        return x / x.sum(-1, keepdim=True)

    def nll(self, out: Moments, x: Tensor) -> Tensor:
        return -(x * self.log_probs(out)).sum(-1)

    def moments(self, out: Moments) -> Moments:
        probs = self.log_probs(out).exp()
        return Moments(probs, probs * (1 - probs))


def likelihood_type(node: Node, matched: bool) -> type[Gaussian]:
    """Unless `matched`, a node is Gaussian wherever it can be, as in the paper."""
    match node.family:
        case "categorical":
            return Categorical
        case "survival" if node.knots:
            return GroupedSurvival
        case "survival":
            return Survival
        case "ordered" if not matched:
            return Relaxed
        case "ordered" if len(node.shares) == 2:
            return Binary
        case "ordered":
            return Ordered
        case "gamma" if matched:
            return Gamma
        case "tobit" if matched:
            return Tobit
    return Gaussian


def _gaussian_nll(out: Moments, x: Tensor) -> Tensor:
    return 0.5 * ((x - out.mean).square() / out.var + (2 * math.pi * out.var).log())


def _log_gamma_quantile(shape: Tensor, noise: Tensor) -> Tensor:
    """The logarithm of a unit-scale gamma's quantile, which torch lacks.

    Newton's method on the log-CDF, which is concave in log x. It starts from the larger of the
    Wilson-Hilferty approximation and a lower bound that is tight near zero.
    """
    noise = noise.clamp(-6, 6)
    target = log_ndtr(noise)
    cube_root = (1 - 1 / (9 * shape) + noise / (3 * shape.sqrt())).clamp_min(1e-100)
    bound = (target + (shape + 1).lgamma()) / shape
    log_x = torch.maximum(shape.log() + 3 * cube_root.log(), bound)
    for _ in range(4):
        x = log_x.exp()
        log_cdf = gammainc(shape, x).clamp_min(1e-300).log()
        slope = (shape * log_x - x - shape.lgamma() - log_cdf).exp()
        step = ((log_cdf - target) / slope).nan_to_num(0).clamp(-1, 1)
        log_x = torch.maximum(log_x - step, bound)
    return log_x
