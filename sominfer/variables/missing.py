"""The cells of a column that cannot be real: codes for "absent", and impossible values."""

import numpy as np

from sominfer.variables.cells import MAX_MAGNITUDE, Floats, Mask
from sominfer.variables.extremes import FEWEST_NUMBERS, extreme
from sominfer.variables.quantities import quantity_of

_REPEATED = [int(digit * length) for digit in "6789" for length in range(2, 8)]
_NINES = [10**length - less for length in range(1, 6) for less in (1, 2, 3)]
_EITHER_SIGN = np.array([*_REPEATED, *_NINES, 9.99, 99.9, 99.99, 999.9, 999.99, 9999.9])
_INTEGER_ENDS = [255, 32767, -32768, 65535, 2147483647, -2147483648, 4294967295]
NUMBER_CODES = np.concatenate([_EITHER_SIGN, -_EITHER_SIGN, _INTEGER_ENDS, [-1, -3, -6, 0]])
_WORD_CODES = (
    "?,??,-,--,---,\u2013,\u2014,.,..,*,n.a.,n.a,k.a.,n.d.,unknown,unk,missing,refused,declined,"
    "don't know,not known,no answer,not available,not recorded,not reported,no data,"
    "prefer not to answer,#value!,#div/0!,#ref!,#name?,#num!"
)
WORD_CODES = set(_WORD_CODES.split(","))
EDGE_ROWS = 5


def missing_codes(numbers: Floats, name: str) -> Mask:
    return _far_codes(numbers) | _zero_ages(numbers, name)


def may_be_real(numbers: Floats, coded: Mask, name: str) -> Mask:
    """Of the codes: a zero may mean none, and one near the others may be the end of their scale."""
    others = numbers[~coded & ~np.isnan(numbers)]
    if not coded.any() or not len(others):
        return coded
    others = others[~extreme(others)]
    low, high = others.min(), others.max()
    is_near = np.maximum(low - numbers, numbers - high) < max((high - low) / 2, 1.5)
    has_wrong_sign = (low >= 0) & (numbers < min(low - 1, 0))
    return coded & ((is_near & ~has_wrong_sign) | (numbers == 0)) & ~_zero_ages(numbers, name)


def _far_codes(numbers: Floats) -> Mask:
    """Usual codes for "absent" that stand apart from the column's other numbers, on either side."""
    usual = np.isin(numbers, NUMBER_CODES)
    coded = np.zeros_like(usual)
    others = numbers[~np.isnan(numbers) & ~usual]
    if not usual.any() or not len(others):
        return coded
    others = others[~extreme(others)]
    for side in (1, -1):
        signed = side * numbers
        beyond = usual & (signed > (side * others).max())
        for code in np.unique(signed[beyond]):
            inner = np.sort(np.append(side * others, signed[usual & (signed < code)]))
            if _stands_apart(code, (signed == code).sum(), inner, side):
                # Codes come in families, as 7, 8 and 9, of which only the first has the gap.
                coded |= usual & (signed >= code)
                break
    return coded


def _stands_apart(code: float, count: int, inner: Floats, side: int) -> bool:
    """`code` and `inner`, the other numbers in order, are times `side`, so that it lies above."""
    distinct = np.unique(inner)
    gap = code - inner[-1]
    if len(distinct) == 1:
        return abs(code) >= 77 and gap > 10 * abs(inner[-1])
    if side < 0 and inner[-1] <= 0 < code:
        # -1, 0, 1 and -1, 0, 1, 2 are scales of their own.
        return gap > 1 or len(distinct) > 3
    step = np.median(np.diff(distinct))
    edge = np.ptp(inner[-EDGE_ROWS:])
    if code == 0:
        # Many zeros below a gap are a real "none", as of a dose.
        spread = np.ptp(np.quantile(inner, [0.25, 0.75]))
        return count <= 0.05 * len(inner) and gap > max(4 * step, 5 * edge, 2 * spread)
    ties_are_rare = len(distinct) > len(inner) / 2
    if count >= 3 or (count == 2 and ties_are_rare):
        return gap > max(1.5 * step, edge)
    return gap > max(2.5 * step, 4 * edge) or (abs(code) >= 999 and gap > np.ptp(inner))


def _zero_ages(numbers: Floats, name: str) -> Mask:
    quantity = quantity_of(name)
    others = numbers[numbers > 0]
    is_age = quantity is not None and quantity.words == "age"
    are_adults = is_age and len(others) >= FEWEST_NUMBERS and others.min() >= 15
    return (numbers == 0) & are_adults


def possible_range(numbers: Floats, name: str) -> tuple[float, float] | None:
    """That of the quantity which the name tells, if the numbers are on its scale."""
    quantity = quantity_of(name)
    known = numbers[~np.isnan(numbers)]
    if quantity is None or len(np.unique(known)) <= 2:
        return None
    outside = known[(known < quantity.low) | (known > quantity.high)]
    share = len(outside) / len(known)
    beyond = np.maximum(quantity.low - outside, outside - quantity.high)
    if len(np.unique(beyond[beyond <= 3])) > 1:
        return None  # the scale runs on, as that of a change does
    # Many different values out of range mean another scale, such as a standardised one.
    if share <= 0.03 or (share <= 1 / 3 and len(np.unique(outside)) <= 3):
        return quantity.low, min(quantity.high, MAX_MAGNITUDE)
    return None
