"""Luna's .annot, and lists with one stage a line, of which Luna's .eannot is one."""

import math
import re
from collections import Counter

from sominfer.errors import listing
from sominfer.pipeline.annotations.clock import parse_stamp, place
from sominfer.pipeline.annotations.marks import (
    Mark,
    Marks,
    NightHeader,
    Unusable,
    check_size,
    number,
)
from sominfer.pipeline.annotations.settings import Annotations
from sominfer.pipeline.annotations.vocabulary import key, stage_named

_EPOCH = re.compile(r"e:(\d+)(?::(\d+\.?\d*))?(?::(\d+\.?\d*))?")
_LIGHTS = "L"  # Luna's stage of an epoch with the lights on
_START_COLUMN = {3: 1, 4: 2, 6: 3}  # by the number of columns


def read_list(text: str, night: NightHeader, settings: Annotations) -> Marks:
    check_size(marks=text.count("\n"))
    lines = [line.strip(" \t,;\"'\x1a\xa0") for line in text.splitlines()]
    lines = [line for line in lines if line.partition(" ")[0] != "#"]  # but #N/A is an epoch
    counts, mapped = Counter(lines), {key(code) for code in settings.stages}

    def is_code(line: str) -> bool:
        known = key(line) in mapped or line == _LIGHTS or stage_named(line, expected=True)
        return bool(line and (known or counts[line] > 1 or key(line).lstrip("-").isdecimal()))

    held = [at for at, line in enumerate(lines) if is_code(line)]
    if not held:
        raise Unusable("it holds no stages. Check that it is the right file.")
    before, codes, after = lines[: held[0]], lines[held[0] : held[-1] + 1], lines[held[-1] + 1 :]
    before, after = (
        [line for line in part if line and "stage" not in key(line)] for part in (before, after)
    )
    epoch_s, warnings = settings.epoch_s, []
    fitting = range(math.floor(night.seconds / epoch_s), math.ceil(night.seconds / epoch_s) + 1)
    # A strange first line is a title or an epoch, and the wrong choice moves the night by one.
    if len(codes) not in fitting and len(before + codes + after) in fitting:
        codes = before + codes + after
    elif titles := [line for line in before + after if line != settings.columns.stage]:
        warnings.append(f"{listing(map(repr, titles), 3)}: not taken for an epoch.")
    if "" in codes:
        codes = _settle_blanks(codes, fitting)
    marks = [Mark(i * epoch_s, epoch_s, code, "stage") for i, code in enumerate(codes)]
    return Marks(_with_lights(marks), untimed=True, for_events=False, warnings=warnings)


def _settle_blanks(codes: list[str], fitting: range) -> list[str]:
    """An empty line is an unscored epoch or nothing at all. Only the length can tell."""
    readings = [r for r in (codes, [code for code in codes if code]) if len(r) in fitting]
    if len(readings) != 1:
        raise Unusable(
            f"the line after epoch {codes.index(''):,} is empty, and may or may not be an epoch. "
            'Remove such lines, or write "?" in them.'
        )
    return readings[0]


def _with_lights(marks: list[Mark]) -> list[Mark]:
    """Lit epochs before and after the stages are unscored, and say when the lights were off.

    An L between stages is left unknown, since other systems mean light sleep by it.
    """
    staged_s = [m.onset_s for m in marks if stage_named(m.label) not in (None, "unscored")]
    first_s, last_s = min(staged_s, default=-math.inf), max(staged_s, default=math.inf)
    before = {m for m in marks if m.label == _LIGHTS and m.onset_s < first_s}
    after = {m for m in marks if m.label == _LIGHTS and m.onset_s > last_s}
    lit = before | after
    result = [m._replace(role="stage", meaning="?") if m in lit else m for m in marks]
    if before:
        result.append(Mark(max(m.onset_s + m.duration_s for m in before), 0, "lights off", "event"))
    if after:
        result.append(Mark(min(after).onset_s, 0, "lights on", "event"))
    return result


def read_annot(text: str, night: NightHeader, settings: Annotations) -> Marks:
    check_size(marks=text.count("\n"))
    rows, declared = [], []
    for line_number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if line.startswith("#"):
            declared.append(Mark(0, 0, line[1:].partition("|")[0].strip()))
        elif line:
            cells = [cell.strip(' "') for cell in line.split("\t" if "\t" in line else None)]
            if len(cells) not in _START_COLUMN and len(cells) < 6:
                raise Unusable(
                    f"line {line_number} has {len(cells)} columns, and a .annot has 3, 4 or 6. "
                    "Separate them with tabs."
                )
            at = _START_COLUMN[min(len(cells), 6)]
            # Luna puts the text of an EDF+ annotation in the second column.
            label = cells[at > 1 and key(cells[0]) in ("edfannot", "sleepstage")]
            if cells[at].lower() != "start" and cells[at : at + 2] != [".", "."]:
                rows.append((f"line {line_number}", label, cells[at], cells[at + 1]))
    cells = [cell for row in rows for cell in row[2:]]
    stamps = {at: stamp for at, cell in enumerate(cells) if (stamp := parse_stamp(cell))}
    # The format defines hh:mm:ss as a clock time.
    dated = all(stamp.day for stamp in stamps.values())
    by_clock = settings if dated else settings.model_copy(update={"times": "clock"})
    clock_s = dict(zip(stamps, place(list(stamps.values()), night, by_clock), strict=True))

    def seconds(at: int, is_stop: bool = False) -> float:
        if epoch := _EPOCH.fullmatch(cells[at]):
            epoch_s = float(epoch[2] or 30)
            return (int(epoch[1]) - 1) * float(epoch[3] or epoch_s) + epoch_s * is_stop
        if cells[at].startswith("0+") and (stamp := parse_stamp(cells[at][2:])):
            return stamp.seconds
        if at in clock_s:
            return clock_s[at]
        what = f"a time in {rows[at // 2][0]}"
        if "," in cells[at]:
            raise Unusable(f"{what} is {cells[at][:40]!r}. Write seconds with no comma.")
        return number(cells[at].removeprefix("0+"), what)

    marks = []
    for row, (_, label, _, stop) in enumerate(rows):
        onset_s = seconds(2 * row)
        if stop == "...":
            end_s = seconds(2 * row + 2) if row + 1 < len(rows) else max(night.seconds, onset_s)
        elif stop == ".":
            end_s = seconds(2 * row, is_stop=True)
        else:
            end_s = seconds(2 * row + 1, is_stop=True) + onset_s * stop.startswith("+")
        marks.append(Mark(onset_s, end_s - onset_s, label))
    return Marks(_with_lights(marks), declared=declared)
