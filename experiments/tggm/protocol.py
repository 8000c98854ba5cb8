"""What both published tables share: the three networks, and how settings are chosen.

In each split, every candidate is trained on four fifths of the training rows and scored on the
other fifth. That split's best is then trained again on all its training rows, and tested once.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from sominfer.models.tggm_networks import Backprop, MaximumLikelihood
from sominfer.models.tggm_training import Schedule, Trained, hold_out, train


class ReLU(Backprop):
    """The baseline: TGGM-BP in everything but its activation."""

    def activate(self, a: Tensor) -> Tensor:
        return a.relu()


def methods(sweeps: int) -> dict[str, Callable[..., Backprop]]:
    return {"ReLU": ReLU, "TGGM-BP": Backprop, "TGGM-ML": partial(MaximumLikelihood, sweeps=sweeps)}


@dataclass(frozen=True)
class Task:
    """x (N, D), y (N, O), and the rows (S, n) of each split."""

    x: Tensor
    y: Tensor
    train_rows: Tensor
    test_rows: Tensor
    probit: bool


class Tuned(NamedTuple):
    """One model for each split, and the candidate (S,) that each split chose."""

    model: Trained
    choice: Tensor
    variance_ratio: Tensor


def tune(
    kind: Callable[..., Backprop],
    task: Task,
    error: Callable[[Trained, Task, Tensor], Tensor],
    args: argparse.Namespace,
) -> Tuned:
    """Choose by `error` on validation rows and train again. Test rows are never read."""
    random = torch.Generator().manual_seed(args.seed)
    splits = len(task.train_rows)
    candidates = torch.tensor(args.candidates)
    widths = [task.x.shape[1], *args.hidden, task.y.shape[1]]
    schedule = Schedule(args.steps, args.batch_size, args.learning_rate, task.probit)

    def fit(rows: Tensor, settings: Tensor) -> Trained:
        hidden_sd, decay = settings.T.contiguous()
        network = kind(widths, hidden_sd, task.probit, random)
        return train(network, task.x, task.y, rows, decay, schedule, random)

    inner, held = (part.repeat(len(candidates), 1) for part in hold_out(task.train_rows, random))
    trial = fit(inner, candidates.repeat_interleave(splits, 0))
    choice = error(trial, task, held).view(-1, splits).argmin(0)
    ratio = trial.variance_ratio(task.x, task.y, held)[choice * splits + torch.arange(splits)]
    return Tuned(fit(task.train_rows, candidates[choice]), choice, ratio)


def command_line(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--hidden", type=lambda text: [*map(int, text.split("-"))], required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--learning-rate", type=float, required=True)
    parser.add_argument("--sweeps", type=int, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--candidates",
        type=lambda text: [*map(float, text.split("/"))],
        nargs="+",
        required=True,
        metavar="HIDDEN_SD/DECAY",
    )
    return parser


def save(args: argparse.Namespace, results: dict[str, dict[str, object]]) -> None:
    args.out.parent.mkdir(parents=True, exist_ok=True)
    record = {"data": args.data.name.split(".")[0], "hidden": args.hidden, "methods": results}
    args.out.write_text(json.dumps(record, indent=1) + "\n")
