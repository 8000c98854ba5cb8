"""A first guess at a cohort's `labels` block, for a person to read and accept."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from sominfer.errors import SominferError
from sominfer.pipeline.cohort.events import event_columns
from sominfer.pipeline.cohort.match_rows import row_keys
from sominfer.pipeline.cohort.people import guess_person
from sominfer.tables.names import need_column
from sominfer.tables.table_format import Labels, Pattern


def guess_naming(
    table: pd.DataFrame, recordings: Sequence[str], column: str | None = None
) -> tuple[str, str] | None:
    """The id column and pattern that pair the most rows with recordings, if half pair up."""
    stems = (name.rpartition("--")[2] for name in recordings[:: len(recordings) // 100 + 1])
    sample = [unicodedata.normalize("NFC", stem) for stem in stems]
    parts = [_parts(name) for name in sample]
    guesses = []
    for name in [column] if column else table.columns:
        for width in (0, *_padded_widths(sample)):
            field = f"{{id:0{width}}}" if width else "{id}"
            cells = {key[0] for key in row_keys(table, [name], Pattern(field)) if key}
            if not column and not event_columns(table) and 2 * len(cells) <= len(table) - 2:
                break  # too many repeats for an id
            found = [max(p.keys() & cells, key=len, default="") for p in parts]
            around = [p[cell] for p, cell in zip(parts, found, strict=True) if cell]
            if around and 2 * len(around) >= len(sample) * min(1, len(table) / len(recordings)):
                before = _generalise([text[::-1] for text, _ in around])[::-1]
                pattern = before + field + _generalise([text for _, text in around])
                score = (len(set(found) - {""}), sum(map(len, found)), -width)
                guesses.append((score, name, pattern))
    return max(guesses, key=lambda guess: guess[0])[1:] if guesses else None


def _parts(name: str) -> dict[str, tuple[str, str]]:
    """Each run of whole words and numbers in a name, with the text before and after it."""
    edges = [0, *(token.end() for token in re.finditer(r"\d+|[^\W\d_]+|.", name))]
    return {name[a:b].casefold(): (name[:a], name[b:]) for a in edges for b in edges if a < b}


def _padded_widths(names: Sequence[str]) -> list[int]:
    """Spreadsheets drop the zeros of 007, which the file's name keeps."""
    return sorted({len(run) for name in names for run in re.findall(r"(?<!\d)0\d{1,20}", name)})


def _generalise(pieces: list[str]) -> str:
    common = re.split(r"[{}*?]", os.path.commonprefix(pieces))[0]  # noqa: RUF071 (not paths)
    if all(piece == common for piece in pieces):
        return common
    return re.sub(r"\d+$", "", common) + "*"


def guess_labels(
    file: Path, table: pd.DataFrame, recordings: Sequence[str], id: str | None, pattern: str | None
) -> Labels:
    if pattern is None or (id is None and "{id" in pattern):
        guess = guess_naming(table, recordings, id and need_column(table, id, str(file)))
        if guess is None and id is None:
            raise SominferError(
                f'{file}: no column\'s cells are found in names such as "{recordings[0]}". Give '
                '--id COLUMN, or a --pattern of columns, such as "SC4{subject:02}{night:01}*".'
            )
        column, template = guess or (id, "{id}")
        id, pattern = column, pattern or template
    try:
        Pattern(pattern)
    except ValueError as error:
        raise SominferError(f"--pattern: {error}.") from None
    return Labels(table=str(file), id=id, pattern=pattern, person=guess_person(table, id))
