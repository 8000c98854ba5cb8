"""The cells of one column that are likely missing codes, impossible, or extreme."""

from collections.abc import Iterator
from difflib import get_close_matches

import numpy as np

from sominfer.errors import listing
from sominfer.pipeline.values.cells import Cells, Finding, Floats, Mask, span
from sominfer.pipeline.values.headers import quantity_of
from sominfer.tables.names import plain_text
from sominfer.variables.columns import Variable
from sominfer.variables.extremes import FEWEST_NUMBERS, extreme

_REPEATED = [int(digit * length) for digit in "6789" for length in range(2, 8)]
_NINES = [10**length - less for length in range(1, 6) for less in (1, 2, 3)]
_WITH_DECIMALS = [9.99, 99.9, 99.99, 999.9, 999.99, 9999.9]
_ABOVE = [*_REPEATED, *_NINES, *_WITH_DECIMALS]
_INTEGER_ENDS = [255, 32767, -32768, 65535, 2**31 - 1, -(2**31), 2**32 - 1]
NUMBER_CODES = np.array([*_ABOVE, *(-code for code in _ABOVE), *_INTEGER_ENDS, -1, -3, -6, 0.0])
WORD_CODES = frozenset(
    {"?", "??", "-", "--", "---", "\u2013", "\u2014", ".", "..", "*", "n.a.", "n.a", "k.a.", "n.d."}
    | {"unknown", "unk", "missing", "refused", "declined", "don't know", "not known", "no answer"}
    | {"not available", "not recorded", "not reported", "no data", "prefer not to answer"}
    | {"#value!", "#div/0!", "#ref!", "#name?", "#num!"}
)
DECLARE = "declare it as a missing-value code (labels.missing, or missing for a table)"
EDGE_ROWS, MOST_WORDS = 5, 30


def suspect_cells(cells: Cells, spec: Variable) -> Iterator[Finding]:
    """No cell is named twice. What the user declared as levels or bounds is taken as meant."""
    declared = [plain_text(str(level)) for level in spec.levels or ()]
    coded = np.isin(cells.words, list(WORD_CODES - set(declared)))
    for word in dict.fromkeys(cells.words[coded]):
        yield _code(cells, cells.words == word, "")
    if spec.levels or spec.kind == "categorical" or not cells.numeric:
        return
    numbers = cells.numbers.copy()
    bounded = None not in spec.bounds
    if not bounded:
        coded = missing_codes(numbers) | _zeros_among_adults(numbers, cells.name)
        others = np.where(coded, np.nan, numbers)
        for code in np.unique(numbers[coded]):
            yield _code(cells, numbers == code, f", where the others run from {span(others)}")
        numbers = others
    impossible, why = _impossible(numbers, cells.name, spec)
    if impossible.any():
        yield Finding(
            f'"{cells.name}" has {cells.places(impossible)}, which is impossible: {why}. '
            f"Mend the cell, or {DECLARE}.",
            np.flatnonzero(impossible),
        )
    numbers[impossible] = np.nan
    if not bounded and (far := extreme(numbers)).any():
        yield Finding(
            f'"{cells.name}" has an extreme value: {cells.places(far, 12)}, where the others run '
            f"from {span(numbers[~far])}. Look for a lost decimal point or another unit. If it is "
            "right, give the column its two `bounds`.",
            np.flatnonzero(far),
        )
    elif not bounded and (fewer := _in_another_unit(numbers)).any():
        yield Finding(
            f'"{cells.name}" seems to mix two units: it has {cells.places(fewer)}, where the '
            f"others run from {span(numbers[~fewer])}. Convert them. If they are right, give the "
            "column its two `bounds`.",
            np.flatnonzero(fewer),
        )
    elif spec.kind is None and (stray := _stray_third_level(numbers)).any():
        yield Finding(
            f'"{cells.name}" has two levels, and {cells.places(stray)} makes a third. Mend the '
            "cell. If it is right, give the column its `levels`.",
            np.flatnonzero(stray),
        )


def _zeros_among_adults(numbers: Floats, name: str) -> Mask:
    quantity, others = quantity_of(name), numbers[numbers > 0]
    is_age = quantity is not None and quantity.words == "age"
    return (numbers == 0) & (is_age and len(others) >= FEWEST_NUMBERS and others.min() >= 15)


def _in_another_unit(numbers: Floats) -> Mask:
    """The smaller of two groups of positive numbers, further apart than both are wide."""
    logs = np.log(np.unique(numbers[numbers > 0]))
    if len(logs) >= FEWEST_NUMBERS and not (numbers < 0).any():
        gaps = np.diff(logs)
        at = int(gaps.argmax())
        if 2 <= at < len(gaps) - 2 and gaps[at] > max(np.log(5), np.ptp(logs) / 2):
            middle = np.exp(logs[at] + gaps[at] / 2)
            return min((numbers > 0) & (numbers < middle), numbers > middle, key=np.sum)
    return np.zeros(len(numbers), np.bool_)


def _stray_third_level(numbers: Floats) -> Mask:
    """A level in one row of 50 or fewer, and in two rows at most, beside two common ones."""
    levels, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    fewest, next_fewest = np.sort(counts)[:2] if len(levels) == 3 else (np.inf, 0)
    if fewest > min(2, counts.sum() / 50) or next_fewest < counts.sum() / 4:
        return np.zeros(len(numbers), np.bool_)
    return np.asarray(numbers == levels[counts.argmin()])


def _code(cells: Cells, rows: Mask, where: str) -> Finding:
    return Finding(
        f'"{cells.name}" has {cells.places(rows)}{where}. It may be read as real. If it means '
        f'"absent", {DECLARE}.',
        np.flatnonzero(rows),
    )


def missing_codes(numbers: Floats) -> Mask:
    """Usual codes for "absent" that stand apart from the column's other numbers, on either side."""
    usual = np.isin(numbers, NUMBER_CODES)
    coded = np.zeros(len(numbers), np.bool_)
    if not usual.any():
        return coded
    others = numbers[~np.isnan(numbers) & ~usual]
    others = others[~extreme(others)]
    if not len(others):
        return coded
    for side in (1, -1):
        inner = np.sort(
            side * np.r_[others, numbers[usual & (side * numbers <= (side * others).max())]]
        )
        for code in np.unique(side * numbers[usual & (side * numbers > inner[-1])]):
            rows = side * numbers == code
            if _stands_apart(side * code, int(rows.sum()), inner, side):
                # Codes come in families, as 7, 8 and 9, of which only the first has the gap.
                coded |= usual & (side * numbers >= code)
                break
            inner = np.r_[inner, np.full(rows.sum(), code)]
    return coded


def _stands_apart(code: float, count: int, inner: Floats, side: int) -> bool:
    """`inner` is the other numbers times `side`, in order, so that the code lies above them."""
    distinct = np.unique(inner)
    gap = side * code - inner[-1]
    if len(distinct) == 1:
        return bool(abs(code) >= 77 and gap > 10 * abs(inner[-1]))
    if code < 0 and side < 0 and inner[-1] <= 0:
        # -1, 0, 1 and -1, 0, 1, 2 are scales of their own.
        return bool(gap > 1 or len(distinct) > 3)
    step = np.median(np.diff(distinct))
    edge = inner[-1] - inner[-min(EDGE_ROWS, len(inner))]
    if code == 0:
        # Many zeros below a gap are a real "none", as of a dose.
        low, high = np.quantile(inner, [0.25, 0.75])
        return bool(count <= 0.05 * len(inner) and gap > max(4 * step, 5 * edge, 2 * (high - low)))
    if count >= (2 if 2 * len(distinct) > len(inner) else 3):
        return bool(gap > max(1.5 * step, edge))
    return bool(gap > max(2.5 * step, 4 * edge) or (abs(code) >= 999 and gap > np.ptp(inner)))


def _impossible(numbers: Floats, name: str, spec: Variable) -> tuple[Mask, str]:
    low, high = spec.bounds
    if low is not None or high is not None:
        low, high = -np.inf if low is None else low, np.inf if high is None else high
        return (numbers < low) | (numbers > high), f"its bounds are {low:g} to {high:g}"
    none = np.zeros(len(numbers), np.bool_)
    quantity = quantity_of(name)
    known = numbers[~np.isnan(numbers)]
    if quantity is None or len(np.unique(known)) <= 2:
        return none, ""
    outside = (numbers < quantity.low) | (numbers > quantity.high)
    # Many different values out of range mean another scale, such as a standardised one.
    few = outside.sum() <= 0.03 * len(known) or len(np.unique(numbers[outside])) <= 3
    if not few or 3 * outside.sum() > len(known):
        return none, ""
    if quantity.high == np.inf:
        return outside, "it must be above zero" if quantity.low else "it cannot be negative"
    return outside, f"it runs from {quantity.low:g} to {quantity.high:g}"


SYNONYMS: tuple[set[str | float], ...] = (
    {"m", "male", "man"},
    {"f", "female", "woman"},
    {"y", "yes", "true", 1.0},
    {"n", "no", "false", 0.0},
)


def mixed_spellings(cells: Cells) -> Iterator[Finding]:
    """One level under two names, as M and Male, or Female and Femle."""
    if cells.numeric:
        return
    for names in (*SYNONYMS, *_typos(cells)):
        found = [level for level in cells.counts if level in names]
        if len(found) > 1:
            rarer = np.array([level in found[1:] for level in cells.levels])
            spelt = cells.take(rarer | (cells.levels == found[0])).spelt()
            yield Finding(
                f'"{cells.name}" has {listing(spelt)} as different levels: {cells.places(rarer)}. '
                "If they are one, mend the cells or join them with labels.replace.",
                np.flatnonzero(rarer),
            )


def _typos(cells: Cells) -> Iterator[set[str | float]]:
    """A word that is rare, with a common one that it nearly spells."""
    words = {
        level: count
        for level, count in cells.counts.items()
        if isinstance(level, str) and level.isalpha()
    }
    for word, count in words.items() if len(words) <= MOST_WORDS else ():
        common = [one for one in words if words[one] >= 5 * count and abs(len(one) - len(word)) < 2]
        if close := get_close_matches(word, common, 1, 0.82):
            yield {word, *close}
