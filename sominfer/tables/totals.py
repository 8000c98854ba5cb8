"""A spreadsheet's closing rows of totals and means, which would pass for people."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sominfer.errors import listing, warn
from sominfer.tables.decimals import is_number, plain

MOST_ROWS, MOST_COLUMNS = 8, 30
_Summary = Callable[[NDArray[np.float64]], float]
_TOTAL = r"(grand )?totals?|sum|gesamt|summe"
_SUMMARIES: dict[str, tuple[_Summary, ...]] = {
    _TOTAL: (np.sum, len),
    r"(mean|average|avg|mittelwert)( ?(\(sd\)|± ?sd))?": (np.mean,),
    r"median( ?\(iqr\))?": (np.median,),
    r"sd|st\.? ?dev|std": (np.std, lambda numbers: float(np.std(numbers, ddof=1))),
    "min": (np.min,),
    "max": (np.max,),
}
_WORD = re.compile(f"({'|'.join(_SUMMARIES)}):?", re.IGNORECASE)


def rows_before_totals(columns: Sequence[pa.Array], numbers: Sequence[int], origin: str) -> int:
    """How many rows to keep. Such a word as "average" may as well be a level of its column."""
    last = list(zip(*(column[-MOST_ROWS:].to_pylist() for column in columns), strict=True))
    closing: dict[int, tuple[str, ...]] = {}
    for position, cells in reversed(list(enumerate(last, len(numbers) - len(last)))):
        if any(cells):
            if not _WORD.fullmatch(next(filter(None, cells))):
                break
            closing[position] = cells
    if not closing or not min(closing):
        return len(numbers)
    top = min(closing)
    for position, cells in sorted(closing.items()):
        at, word = next((at, cell) for at, cell in enumerate(cells) if cell)
        above = Counter(cell.casefold() for cell in columns[at][:position].to_pylist() if cell)
        again = [cell[at].casefold() for cell in closing.values()].count(word.casefold()) > 1
        if word.casefold() in above or again:
            top = position + 1
        elif (
            _are_names(above)
            or (_is(_TOTAL, word) and len(above) == above.total())
            or _adds_up([column[:top] for column in columns], cells, word)
        ):
            rows = [numbers[row] for row in sorted(closing) if row >= position]
            warn(f"{origin}: left out row {listing(rows)}, taken for a summary of the rows above.")
            return position
        else:
            top = position + 1
            warn(
                f'{origin}: "{word}" in row {numbers[position]} is read as a level like the '
                "others. If that row sums up the rows above, remove it."
            )
    return len(numbers)


def _are_names(cells: Counter[str]) -> bool:
    """Numbers or ids, of which a word can be no level."""
    return 2 * sum(map(is_number, cells)) > len(cells) or (
        all(re.search(r"\d", cell) for cell in cells) and 2 * len(cells) > cells.total()
    )


def _is(words: str, cell: str) -> bool:
    return re.fullmatch(f"({words}):?", cell, re.IGNORECASE) is not None


def _adds_up(columns: Sequence[pa.Array], cells: Sequence[str], word: str) -> bool:
    """Whether it has no text but its word, and most of its numbers are what the word says."""
    if sum(bool(cell) and not is_number(cell) for cell in cells) > 1:
        return False
    summaries = next(own for words, own in _SUMMARIES.items() if _is(words, word))
    numeric = [pair for pair in zip(columns, cells, strict=True) if is_number(pair[1])]
    numeric = numeric[:MOST_COLUMNS]
    fits = [cell for column, cell in numeric if _sums_up(column, cell, summaries)]
    # A person's own age may well be the mean age, but hardly to three digits.
    exact = any(len(re.sub(r"\D", "", cell).lstrip("0")) > 2 for cell in fits)
    return 2 * len(fits) > len(numeric) and (exact or _is(_TOTAL, word))


def _sums_up(column: pa.Array, cell: str, summaries: Sequence[_Summary]) -> bool:
    for mark in ".,":
        texts = [plain(one, mark) for one in column.to_pylist()]
        numbers = np.array([text for text in texts if text], float)
        if (own := plain(cell, mark)) and len(numbers) > 1:
            rounding = 0.501 * 10.0 ** -min(len(own.partition(".")[2]), 6)
            if any(abs(summary(numbers) - float(own)) <= rounding for summary in summaries):
                return True
    return False
