"""`sominfer train`."""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from sominfer.errors import SominferError

TABLE_FLAGS = ("variables", "covariates", "signals", "id", "person", "missing")


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "train",
        help="train a model on an experiment or a table",
        description="Train one model that infers any of the variables from the rest.",
    )
    parser.add_argument("source", type=Path, metavar="EXPERIMENT.yaml|TABLE")
    parser.add_argument("--out", type=Path, required=True, metavar="MODEL", help="model folder")
    parser.add_argument("--seed", type=int, metavar="N", help="default: the experiment's, or 0")
    parser.set_defaults(run=run)

    add = parser.add_argument_group("with a table").add_argument
    add("--variables", type=_names, metavar="A,B,C", help="columns to infer")
    add("--covariates", type=_names, metavar="X,Y", help="columns that are always given")
    add("--signals", metavar="STORE", help="a store from `sominfer ingest`: a path or a URL")
    add("--id", metavar="COLUMN", help="the column that names each row's recording")
    add("--person", metavar="COLUMN", help="keep each person's rows in one split")
    add("--missing", type=_names, metavar="CODES", help="cells that mean unknown: --missing=-9,?")
    add(
        "--test", type=float, metavar="FRACTION", help="people held out for the report; default 0.2"
    )

    group = parser.add_argument_group(
        "machine",
        "These change the result by rounding at most. Each takes its default from a variable of "
        "the environment: --num-nodes from SOMINFER_NUM_NODES, and so on.",
    )

    def machine(
        flag: str, kind: Callable[[str], Any], metavar: str, text: str, **more: Any
    ) -> None:
        # argparse passes a default that is text through `type`, so a variable is checked too.
        default = os.environ.get("SOMINFER" + flag[1:].replace("-", "_").upper()) or None
        group.add_argument(flag, type=kind, default=default, metavar=metavar, help=text, **more)

    machine(
        "--accelerator", _accelerator, "A", "cpu or cuda; by default cuda for signals, if found"
    )
    machine("--devices", _whole(1, 64), "N", "GPUs, or CPU processes, on each node; default 1")
    machine("--num-nodes", _whole(1, 4096), "N", "default 1")
    switch: dict[str, Any] = {"nargs": "?", "const": True}
    machine("--srun", _switch, "yes|no", "in an sbatch job, start each device's task", **switch)
    machine(
        "--precision", _one_of("32", "bf16", "16"), "P", "the encoder's: 32 (default), bf16, 16"
    )
    machine("--accumulate", _whole(1, 4096), "N", "take each step in N pieces, to save memory")
    machine("--loader-workers", _whole(0, 256), "N", "threads that read nights, for each device")
    machine("--compile", _switch, "yes|no", "torch.compile the encoder", **switch)
    machine("--checkpoints", Path, "DIR", "default: MODEL.run, beside the model")
    machine("--checkpoint-seconds", _whole(0, 10**6), "N", "time between checkpoints; default 300")
    machine("--logs", Path, "DIR", "for CSV and TensorBoard logs; default: MODEL.run")


def run(args: argparse.Namespace) -> int:
    from sominfer.training.settings import Machine

    given = _given_experiment(args)
    out = Path(os.path.normpath(args.out.absolute()))
    beside = Path(f"{out}.run")
    flags = {name: value for name in Machine._fields if (value := getattr(args, name)) is not None}
    machine = Machine(**{"checkpoints": beside, "logs": beside, **flags})
    if args.srun:
        _become_srun(machine.num_nodes, machine.devices)

    from sominfer.study.train import train_file, train_table

    seed = {} if args.seed is None else {"seed": args.seed}
    if given is None:
        return train_file(args.source, seed, args.out, machine)
    return train_table(given | seed, args.out, machine)


def _become_srun(nodes: int, devices: int) -> NoReturn:
    """Run this same command as one SLURM task for each device, so that a DVC stage can too."""
    if "SLURM_JOB_ID" not in os.environ:
        raise SominferError("--srun is for use inside a SLURM job. Submit this with sbatch.")
    if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        raise SominferError("--srun: srun has started this command already. Drop one of the two.")
    tasks = (f"--nodes={nodes}", f"--ntasks={nodes * devices}", f"--ntasks-per-node={devices}")
    command = (sys.executable, *sys.orig_argv[1:], "--srun=no")
    os.execvp("srun", ["srun", *tasks, "--kill-on-bad-exit=1", *command])


def _given_experiment(args: argparse.Namespace) -> dict[str, Any] | None:
    """The experiment that a table's flags describe, or None if the source is an experiment."""
    given = {name: value for name in TABLE_FLAGS if (value := getattr(args, name)) is not None}
    if args.test is not None:
        given["split"] = {"test": args.test}
    if args.source.suffix.lower() in (".yaml", ".yml"):
        for key in given:
            flag, key = ("test", "split.test") if key == "split" else (key, key)
            raise SominferError(f"--{flag} is for a table. Set {key} in {args.source} instead.")
        return None
    if not args.variables:
        raise SominferError(f"{args.source}: say which columns to infer, with --variables a,b,c.")
    return given | {"table": str(args.source)}


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _whole(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f'"{text}" is not a number from {least} to {most}')
        return int(text)

    return parse


def _one_of(*valid: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in valid:
            raise argparse.ArgumentTypeError(f'"{text}" is not one of {", ".join(valid)}')
        return text.lower()

    return parse


def _accelerator(text: str) -> str:
    return _one_of("auto", "cpu", "cuda", "gpu")(text).replace("gpu", "cuda")


def _switch(text: str) -> bool:
    return _one_of("yes", "no", "true", "false", "1", "0")(text) in ("yes", "true", "1")
