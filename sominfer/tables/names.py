"""Finding a column by its name."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, TypeVar

import pandas as pd

from sominfer.errors import SominferError, choices, listing

V = TypeVar("V")

UNNAMED = "the table"
"""What a message calls a table that came from no file."""


@lru_cache(maxsize=2**16)
def plain_text(text: str) -> str:
    """Text as it looks, in one letter case: odd spaces are spaces, and unseen marks are gone."""
    seen = re.sub("[\u00ad\u200b-\u200f\u2060\ufeff]", "", unicodedata.normalize("NFC", text))
    return " ".join(seen.replace("\u2019", "'").casefold().split())


def find_column(columns: Iterable[Any], name: object) -> Any:
    """The column called `name`, exactly or else apart from case and spacing; or None."""
    if isinstance(columns, pd.Index) and columns.is_unique and name in columns:
        return name  # without a pass over thousands of columns for each of them
    columns = list(columns)
    wanted = plain_text(str(name))
    found = [c for c in columns if c == name] or [
        c for c in columns if plain_text(str(c)) == wanted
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


def by_name(given: Mapping[str, V], valid: list[str], what: str) -> dict[str, V]:
    found: dict[str, V] = {}
    for text, value in given.items():
        if (name := find_column(valid, text)) is None:
            raise SominferError(f'{what}: "{text}" is not a name here. {choices(text, valid)}')
        if found.setdefault(name, value) is not value and found[name] != value:
            raise SominferError(f'{what}: "{name}" is given twice. Keep one.')
    return found
