"""`sominfer check`, `fetch` and `qc`: look at a cohort before and after ingest."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from sominfer.cli.flags import add_overwrite
from sominfer.errors import SominferError


def register(commands: Any) -> None:
    parser = commands.add_parser("check", help="say what ingest, or an experiment, would read")
    parser.add_argument(
        "sources", metavar="SOURCE", nargs="+", help="folder, files, cohort or experiment YAML"
    )
    parser.add_argument("--labels", metavar="TABLE", type=Path, help="default: the folder's table")
    parser.add_argument("--id", metavar="COLUMN", help="the table's id column (default: a guess)")
    parser.add_argument("--pattern", help="a recording's name, such as 'shhs2-{id}'")
    parser.add_argument("--preset", metavar="NAME", help="a known cohort's channel labels")
    parser.add_argument(
        "--exclude", metavar="GLOB", action="append", default=[], help="leave files out; repeatable"
    )
    parser.add_argument(
        "--join",
        metavar="PATTERN",
        action="append",
        default=[],
        help="the files of one night, such as '{id}_part*' or '{id}/*'; repeatable",
    )
    parser.add_argument("--out", metavar="FILE.yaml", type=Path, help="save the draft cohort YAML")
    add_overwrite(parser)
    parser.set_defaults(run=_check)

    parser = commands.add_parser("fetch", help="download an open cohort from PhysioNet")
    parser.add_argument("cohort", metavar="COHORT.yaml", type=Path)
    parser.set_defaults(run=_fetch)

    parser = commands.add_parser("qc", help="write a store's quality table and page")
    parser.add_argument("store", metavar="STORE|COHORT.yaml")
    parser.add_argument("--out", metavar="DIR", type=Path, required=True)
    parser.add_argument(
        "--night", metavar="ID", action="append", default=[], help="draw this night; repeatable"
    )
    add_overwrite(parser)
    parser.set_defaults(run=_qc)


def _check(args: Namespace) -> int:
    from sominfer.study.check import check

    names = ("labels", "id", "pattern", "preset", "exclude", "join", "overwrite")
    found = check(args.sources, args.out, **{name: getattr(args, name) for name in names})
    print(found.text)
    if found.fault:
        raise SominferError(found.fault)
    return 1 if found.set_aside else 0


def _fetch(args: Namespace) -> int:
    from sominfer.pipeline.cohort.config import load_cohort
    from sominfer.pipeline.cohort.fetch import fetch

    cohort = load_cohort(args.cohort)
    if not cohort.physionet or len(cohort.source) != 1:
        raise SominferError(
            f'{args.cohort}: fetching needs "physionet: NAME/VERSION" and one source folder.'
        )
    done = fetch(cohort.physionet, Path(cohort.source[0]), cohort.files)
    print(f"{cohort.source[0]}: {done.downloaded} downloaded, {done.kept} already there.")
    return 0


def _qc(args: Namespace) -> int:
    from sominfer.pipeline.qc.page import qc

    print(qc(args.store, args.out, args.night, overwrite=args.overwrite))
    return 0
