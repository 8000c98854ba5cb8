"""`sominfer evaluate`."""

import argparse
from pathlib import Path
from typing import Any

from sominfer.errors import SominferError

MOST_WORKERS = 256
SETTINGS = ("groups", "baselines", "folds", "repeats")


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "evaluate",
        help="write a model's report",
        description="Score a model on people it has not seen, beside models trained without each "
        "source of information. Writes one HTML page, and the same figures as JSON and CSV.",
    )
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a model folder")
    add(
        "source",
        type=Path,
        nargs="?",
        metavar="TABLE|COHORT.yaml",
        help="other people to evaluate on; by default those that training held out",
    )
    add("--signals", metavar="STORE", help="the store with the table's recordings")
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder, or an old report's")
    add(
        "--workers",
        type=int,
        metavar="N",
        help="models trained at once; default: the cores, up to 4",
    )
    add = parser.add_argument_group("in place of the experiment's evaluation block").add_argument
    add("--experiment", type=Path, metavar="FILE.yaml", help="take the block as it is now")
    add("--groups", type=_names, metavar="A,B", help="columns to break the results down by")
    add("--baselines", type=_names, metavar="A,B", help="methods to compare, such as retrain")
    add("--folds", type=int, metavar="N", help="cross-validate by person, retraining in each fold")
    add("--repeats", type=int, metavar="N", help="repeat the cross-validation")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    if args.workers is not None and not 1 <= args.workers <= MOST_WORKERS:
        raise SominferError(f"--workers is {args.workers}. Give a number from 1 to {MOST_WORKERS}.")

    from sominfer.evaluation.overrides import overrides

    flags = {name: value for name in SETTINGS if (value := getattr(args, name)) is not None}
    given = overrides(args.experiment, flags, external=args.source is not None)

    from sominfer.evaluation.report import files
    from sominfer.files import check_folder

    check_folder(args.out, files.REPORT_FOLDER, (args.model, args.source, args.signals))

    from sominfer.evaluation.evaluate import evaluate
    from sominfer.evaluation.report.wording import summary

    report = evaluate(args.model, args.source, args.signals, given, args.workers)
    files.write_report(report, args.out)
    print(f"{summary(report)}\n\nReport: {args.out / files.PAGE}")
    return 0


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
