"""What `sominfer train` does with an experiment: split, fit, write the card and save."""

import os
import signal
from pathlib import Path

from sominfer.errors import SominferError
from sominfer.evaluation.report.card import model_card
from sominfer.prediction.predictor import Predictor
from sominfer.prediction.saving import check_destination
from sominfer.training import record
from sominfer.training.experiment import Experiment, load_data
from sominfer.training.fit import fit_plan
from sominfer.training.launch import check_launch
from sominfer.training.preemption import Preempted
from sominfer.training.settings import Machine
from sominfer.training.splits import set_test_aside


def train(experiment: Experiment, out: Path, machine: Machine) -> int:
    """The exit status."""
    check_launch(machine)
    _check_folders(out, machine)
    data = load_data(experiment)
    split = set_test_aside(data, experiment.split, experiment.seed)

    def deliver(model: Predictor) -> None:
        record.describe_experiment(model, experiment, out)
        # Saved first, so that a fault in a test row cannot cost the training.
        model.save(out)
        model.card = model_card(model, data.take(split[1]) if len(split[1]) else None)
        model.save(out)
        print(_summary(model, out))

    try:
        fit_plan(data, experiment, machine, split=split, deliver=deliver)
    except Preempted:
        return 128 + signal.SIGTERM
    return 0


def _check_folders(out: Path, machine: Machine) -> None:
    """Find out now, not after hours of training, that the model cannot be saved."""
    check_destination(out)
    for flag, folder in (("--checkpoints", machine.checkpoints), ("--logs", machine.logs)):
        if folder and folder.resolve().is_relative_to(out.resolve()):
            raise SominferError(
                f"{flag} {folder} is inside the model's folder, which DVC deletes before a rerun. "
                "Name a folder outside it."
            )
    for folder in filter(None, (out, machine.checkpoints, machine.logs)):
        existing = next(one for one in (folder, *folder.absolute().parents) if one.exists())
        if not (existing.is_dir() and os.access(existing, os.W_OK)):
            raise SominferError(f"{folder}: cannot write in {existing}. Name another place.")


def _summary(model: Predictor, out: Path) -> str:
    facts = model.training
    rows, history = facts["rows"], facts["history"]
    kind = "simulated rows" if facts["simulated"] else "rows"
    lines = [
        f"Trained {history[-1]['phase'].upper()} on {rows['train']} {kind}; "
        f"{rows['validation']} for validation, {rows['test']} held out for the report."
    ]
    kept = next(past for past in history if past["epoch"] == facts["kept_epoch"])
    if kept["validation_loss"] is not None:
        lines.append(
            f"Kept epoch {kept['epoch']} of {history[-1]['epoch']}, "
            f"with validation loss {kept['validation_loss']:.3f}."
        )
    return "\n".join([*lines, f"Saved {out}"])
