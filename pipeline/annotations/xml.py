"""The XML of NSRR (PSGAnnotation) and Compumedics Profusion (CMPStudyConfig)."""

from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from sominfer.pipeline.annotations.clock import SLACK_S, nearest, parse_stamp, time_of_day_s
from sominfer.pipeline.annotations.marks import (
    AGAIN,
    Mark,
    Marks,
    NightHeader,
    Role,
    Unusable,
    check_size,
    length,
    number,
    read_bytes,
)

_PROFUSION = {
    "0": "Wake", "1": "N1", "2": "N2", "3": "N3", "4": "N3", "5": "REM",
    "6": "Movement time", "9": "Unscored",
}  # fmt: skip


def read_xml(path: Path, night: NightHeader) -> Marks:
    content = read_bytes(path)
    check_size(marks=content.count(b"<") // 4)
    try:
        root = fromstring(content)
    except DefusedXmlException:
        raise Unusable(f"it defines XML entities, which are not read. {AGAIN}") from None
    except (ParseError, LookupError, ValueError) as error:
        raise Unusable(f"not well-formed XML ({error}). {AGAIN}") from None
    tag = root.tag.rpartition("}")[2]
    if tag == "PSGAnnotation":
        return _nsrr(root, night)
    if tag == "CMPStudyConfig":
        return _profusion(root)
    raise Unusable(
        f"its root is <{tag[:40]}>, so it is not NSRR or Profusion XML. Export the scoring "
        "as one of these, as EDF+ or as a table."
    )


def _text(element: Element, tag: str) -> str:
    return (element.findtext("{*}" + tag) or "").strip()


def _mark(element: Element, label: str, role: Role) -> Mark:
    onset_s = number(_text(element, "Start"), f'the start of a "{label}"')
    duration_s = number(_text(element, "Duration") or "0", f'the duration of a "{label}"')
    return Mark(onset_s, duration_s, label, role)


def _epoch_s(root: Element) -> float | None:
    if not (text := _text(root, "EpochLength")):
        return None
    if not 1 <= (epoch_s := number(text, "EpochLength")) <= 300:
        raise Unusable(f"its EpochLength is {text}, where 1 to 300 s is expected. Mend it.")
    return epoch_s


def _profusion(root: Element) -> Marks:
    epoch_s = _epoch_s(root) or 30
    codes = [(e.text or "").strip() for e in root.iterfind("{*}SleepStages/{*}SleepStage")]
    marks = [
        Mark(i * epoch_s, epoch_s, _PROFUSION.get(code, code), "stage")
        for i, code in enumerate(codes)
    ]
    events = root.iterfind("{*}ScoredEvents/{*}ScoredEvent")
    marks += [_mark(event, _text(event, "Name"), "event") for event in events]
    return Marks(marks, epoch_s, untimed=True)


def _nsrr(root: Element, night: NightHeader) -> Marks:
    marks, header = [], None
    for event in root.iterfind(".//{*}ScoredEvent"):
        concept, kind = _text(event, "EventConcept"), _text(event, "EventType").lower()
        if concept.lower() == "recording start time":
            header = event
            continue
        role: Role = "stage" if kind.startswith("stage") else "event" if kind else "either"
        # A concept is NSRR's name, a bar, and the scoring software's.
        marks.append(_mark(event, concept, role)._replace(meaning=concept.partition("|")[0]))
    # The simulator's addition to the format, so that a night with no apnoea has an index of 0.
    declared = [Mark(0, 0, kind.text or "") for kind in root.iterfind("{*}SoughtEvent")]
    result = Marks(marks, _epoch_s(root), declared=declared)
    if header is not None:
        _line_up(result, header, night)
    return result


def _line_up(result: Marks, header: Element, night: NightHeader) -> None:
    """The file states the length and start of the recording that was scored."""
    scored_s = number(_text(header, "Duration") or "0", "the recording's duration")
    if not scored_s or abs(scored_s - night.seconds) < SLACK_S:
        return
    lengths = f"it was scored on {length(scored_s)}, and the recording has {length(night.seconds)}"
    # The date is blanked, often as 00.00.00, so only the time of day can be compared.
    stamp = parse_stamp(_text(header, "ClockTime").rpartition(" ")[2])
    lag = 0.0
    if stamp and night.start and stamp.seconds and time_of_day_s(night.start):
        lag = nearest(stamp.seconds - time_of_day_s(night.start), 0)
    if abs(lag) < 1:
        result.warnings.append(f"{lengths}. They were taken to start together: check the pair.")
        return
    overlap_s = min(lag + scored_s, night.seconds) - max(lag, 0)
    if overlap_s < min(scored_s, night.seconds) - SLACK_S:
        raise Unusable(f"{lengths}, and they start at different times. Check the pair.")
    result.marks = [mark._replace(onset_s=mark.onset_s + lag) for mark in result.marks]
    result.warnings.append(f"{lengths}. Its clock time moved it by {lag:+,.0f} s: check the pair.")
