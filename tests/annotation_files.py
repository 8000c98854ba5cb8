"""One short scored night, written in each format that holds annotations."""

from datetime import datetime, timedelta
from itertools import groupby

import edfio
import numpy as np

from sominfer.pipeline.annotations.read import NightHeader, read_scoring
from sominfer.pipeline.annotations.settings import Annotations

START = datetime(2024, 3, 4, 23, 50)  # midnight falls in the night
NAMES = ["W", "N1", "N2", "N3", "R"]
EPOCHS = [0] * 3 + [1] * 2 + [2] * 20 + [3] * 15 + [4] * 12 + [0] * 8
SECONDS = 30 * len(EPOCHS)
EVENTS = [
    ("obstructive_apnoea", 100, 12, "Obstructive Apnea"),
    ("hypopnoea", 300, 20, "Hypopnea"),
    ("central_apnoea", 640, 15, "Central Apnea"),
    ("arousal", 1010, 4, "Arousal"),
]


def read(*files, seconds=SECONDS, start=START, own=(), **settings):
    return read_scoring(files, NightHeader("night", seconds, start, own), Annotations(**settings))


def epochs_of(result):
    stages = result.scoring.stages
    return None if stages is None else stages[15::30].tolist()


def events_of(result):
    return [event[:3] for event in result.scoring.events]


def write(file, lines):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n".join(map(str, lines)) + "\n", encoding="utf-8")
    return file


def runs(epochs):
    """Onset, duration and stage of each bout."""
    onset = 0
    for stage, bout in groupby(epochs):
        yield onset, (lasts := 30 * len(list(bout))), stage
        onset += lasts


def rows(epochs, events):
    staged = [(onset, lasts, NAMES[stage]) for onset, lasts, stage in runs(epochs)]
    return staged + [event[1:] for event in events]


def nsrr(folder, epochs=EPOCHS, events=EVENTS, seconds=None, clock="23.50.00"):
    concepts = ["Wake|0", "Stage 1 sleep|1", "Stage 2 sleep|2", "Stage 3 sleep|3", "REM sleep|5"]

    def event(kind, concept, onset, lasts, more=""):
        return (
            f"<ScoredEvent><EventType>{kind}</EventType><EventConcept>{concept}</EventConcept>"
            f"<Start>{onset}</Start><Duration>{lasts}</Duration>{more}</ScoredEvent>"
        )

    time = f"<ClockTime>00.00.00 {clock}</ClockTime>"
    lines = [
        "<PSGAnnotation><EpochLength>30</EpochLength><ScoredEvents>",
        event("", "Recording Start Time", 0, seconds or 30 * len(epochs), time),
        *(event("Respiratory|Respiratory", f"{e[3]}|{e[3]}", *e[1:3]) for e in events),
        *(event("Stages|Stages", concepts[s], onset, lasts) for onset, lasts, s in runs(epochs)),
        "</ScoredEvents></PSGAnnotation>",
    ]
    return write(folder / "night-nsrr.xml", lines)


def profusion(folder, epochs=EPOCHS, events=EVENTS):
    event = "<ScoredEvent><Start>{}</Start><Duration>{}</Duration><Name>{}</Name></ScoredEvent>"
    lines = [
        "<CMPStudyConfig><EpochLength>30</EpochLength><ScoredEvents>",
        *(event.format(*e[1:]) for e in events),
        "</ScoredEvents><SleepStages>",
        *(f"<SleepStage>{'01235'[stage]}</SleepStage>" for stage in epochs),
        "</SleepStages></CMPStudyConfig>",
    ]
    return write(folder / "night.xml", lines)


def edf_plus(folder, epochs=EPOCHS, events=EVENTS, start=START, name="night-Hypnogram.edf"):
    notes = [
        edfio.EdfAnnotation(onset, lasts, f"Sleep stage {text}" if text in NAMES else text)
        for onset, lasts, text in rows(epochs, events)
    ]
    is_recording = "Hypnogram" not in name
    signals = [edfio.EdfSignal(np.arange(30.0 * len(epochs)), 1)] if is_recording else []
    recording = edfio.Recording(startdate=start.date())
    edf = edfio.Edf(signals, recording=recording, starttime=start.time(), annotations=notes)
    edf.write(folder / name)
    return folder / name


def wfdb_notes(folder, epochs=EPOCHS, events=EVENTS):
    import wfdb

    ordered = sorted(rows(epochs, events))
    wfdb.wrann(
        "night",
        "hyp",
        np.array([100 * onset for onset, _, _ in ordered]),
        symbol=['"'] * len(ordered),
        aux_note=[f"{text} duration: {lasts}" for _, lasts, text in ordered],
        fs=100,
        write_dir=str(folder),
    )
    return folder / "night.hyp"


def annot(folder, epochs=EPOCHS, events=EVENTS):
    lines = [f"{text}\t.\t.\t{at}\t{at + lasts}\t." for at, lasts, text in rows(epochs, events)]
    return write(folder / "night.annot", ["class\tinstance\tchannel\tstart\tstop\tmeta", *lines])


def bids(folder, epochs=EPOCHS, events=EVENTS):
    lines = ["\t".join(map(str, row)) for row in rows(epochs, events)]
    return write(folder / "night_events.tsv", ["onset\tduration\ttrial_type", *lines])


def clock_table(folder, epochs=EPOCHS, events=EVENTS, start=START, form="%H:%M:%S"):
    def clock(seconds):
        return (start + timedelta(seconds=seconds)).strftime(form)

    lines = [f"{clock(at)},{clock(at + lasts)},{text}" for at, lasts, text in rows(epochs, events)]
    return write(folder / "night_events.csv", ["Start time,End time,Event", *lines])


def eannot(folder, epochs=EPOCHS):
    return write(folder / "night.eannot", [NAMES[stage] for stage in epochs])


WRITERS = [nsrr, profusion, edf_plus, wfdb_notes, annot, bids, clock_table]
