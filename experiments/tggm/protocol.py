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
from typing import NamedTuple, cast, get_args

import torch
from torch import Tensor

from sominfer.tggm.networks import Backprop, MaximumLikelihood
from sominfer.tggm.training import Scale, Schedule, Trained, hold_out, train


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


class Candidate(NamedTuple):
    hidden_sd: float
    decay: float
    learning_rate: float
    scale: Scale


def candidate(text: str) -> Candidate:
    hidden_sd, decay, rate, scale = text.split("/")
    if scale not in get_args(Scale):
        raise argparse.ArgumentTypeError(f"the scale in {text} is not one of {get_args(Scale)}")
    return Candidate(float(hidden_sd), float(decay), float(rate), cast(Scale, scale))


@dataclass(frozen=True)
class Models:
    """Models in a fixed order, held as stacks beside the places that each stack fills."""

    stacks: list[tuple[Tensor, Trained]]

    def each(self, measure: Callable[[Trained, Tensor], Tensor], rows: Tensor) -> Tensor:
        """`measure` of each model on its own rows."""
        found = torch.cat([measure(stack, rows[places]) for places, stack in self.stacks])
        return found[torch.cat([places for places, _ in self.stacks]).argsort()]


class Tuned(NamedTuple):
    """Each split's model and variance factor, and each candidate's validation error (C, S)."""

    models: Models
    validation: Tensor
    variance_ratio: Tensor

    def choices(self) -> dict[str, object]:
        return {
            "choice": self.validation.argmin(0).tolist(),
            "validation": self.validation.tolist(),
        }


def tune(
    kind: Callable[..., Backprop],
    task: Task,
    error: Callable[[Trained, Tensor], Tensor],
    args: argparse.Namespace,
) -> Tuned:
    """Choose by `error` on validation rows and train again. Test rows are never read."""
    random = torch.Generator().manual_seed(args.seed)
    splits = len(task.train_rows)
    widths = [task.x.shape[1], *args.hidden, task.y.shape[1]]

    def fit(rows: Tensor, settings: list[Candidate]) -> Models:
        schedules = [Schedule(args.steps, args.batch_size, *c[2:]) for c in settings]
        stacks = []
        for schedule in dict.fromkeys(schedules):
            places = torch.tensor([at for at, own in enumerate(schedules) if own == schedule])
            hidden_sd, decay = torch.tensor([c[:2] for c in settings])[places].T.contiguous()
            network = kind(widths, hidden_sd, task.probit, random)
            stack = train(network, task.x, task.y, rows[places], decay, schedule, random)
            stacks.append((places, stack))
        return Models(stacks)

    inner, held = (p.repeat(len(args.candidates), 1) for p in hold_out(task.train_rows, random))
    trials = fit(inner, [c for c in args.candidates for _ in range(splits)])
    validation = trials.each(error, held).view(-1, splits)
    choice = validation.argmin(0)
    ratios = trials.each(lambda stack, rows: stack.variance_ratio(task.x, task.y, rows), held)
    models = fit(task.train_rows, [args.candidates[at] for at in choice])
    return Tuned(models, validation, ratios[choice * splits + torch.arange(splits)])


def command_line(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--hidden", type=lambda text: [*map(int, text.split("-"))], required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--sweeps", type=int, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--candidates", type=candidate, nargs="+", required=True, metavar="SD/DECAY/RATE/SCALE"
    )
    return parser


def save(args: argparse.Namespace, results: dict[str, dict[str, object]]) -> None:
    args.out.parent.mkdir(parents=True, exist_ok=True)
    record = {
        "data": args.data.name.split(".")[0],
        "hidden": args.hidden,
        "candidates": [c._asdict() for c in args.candidates],
        "methods": results,
    }
    args.out.write_text(json.dumps(record, indent=1) + "\n")
