"""The cells of one column that are likely missing codes, impossible, outliers or misspelt."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np

from sominfer.pipeline.values.cells import Cells, Floats, Mask, span
from sominfer.tables.names import plain_text
from sominfer.variables.columns import Variable
from sominfer.variables.extremes import FEWEST_NUMBERS, extreme
from sominfer.variables.missing import WORD_CODES, missing_codes, possible_range

SYNONYMS: tuple[set[str | float], ...] = (
    {"m", "male", "man"},
    {"f", "female", "woman"},
    {"y", "yes", "true", 1.0},
    {"n", "no", "false", 0.0},
)
MOST_WORDS = 30

_DECLARE = "declare it as a missing-value code (labels.missing, or missing for a table)"
_IF_ABSENT = f'If it means "absent", {_DECLARE}.'
_IF_RIGHT = "If it is right, give the column its two `bounds`, or its `levels`."


class Suspect(NamedTuple):
    """is_ambiguous: the column can be read two ways, so training is refused."""

    text: str
    rows: Mask
    is_ambiguous: bool = False


Suspects = Iterator[Suspect]


def suspect_cells(cells: Cells, spec: Variable) -> Suspects:
    """Each warning with its rows. What the user declared as levels or bounds is taken as meant."""
    declared = {plain_text(str(level)) for level in spec.levels or ()}
    for word in cells.counts:
        if word in WORD_CODES and word not in declared:
            rows = cells.words == word
            yield Suspect(f'"{cells.name}" has {cells.places(rows)}. {_IF_ABSENT}', rows)
    if spec.levels:
        return
    if not cells.numeric:
        yield from _mixed_spellings(cells)
    elif spec.kind != "categorical":
        for suspect in _suspect_numbers(cells, spec):
            yield suspect._replace(text=f'"{cells.name}" {suspect.text}')


def _suspect_numbers(cells: Cells, spec: Variable) -> Suspects:
    """No cell is named twice."""
    numbers = cells.numbers.copy()
    is_bounded = None not in spec.bounds

    def among_others(rows: Mask) -> str:
        return f"{cells.places(rows)}, where the others run from {span(numbers[~rows])}"

    if not is_bounded:
        coded = missing_codes(numbers, cells.name)
        numbers[coded] = np.nan
        for code in np.unique(cells.numbers[coded]):
            rows = cells.numbers == code
            yield Suspect(f"has {among_others(rows)}. {_IF_ABSENT} {_IF_RIGHT}", rows)

    low, high = np.array(spec.bounds, float)  # nothing lies beyond NaN, an open end
    if spec.bounds == (None, None) and (possible := possible_range(numbers, cells.name)):
        low, high = possible
    rows = (numbers < low) | (numbers > high)
    if rows.any():
        remedy = f"Mend the cell, or {_DECLARE}."
        yield Suspect(f"has {cells.places(rows)}, which is impossible. {remedy}", rows)
    numbers[rows] = np.nan

    if not is_bounded and (rows := extreme(numbers)).any():
        remedy = "Look for a lost decimal point or another unit."
        yield Suspect(f"has an extreme value: {among_others(rows)}. {remedy} {_IF_RIGHT}", rows)
    elif not is_bounded and (rows := _in_another_unit(numbers)).any():
        text = f"seems to mix two units: it has {among_others(rows)}. Convert them. {_IF_RIGHT}"
        yield Suspect(text, rows, is_ambiguous=True)
    elif spec.kind is None and (rows := numbers == _stray_third_level(numbers)).any():
        remedy = "Mend the cell. If it is right, give the column its `levels`."
        yield Suspect(f"has two levels, and {cells.places(rows)} makes a third. {remedy}", rows)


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
            remedy = "Mend the cells or use a cohort's labels.replace, or else list the `levels`."
            yield Suspect(f"{cause} {remedy}", rarer, is_ambiguous=names in SYNONYMS)


def _typos(cells: Cells) -> Iterator[set[str | float]]:
    """A word that is rare, with a common one that it nearly spells."""
    words = {str(level): count for level, count in cells.counts.items() if str(level).isalpha()}
    if len(words) > MOST_WORDS:
        return
    for word, count in words.items():
        common = [one for one in words if words[one] >= 5 * count and abs(len(one) - len(word)) < 2]
        yield {word, *get_close_matches(word, common, 1, 0.82)}
