"""From one recording to its features. Ingest and inference share this, so they always agree."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sominfer.errors import SominferError, listing
from sominfer.featurize.extract import Trace, extract
from sominfer.featurize.night import BREATHING_ROWS, Night
from sominfer.featurize.recipe import Recipe
from sominfer.featurize.recording import Recording
from sominfer.pipeline.recordings.channels import (
    MODALITY_OF,
    ROLES,
    Channels,
    Match,
    Pick,
    match_channels,
)
from sominfer.pipeline.recordings.formats import open_recording, unreadable

DEAD_SHARE = 0.1  # a lead with less than this usable gives way to one with at least LIVE_SHARE
LIVE_SHARE = 0.5
MOST_STAND_INS = 3


@dataclass(frozen=True)
class Extracted:
    night: Night
    picks: dict[str, Pick]
    traces: dict[str, Trace]
    warnings: list[str]


def read_night(source: Any, recipe: Recipe, channels: Channels) -> tuple[Night, list[str]]:
    """The features of a file or an `mne.io.Raw`, exactly as a store would hold them."""
    recording = open_recording(source)
    result = extract_night(recording, recipe, channels)
    return result.night, [f"{recording.name}: {warning}" for warning in result.warnings]


def plan(
    recording: Recording, recipe: Recipe, channels: Channels, require: Sequence[str] = ()
) -> Match:
    """The channels that would be read. Raises if the header alone rules the recording out."""
    match = match_channels(recording.channels, channels, recipe)
    present = {MODALITY_OF[role] for role in match.candidates}
    lacking = [role for role in ROLES if MODALITY_OF[role] in set(require) - present]
    if lacking or not present:
        causes = [match.missing.get(role, f'"{role}" has no leads.') for role in lacking]
        cause = " ".join(causes or match.refused.values()) or "no EEG, ECG or breathing label."
        raise SominferError(
            f"{recording.name}: {cause} "
            f"The file has: {listing((channel.label for channel in recording.channels), 30)}. "
            f"Name the right label under channels.{(lacking or ['eeg'])[0]} in the cohort YAML."
        )
    if recording.seconds < 1:
        raise SominferError(
            f"{recording.name}: holds {float(recording.duration_s):g} s of samples, and at least "
            "1 s is needed. Download or export it again."
        )
    return match


def extract_night(
    recording: Recording, recipe: Recipe, channels: Channels, require: Sequence[str] = ()
) -> Extracted:
    match = plan(recording, recipe, channels, require)
    picks = match.picks
    warnings = [*recording.warnings, *match.refused.values()]
    try:
        traces = extract(recording, picks, recipe)
        for role, trace in traces.items():
            if trace.usable.mean() < DEAD_SHARE and (
                found := _stand_in(recording, role, match, recipe)
            ):
                warnings.append(
                    f'{_verdict(role, picks[role], trace)}, so "{found[0].label}" is used.'
                )
                picks[role], traces[role] = found
    except OSError as error:
        raise unreadable(recording.name, error) from None
    warnings += [warning for pick in picks.values() for warning in pick.warnings]
    poor = [
        _verdict(role, picks[role], trace) + "."
        for role, trace in traces.items()
        if trace.usable.mean() < LIVE_SHARE
    ]
    alive = {MODALITY_OF[role] for role, trace in traces.items() if trace.usable.any()}
    if not alive or set(require) - alive:
        raise SominferError(
            f"{recording.name}: nothing usable. {' '.join(poor)} "
            "Check the channels and their units, or leave the file out."
        )
    return Extracted(_assemble(recording.seconds, traces), picks, traces, warnings + poor)


def _stand_in(
    recording: Recording, role: str, match: Match, recipe: Recipe
) -> tuple[Pick, Trace] | None:
    for pick in match.candidates[role][1 : 1 + MOST_STAND_INS]:
        trace = extract(recording, {role: pick}, recipe)[role]
        if trace.usable.mean() >= LIVE_SHARE:
            return pick, trace
    return None


def _verdict(role: str, pick: Pick, trace: Trace) -> str:
    causes = [f"{cause} for {seconds:,} s" for cause, seconds in trace.masked_s.items()]
    doubt = role in ("eeg", "ecg") and trace.masked_s.get("disconnected", 0) > trace.usable.size / 2
    unit = f' (or its unit, "{pick.unit}", is wrong)' if doubt else ""
    return f'The {role} "{pick.label}" is {" and ".join(causes)} of {trace.usable.size:,} s{unit}'


def _assemble(seconds: int, traces: dict[str, Trace]) -> Night:
    signals = {role: traces[role].values for role in traces if role not in BREATHING_ROWS}
    masks = {role: traces[role].usable[None] for role in signals}
    if rows := {i: traces[role] for i, role in enumerate(BREATHING_ROWS) if role in traces}:
        signals["breathing"] = np.zeros((3, next(iter(rows.values())).values.size), np.float16)
        masks["breathing"] = np.zeros((3, seconds), np.bool_)
        for i, trace in rows.items():
            signals["breathing"][i], masks["breathing"][i] = trace.values, trace.usable
    return Night(seconds, signals, masks)
