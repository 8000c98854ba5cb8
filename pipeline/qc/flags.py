"""A store's quality table, and the recordings in it that deserve a look."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from sominfer.errors import duration, listing
from sominfer.featurize.detectors import reasons
from sominfer.featurize.forms import Heart
from sominfer.featurize.scoring import Stage
from sominfer.featurize.signals import VOLTAGE, SignalKind
from sominfer.featurize.window import sleep_window
from sominfer.pipeline.cohort.people import copies
from sominfer.pipeline.store.layout import Entry
from sominfer.pipeline.store.read import FeatureStore

POOR_FRACTION = 0.8
RARE_FRACTION = 0.1
# An outlier is both this many robust deviations from the median and this many times off, so that
# a very uniform cohort does not flag trifles.
DEVIATIONS = 4.0
LENGTH_FACTOR = 1.5
AMPLITUDE_FACTOR = 3.0
LEAST_TO_COMPARE = 5
_FACTS = ("channel", "rate_hz", "usable", "masked", "swing_uv")
_WHOLE = ("seconds", "sleep_s", "unscored_s", "events", "window_start_s", "window_stop_s")
LEAST_NIGHT_S = 3600  # a shorter recording may well be all wake


class Sleep(NamedTuple):
    """A recording's columns in the quality table. Sleep and unscored time are within the window."""

    stages: str  # "scorer", "automatic" or ""
    sleep_s: int | None
    unscored_s: int | None
    events: int | None
    window: str
    window_start_s: int
    window_stop_s: int


def sleep_of(store: FeatureStore) -> dict[str, Sleep]:
    """For every recording, or for none if the store has no annotations."""
    found = {name: _sleep(store, name) for name in store.ids}
    annotated = any(s.stages or s.events or s.window != "recording" for s in found.values())
    return found if annotated else {}


def _sleep(store: FeatureStore, name: str) -> Sleep:
    entry, scoring = store.entries[name], store.scoring(name)
    start_s, stop_s, source = sleep_window(scoring, entry.seconds)
    sleep_s = unscored_s = None
    if scoring.stages is not None:
        stages = scoring.stages[start_s:stop_s]
        sleep_s = int(np.count_nonzero(stages > Stage.WAKE))
        unscored_s = int(np.count_nonzero(stages == Stage.UNSCORED))
    events = len(scoring.events) if scoring.events or scoring.sought else None
    return Sleep(entry.stages, sleep_s, unscored_s, events, source, start_s, stop_s)


def sleep_flags(sleep: dict[str, Sleep]) -> list[tuple[str, str]]:
    stagers = [one.stages for one in sleep.values()]
    mostly_staged = 2 * stagers.count("") < len(sleep)
    mostly_scored = 2 * stagers.count("scorer") > len(sleep)
    found = []
    for name, one in sleep.items():
        window_s = one.window_stop_s - one.window_start_s
        if not one.stages and mostly_staged:
            found.append((name, "no hypnogram"))
        if one.stages == "automatic" and mostly_scored:
            found.append((name, "its stages are automatic, and most others' are a scorer's"))
        if one.sleep_s == 0 and window_s >= LEAST_NIGHT_S:
            found.append((name, "its hypnogram has no sleep"))
    return found


def has_amplitude(kind: SignalKind) -> bool:
    """Whether its amplitude can be compared between nights, and so can show a wrong unit."""
    return kind.unit == VOLTAGE and kind.form.view == "spectrogram"


def judged_traces(store: FeatureStore) -> dict[str, SignalKind]:
    """All but those whose mask only repeats their lead's."""
    traces = store.recipe.traces.items()
    return {name: k for name, k in traces if not k.form.derived or isinstance(k.form, Heart)}


def quality_table(
    store: FeatureStore, sleep: dict[str, Sleep], flags: dict[str, list[str]]
) -> pd.DataFrame:
    """A row for each recording, stored or set aside."""
    rows = []
    for name, entry in store.entries.items():
        row: dict[str, object] = {
            "id": name,
            "status": "flagged" if name in flags else "ok",
            "seconds": entry.seconds,
        }
        for role in entry.labels:
            masked = entry.masked_s.get(role, {})
            row |= {
                f"{role}_channel": entry.labels[role],
                f"{role}_rate_hz": entry.rates_hz[role],
                f"{role}_usable": entry.usable[role],
                f"{role}_masked": "; ".join(f"{cause} {s} s" for cause, s in masked.items()),
            }
            if has_amplitude(store.recipe.traces[role]):
                row[f"{role}_swing_uv"] = entry.amplitude[role]
        if sleep:
            row |= sleep[name]._asdict()
        row |= {"flags": "; ".join(flags.get(name, [])), "notes": " ".join(entry.warnings)}
        rows.append(row)
    rows += [{"id": n, "status": "set aside", "notes": why} for n, why in store.set_aside.items()]
    table = pd.DataFrame(rows).assign(simulated=store.simulated)
    by_role = [f"{trace}_{fact}" for trace in judged_traces(store) for fact in _FACTS]
    order = ["id", "status", "flags", "seconds", *by_role, *Sleep._fields, "notes", "simulated"]
    table = table[[column for column in order if column in table]]
    return table.astype({column: "Int64" for column in _WHOLE if column in table})


def flags_of(store: FeatureStore, sleep: dict[str, Sleep]) -> dict[str, list[str]]:
    """Why each odd recording is odd. Those with the most reasons come first."""
    entries, flags = store.entries, defaultdict(list)
    for names in copies({name: entry.signal_hash for name, entry in entries.items()}):
        for name in names:
            others = [other for other in names[:5] if other != name]
            flags[name].append(f"same recording as {listing(others, 3)}")
    for name, entry in entries.items():
        # How much of a signal is masked, and why, is said below.
        if own := [flag for flag in entry.flags if not flag.endswith(reasons.MOSTLY_MASKED)]:
            flags[name] += own
    lengths = {name: float(entry.seconds) for name, entry in entries.items()}
    for name, usual in _outliers(lengths, LENGTH_FACTOR).items():
        flags[name].append(f"lasts {duration(lengths[name])}, against a usual {duration(usual)}")
    found = []
    for role, kind in judged_traces(store).items():
        if not kind.form.derived:
            found += _of_role(entries, role, kind)
    for name, reason in found + sleep_flags(sleep):
        flags[name].append(reason)
    return dict(sorted(flags.items(), key=lambda item: (-len(item[1]), item[0])))


def _of_role(entries: dict[str, Entry], role: str, kind: SignalKind) -> list[tuple[str, str]]:
    having = {name: entry for name, entry in entries.items() if role in entry.labels}
    leads = Counter(_lead(entry.labels[role]) for entry in having.values())
    found = []
    if 2 * len(having) > len(entries):
        found += [(name, f"no {role}") for name in entries if name not in having]
    for name, entry in having.items():
        if entry.usable[role] < POOR_FRACTION:
            masked = entry.masked_s.get(role, {})
            cause = f", mostly {max(masked, key=masked.__getitem__)}" if masked else ""
            found.append((name, f"{role} is {1 - entry.usable[role]:.0%} masked{cause}"))
        if leads[_lead(entry.labels[role])] < RARE_FRACTION * max(leads.values()):
            found.append((name, f'{role} is from "{entry.labels[role]}", which few others use'))
    if has_amplitude(kind):
        amplitudes = {
            name: entry.amplitude[role]
            for name, entry in having.items()
            if entry.amplitude[role] > 0
        }
        for name, usual in _outliers(amplitudes, AMPLITUDE_FACTOR).items():
            own = f"{role} has an amplitude of {amplitudes[name]:,.4g} µV"
            found.append((name, f"{own}, against a usual {usual:,.4g}"))
    return found


def _lead(label: str) -> str:
    return "".join(label.casefold().split())


def _outliers(values: dict[str, float], factor: float) -> dict[str, float]:
    """The names whose positive value is far out on a log scale, each with the median."""
    if len(values) < LEAST_TO_COMPARE:
        return {}
    logs = np.log(list(values.values()))
    distance = np.abs(logs - np.median(logs))
    # The upper quartile, not the median, so that a protocol with two lengths flags neither.
    spread = np.quantile(distance, 0.75) / 1.15
    usual = float(np.exp(np.median(logs)))
    odd = distance > max(DEVIATIONS * spread, np.log(factor))
    return {name: usual for name, is_odd in zip(values, odd, strict=True) if is_odd}
