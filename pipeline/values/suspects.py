"""The cells of one column that are likely missing codes, impossible, outliers or misspelt."""

from collections.abc import Iterator
from difflib import get_close_matches

import numpy as np

from sominfer.pipeline.values.cells import Cells, Floats, Mask, span
from sominfer.pipeline.values.headers import quantity_of
from sominfer.tables.names import plain_text
from sominfer.variables.columns import Variable
from sominfer.variables.extremes import FEWEST_NUMBERS, extreme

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
SYNONYMS: tuple[set[str | float], ...] = (
    {"m", "male", "man"},
    {"f", "female", "woman"},
    {"y", "yes", "true", 1.0},
    {"n", "no", "false", 0.0},
)
EDGE_ROWS, MOST_WORDS = 5, 30

_DECLARE = "declare it as a missing-value code (labels.missing, or missing for a table)"
_IF_ABSENT = f'It may be read as real. If it means "absent", {_DECLARE}.'
_IF_RIGHT = "If it is right, give the column its two `bounds`."

Suspects = Iterator[tuple[str, Mask]]


def suspect_cells(cells: Cells, spec: Variable) -> Suspects:
    """Each warning with its rows. What the user declared as levels or bounds is taken as meant."""
    declared = {plain_text(str(level)) for level in spec.levels or ()}
    for word in cells.counts:
        if word in WORD_CODES and word not in declared:
            rows = cells.words == word
            yield f'"{cells.name}" has {cells.places(rows)}. {_IF_ABSENT}', rows
    if not cells.numeric:
        yield from _mixed_spellings(cells)
    elif not spec.levels and spec.kind != "categorical":
        for text, rows in _suspect_numbers(cells, spec):
            yield f'"{cells.name}" {text}', rows


def _suspect_numbers(cells: Cells, spec: Variable) -> Suspects:
    """No cell is named twice."""
    numbers = cells.numbers.copy()
    is_bounded = None not in spec.bounds

    def among_others(rows: Mask) -> str:
        return f"{cells.places(rows)}, where the others run from {span(numbers[~rows])}"

    if not is_bounded:
        coded = _missing_codes(numbers) | _zero_ages(numbers, cells.name)
        numbers[coded] = np.nan
        for code in np.unique(cells.numbers[coded]):
            rows = cells.numbers == code
            yield f"has {among_others(rows)}. {_IF_ABSENT}", rows

    low, high = _possible_range(numbers, cells.name, spec)
    rows = (numbers < low) | (numbers > high)
    if rows.any():
        cause = f"which is impossible: it runs from {low:g} to {high:g}"
        yield f"has {cells.places(rows)}, {cause}. Mend the cell, or {_DECLARE}.", rows
    numbers[rows] = np.nan

    if not is_bounded and (rows := extreme(numbers)).any():
        remedy = "Look for a lost decimal point or another unit."
        yield f"has an extreme value: {among_others(rows)}. {remedy} {_IF_RIGHT}", rows
    elif not is_bounded and (rows := _in_another_unit(numbers)).any():
        yield f"seems to mix two units: it has {among_others(rows)}. {_IF_RIGHT}", rows
    elif spec.kind is None and (rows := numbers == _stray_third_level(numbers)).any():
        remedy = "Mend the cell. If it is right, give the column its `levels`."
        yield f"has two levels, and {cells.places(rows)} makes a third. {remedy}", rows


def _missing_codes(numbers: Floats) -> Mask:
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


def _possible_range(numbers: Floats, name: str, spec: Variable) -> tuple[float, float]:
    low, high = spec.bounds
    known = numbers[~np.isnan(numbers)]
    quantity = quantity_of(name)
    if quantity and low is high is None and len(np.unique(known)) > 2:
        outside = known[(known < quantity.low) | (known > quantity.high)]
        share = len(outside) / len(known)
        # Many different values out of range mean another scale, such as a standardised one.
        if share <= 0.03 or (share <= 1 / 3 and len(np.unique(outside)) <= 3):
            return quantity.low, quantity.high
    return -np.inf if low is None else low, np.inf if high is None else high


def _in_another_unit(numbers: Floats) -> Mask:
    """The smaller of two groups of positive numbers, further apart than both are wide."""
    distinct = np.unique(numbers[numbers > 0])
    if len(distinct) >= FEWEST_NUMBERS and not (numbers < 0).any():
        gaps = np.diff(np.log(distinct))
        at = gaps.argmax()
        if 2 <= at < len(gaps) - 2 and gaps[at] > max(np.log(5), gaps.sum() / 2):
            above = numbers > distinct[at]
            return min((numbers > 0) & ~above, above, key=np.sum)
    return np.zeros(len(numbers), np.bool_)


def _stray_third_level(numbers: Floats) -> float:
    """A level in one row of 50 or fewer, and in two rows at most, beside two common ones."""
    levels, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if len(levels) != 3:
        return np.nan
    is_rare = counts.min() <= min(2, counts.sum() / 50)
    others_are_common = np.median(counts) >= counts.sum() / 4
    return levels[counts.argmin()] if is_rare and others_are_common else np.nan


def _mixed_spellings(cells: Cells) -> Suspects:
    """One level under two names, as M and Male, or Female and Femle."""
    for names in (*SYNONYMS, *_typos(cells)):
        found = [level for level in cells.counts if level in names]
        if len(found) > 1:
            rarer = np.array([level in found[1:] for level in cells.levels])
            both = cells.take(rarer | (cells.levels == found[0])).describe()
            cause = f'"{cells.name}" has {both} as different levels: {cells.places(rarer)}.'
            yield f"{cause} If they are one, mend the cells or use labels.replace.", rarer


def _typos(cells: Cells) -> Iterator[set[str | float]]:
    """A word that is rare, with a common one that it nearly spells."""
    words = {str(level): count for level, count in cells.counts.items() if str(level).isalpha()}
    if len(words) > MOST_WORDS:
        return
    for word, count in words.items():
        common = [one for one in words if words[one] >= 5 * count and abs(len(one) - len(word)) < 2]
        yield {word, *get_close_matches(word, common, 1, 0.82)}
