"""A table's question: the same table back, with its empty cells filled."""

import argparse
import sys
from pathlib import Path

import pandas as pd

from sominfer.errors import SominferError, listing, warn
from sominfer.pipeline.cohort import match_rows
from sominfer.pipeline.cohort.dataset import Dataset, load_cohorts
from sominfer.prediction.predictor import Predictor
from sominfer.tables.names import find_column
from sominfer.tables.read import read_table, recode
from sominfer.tables.suffixes import COHORTS, TABLES
from sominfer.tables.write import write_csv

DIGITS = 7  # all that float32 holds


def answer_table(model: Predictor, args: argparse.Namespace) -> None:
    _check_destination(args.out, args.source)
    if args.signals and not model.shapes:
        raise SominferError(f"{args.model} was trained without signals. Remove --signals.")
    if args.source.suffix.lower() in COHORTS:
        if args.signals or args.id:
            raise SominferError(f"{args.source} names its own store. Remove --signals and --id.")
        data = load_cohorts([args.source])
        saved = data.table
    else:
        saved, data = _read(model, args)
    rows = model.ask(data, args.targets)
    answers = model.tabulate(rows, args.targets, args.method, args.coverage)
    if args.next:
        answers = answers.join(model.narrowing(rows, args.next).add_prefix("next_"))
    filled = _merge(model, saved, data.table, answers.map(_text), args)
    write_csv(filled, args.out or sys.stdout)
    if model.training.get("simulated"):
        warn(f"{args.model} was trained on simulated data.")


def _check_destination(out: Path | None, source: Path) -> None:
    if out is None:
        return
    if out.exists() and source.exists() and out.samefile(source):
        raise SominferError(f"{out}: is the table being read, so it is left alone. Name another.")
    if out.is_dir() or out.suffix.lower() in {*TABLES, *COHORTS} - {".csv", ".txt"}:
        raise SominferError(f"{out}: the answers are written as CSV. Name a file ending in .csv.")


def _read(model: Predictor, args: argparse.Namespace) -> tuple[pd.DataFrame, Dataset]:
    """The table as saved, and as the model's training table was read. Columns keep their places."""
    how = model.training["reading"]
    id = args.id or how["id"]
    table = read_table(args.source, how["missing"], ids=[id, how["person"]], keep_empty=True)
    saved = table.fillna(read_table(args.source, ids=table.columns, keep_empty=True))
    table = recode(table, how["replace"], how["rename"])
    if any(find_column(model.schema.columns, name) is None for name in table.columns):
        # Beside an id, an empty row is a spacer. Otherwise it is a person of whom nothing is known.
        kept = saved.notna().any(axis=1)
        saved, table = saved[kept], table[kept]
    if not args.signals:
        if model.shapes:
            warn(f"{args.model} can use recordings. Name their store with --signals.")
        return saved, Dataset(table)

    from sominfer.pipeline.store.read import FeatureStore

    if id is None or find_column(saved.columns, id) is None:
        raise SominferError(
            f"{args.source}: say with --id which column names each row's recording. "
            f"The columns are {listing(saved.columns)}."
        )
    store = FeatureStore(args.signals)
    named_whole = not set(match_rows.texts(saved, id)).isdisjoint(store.ids)
    pattern = "{id}" if named_whole else how["pattern"]
    return saved, Dataset(saved, store, id, pattern=pattern).with_table(table)


def _merge(
    model: Predictor,
    saved: pd.DataFrame,
    read: pd.DataFrame,
    answers: pd.DataFrame,
    args: argparse.Namespace,
) -> pd.DataFrame:
    """No known cell is overwritten: a target's answer stands beside it, as NAME_inferred."""
    filled, added = saved.copy(), {}
    for name, cells in answers.items():
        found = find_column(read.columns, name) if name in model.schema.names else None
        if found is None:
            added[name] = cells
            continue
        at = read.columns.get_loc(found)
        filled.isetitem(at, saved.iloc[:, at].astype(object).mask(read[found].isna(), cells))
        if args.targets:
            added[f"{name}_inferred"] = cells
    if clash := [name for name in added if name in filled.columns]:
        raise SominferError(
            f"{args.source}: already has {listing(clash, 5)}, which the answers would overwrite. "
            "Give the table as it was before it was filled, or rename those columns."
        )
    return pd.concat([filled, pd.DataFrame(added, index=filled.index)], axis=1)


def _text(cell: object) -> object:
    if isinstance(cell, float):
        return None if pd.isna(cell) else f"{cell:.{DIGITS}g}"
    return str(cell)
