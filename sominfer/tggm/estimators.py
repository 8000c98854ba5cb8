"""Truncated Gaussian graphical models (Su et al., 2016) as scikit-learn estimators."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from numbers import Integral
from typing import Annotated, Any, Literal, Self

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
from sominfer.models.factors.base import Moments
from sominfer.settings import Settings, validate
from sominfer.tggm import probit
from sominfer.tggm.networks import Backprop, MaximumLikelihood
from sominfer.tggm.training import Scale, Schedule, Trained, hold_out, train

MAX_CLASSES = 1000
_SCORES_AT_ONCE = 2**16


class _Parameters(Settings):
    hidden_layer_sizes: Annotated[
        tuple[Annotated[int, Field(ge=1, le=4096)], ...], Field(min_length=1, max_length=2)
    ]
    method: Literal["bp", "ml"]
    hidden_sd: float = Field(ge=0.001, le=100)
    weight_decay: float = Field(ge=0)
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
    weight_decay : float
        Each step shrinks the weights by this fraction of the learning rate.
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
        weight_decay: float = 0.05,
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
        """Training rows understate the error, so a first model is calibrated on held-out ones."""
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        random = torch.Generator().manual_seed(int(seed))
        inner, held = hold_out(_every_row(x), random)
        self._calibration = self._calibrate(self._train(x, y, inner, random), x, y, held)
        self._model = self._train(x, y, _every_row(x), random)

    @abstractmethod
    def _calibrate(self, model: Trained, x: Tensor, y: Tensor, rows: Tensor) -> Tensor:
        """The factor on the model's variance, or on its class scores, that suits these rows."""

    def _train(self, x: Tensor, y: Tensor, rows: Tensor, random: torch.Generator) -> Trained:
        given = {name: getattr(self, name) for name in _Parameters.model_fields}
        if isinstance(self.hidden_layer_sizes, Integral):
            given["hidden_layer_sizes"] = (self.hidden_layer_sizes,)
        p = validate(_Parameters, given, type(self).__name__)
        widths = [x.shape[1], *p.hidden_layer_sizes, y.shape[1]]
        shape = widths, torch.tensor([p.hidden_sd]), isinstance(self, ClassifierMixin), random
        network = MaximumLikelihood(*shape, p.sweeps) if p.method == "ml" else Backprop(*shape)
        schedule = Schedule(p.steps, p.batch_size, p.learning_rate, p.scale)
        return train(network, x, y, rows, torch.tensor([p.weight_decay]), schedule, random)

    def _moments(self, X: ArrayLike) -> Moments:
        check_is_fitted(self)
        x = _tensor(validate_data(self, X, reset=False, dtype=np.float64))
        return self._model.predict(x, _every_row(x))


class TGGMRegressor(MultiOutputMixin, RegressorMixin, _TGGM):
    __doc__ = f"""Regression with a predictive variance, by a truncated Gaussian graphical model.

    Inputs and targets are standardised inside. A second model, fitted on four fifths of the rows,
    calibrates the variance on the rest.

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
        mean, sd = (
            values[0].T.reshape(-1, *self._target_shape).numpy()
            for values in (moments.mean, (moments.var * self._calibration).sqrt())
        )
        return (mean, sd) if return_std else mean

    def _calibrate(self, model: Trained, x: Tensor, y: Tensor, rows: Tensor) -> Tensor:
        return model.variance_ratio(x, y, rows)


class TGGMClassifier(ClassifierMixin, _TGGM):
    __doc__ = f"""Classification by a truncated Gaussian graphical model with a probit link.

    Inputs are standardised inside. A second model, fitted on four fifths of the rows, calibrates
    the probabilities on the rest.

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

    def _calibrate(self, model: Trained, x: Tensor, y: Tensor, rows: Tensor) -> Tensor:
        rows = rows[:, : _SCORES_AT_ONCE // y.shape[1]]
        scores, chosen = model.predict(x, rows).mean, y[rows].mT

        def surprise(log_factor: float) -> float:
            fit = probit.log_probability(scores * np.exp(log_factor), chosen).sum().item()
            # The prior stops a few rows, all right by luck, from making every answer certain.
            return log_factor**2 - fit

        return torch.tensor(
            minimize_scalar(surprise, bounds=(-5, 5), options={"xatol": 0.01}).x
        ).exp()


def _tensor(values: NDArray[Any]) -> Tensor:
    """A copy, because torch cannot share an array that is read-only or runs backwards."""
    return torch.from_numpy(np.array(values, dtype=np.float64, order="C"))


def _every_row(x: Tensor) -> Tensor:
    return torch.arange(len(x)).unsqueeze(0)
