"""The quantities that a column's name can tell, with their possible values."""

import re
import unicodedata
from math import inf
from typing import NamedTuple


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
    r"|gain|loss|reduction|improvement|increase|decrease|drop|fall|rise|response"
    r"|resid\w*|error|slope|ratio|group|cat\w*|class|band|high|low|over|under|below|above"
    r"|is|has|x|days?|weeks?|months?|percentile|time|samples?|sampling|survey)\b"
)


def name_words(name: str) -> str:
    """`AgeAtVisit_s2` as "age at visit s2"."""
    apart = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", unicodedata.normalize("NFKC", name))
    return " ".join(re.findall(r"[^\W_]+", apart.casefold()))


def quantity_of(name: str) -> Quantity | None:
    words = name_words(name)
    if _DERIVED.search(words):
        return None
    return next((one for one in _QUANTITIES if re.search(rf"\b({one.words})\d?\b", words)), None)
