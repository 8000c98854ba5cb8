"""`sominfer infer`: ask a model about a table, or about one new night."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from sominfer.errors import SominferError
from sominfer.tables.suffixes import COHORTS, TABLES


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "infer",
        help="infer the unknowns of one recording, or fill a table's empty cells",
        description="Infer whatever is not known, with its probability or interval.",
    )
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a folder that `sominfer train` wrote")
    add("source", type=Path, nargs="?", metavar="SOURCE", help="a recording, table or cohort YAML")
    add("--targets", metavar="A,B", help="infer these even where they are known")
    add("--next", metavar="TARGET", help="rank the unknowns by how much each would narrow TARGET")
    add(
        "--coverage",
        type=float,
        default=0.9,
        metavar="FRACTION",
        help="of intervals (default: 0.9)",
    )
    add(
        "--method",
        choices=("posterior", "map", "joint", "forward"),
        default="posterior",
        help="the posterior (default), or a point estimate: map is the paper's",
    )
    add = parser.add_argument_group("for one person").add_argument
    pairs = {"action": "extend", "nargs": "+", "default": []}
    add("--known", metavar="NAME=VALUE", help="a known fact, such as age=63", **pairs)
    add("--channel", metavar="ROLE=LABEL", help="a channel to use, such as eeg=C4-M1", **pairs)
    add("--annotations", type=Path, metavar="FILE", help="if not beside the recording", **pairs)
    add("--json", action="store_true", help="print JSON, for scripts")
    add("--plot", type=Path, metavar="PNG", help="draw the night and what the encoder weighed")
    add = parser.add_argument_group("for a table").add_argument
    add("--out", type=Path, metavar="FILLED.csv", help="where to write it (default: stdout)")
    add("--signals", metavar="STORE", help="the store with the rows' recordings")
    add("--id", metavar="COLUMN", help="names each row's recording (default: as in training)")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    is_table = args.source is not None and args.source.suffix.lower() in TABLES + COHORTS
    for_one = ("known", "channel", "annotations", "json", "plot")
    misplaced = for_one if is_table else ("out", "signals", "id")
    for flag in misplaced:
        if getattr(args, flag):
            wanted = "one recording" if is_table else f"a table ({', '.join(TABLES)})"
            raise SominferError(f"--{flag} goes with {wanted}. Remove it, or give such a SOURCE.")
    targets = [name.strip() for name in (args.targets or "").split(",") if name.strip()]
    question = targets, args.method, args.coverage, args.next
    known, channels = _pairs("known", args.known), _pairs("channel", args.channel)
    if not 0 < args.coverage < 1:
        raise SominferError(
            f"--coverage is {args.coverage:g}. Give a fraction between 0 and 1, such as 0.9."
        )
    if args.plot and args.source is None:
        raise SominferError("--plot needs a recording. Name one after the model.")

    from sominfer.files import check_file

    if args.out or args.plot:
        check_file(args.out or args.plot, (args.source, args.signals), picture=bool(args.plot))

    from sominfer.prediction.saving import load_model

    model = load_model(args.model)
    if is_table:
        from sominfer.prediction.fill_table import fill_table, read_questions
        from sominfer.tables.write import write_csv

        asked = read_questions(model, args.source, args.signals, args.id)
        write_csv(fill_table(model, asked, *question), args.out or sys.stdout)
    else:
        from sominfer.cli.reply import describe
        from sominfer.prediction.one_night import ask_about, plot, reply

        person = ask_about(model, args.source, known, channels, args.annotations)
        result = reply(model, person, *question)
        print(json.dumps(result, indent=2) if args.json else describe(result, args.next))
        if args.plot and person.night:
            plot(model, person.night, args.plot)


def _pairs(flag: str, texts: list[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        name, equals, value = text.rpartition("=")
        if not (equals and value.strip()):
            raise SominferError(
                f'--{flag} {text}: write it as NAME=VALUE, with no space at "=". '
                f"A recording goes before --{flag}."
            )
        if pairs.setdefault(name, value) != value:
            raise SominferError(f'--{flag}: "{name}" is given twice. Keep one.')
    return pairs
