"""One row of the published regression table, from a .npz of x, y, train_index and test_index."""

import sys
import time
from functools import partial

import numpy as np
import torch
from protocol import Task, command_line, methods, save, tune
from torch import Tensor

from sominfer.tggm.training import Trained


def rmse(task: Task, model: Trained, rows: Tensor) -> Tensor:
    return (model.predict(task.x, rows).mean - task.y[rows].mT).square().mean((1, 2)).sqrt()


def moments(task: Task, model: Trained, rows: Tensor) -> Tensor:
    return torch.stack(model.predict(task.x, rows), 1)


def main() -> None:
    args = command_line(__doc__).parse_args()
    data = {name: torch.tensor(array) for name, array in np.load(args.data).items()}
    splits = data["train_index"].long(), data["test_index"].long()
    task = Task(data["x"].double(), data["y"].double().unsqueeze(1), *splits, probit=False)
    truth = task.y[task.test_rows].mT
    results: dict[str, dict[str, object]] = {}
    for name, kind in methods(args.sweeps).items():
        began = time.process_time()
        tuned = tune(kind, task, partial(rmse, task), args)
        mean, var = tuned.models.each(partial(moments, task), task.test_rows).unbind(1)
        forecast = torch.distributions.Normal(mean, (var * tuned.variance_ratio).sqrt())
        covered = (truth - mean).abs() <= 1.96 * forecast.stddev
        results[name] = {
            "rmse": tuned.models.each(partial(rmse, task), task.test_rows).tolist(),
            "log_likelihood": forecast.log_prob(truth).mean((1, 2)).tolist(),
            "coverage_95": covered.double().mean((1, 2)).tolist(),
            **tuned.choices(),
            "cpu_seconds": time.process_time() - began,
        }
        print(f"{args.data.stem}: {name} is done", file=sys.stderr)
    save(args, results)


if __name__ == "__main__":
    main()
