"""The names of a table and of its columns."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from sominfer.errors import SominferError, choices, listing


def origin_of(table: pd.DataFrame) -> str:
    return str(table.attrs.get("source", "the table"))


def find_column(columns: Iterable[Any], name: object) -> Any:
    """The column called `name`, exactly or else apart from case and outer spaces; or None."""
    columns = list(columns)
    wanted = str(name).strip().casefold()
    found = [c for c in columns if c == name] or [
        c for c in columns if str(c).strip().casefold() == wanted
    ]
    if len(found) > 1:
        raise SominferError(f'"{name}" matches several columns: {listing(found)}. Rename them.')
    return found[0] if found else None


def need_column(table: pd.DataFrame, name: str) -> str:
    """The table's own spelling of a column's name."""
    found = find_column(table.columns, name)
    if found is None:
        raise SominferError(
            f'{origin_of(table)}: no column "{name}". {choices(name, table.columns)}'
        )
    return found
