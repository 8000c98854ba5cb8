"""`sominfer infer`: ask a model about a table, a folder, or one new night."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from sominfer.errors import SominferError, count
from sominfer.tables.suffixes import COHORTS, TABLES

NIGHT, TABLE, FOLDER = "one recording", f"a table ({', '.join(TABLES)})", "a folder"
GOES_WITH = {
    **dict.fromkeys(("known", "annotations", "json", "plot"), (NIGHT,)),
    **dict.fromkeys(("labels", "pattern", "exclude", "join"), (FOLDER,)),
    **dict.fromkeys(("out", "id"), (TABLE, FOLDER)),
    "channel": (NIGHT, FOLDER),
    "signals": (TABLE,),
}


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "infer",
        help="infer the unknowns of one recording or a folder, or fill a table's empty cells",
        description="Infer whatever is not known, with its probability or interval.",
    )
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a folder that `sominfer train` wrote")
    add(
        "source",
        type=Path,
        nargs="?",
        metavar="SOURCE",
        help="a recording, folder, table or cohort YAML",
    )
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
    add_accelerator(parser)
    add = parser.add_argument_group("for one person").add_argument
    pairs = {"action": "extend", "nargs": "+", "default": []}
    add("--known", metavar="NAME=VALUE", help="a known fact, such as age=63", **pairs)
    add("--channel", metavar="ROLE=LABEL", help="a channel to use, such as eeg=C4-M1", **pairs)
    add("--annotations", type=Path, metavar="FILE", help="if not beside the recording", **pairs)
    add("--json", action="store_true", help="print JSON, for scripts")
    add("--plot", type=Path, metavar="PNG", help="draw the night, and what a target rests on")
    add = parser.add_argument_group("for a table or a folder").add_argument
    add("--out", type=Path, metavar="FILLED.csv", help="where to write it (default: stdout)")
    add("--signals", metavar="STORE", help="the store with the rows' recordings")
    add("--id", metavar="COLUMN", help="names each row's recording (default: as in training)")
    add = parser.add_argument_group("for a folder, as in `sominfer check`").add_argument
    add("--labels", type=Path, metavar="TABLE", help="known facts (default: the folder's table)")
    add("--pattern", help="a recording's name, such as 'psg-{id}' (default: a guess)")
    add("--exclude", metavar="GLOB", action="append", default=[], help="leave files out")
    add("--join", metavar="PATTERN", action="append", default=[], help="the files of one night")
    parser.set_defaults(run=run)


def add_accelerator(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--accelerator",
        choices=("cpu", "cuda"),
        default="cpu",
        help="where to answer (default: cpu)",
    )


def run(args: argparse.Namespace) -> int:
    from sominfer.files import check_file
    from sominfer.prediction.folder.question import FolderQuestion, is_folder

    is_table = args.source is not None and args.source.suffix.lower() in TABLES + COHORTS
    kind = FOLDER if is_folder(args.source) else TABLE if is_table else NIGHT
    targets = [name.strip() for name in (args.targets or "").split(",") if name.strip()]
    question = targets, args.method, args.coverage, args.next
    known, channels = _pairs("known", args.known), _pairs("channel", args.channel)
    _check(args, kind, targets, known)
    inputs = [args.source, args.signals]
    if kind == FOLDER:
        choices = args.labels, args.id, args.pattern, channels, args.exclude, args.join
        folder = FolderQuestion(args.source, *choices)
        inputs = [*folder.tables()]
    if args.out or args.plot:
        check_file(args.out or args.plot, inputs, picture=bool(args.plot))

    from sominfer.prediction.saved.saving import load_model

    model = load_model(args.model)
    model.use(args.accelerator)
    if kind == NIGHT:
        from sominfer.cli.reply import describe
        from sominfer.prediction.one_night import ask_about, reply

        person = ask_about(model, args.source, known, channels, args.annotations)
        result = reply(model, person, *question)
        print(json.dumps(result, indent=2) if args.json else describe(result, args.next))
        if args.plot:
            from sominfer.evaluation.explain.one_night import plot_night

            plot_night(model, person, targets, args.plot)
        return 0

    from sominfer.prediction.fill_table import fill_table, read_questions
    from sominfer.tables.write import write_csv

    if kind == TABLE:
        asked = read_questions(model, args.source, args.signals, args.id)
        write_csv(fill_table(model, asked, *question), args.out or sys.stdout)
        return 0

    from sominfer.prediction.folder.read import read_folder

    with read_folder(model, folder) as (asked, set_aside):
        write_csv(fill_table(model, asked, *question, by_id="maybe"), args.out or sys.stdout)
    if args.out:
        print(f"{args.out}: {count(len(asked.saved), 'row')}, {len(set_aside):,} set aside")
    return 1 if set_aside else 0


def _check(args: argparse.Namespace, kind: str, targets: list[str], known: dict[str, str]) -> None:
    """All that can be told without the wait for torch."""
    from sominfer.prediction.saved.manifest import check_question

    is_there = args.source is None or args.source.exists()
    if not (is_there or args.source.with_suffix(".hea").exists()):
        raise SominferError("No such file or folder. Check the path.", file=args.source)
    for flag, kinds in GOES_WITH.items():
        if getattr(args, flag) and kind not in kinds:
            wanted = " or ".join(kinds)
            raise SominferError(f"--{flag} goes with {wanted}. Remove it, or give such a SOURCE.")
    if not 0 < args.coverage < 1:
        raise SominferError(
            f"--coverage is {args.coverage:g}. Give a fraction between 0 and 1, such as 0.9."
        )
    if args.plot and args.source is None:
        raise SominferError("--plot needs a recording. Name one after the model.")
    for file in args.annotations:
        if not file.is_file():
            raise SominferError("no such annotation file. Check the path.", file=file)
    roles = [text.rpartition("=")[0] for text in args.channel]
    asked = [*targets, *filter(None, [args.next])]
    check_question(args.model, asked, known, roles, args.signals)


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
