"""The `annotations` block of a cohort YAML. No numpy or pandas here."""

from collections.abc import Callable
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from sominfer.errors import choices
from sominfer.featurize.scoring import EVENT_KINDS
from sominfer.pipeline.annotations.vocabulary import (
    MEANINGS,
    STAGE_LABELS,
    event_named,
    key,
    stage_named,
)
from sominfer.settings import Encoding, Location, Settings, as_list

_OneOrMany = BeforeValidator(as_list)


class Columns(Settings):
    """A table's columns, as it spells them. One that is left out is sought by its usual names."""

    onset: str | None = None
    duration: str | None = None
    end: str | None = None
    epoch: str | None = None
    stage: str | None = None
    event: str | None = None
    id: str | None = None


class Annotations(Settings):
    """Where a cohort's annotations are, and what their codes mean. See docs/annotations.md."""

    source: Annotated[tuple[Location, ...], _OneOrMany] = ()
    pattern: Annotated[tuple[str, ...], _OneOrMany] = ()
    stages: dict[str, str] = Field(default_factory=dict)
    events: dict[str, str] = Field(default_factory=dict)
    scored: Annotated[tuple[str, ...], _OneOrMany] = ()
    columns: Columns = Columns()
    epoch_s: float = Field(default=30, ge=1, le=300)
    times: Literal["clock", "elapsed"] | None = None
    time_unit: Literal["ms", "s", "min", "h"] | None = None
    day_first: bool | None = None
    encoding: Encoding | None = None
    sheet: str | None = None
    automatic: bool = False
    stage_missing: bool = False

    def portable(self) -> Self:
        """What holds for a new night too, whose files lie beside it. It names no folder."""
        return self.model_copy(
            update={
                "source": (),
                "pattern": tuple(
                    text for text in self.pattern if "{id}" in text and "/" not in text
                ),
                "columns": self.columns.model_copy(update={"id": None}),
            }
        )

    @field_validator("stages")
    @classmethod
    def _are_stages(cls, given: dict[str, str]) -> dict[str, str]:
        return _mapping(given, STAGE_LABELS, stage_named)

    @field_validator("events")
    @classmethod
    def _are_events(cls, given: dict[str, str]) -> dict[str, str]:
        return _mapping(given, MEANINGS, event_named)

    @field_validator("scored")
    @classmethod
    def _are_kinds(cls, given: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(_one_of(name, EVENT_KINDS, event_named) for name in given)

    @model_validator(mode="after")
    def _can_be_found(self) -> Self:
        if self.columns.id and not self.pattern:
            raise ValueError('columns.id needs the table\'s name. Add "pattern: FILE"')
        for text in self.pattern:
            if text.count("{id}") > 1 or {"{", "}"} & set(text.replace("{id}", "")):
                raise ValueError(
                    f'pattern: "{text}" may hold {{id}} once, and no other braces. '
                    'Write a file\'s name, such as "{id}-nsrr.xml"'
                )
            if "/" in text and not self.source:
                raise ValueError(f'pattern: "{text}" names a folder. Put that under "source"')
            if self.source and "{id}" not in text and not self.columns.id:
                raise ValueError(
                    f'pattern: "{text}" does not say whose file it is. Put {{id}} in it, or, for '
                    "one table of all recordings, add columns.id"
                )
        return self


def _one_of(name: str, valid: tuple[str, ...], named: Callable[[str], str | None]) -> str:
    found = next((item for item in valid if key(item) == key(name)), None) or named(name)
    if found is None or found not in valid:
        raise ValueError(f'"{name}" is not known. {choices(name, valid)}')
    return found


def _mapping(
    given: dict[str, str], valid: tuple[str, ...], named: Callable[[str], str | None]
) -> dict[str, str]:
    result = {code: _one_of(name, valid, named) for code, name in given.items()}
    first: dict[str, str] = {}
    for code, name in result.items():
        if result[other := first.setdefault(key(code), code)] != name:
            raise ValueError(f'"{other}" and "{code}" are read as one code. Give them one meaning')
    return result
