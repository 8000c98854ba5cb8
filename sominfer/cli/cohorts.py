"""`sominfer check`, `fetch` and `qc`: look at a cohort before and after ingest."""

import shlex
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
    from sominfer.files import check_file, write_file
    from sominfer.pipeline.check import draft
    from sominfer.pipeline.check.survey import check_cohort, check_files
    from sominfer.pipeline.check.text import describe
    from sominfer.pipeline.cohort.config import is_cohort_file, is_experiment

    names = ("labels", "id", "pattern", "preset", "exclude", "join")
    options = {name: getattr(args, name) for name in names}
    from_yaml = any(map(is_cohort_file, args.sources))
    if from_yaml and (len(args.sources) > 1 or args.out or any(options.values())):
        raise SominferError("A YAML file is checked alone, without options: it holds them all.")
    if args.out:
        check_file(args.out, args.overwrite, [*args.sources, args.labels])
    if from_yaml and is_experiment(Path(args.sources[0])):
        return _check_experiment(Path(args.sources[0]))
    if from_yaml:
        survey = check_cohort(Path(args.sources[0]))
    else:
        survey = check_files(args.sources, **options)
    print(describe(survey))
    if survey.label_fault:
        raise SominferError(survey.label_fault)
    if args.out:
        write_file(args.out, draft.draft(survey, args.out).encode())
        name = shlex.quote(str(args.out))
        print(f"\nWrote {args.out}. Read it, and name it in an experiment. To ingest it now:")
        print(f"  sominfer add {name}\n  dvc repro")
    elif not from_yaml:
        print("\nDraft cohort YAML (--out FILE.yaml saves it):\n")
        print(draft.draft(survey, None), end="")
    if not survey.usable:
        raise SominferError("As it stands, no recording would be stored. The reasons are above.")
    return 1 if survey.set_aside else 0


def _check_experiment(file: Path) -> int:
    from sominfer.study.check import check_experiment

    found = check_experiment(file)
    print(found.text)
    if found.fault:
        raise SominferError(found.fault)
    return 0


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
    from sominfer.pipeline.cohort.config import is_cohort_file, load_cohort
    from sominfer.pipeline.qc.page import write_qc

    store = load_cohort(args.store).store if is_cohort_file(args.store) else args.store
    print(write_qc(store, args.out, args.night, args.overwrite))
    return 0
