"""Exports with no header row: DOMINO's, Grass Twin's log, UCDDB's events and Dreem's JSON."""

import json
import re
from collections.abc import Callable

from sominfer.pipeline.annotations.marks import (
    AGAIN,
    Mark,
    Marks,
    NightHeader,
    Role,
    Unusable,
    check_size,
    number,
)
from sominfer.pipeline.annotations.placing import place
from sominfer.pipeline.annotations.settings import Annotations
from sominfer.pipeline.annotations.vocabulary import stage_named
from sominfer.pipeline.recordings.clock import DAY_S, Stamp, parse_stamp

Reader = Callable[[str, NightHeader, Annotations], Marks]

_CLOCK = r"\d\d?:\d\d:\d\d(?:[.,]\d+)?(?: ?[AP]M)?"
_STAMP = rf"(?:\d+[./]\d+[./]\d+ )?{_CLOCK}"
_DOMINO_ROW = re.compile(rf"^({_STAMP})(?: ?- ?({_STAMP}))?;(.*)", re.MULTILINE)
_DOMINO_TITLE = re.compile(r"^(Signal ID|Start Time):", re.MULTILINE)
_TWIN_ROW = re.compile(rf"^(?:\d+[\t ,]+)?({_CLOCK})[\t ,]+(\S[^\t\n]*).*", re.MULTILINE)
_UCDDB_ROW = re.compile(rf"\s*({_CLOCK}) +(\S+(?: EVENT)?) +(?:(?:PB|CS) +)?(\d+)\b.*")
_UCDDB_TYPES = {
    "APNEA-O": "obstructive_apnoea", "APNEA-C": "central_apnoea", "APNEA-M": "mixed_apnoea",
    "HYP-O": "hypopnoea", "HYP-C": "hypopnoea", "HYP-M": "hypopnoea",
    "PB EVENT": "other", "CS EVENT": "other", "POSSIBLE": "other",
}  # fmt: skip
_DOMINO_ARTEFACT = "A"
_DREEM_UNSCORED = "-1"


def reader_of(head: str) -> Reader | None:
    """The reader for a file that starts with this text."""
    if "Respiratory Event List" in head:
        return _ucddb
    if _DOMINO_TITLE.search(head) and (_DOMINO_ROW.search(head) or "Signal Type:" in head):
        return _domino
    has_header = re.search(r"\b(time|onset|start)\b.*\b(event|label|description)", head[:500], re.I)
    if not has_header and any(
        row[1].lower().startswith("stage - ") for row in _TWIN_ROW.findall(head)
    ):
        return _twin
    return None


def _stamp(text: str) -> Stamp:
    if (stamp := parse_stamp(text)) is None:
        raise Unusable(f"{text!r} is no clock time. Mend it.")
    return stamp


def _lines(content: str, row: re.Pattern[str]) -> list[re.Match[str]]:
    """The rows that follow the title. Any other line there might be a row that is misread."""
    rows: list[re.Match[str]] = []
    for line_number, line in enumerate(content.splitlines(), 1):
        if found := row.fullmatch(line.rstrip()):
            rows.append(found)
        elif re.match(rf"\W*{_STAMP}", line) or (rows and re.search(_CLOCK, line)):
            raise Unusable(f"line {line_number} is not like the others: {line[:60]!r}. Mend it.")
    return rows


def _onsets_s(rows: list[re.Match[str]], night: NightHeader, settings: Annotations) -> list[float]:
    return place([_stamp(row[1]) for row in rows], night, settings, by_clock=True)


def _domino(content: str, night: NightHeader, settings: Annotations) -> Marks:
    """A row is "time; label" for each epoch, or "start-end; value; label" for an event."""
    title = dict(re.findall(r"^([A-Z][\w ]+): *(.*)", content[:2000], re.MULTILINE))
    levels = title.get("Events list", "").split(",")
    is_hypnogram = sum(stage_named(level) is not None for level in levels) > 1
    # Its other profiles are of a number, the body's position or the staging's reliability.
    if title.get("Signal Type", "").strip() == "Analog" or (any(levels) and not is_hypnogram):
        return Marks([], for_events=False)
    rows = _lines(content, _DOMINO_ROW)
    in_percent = title.get("Unit", "").strip() == "%"
    role: Role = "stage" if is_hypnogram else "either"
    marks = []
    for row, onset_s in zip(rows, _onsets_s(rows, night, settings), strict=True):
        first, *others = [cell.strip() for cell in row[3].split(";")]
        if not row[2]:
            marks.append(Mark(onset_s, 0, first, role, "?" if first == _DOMINO_ARTEFACT else ""))
            continue
        duration_s = (_stamp(row[2]).seconds - _stamp(row[1]).seconds) % (DAY_S / 2)
        depth_pct = abs(number(first, "a desaturation")) if in_percent and others else 0
        label = others[0] if others else first
        marks.append(Mark(onset_s, duration_s, label, "event", depth_pct=depth_pct))
    rate = re.match(r"(\d+) s", title.get("Rate", ""))
    epoch_s = float(rate[1]) if rate and is_hypnogram else None
    return Marks(marks, epoch_s, for_events=any(row[2] for row in rows))


def _twin(content: str, night: NightHeader, settings: Annotations) -> Marks:
    rows = _lines(content, _TWIN_ROW)
    timed = zip(rows, _onsets_s(rows, night, settings), strict=True)
    return Marks([Mark(onset_s, 0, row[2].strip('",')) for row, onset_s in timed])


def _ucddb(content: str, night: NightHeader, settings: Annotations) -> Marks:
    """Its desaturations and arousals are only those of its events, so they give no index."""
    rows = _lines(content, _UCDDB_ROW)
    marks = [
        Mark(onset_s, float(row[3]), row[2], "event", _UCDDB_TYPES.get(row[2], ""))
        for row, onset_s in zip(rows, _onsets_s(rows, night, settings), strict=True)
    ]
    return Marks(marks, declared=[Mark(0, 0, "hypopnoea")])


def read_json(content: str, settings: Annotations) -> Marks:
    """A list with a stage for each epoch."""
    check_size(marks=content.count(","))
    try:
        codes = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise Unusable(f"not valid JSON ({error}). {AGAIN}") from None
    if not isinstance(codes, list) or not all(
        isinstance(code, int | float | str) for code in codes
    ):
        raise Unusable("this JSON is not a list with a stage for each epoch. Export it as one.")
    epoch_s = settings.epoch_s
    marks = [
        Mark(at * epoch_s, epoch_s, code, "stage", "?" if code == _DREEM_UNSCORED else "")
        for at, code in enumerate(map(str, codes))
    ]
    return Marks(marks, untimed=True, for_events=False)
