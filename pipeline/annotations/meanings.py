"""What a mark means to one cohort, and how to say that it means nothing yet."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence

from sominfer.errors import count, listing
from sominfer.pipeline.annotations.marks import IN_YAML, Mark
from sominfer.pipeline.annotations.settings import Annotations
from sominfer.pipeline.annotations.vocabulary import MEANINGS, event_named, key, stage_named

MOST_NAMED = 10


class Meanings:
    """The YAML comes first, then the format or its sidecar, then the label's own words."""

    def __init__(self, settings: Annotations) -> None:
        self._stages = {key(code): name for code, name in settings.stages.items()}
        self._events = {key(label): name for label, name in settings.events.items()}

    def stage(self, mark: Mark) -> str | None:
        if mark.role == "event":
            return None
        if mark.role == "either" and _given(self._events, mark):
            return None
        expected = mark.role == "stage"
        defined = stage_named(mark.meaning, expected) if mark.meaning else None
        return _given(self._stages, mark) or defined or stage_named(mark.label, expected)

    def event(self, mark: Mark) -> str | None:
        defined = mark.meaning if mark.meaning in MEANINGS else event_named(mark.meaning)
        return _given(self._events, mark) or defined or event_named(mark.label)


def _given(mapping: dict[str, str], mark: Mark) -> str | None:
    # NSRR's "Unsure|Unsure" answers to either half.
    for name in (mark.label, *mark.label.split("|")[:2]):
        if key(name) in mapping:
            return mapping[key(name)]
    return None


def ask_for_meanings(marks: Iterable[Mark], setting: str, valid: Sequence[str]) -> str:
    """The labels that are not known, and the line of YAML that would give them a meaning."""
    labels = Counter(sorted(mark.label for mark in marks))
    tally = [f"{label} ({count(times, 'time')})" for label, times in labels.items()]
    entries = [f"{_quoted(label)}: NAME" for label in list(labels)[:MOST_NAMED]]
    return (
        f'{listing(tally, MOST_NAMED)}. Add "{setting}: {{{", ".join(entries)}}}" {IN_YAML}, '
        f"where NAME is one of {listing(valid, len(valid))}."
    )


def _quoted(label: str) -> str:
    return label if label.isalnum() else json.dumps(label, ensure_ascii=False)
