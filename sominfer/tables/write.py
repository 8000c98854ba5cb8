"""Tables that a spreadsheet opens safely."""

import os
import re
from pathlib import Path
from typing import TextIO

import pandas as pd

from sominfer.tables.decimals import is_number

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def write_csv(table: pd.DataFrame, path: str | Path | TextIO) -> None:
    """Write the columns, whole or not at all. Text that looks like a formula gets a leading '."""

    def safe(value: object) -> object:
        risky = isinstance(value, str) and _FORMULA.match(value) and not is_number(value)
        return f"'{value}" if risky else value

    path = Path(path) if isinstance(path, str) else path
    table = table.copy()
    for position, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            cells = [safe(value) for value in table.iloc[:, position]]
            table.isetitem(position, pd.Series(cells, index=table.index, dtype=object))
    header = [str(safe(name)) for name in table.columns]
    # A stream, a pipe or /dev/stdout must not be replaced.
    if not isinstance(path, Path) or (path.exists() and not path.is_file()):
        table.to_csv(path, index=False, header=header)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        table.to_csv(aside, index=False, header=header)
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)
