"""`sominfer explain`."""

import argparse
from pathlib import Path
from typing import Any

from sominfer.cli.flags import add_accelerator, add_overwrite
from sominfer.errors import SominferError


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "explain",
        help="say what in the night a model's answers rest on",
        description="For each variable, weigh each signal, stage, EEG band and third of the night, "
        "on people that the model has not seen. Writes a page, a table and a figure.",
    )
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a model folder")
    others = "other people; by default those that training held out"
    add("source", type=Path, nargs="?", metavar="TABLE|COHORT.yaml", help=others)
    add("--signals", metavar="STORE", help="the store with the table's recordings")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder to write")
    add("--people", type=int, default=400, metavar="N", help="use at most N (default: 400)")
    add_accelerator(parser)
    add_overwrite(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from sominfer.evaluation.folders import EXPLANATION_FOLDER
    from sominfer.files import check_folder
    from sominfer.prediction.saved.manifest import check_question

    if args.source and not args.source.exists():
        raise SominferError("No such file. Check the path.", file=args.source)
    check_question(args.model, store=args.signals)
    inputs = (args.model, args.source, args.signals)
    check_folder(args.out, EXPLANATION_FOLDER, args.overwrite, inputs)

    from sominfer.evaluation.explain.explanation import explain
    from sominfer.evaluation.sources import Sources
    from sominfer.prediction.saved.saving import load_model

    model = load_model(args.model)
    model.use(args.accelerator)
    found = explain(model, Sources(args.source, args.signals), args.people)
    found.save(args.out, overwrite=args.overwrite)
    print(f"{found!r}\n\nExplanation: {args.out / 'explain.html'}")
