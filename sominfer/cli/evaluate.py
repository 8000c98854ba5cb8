"""`sominfer evaluate`."""

import argparse
from pathlib import Path
from typing import Any

from sominfer.cli.flags import add_overwrite, comma_list

SETTINGS = ("groups", "confounds", "baselines", "folds", "repeats")


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "evaluate",
        help="write a model's report",
        description="Score a model on people it has not seen, beside models trained without each "
        "source of information. Writes an HTML page, its tables and figures, and every prediction.",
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
    add("--out", type=Path, required=True, metavar="DIR", help="the report's folder")
    add(
        "--workers",
        type=int,
        metavar="N",
        help="models trained at once; default: one for each GPU, or for each core up to 4",
    )
    add("--scheduler", metavar="ADDRESS", help='train them on a Dask scheduler, or "slurm"')
    add = parser.add_argument_group("in place of the experiment's evaluation block").add_argument
    add("--experiment", type=Path, metavar="FILE.yaml", help="take the block as it is now")
    add("--groups", type=comma_list, metavar="A,B", help="columns to break the results down by")
    add(
        "--confounds",
        type=comma_list,
        metavar="A,B",
        help="more columns that may give a label away",
    )
    add("--baselines", type=comma_list, metavar="A,B", help="methods to compare, such as retrain")
    add(
        "--folds",
        type=int,
        metavar="N",
        help="cross-validate by person; 1 scores the saved model on its held-out people",
    )
    add("--repeats", type=int, metavar="N", help="repeat the cross-validation")
    add_overwrite(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from sominfer.evaluation.running.options import Resources, overrides

    resources = Resources(args.workers, args.scheduler, out=args.out)
    flags = {name: value for name in SETTINGS if (value := getattr(args, name)) is not None}
    given = overrides(args.experiment, flags, external=args.source is not None)

    from sominfer.evaluation.folders import REPORT_FOLDER
    from sominfer.files import check_folder
    from sominfer.prediction.saved.manifest import check_question

    check_question(args.model, store=args.signals)
    inputs = (args.model, args.source, args.signals)
    check_folder(args.out, REPORT_FOLDER, args.overwrite, inputs)

    from sominfer.evaluation.evaluate import make_report
    from sominfer.evaluation.report.wording import summary
    from sominfer.evaluation.running.finished_jobs import forget_jobs
    from sominfer.evaluation.sources import Sources
    from sominfer.prediction.saved.saving import load_model

    model, sources = load_model(args.model), Sources(args.source, args.signals)
    report = make_report(model, sources, given, resources)
    report.save(args.out, overwrite=args.overwrite)
    forget_jobs(args.out)
    print(f"{summary(report._content)}\n\nReport: {args.out / 'report.html'}")
    return 0
