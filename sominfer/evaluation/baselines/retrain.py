"""The paper's Retrain: a fresh natural-parameter network for each question."""

import numpy as np
import torch
from torch import Tensor

from sominfer.evaluation.baselines.generative import VARIANCE_FLOOR, gaussian_nll
from sominfer.evaluation.baselines.task import Array, Flags, Task
from sominfer.evaluation.baselines.tuning import HIDDEN_UNITS, MEMBERS, Candidates, Tuned, tune
from sominfer.models.bin.factors.base import Moments
from sominfer.models.bin.factors.npn import NPN


class _Direct(Candidates):
    """From the context, which here holds the known values too, to a Gaussian or a probit."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        no_parents = torch.zeros(MEMBERS, 0, dtype=torch.bool)
        self.npn = NPN(self.width, no_parents, self.features, (HIDDEN_UNITS,))

    def _outputs(self, context: Tensor) -> tuple[Moments, Tensor]:
        out = self.npn(self.npn.prepare(context), torch.empty(MEMBERS, len(context), 1, 0))
        mean = out.mean[:, :, 0]
        var = out.var[:, :, 0] + VARIANCE_FLOOR
        return Moments(mean, var), mean * (var + 0.5).rsqrt()

    def loss(self, context: Tensor, values: Tensor) -> Tensor:
        out, probit = self._outputs(context)
        nll = torch.where(
            self.indicator,
            -torch.special.log_ndtr(probit * (2 * values.nan_to_num() - 1)),
            gaussian_nll(self.standard(values), *out),
        )
        return (nll * ~values.isnan()).sum(dim=-1)

    def predict(self, context: Tensor, values: Tensor) -> Tensor:
        out, probit = self._outputs(context)
        return torch.where(self.indicator, torch.special.ndtr(probit), self.restore(out.mean))


class Retrain:
    """Each question's network is fitted when it is first asked."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._networks: dict[bytes, Tuned] = {}

    def fill(self, context: Array, values: Array, hidden: Flags) -> Array:
        task = self._task
        key = hidden.tobytes()
        if key not in self._networks:
            question = Task(
                task.inputs(task.context, task.values, hidden),
                task.values[:, hidden],
                np.zeros(hidden.sum(), np.intp),
                task.indicator[hidden],
                task.validation,
                task.seed,
            )
            self._networks[key] = tune(_Direct, question)
        filled = values.copy()
        inputs = task.inputs(context, values, hidden)
        filled[:, hidden] = self._networks[key].fill(inputs, values[:, hidden], hidden[hidden])
        return filled
