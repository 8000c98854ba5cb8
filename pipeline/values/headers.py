"""What a column's header says: its quantity, its unit, and which of a model's names it is."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from functools import lru_cache
from math import inf
from typing import NamedTuple

from sominfer.errors import SominferError
from sominfer.tables.names import plain_text


class Quantity(NamedTuple):
    """low, high: the possible values. unit: the one that goes without saying, if there is one."""

    words: str
    low: float
    high: float
    unit: str = ""

    @property
    def has_one_unit(self) -> bool:
        """A percentage may also be written as a fraction."""
        return self.unit not in ("", "pct")


# A height or a weight has several usual units, and only has to be above zero in each.
_QUANTITIES = (
    Quantity("age", 0, 122, "years"),
    Quantity("bmi|body mass index", 6, 150, "kg m2"),
    Quantity("height|weight|waist|glucose|cholesterol|creatinine", 0.1, inf),
    Quantity("ess|epworth", 0, 24, "points"),
    Quantity("isi|insomnia severity", 0, 28, "points"),
    Quantity("psqi", 0, 21, "points"),
    Quantity("ahi|rdi|odi|arousal index", 0, 250, "per h"),
    Quantity("spo2|sao2|sleep efficiency", 0, 100, "pct"),
    Quantity("sbp|dbp|systolic|diastolic", 1, 350, "mm hg"),
    Quantity("heart rate", 1, 350, "bpm"),
    Quantity("tst|waso|latency|duration", 0, inf),
)
# With one of these, the name is of something computed from the quantity, or in another unit.
_DERIVED = re.compile(
    r"\b(z|zscore|std|sd|scaled|cent(er|r)ed|norm\w*|log\w*|ln|sqrt|sq\w*|diff\w*|delta|change|gap"
    r"|gain|loss|resid\w*|error|slope|ratio|group|cat\w*|class|band|high|low|over|under|below|above"
    r"|is|has|x|days?|weeks?|months?|percentile|time|samples?|sampling|survey)\b"
)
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


def name_words(name: str) -> str:
    """`AgeAtVisit_s2` as "age at visit s2"."""
    apart = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", unicodedata.normalize("NFKC", name))
    return " ".join(re.findall(r"[^\W_]+", apart.casefold()))


def quantity_of(name: str) -> Quantity | None:
    words = name_words(name)
    if _DERIVED.search(words):
        return None
    return next((one for one in _QUANTITIES if re.search(rf"\b({one.words})\d?\b", words)), None)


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
