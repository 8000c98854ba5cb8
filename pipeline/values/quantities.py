"""What a column's name says about the values that it can hold."""

import re
from math import inf
from typing import NamedTuple


class Quantity(NamedTuple):
    """one_unit: it is written in one unit everywhere, so cohorts that differ really do."""

    words: str
    low: float
    high: float
    one_unit: bool = False


# A height or a weight has several usual units, and only has to be above zero in each.
_QUANTITIES = (
    Quantity("age", 0, 122, one_unit=True),
    Quantity("bmi|body mass index", 6, 150, one_unit=True),
    Quantity("height|weight|waist|glucose|cholesterol|creatinine", 0.1, inf),
    Quantity("ess|epworth", 0, 24, one_unit=True),
    Quantity("isi|insomnia severity", 0, 28, one_unit=True),
    Quantity("psqi", 0, 21, one_unit=True),
    Quantity("ahi|rdi|odi|arousal index", 0, 250, one_unit=True),
    Quantity("spo2|sao2|sleep efficiency", 0, 100),
    Quantity("sbp|dbp|systolic|diastolic|heart rate", 1, 350),
    Quantity("tst|waso|latency|duration", 0, inf),
)
# With one of these, the name is of something computed from the quantity, or in another unit.
_DERIVED = re.compile(
    r"\b(z|zscore|std|sd|scaled|cent(er|r)ed|norm\w*|log\w*|ln|sqrt|sq\w*|diff\w*|delta|change|gap"
    r"|gain|loss|resid\w*|error|slope|ratio|group|cat\w*|class|band|high|low|over|under|below|above"
    r"|is|has|x|days?|weeks?|months?|percentile|time|samples?|sampling|survey)\b"
)


def name_words(name: str) -> str:
    """`AgeAtVisit_s2` as "age at visit s2"."""
    apart = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", apart.casefold()))


def quantity_of(name: str) -> Quantity | None:
    words = name_words(name)
    if _DERIVED.search(words):
        return None
    return next((one for one in _QUANTITIES if re.search(rf"\b({one.words})\d?\b", words)), None)
