"""Flags that several commands share."""

import argparse

from sominfer.errors import SominferError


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


def named_values(flag: str, texts: list[str]) -> dict[str, str]:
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
