"""Flags that several commands share."""

import argparse


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace an existing output")


def add_accelerator(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--accelerator",
        choices=("cpu", "cuda"),
        default="cpu",
        help="where to answer (default: cpu)",
    )


def comma_list(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
