"""Finding a column by its name."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from sominfer.errors import SominferError, choices, listing

UNNAMED = "the table"
"""What a message calls a table that came from no file."""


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


def need_column(table: pd.DataFrame, name: str, origin: str) -> str:
    """The table's own spelling of a column's name."""
    found = find_column(table.columns, name)
    if found is None:
        raise SominferError(f'{origin}: no column "{name}". {choices(name, table.columns)}')
    return found
