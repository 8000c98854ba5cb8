"""`sominfer simulate`."""

import argparse
from pathlib import Path
from typing import Any

from sominfer.cli.flags import add_overwrite


def register(commands: Any) -> None:
    summary = "write a simulated cohort: EDF files, labels and the truth behind them"
    parser = commands.add_parser("simulate", help=summary, description=summary)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="folder to write")
    parser.add_argument(
        "--people", type=int, default=1000, metavar="N", help="one night each (default: 1000)"
    )
    parser.add_argument(
        "--minutes",
        type=float,
        default=10,
        metavar="M",
        help="mean length of a night; 480 gives whole nights of 30 MB (default: 10)",
    )
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="each seed has its own people (default: 0)"
    )
    add_overwrite(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from sominfer.simulation.write import simulate

    labels = simulate(
        args.out, args.people, args.seed, args.minutes, quiet=False, overwrite=args.overwrite
    )
    print(f"Simulated {len(labels):,} people in {args.out}: edf/, labels.csv and truth.csv.")
    return 0
