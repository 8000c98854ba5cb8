"""A table's header: which row it is, and which column holds what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from sominfer.errors import listing
from sominfer.pipeline.annotations.marks import IN_YAML, Unusable
from sominfer.pipeline.annotations.settings import Columns
from sominfer.pipeline.annotations.vocabulary import key

Row = tuple[int, list[str]]  # its number in the file, and its cells

UNITS_S = {"ms": 0.001, "s": 1.0, "min": 60.0, "h": 3600.0}
_HEADER_WITHIN = 100
_UNITS = {
    "ms": "ms|msecs?|milliseconds?",
    "s": "s|secs?|seconds?",
    "min": "mins?|minutes?",
    "h": "h|hrs?|hours?",
}
_ANY_UNIT = "|".join(f"(?P<{unit}>{words})" for unit, words in _UNITS.items())
_UNIT = re.compile(rf"(?:^|[\s_(\[\uff08])(?:{_ANY_UNIT})[)\]\uff09]?$", re.IGNORECASE)
# In order of preference.
_USUAL = {
    "onset": "onset recordingonset start starttime begin heurededebut debut time timehhmmss "
    "timehhmmssxxx timestamp clocktime",
    "duration": "duration duree dauer",
    "end": "end endtime stop stoptime heuredefin fin",
    "epoch": "epoch epochs epochnumber epochno",
    "event": "event events eventname trialtype annotation evenement ereignis description label "
    "eventtype type",
}
_STAGE = re.compile("stage|staging|hypno|stade|stadium")
_AUTOMATIC = re.compile(r"(?<![a-z])(ai|auto\w*|pred\w*|yasa)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    row: int  # its place among the rows
    names: list[str]
    places: dict[str, int]  # of the columns in use, by the keys of Columns


def unit_of(text: str) -> str | None:
    """The unit that ends a column's name, or stands in a row of units."""
    found = _UNIT.search(text)
    return found.lastgroup if found else None


def is_automatic(name: str) -> bool:
    return bool(_AUTOMATIC.search(name))


def find_header(rows: Sequence[Row], columns: Columns) -> Header:
    """Titles may come first, so it is the row that names the most columns of use."""
    given: dict[str, str] = columns.model_dump(exclude_none=True)
    top = [cells for _, cells in rows[:_HEADER_WITHIN]]
    if not any(map(any, top)):
        raise Unusable("it is empty. Check that it is the right file.")
    matches = [_matches(cells, given) for cells in top]
    row = max(range(len(top)), key=lambda at: (len(matches[at]), sum(map(bool, top[at]))))
    names, found = top[row], matches[row]
    has = f"It has: {listing(filter(None, names))}."
    for role, name in given.items():
        if role not in found:
            raise Unusable(f'no column "{name}". {has} Mend columns.{role} {IN_YAML}.')
    if not {"stage", "event"} & set(found):
        raise Unusable(
            f"no column of stages or events is known by its name. {has} Give it a header row, and "
            f'add "columns: {{onset: NAME, duration: NAME, stage: NAME or event: NAME}}" {IN_YAML}.'
        )
    for role, places in found.items():
        if len(places) > 1:
            raise Unusable(
                f"the {role} could be {listing(names[at] for at in places)}. "
                f'Add "columns: {{{role}: NAME}}" {IN_YAML}.'
            )
    return Header(row, names, {role: places[0] for role, places in found.items()})


def _matches(names: list[str], given: dict[str, str]) -> dict[str, list[int]]:
    found = {
        role: [at for at, name in enumerate(names) if name == wanted]
        or [at for at, name in enumerate(names) if name and key(name) == key(wanted)]
        for role, wanted in given.items()
    }
    taken = {at for places in found.values() for at in places}
    free = {at: key(_UNIT.sub("", name)) for at, name in enumerate(names) if at not in taken}
    # Who names the column of stages or of events has said what to read.
    settled = set(given)
    for pair in ({"stage", "event"}, {"duration", "end"}, {"onset", "epoch"}):
        if pair & set(given):
            settled |= pair
    for role, usual in _USUAL.items():
        name = next((name for name in usual.split() if name in free.values()), None)
        if name and role not in settled:
            found[role] = [at for at in free if free[at] == name]
    if "stage" not in settled:
        stages = [at for at in free if _STAGE.search(free[at])]
        found["stage"] = [at for at in stages if not is_automatic(names[at])] or stages
    if not (found.get("stage") or found.get("event")):  # as BIDS has it, beside no trial_type
        found["event"] = [at for at in free if free[at] == "value" and "event" not in settled]
    return {role: places for role, places in found.items() if places}
