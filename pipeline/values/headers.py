"""What a column's header says: its unit, and which of a model's names it is."""

from collections.abc import Collection, Iterable
from functools import lru_cache

from sominfer.errors import SominferError
from sominfer.tables.names import plain_text
from sominfer.variables.quantities import name_words, quantity_of

# For each dimension its units, each with its spellings.
_DIMENSIONS = (
    "years year yrs yr y, months month mos mo, weeks week wks wk, days day d,"
    " hours hour hrs hr h, minutes minute mins min, seconds secs sec s, ms msec",
    "kg kgs kilograms, g grams, lb lbs pounds, stone st",
    "m metres meters, cm centimetres centimeters, mm, in inch inches, ft feet",
    "mgdl, mmoll, umoll μmoll, gdl, gl, mgl",
    "mmhg, kpa, cmh2o",
    "pct percent, fraction",
    "perh perhour eventsh eventshr eventshour eventsperhour, bpm permin",
    "kgm2",
    "points",
)
_UNITS = {
    spelling: (dimension, unit)
    for dimension, units in enumerate(_DIMENSIONS)
    for unit, spellings in enumerate(units.split(","))
    for spelling in spellings.split()
}
# These are as often something else, as in `sex_m` and `pulse_min`.
_WEAK_UNITS = {"y", "d", "h", "hr", "min", "s", "g", "st", "m", "in"}
_FILLER = {"in", "score", "total", "scale"}
_SAME_NAMES = {
    "gender": "sex",
    "bodymassindex": "bmi",
    "epworth": "ess",
    "epworthsleepiness": "ess",
}


@lru_cache(maxsize=2**16)
def _split_unit(header: str) -> tuple[str, str]:
    """`Weight (lb)` as ("weight", "lb"). Without a unit, it has its quantity's usual one, or ""."""
    words = name_words(header.replace("%", " pct")).split()
    start = next((at for at in range(1, len(words)) if "".join(words[at:]) in _UNITS), len(words))
    stem = "".join(word for word in words[:start] if word not in _FILLER)
    stem = _SAME_NAMES.get(stem, stem)
    unit = "".join(words[start:])
    if not unit and (quantity := quantity_of(header)):
        unit = quantity.unit.replace(" ", "")
    return stem, unit


def match_headers(
    headers: Iterable[str], names: Collection[str], origin: str, unread: Collection[str] = ()
) -> dict[str, str]:
    """For each name that no header has, the one header that spells it in another way.

    A header that gives another unit is refused, unless the name is among the `unread`.
    """
    by_text = {plain_text(str(header)): header for header in headers}
    lacking = [name for name in names if by_text.pop(plain_text(name), None) is None]
    by_stem: dict[str, list[str]] = {}
    for header in by_text.values() if lacking else ():
        by_stem.setdefault(_split_unit(str(header))[0], []).append(header)
    found = {}
    for name in lacking:
        stem, unit = _split_unit(name)
        units = {header: _split_unit(str(header))[1] for header in by_stem.get(stem or "?", ())}
        same = [header for header in units if _UNITS.get(units[header]) == _UNITS.get(unit)]
        other = [header for header in units if _may_be_converted(stem, unit, units[header])]
        if len(same) == 1:
            found[same[0]] = name
        elif other and not same and name not in unread:
            raise SominferError(
                f'{origin}: "{other[0]}" may be "{name}" in another unit. If it is, convert its '
                f'numbers to the unit of "{name}", and give it that name. If the units are the '
                "same, only rename it. To leave it out, give it an unrelated name."
            )
    return found


def _may_be_converted(stem: str, unit: str, other: str) -> bool:
    if unit and other:
        return _UNITS[unit][0] == _UNITS[other][0]
    return (unit or other) not in _WEAK_UNITS or quantity_of(stem) is not None
