"""`sominfer measures`: a store to a table of the standard sleep measures."""

import argparse
import sys
from pathlib import Path
from typing import Any

from sominfer.cli.flags import add_overwrite
from sominfer.errors import count


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "measures",
        help="write the standard sleep measures of every recording",
        description="Write sleep time, stages, band power, spindles, heart rate variability, "
        "oximetry and event indices, with a row for each recording.",
    )
    parser.add_argument("store", metavar="STORE", help="a store, or a cohort YAML")
    parser.add_argument("--out", type=Path, metavar="TABLE.csv", help="default: stdout")
    add_overwrite(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from sominfer.files import check_table
    from sominfer.pipeline.measures import measures
    from sominfer.tables.write import write_csv

    if args.out:
        check_table(args.out, args.overwrite, [args.store])
    table = measures(args.store)
    write_csv(table.round(6), args.out or sys.stdout)
    if args.out:
        print(f"{args.out}: {count(len(table), 'recording')}, {table.shape[1]} columns")
