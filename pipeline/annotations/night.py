"""An open recording's scoring, from its annotations or else by YASA."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sominfer.errors import SominferError
from sominfer.featurize.detectors.staging import MIN_SECONDS, stage_night
from sominfer.featurize.extract import whole_lead
from sominfer.featurize.recording import Recording
from sominfer.featurize.scoring import Stage
from sominfer.pipeline.annotations.marks import NightHeader
from sominfer.pipeline.annotations.read import Read, read_scoring
from sominfer.pipeline.annotations.settings import Annotations
from sominfer.pipeline.recordings.read_night import Extracted

STAGER = "YASA"


def read_annotations(
    id: str, recording: Recording, files: Sequence[str | Path], settings: Annotations
) -> Read:
    """This reads no samples."""
    header = NightHeader(
        id, recording.seconds, recording.start, recording.annotated, recording.notes
    )
    return read_scoring([Path(file) for file in files], header, settings)


def wants_stages(read: Read, settings: Annotations) -> bool:
    return settings.stage_missing and read.scoring.stages is None


def with_automatic_stages(read: Read, recording: Recording, extracted: Extracted) -> Read:
    picks = extracted.picks
    if "eeg" not in picks:
        return replace(read, warnings=[*read.warnings, "It has no EEG, so it is not staged."])
    eog, emg = (
        whole_lead(recording, picks[role])
        # An envelope, or a lead that is mostly off, would mislead the classifier.
        if role in picks
        and picks[role].rate_hz >= 50
        and extracted.traces[role].usable.mean() > 0.5
        else None
        for role in ("eog", "emg")
    )
    try:
        stages = stage_night(
            whole_lead(recording, picks["eeg"]), eog, emg, extracted.traces["eeg"].usable
        )
    except SominferError as error:
        return replace(read, warnings=[*read.warnings, f"It is not staged. {error}"])
    if (stages == Stage.UNSCORED).all():
        warning = f"It has under {MIN_SECONDS // 60} minutes of usable EEG, so it is not staged."
        return replace(read, warnings=[*read.warnings, warning])
    scoring = replace(read.scoring, stages=stages, automatic=True)
    return replace(read, scoring=scoring, sources=[*read.sources, STAGER])
