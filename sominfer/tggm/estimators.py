"""Truncated Gaussian graphical models (Su et al., 2016) as scikit-learn estimators."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from numbers import Integral
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from pydantic import Field
from scipy.optimize import minimize_scalar
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from sominfer.errors import SominferError
from sominfer.models.bin.factors.base import Moments
from sominfer.settings import Settings, validate
from sominfer.tggm import probit
from sominfer.tggm.networks import Backprop, MaximumLikelihood
from sominfer.tggm.training import Scale, Schedule, Trained, hold_out, train

MAX_CLASSES = 1000
DECAYS = (0.05, 0.4, 1.5, 5.0)
# Up to five folds are held out in turn, until the decays are compared on this many rows.
VALIDATION_ROWS = 300
_SCORES_AT_ONCE = 2**16


class _Fit(NamedTuple):
    """A model's loss on held-out rows, and the factor on its variance or scores that suits them."""

    loss: float
    calibration: Tensor


class _Parameters(Settings):
    hidden_layer_sizes: Annotated[
        tuple[Annotated[int, Field(ge=1, le=4096)], ...], Field(min_length=1, max_length=2)
    ]
    method: Literal["bp", "ml"]
    hidden_sd: float = Field(ge=0.001, le=100)
    weight_decay: float | None = Field(ge=0)
    learning_rate: float = Field(gt=0, le=10)
    steps: int = Field(ge=1)
    batch_size: int = Field(ge=1)
    sweeps: int = Field(ge=1)
    scale: Scale


class _TGGM(BaseEstimator, ABC):
    """Parameters
    ----------
    hidden_layer_sizes : int or tuple of one or two ints
        Units in each hidden layer.
    method : {"bp", "ml"}
        "bp" backpropagates through the model's mean, which is a smooth ReLU network.
        "ml" maximises the likelihood by mean-field EM, and is several times as slow.
    hidden_sd : float
        The hidden units' standard deviation before truncation. Towards 0 they become ReLUs.
    weight_decay : float or None
        Each step shrinks the weights by this fraction of the learning rate. None takes whichever
        of 0.05, 0.4, 1.5 and 5 does best on held-out rows, and keeps it as `weight_decay_`.
    learning_rate : float
        Adam's first rate, which falls to zero along a cosine.
    steps : int
        The number of updates, whatever the number of rows.
    batch_size : int
        Rows in each update.
    sweeps : int
        Mean-field passes over the hidden units in each update of "ml".
    scale : {"each", "shared", "whiten"}
        Inputs are centred, then divided by each column's own standard deviation, or by one that
        they share, which suits pixels and word counts. "whiten" also decorrelates them, which
        speeds learning when there are many rows and strongly correlated columns.
    random_state : int, RandomState or None
        Fixes the first weights and the order of the rows.
    """

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (50,),
        *,
        method: str = "bp",
        hidden_sd: float = 0.1,
        weight_decay: float | None = None,
        learning_rate: float = 0.02,
        steps: int = 1500,
        batch_size: int = 64,
        sweeps: int = 2,
        scale: str = "each",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.method = method
        self.hidden_sd = hidden_sd
        self.weight_decay = weight_decay
        self.learning_rate = learning_rate
        self.steps = steps
        self.batch_size = batch_size
        self.sweeps = sweeps
        self.scale = scale
        self.random_state = random_state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def _fit(self, x: Tensor, y: Tensor) -> None:
        """Training rows understate the error, so trial models are judged on held-out ones."""
        given = {name: getattr(self, name) for name in _Parameters.model_fields}
        if isinstance(self.hidden_layer_sizes, Integral):
            given["hidden_layer_sizes"] = (self.hidden_layer_sizes,)
        settings = validate(_Parameters, given, type(self).__name__)
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        random = torch.Generator().manual_seed(int(seed))
        widths = [x.shape[1], *settings.hidden_layer_sizes, y.shape[1]]
        schedule = Schedule(
            settings.steps, settings.batch_size, settings.learning_rate, settings.scale
        )
        has_classes = isinstance(self, ClassifierMixin)

        def trained(rows: Tensor, decays: Tensor) -> Trained:
            hidden_sd = torch.full((len(rows),), settings.hidden_sd)
            if settings.method == "bp":
                network = Backprop(widths, hidden_sd, has_classes, random)
            else:
                network = MaximumLikelihood(widths, hidden_sd, has_classes, random, settings.sweeps)
            return train(network, x, y, rows, decays, schedule, random)

        if settings.weight_decay is None:
            decays = list(DECAYS)
            folds = min(math.ceil(5 * VALIDATION_ROWS / len(x)), 5)
        else:
            decays = [settings.weight_decay]
            folds = 1
        inner, held = _folds(len(x), folds, random)
        each_decay = torch.tensor(decays).repeat_interleave(folds)
        trials = trained(inner.repeat(len(decays), 1), each_decay)
        # (decays, outputs, held-out rows of all the folds)
        means, variances = (
            part.unflatten(0, (-1, folds)).transpose(1, 2).flatten(2)
            for part in trials.predict(x, held.repeat(len(decays), 1))
        )
        truth = y[held.flatten()].T[None]
        by_decay = map(Moments, means.split(1), variances.split(1))
        fits = [self._judge(found, truth) for found in by_decay]

        best = int(np.argmin([fit.loss for fit in fits]))
        self.weight_decay_ = decays[best]
        self._calibration = fits[best].calibration
        self._model = trained(_every_row(x), torch.tensor([decays[best]]))

    @abstractmethod
    def _judge(self, found: Moments, truth: Tensor) -> _Fit:
        """Each is (1, outputs, rows)."""

    def _moments(self, X: ArrayLike) -> Moments:
        check_is_fitted(self)
        x = _tensor(validate_data(self, X, reset=False, dtype=np.float64))
        return self._model.predict(x, _every_row(x))


class TGGMRegressor(MultiOutputMixin, RegressorMixin, _TGGM):
    __doc__ = f"""Regression with a predictive variance, by a truncated Gaussian graphical model.

    Inputs and targets are standardised inside. Trial models, fitted on four fifths of the rows,
    choose the weight decay and calibrate the variance on the rest.

    {_TGGM.__doc__}
    Examples
    --------
    >>> x = [[value] for value in range(40)]
    >>> model = si.TGGMRegressor(steps=200, random_state=0).fit(x, range(0, 80, 2))
    >>> mean, sd = model.predict([[20]], return_std=True)
    >>> bool(abs(mean[0] - 40) < 2)
    True
    """

    @torch.inference_mode(False)
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to X (rows, features) and y (rows,) or (rows, targets)."""
        inputs, values = validate_data(
            self, X, y, dtype=np.float64, multi_output=True, y_numeric=True, ensure_min_samples=2
        )
        self._fit(_tensor(inputs), _tensor(values).reshape(len(values), -1))
        self._target_shape = values.shape[1:]
        return self

    def predict(
        self, X: ArrayLike, return_std: bool = False
    ) -> NDArray[np.float64] | tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The mean of y and, if asked, its standard deviation. Only "ml" varies that by row."""
        moments = self._moments(X)
        shape = (-1, *self._target_shape)
        mean = moments.mean[0].T.reshape(shape).numpy()
        if not return_std:
            return mean
        sd = (moments.var * self._calibration).sqrt()
        return mean, sd[0].T.reshape(shape).numpy()

    def _judge(self, found: Moments, truth: Tensor) -> _Fit:
        squares = (truth - found.mean).square()
        ratio = (squares / found.var).nan_to_num(1, 1).mean(-1, keepdim=True)
        # Logarithms make targets in any units count alike.
        return _Fit(squares.mean(-1).clamp_min(1e-300).log().sum().item(), ratio)


class TGGMClassifier(ClassifierMixin, _TGGM):
    __doc__ = f"""Classification by a truncated Gaussian graphical model with a probit link.

    Inputs are standardised inside. Trial models, fitted on four fifths of the rows, choose the
    weight decay and calibrate the probabilities on the rest.

    {_TGGM.__doc__}
    Examples
    --------
    >>> x, y = [[value] for value in range(40)], ["low"] * 20 + ["high"] * 20
    >>> si.TGGMClassifier(steps=200, random_state=0).fit(x, y).predict([[3], [35]]).tolist()
    ['low', 'high']
    """

    @torch.inference_mode(False)
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to X (rows, features) and the classes y (rows,)."""
        inputs, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        classes, codes = np.unique(labels, return_inverse=True)
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise SominferError(
                f"TGGMClassifier: y has {len(classes)} class(es), and 2 to {MAX_CLASSES} are "
                "needed. Check that y is the column of classes; for amounts use TGGMRegressor."
            )
        self._fit(_tensor(inputs), torch.eye(len(classes))[codes])
        self.classes_ = classes
        return self

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The likeliest class of each row."""
        best = self._moments(X).mean[0].argmax(0).numpy()
        return self.classes_[best]

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Probabilities (rows, classes), in the order of `classes_`."""
        scores = self._moments(X).mean * self._calibration
        blocks = scores.split(_SCORES_AT_ONCE // len(self.classes_), -1)
        return torch.cat([probit.log_probabilities(f)[0].T for f in blocks]).exp().numpy()

    def _judge(self, found: Moments, truth: Tensor) -> _Fit:
        most = _SCORES_AT_ONCE // truth.shape[1]
        scores, chosen = found.mean[..., :most], truth[..., :most]

        def surprise(log_factor: float) -> float:
            fit = probit.log_probability(scores * np.exp(log_factor), chosen).sum().item()
            # The prior stops a few rows, all right by luck, from making every answer certain.
            return log_factor**2 - fit

        best = minimize_scalar(surprise, bounds=(-5, 5), options={"xatol": 0.01})
        return _Fit(best.fun, torch.tensor(best.x).exp())


def _folds(rows: int, count: int, random: torch.Generator) -> tuple[Tensor, Tensor]:
    """Four fifths of the rows and the other fifth, (count, n) each, taken in turn."""
    inner, held = hold_out(torch.arange(rows)[None], random)
    size = held.shape[1]
    order = torch.cat([held[0], inner[0]])
    turns = torch.stack([order.roll(-fold * size) for fold in range(count)])
    return turns[:, size:], turns[:, :size]


def _tensor(values: NDArray[Any]) -> Tensor:
    """A copy, because torch cannot share an array that is read-only or runs backwards."""
    return torch.from_numpy(np.array(values, dtype=np.float64, order="C"))


def _every_row(x: Tensor) -> Tensor:
    return torch.arange(len(x)).unsqueeze(0)
