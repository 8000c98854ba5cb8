"""A table with a row for each of a person's events, as REDCap exports it."""

import re
from collections.abc import Sequence

import pandas as pd

from sominfer.errors import SominferError, listing, warn
from sominfer.tables.names import need_column

_EVENT = re.compile(r"(redcap_)?(event[ _]name|repeat[ _]inst(rument|ance))|event", re.IGNORECASE)
# REDCap's own notes on each form. They differ between events, and say nothing of the person.
_STATUS = re.compile(r".*_(complete|timestamp)|complete\?.*|redcap_.*", re.IGNORECASE)


def event_columns(table: pd.DataFrame) -> list[str]:
    return [name for name in table.columns if _EVENT.fullmatch(name)]


def one_row_each(table: pd.DataFrame, keys: Sequence[str], origin: str) -> pd.DataFrame:
    """The events of each id joined in its first row. A fact with two values is refused."""
    keys = [need_column(table, name, origin) for name in keys]
    events = [name for name in event_columns(table) if name not in keys]
    shared = table.duplicated(keys, keep=False) & table[keys].notna().all(axis=1)
    if not events or not shared.any() or table[shared].duplicated([*keys, *events]).any():
        return table
    groups = table[shared].groupby([table[name][shared] for name in keys], sort=False)
    facts = [name for name in table.columns if name not in events and not _STATUS.fullmatch(name)]
    twice = groups[facts].transform("nunique") > 1
    if twice.any(axis=None):
        rows = table.index[shared][twice.any(axis=1)]
        raise SominferError(
            f'{origin}: has a row for each "{events[0]}", and they cannot be joined into one for '
            f"each {'/'.join(keys)}: {listing(twice.columns[twice.any()], 5)} has different values "
            f"in rows {listing(rows, 4)}. Keep the value that goes with the recording. If each "
            f'event has a recording, name it by both columns: pattern: "{{id}}_{{{events[0]}}}".'
        )
    warn(f'{origin}: has a row for each "{events[0]}". Those of one {"/".join(keys)} were joined.')
    joined = table.fillna(groups[facts].transform("first"))
    return joined[~(shared & table.duplicated(keys))]
