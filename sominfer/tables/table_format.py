"""How a label table is read, and how its rows find their recordings and their people.

No pandas here: a cohort's settings travel to every ingest worker.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from sominfer.settings import Encoding, Location, Settings

Key = tuple[str, ...]
Missing = Sequence[object] | Mapping[str, Sequence[object]]

_PIECE = re.compile(r"\{(?P<column>[^{}:]+)(?::0(?P<width>[1-9]\d?))?\}|(?P<text>[^{}])")


def fold(text: str) -> str:
    """A name without letter case, and with accents in one form: macOS stores them apart."""
    return unicodedata.normalize("NFC", text).casefold()


class Pattern:
    """A recording's name in terms of table columns, such as "shhs2-{id}" or "SC4{subject:02}*".

    `*` is any text and `?` any one character. {column:03} pads the cell with zeros to three
    characters. Letter case is ignored.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self._pieces = list(_PIECE.finditer(unicodedata.normalize("NFC", text)))
        fields = [piece for piece in self._pieces if piece["column"]]
        if not fields or "".join(piece[0] for piece in self._pieces) != fields[0].string:
            raise ValueError(
                f'"{text}" is not a pattern. Write the recording\'s name with a column in braces, '
                'such as "shhs2-{id}", "{id}_*" or "night{id:03}"'
            )
        self.columns = [field["column"] for field in fields]
        self._widths = [int(field["width"] or 0) for field in fields]

    def key(self, cells: Iterable[str]) -> Key:
        """What a name must hold to belong to the row with these cells."""
        return tuple(fold(c).zfill(w) for c, w in zip(cells, self._widths, strict=True))

    def name_of(self, cells: Iterable[str]) -> str:
        """The name that these cells give, with any wildcard left in."""
        key = iter(self.key(cells))
        return "".join(piece["text"] or next(key) for piece in self._pieces)

    def keys_in(self, name: str, values: Sequence[set[str]] | None = None) -> set[Key]:
        """Every way to read `name`. `values` are the cells that each column is known to hold."""
        name = fold(name)
        states: set[tuple[int, Key]] = {(0, ())}
        for piece in self._pieces:
            if piece["column"]:
                states = {
                    (end, (*key, name[start:end]))
                    for start, key in states
                    for end in _field_ends(name, start, int(piece["width"] or 0))
                    if values is None or name[start:end] in values[len(key)]
                }
            elif piece["text"] == "*":
                states = {(end, key) for at, key in states for end in range(at, len(name) + 1)}
            elif piece["text"] == "?":
                states = {(at + 1, key) for at, key in states if at < len(name)}
            else:
                text = piece["text"].casefold()
                states = {(at + len(text), key) for at, key in states if name.startswith(text, at)}
        return {key for at, key in states if at == len(name)}


def _field_ends(name: str, start: int, width: int) -> list[int]:
    """Only a field of stated width may cut a number in two, so that id 1 never claims night 12."""

    def cuts(at: int) -> bool:
        return 0 < at < len(name) and name[at - 1 : at + 1].isdigit()

    ends = range(start + max(width, 1), len(name) + 1)
    return [end for end in ends if end - start == width or not (cuts(start) or cuts(end))]


def codes_by_column(missing: Missing) -> dict[str, list[str]]:
    """Missing-value codes in one form, in which "*" stands for every column."""
    given = missing if isinstance(missing, Mapping) else {"*": missing}
    return {name: [str(code).strip() for code in codes] for name, codes in given.items() if codes}


class TableFormat(Settings):
    """All that it takes to read a table. A model keeps it, and reads later tables by it.

    Keys name columns as the table spells them.
    """

    sheet: str | None = None
    encoding: Encoding | None = None
    id: str | None = None
    pattern: str = "{id}"
    person: str | None = None
    person_pattern: str | None = None
    population: str | None = None
    missing: tuple[str, ...] | dict[str, tuple[str, ...]] = ()
    replace: dict[str, dict[str, str]] = Field(default_factory=dict)
    rename: dict[str, str] = Field(default_factory=dict)
    lights_off: str | None = None
    lights_on: str | None = None
    lights_unit: Literal["s", "min", "h", "epoch"] | None = None  # if they are not clock times

    @field_validator("pattern", "person_pattern")
    @classmethod
    def _is_a_pattern(cls, text: str | None) -> str | None:
        if text is not None:
            Pattern(text)
        return text

    @property
    def key_columns(self) -> list[str]:
        """The columns that together name a row's recording."""
        return [self.id if c == "id" and self.id else c for c in Pattern(self.pattern).columns]


class Labels(TableFormat):
    """The `labels` block of a cohort YAML."""

    table: Location

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.id is None and "{id" in self.pattern:
            raise ValueError('add "id: COLUMN", the column that names each row\'s recording')
        if self.person and self.person_pattern:
            raise ValueError("give person or person_pattern, not both")
        if self.person_pattern and Pattern(self.person_pattern).columns != ["person"]:
            raise ValueError('person_pattern must hold {person} once, such as "{person}_night?"')
        return self

    @property
    def table_format(self) -> TableFormat:
        return TableFormat(**self.model_dump(exclude={"table"}))
