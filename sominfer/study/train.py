"""What `sominfer train` does with an experiment: split, fit, write the card and save."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from sominfer.errors import SominferError
from sominfer.evaluation import baselines
from sominfer.file_kinds import paths_in
from sominfer.files import check_folder, check_writable, refuse_inside_store
from sominfer.pipeline.values.findings import looked_at
from sominfer.prediction.record import relative, with_paths
from sominfer.settings import read_yaml, study_folder, validate
from sominfer.training.cluster.launch import check_launch
from sominfer.training.experiment import Experiment, load_data
from sominfer.training.settings import Machine
from sominfer.training.splits import set_test_aside
from sominfer.variables.schema import need_columns

if TYPE_CHECKING:
    from sominfer.prediction.model import Model
    from sominfer.training.fit import Validation


def train_table(given: dict[str, Any], out: Path, machine: Machine) -> int:
    """`given` is an experiment's settings, with paths that start at the current folder."""
    study = study_folder(Path(given["table"]))
    content = with_paths(given, lambda path: relative(path, study))
    return train(content, "sominfer train", study, out, machine)


def train_file(file: Path, overrides: dict[str, int], out: Path, machine: Machine) -> int:
    return train(read_yaml(file) | overrides, file, study_folder(file), out, machine)


def train(content: dict[str, Any], origin: object, study: Path, out: Path, machine: Machine) -> int:
    """The exit status."""
    experiment = validate(Experiment, content, origin, study)
    written = validate(Experiment, content, origin)
    check_launch(machine)
    baselines.check_names(experiment.evaluation.baselines)
    check_folders(out, machine)
    data, declared = load_data(experiment), (*experiment.variables, *experiment.covariates)
    need_columns(data.table, declared, data.origin)
    data = looked_at(data, declared)
    split = set_test_aside(data, experiment.split, experiment.seed)

    # Only now, so that a mistake above is told without the wait for torch.
    from sominfer.evaluation.report.card import model_card
    from sominfer.evaluation.validation import validation_metrics
    from sominfer.prediction.saved.saving import MODEL_FOLDER, save_model
    from sominfer.training import record
    from sominfer.training.fit import fit_plan

    check_folder(out, MODEL_FOLDER, paths_in(content, study))

    def deliver(model: Model, validation: Validation) -> None:
        model.record = record.with_experiment(model.record, written, study, out)
        # Saved first, so that a fault in a test row cannot cost the training.
        save_model(model, out)
        model.validation = validation_metrics(model, validation)
        model.card = model_card(model, data.take(split[1]) if len(split[1]) else None)
        save_model(model, out)
        print(_summary(model, out))

    fit_plan(data, experiment, machine, split=split, deliver=deliver)
    return 0


def check_folders(out: Path, machine: Machine) -> None:
    """Find out now, not after hours of training, that the model cannot be saved."""
    check_writable(out.parent)
    for flag, folder in (("--checkpoints", machine.checkpoints), ("--logs", machine.logs)):
        if folder and folder.resolve().is_relative_to(out.resolve()):
            raise SominferError(
                f"{flag} {folder} is inside the model's folder, which DVC deletes before a rerun. "
                "Name a folder outside it."
            )
    for folder in filter(None, (machine.checkpoints, machine.logs)):
        refuse_inside_store(folder)
        check_writable(folder)


def _summary(model: Model, out: Path) -> str:
    facts = model.record
    rows, history = facts.rows, facts.history
    kind = "simulated rows" if facts.simulated else "rows"
    lines = [
        f"Trained {history[-1]['phase'].upper()} on {rows['train']} {kind}; "
        f"{rows['validation']} for validation, {rows['test']} held out for the report."
    ]
    kept = next(past for past in history if past["epoch"] == facts.kept_epoch)
    if kept["validation_loss"] is not None:
        lines.append(
            f"Kept epoch {kept['epoch']} of {history[-1]['epoch']}, "
            f"with validation loss {kept['validation_loss']:.3f}."
        )
    return "\n".join([*lines, f"Saved {out}"])
