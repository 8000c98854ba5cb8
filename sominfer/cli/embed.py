"""`sominfer embed`."""

import argparse
import sys
from pathlib import Path
from typing import Any

from sominfer.cli.flags import add_accelerator, add_overwrite
from sominfer.errors import count


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "embed",
        help="write each night's embedding",
        description="Write what a model's encoder makes of every recording in a store.",
    )
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a model's folder, or a pretrained encoder's")
    add("store", metavar="STORE", help="a store, or a cohort YAML")
    add("--out", type=Path, metavar="TABLE.csv", help="default: stdout")
    add_accelerator(parser)
    add_overwrite(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from sominfer.files import check_table
    from sominfer.pipeline.cohort.pool import all_nights
    from sominfer.prediction.saved.manifest import read_manifest

    read_manifest(args.model)
    if args.out:
        check_table(args.out, args.overwrite, [args.model, args.store])
    data = all_nights([args.store])

    from sominfer.prediction.embedding import embed
    from sominfer.prediction.model import device_named
    from sominfer.prediction.saved.pretrained import load_pretrained
    from sominfer.tables.write import write_csv

    pretrained = load_pretrained(args.model)
    table = embed(pretrained, data, device_named(args.accelerator))
    write_csv(table, args.out or sys.stdout)
    if args.out:
        print(f"{args.out}: {count(len(table), 'recording')}, {table.shape[1] - 1:,} dimensions")
