"""One row of the published classification table, on any table of numbers with a class.

The data is a .npz of x and y, or a CSV (perhaps compressed) with no header and the class last.
A .npz may bring its own train_index and test_index; otherwise it is five-fold cross-validation.
"""

import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from protocol import Task, command_line, methods, save, tune
from torch import Tensor

from sominfer.tggm.training import Trained

FOLDS = 5


def read(path: Path, seed: int) -> Task:
    if path.suffix == ".npz":
        data = dict(np.load(path))
    else:
        table = pd.read_csv(path, header=None)
        data = {"x": table.iloc[:, :-1].to_numpy(float), "y": table.iloc[:, -1].to_numpy()}
    if not np.isfinite(data["x"]).all() or pd.isna(data["y"]).any():
        raise SystemExit(f"{path}: some cells are empty or infinite. Fill them or drop their rows.")
    classes, codes = np.unique(data["y"].ravel(), return_inverse=True)
    if "test_index" in data:
        splits = [np.atleast_2d(data[name]) for name in ("train_index", "test_index")]
    else:
        # Stacked models need equal folds, so up to four rows are only ever trained on.
        order, size = np.random.default_rng(seed).permutation(len(codes)), len(codes) // FOLDS
        turns = np.stack([np.roll(order, -fold * size) for fold in range(FOLDS)])
        splits = [turns[:, size:], turns[:, :size]]
    x = torch.tensor(data["x"], dtype=torch.float32).flatten(1).contiguous()
    train_rows, test_rows = (torch.tensor(rows).long() for rows in splits)
    return Task(x, torch.eye(len(classes))[codes], train_rows, test_rows, probit=True)


def error_rate(task: Task, model: Trained, rows: Tensor) -> Tensor:
    return (model.predict(task.x, rows).mean.argmax(1) != task.y[rows].argmax(2)).double().mean(1)


def main() -> None:
    args = command_line(__doc__).parse_args()
    task = read(args.data, args.seed)
    error = partial(error_rate, task)
    results: dict[str, dict[str, object]] = {}
    for name, kind in methods(args.sweeps).items():
        began = time.process_time()
        tuned = tune(kind, task, error, args)
        results[name] = {
            "accuracy": (100 - 100 * tuned.models.each(error, task.test_rows)).tolist(),
            **tuned.choices(),
            "cpu_seconds": time.process_time() - began,
        }
        print(f"{args.data.name}: {name} is done", file=sys.stderr)
    save(args, results)


if __name__ == "__main__":
    main()
