"""`sominfer pretrain`."""

import argparse
from pathlib import Path
from typing import Any

from sominfer.cli.flags import add_overwrite, comma_list
from sominfer.cli.train import add_machine_flags, given_flags, machine_of
from sominfer.training.cluster.launch import launch


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "pretrain",
        help="learn an encoder from recordings and their stages and events",
        description="Learn an encoder from every recording of some stores. It then scores new "
        "nights, or an experiment names it as its pretrained_encoder or frozen_encoder.",
    )
    add = parser.add_argument
    add("sources", nargs="+", metavar="STORE", help="stores, cohort YAMLs, or a pretraining YAML")
    add("--out", type=Path, required=True, metavar="ENCODER", help="the encoder's folder")
    add("--modalities", type=comma_list, metavar="A,B", help="default: all that are stored")
    add("--size", choices=("tiny", "small", "base", "large"), help="default: tiny")
    add("--epochs", type=int, metavar="N", help="passes over the data; by default to suit its size")
    add("--seed", type=int, metavar="N", help="default: the YAML's, or 0")
    add_overwrite(parser)
    add_machine_flags(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    machine = machine_of(args)
    flags = given_flags(args, ["modalities", "seed"])
    if args.size:
        flags["encoder"] = {"size": args.size}
    if args.epochs is not None:
        flags["training"] = {"epochs": args.epochs}

    def work() -> None:
        from sominfer.study.pretrain import pretrain_sources

        pretrain_sources(args.sources, flags, args.out, machine, args.overwrite)

    return launch(work, machine, args.srun)
