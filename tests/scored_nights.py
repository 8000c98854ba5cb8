"""A random night of stages, events and lights, as each scoring program would export it."""

import json
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import groupby
from typing import NamedTuple

import edfio
import numpy as np

STAGES = ["W", "N1", "N2", "N3", "R"]
OBSTRUCTIVE, CENTRAL, HYPOPNOEA = "Obstructive Apnea", "Central Apnea", "Hypopnea"
AROUSAL, DESATURATION = "Arousal", "Desaturation"
OFF, ON = "Lights Off", "Lights On"


class Row(NamedTuple):
    onset: float
    duration: float
    label: str
    depth: int = 0


@dataclass(frozen=True)
class Night:
    start: datetime
    epochs: list[str]
    events: list[Row]
    lights: list[Row]

    @property
    def seconds(self):
        return 30 * len(self.epochs)

    @property
    def every_epoch(self):
        return [Row(30 * at, 30, stage) for at, stage in enumerate(self.epochs)]

    @property
    def bouts(self):
        runs = [list(run) for _, run in groupby(self.every_epoch, key=lambda row: row.label)]
        return [run[0]._replace(duration=30 * len(run)) for run in runs]

    def rows(self, stages):
        return sorted([*stages, *self.events, *self.lights], key=lambda row: row.onset)

    def clock(self, seconds, form="%H:%M:%S"):
        return (self.start + timedelta(seconds=seconds)).strftime(form)


def random_night(random, bouts=40):
    """Each event lies within one bout of sleep. A hypopnoea has a fall of 2 or of 5 points."""
    epochs = ["W"] * random.integers(8, 30)
    for stage in [*STAGES[1:], *random.choice(STAGES, bouts), "N2"]:
        epochs += [str(stage)] * random.integers(3, 25)
    epochs += ["W"] * random.integers(8, 30)
    night = Night(
        datetime(2021, 2, 9, 21) + timedelta(seconds=int(random.integers(10_000))), epochs, [], []
    )
    asleep = [bout for bout in night.bouts if bout.label != "W"]
    for at, bout in enumerate(asleep):
        label = [OBSTRUCTIVE, HYPOPNOEA, CENTRAL, HYPOPNOEA][at % 4]
        onset, duration = bout.onset + int(random.integers(1, 15)), int(random.integers(10, 30))
        night.events.append(Row(onset, duration, label))
        night.events.append(Row(onset + duration, 20, DESATURATION, int(random.choice([2, 5]))))
        night.events.append(Row(bout.onset + 70, 5, AROUSAL))
    night.lights.extend([Row(60, 0, OFF), Row(night.seconds - 90, 0, ON)])
    return night


def true_measures(night):
    in_bed = night.epochs[2:-3]
    asleep = [at for at, stage in enumerate(in_bed) if stage != "W"]
    hours = len(asleep) / 120

    def index(*labels):
        return sum(event.label in labels for event in night.events) / hours

    pairs = zip(night.events[::3], night.events[1::3], strict=True)
    linked = sum(event.label == HYPOPNOEA and fall.depth >= 4 for event, fall in pairs)
    return {
        "tst_min": len(asleep) / 2,
        "n3_min": in_bed.count("N3") / 2,
        "rem_min": in_bed.count("R") / 2,
        "waso_min": in_bed[asleep[0] : asleep[-1]].count("W") / 2,
        "tib_min": len(in_bed) / 2,
        "sleep_latency_min": asleep[0] / 2,
        "ahi_scored": index(OBSTRUCTIVE, CENTRAL, HYPOPNOEA),
        "obstructive_apnoea_index": index(OBSTRUCTIVE),
        "arousal_index": index(AROUSAL),
        "ahi_4": index(OBSTRUCTIVE, CENTRAL) + linked / hours,
    }


def write_recording(file, night, notes=()):
    flow = np.sin(np.arange(night.seconds) * np.pi / 2 + 0.3)
    edf = edfio.Edf(
        [edfio.EdfSignal(flow, 1, label="Airflow")],
        recording=edfio.Recording(startdate=night.start.date()),
        starttime=night.start.time(),
        data_record_duration=30,
        annotations=[edfio.EdfAnnotation(*row[:3]) for row in notes] or None,
    )
    file.parent.mkdir(parents=True, exist_ok=True)
    edf.write(file)


def write(file, lines):
    file.write_text("\r\n".join(lines) + "\r\n", encoding="utf-8")


def joined(cells, delimiter=","):
    return delimiter.join(map(str, cells))


def nsrr(base, night):
    def event(row, kind):
        fall = f"<SpO2Nadir>{96 - row.depth}</SpO2Nadir><SpO2Baseline>96</SpO2Baseline>"
        return (
            f"<ScoredEvent><EventType>{kind}</EventType><EventConcept>{row.label}|{row.label}"
            f"</EventConcept><Start>{row.onset}</Start><Duration>{row.duration}</Duration>"
            f"{fall if row.depth else ''}</ScoredEvent>"
        )

    lines = [event(row, "Respiratory|Respiratory") for row in night.rows([])]
    lines += [event(row, "Stages|Stages") for row in night.bouts]
    opening = "<PSGAnnotation><EpochLength>30</EpochLength><ScoredEvents>"
    write(
        base.with_name(f"{base.name}-nsrr.xml"),
        [opening, *lines, "</ScoredEvents></PSGAnnotation>"],
    )


def profusion(base, night):
    codes = dict(zip(STAGES, "01235", strict=True))
    events = [
        f"<ScoredEvent><Desaturation>{row.depth}</Desaturation><Name>{row.label}</Name>"
        f"<Start>{row.onset}</Start><Duration>{row.duration}</Duration></ScoredEvent>"
        for row in night.rows([])
    ]
    stages = [f"<SleepStage>{codes.get(stage, 7)}</SleepStage>" for stage in night.epochs]
    lines = ["<CMPStudyConfig><ScoredEvents>", *events, "</ScoredEvents><SleepStages>", *stages]
    write(base.with_suffix(".xml"), [*lines, "</SleepStages></CMPStudyConfig>"])


def _luna_names(row):
    names = {
        OBSTRUCTIVE: ("apnea", "obstructive"),
        CENTRAL: ("apnea:central", "."),
        DESATURATION: ("desat", "."),
    }
    return names.get(row.label, (row.label.replace(" ", "_"), "."))


def luna_annot(base, night):
    def day_and_time(seconds):
        day = (night.start + timedelta(seconds=seconds)).day - night.start.day + 1
        return f"d{day}-{night.clock(seconds)}"

    lines = ["class\tinstance\tchannel\tstart\tstop\tmeta"]
    for row in night.rows(night.every_epoch):
        meta = f"SpO2Baseline=96;SpO2Nadir={96 - row.depth}" if row.depth else "."
        times = day_and_time(row.onset), day_and_time(row.onset + row.duration)
        lines.append(joined([*_luna_names(row), ".", *times, meta], "\t"))
    write(base.with_suffix(".annot"), lines)


def luna_xml(base, night):
    """The lights are one interval, from the first mark to the last."""
    first, last = night.lights[0].onset, night.lights[-1].onset
    rows = [*night.bouts, *night.events, Row(first, last - first, "lights_off")]
    lines = [
        '<Instance class="{}"><Name>{}</Name>'.format(*_luna_names(row))
        + f"<Start>{row.onset}</Start><Duration>{row.duration}</Duration>"
        + f'<Value name="Desaturation">{row.depth}</Value></Instance>'
        for row in rows
    ]
    write(
        base.with_suffix(".xml"), ["<Annotations><Instances>", *lines, "</Instances></Annotations>"]
    )


def luna_eannot(base, night):
    write(base.with_suffix(".eannot"), ["L", "L", *night.epochs[2:-3], "L", "L", "L"])
    rows = [f"{row.label}\t{row.onset}\t+{row.duration}" for row in night.events]
    write(base.with_suffix(".annot"), rows)


def alice(base, night):
    names = dict(zip(STAGES, ["Wake", "NonREM1", "NonREM2", "NonREM3", "REM"], strict=True))
    families = {DESATURATION: "SpO2", AROUSAL: "Neuro"}
    events = [
        f'<Event Family="{families.get(row.label, "Respiratory")}" '
        f'Type="{row.label.replace(" ", "")}" Start="{row.onset}" Duration="{row.duration}">'
        f"<O2Before>96</O2Before><O2Min>{96 - row.depth}</O2Min></Event>"
        for row in night.rows([])
    ]
    stages = [
        f'<Stage Type="{names.get(row.label, row.label)}" Start="{row.onset}"/>'
        for row in night.bouts
    ]
    lines = [
        '<PatientStudy xmlns="http://www.respironics.com/PatientStudy.xsd"><ScoringData><Events>',
        *events,
        '<Event Family="Cardiac" Type="LongRR" Start="400" Duration="12"/></Events><StagingData>',
        '<MachineStaging><NeuroAdultAASMStaging><Stage Type="Wake" Start="0"/>',
        "</NeuroAdultAASMStaging></MachineStaging><UserStaging><NeuroAdultAASMStaging>",
        *stages,
        "</NeuroAdultAASMStaging></UserStaging></StagingData></ScoringData></PatientStudy>",
    ]
    write(base.with_suffix(".rml"), lines)


def remlogic(base, night):
    names = dict(
        zip(STAGES, ["SLEEP-S0", "SLEEP-S1", "SLEEP-S2", "SLEEP-S3", "SLEEP-REM"], strict=True)
    )
    names |= {OBSTRUCTIVE: "APNEA-OBSTRUCTIVE", DESATURATION: "DESAT", OFF: "LIGHTS-OFF"}
    lines = ["RemLogic Event Export", "Patient:\t", "Recording Date:\t09/02/2021", ""]
    lines.append("Sleep Stage\tPosition\tTime [hh:mm:ss]\tEvent\tDuration[s]\tLocation")
    for row in night.rows(night.every_epoch):
        stage = night.epochs[min(int(row.onset // 30), len(night.epochs) - 1)]
        cells = [stage, "Supine", night.clock(row.onset), names.get(row.label, row.label)]
        lines.append(joined([*cells, row.duration, "C4-A1"], "\t"))
    write(base.with_suffix(".txt"), lines)


def domino(base, night):
    def export(name, title, rows):
        start = f"Start Time: {night.clock(0, '%d/%m/%Y %H:%M:%S')}"
        write(
            base.with_name(f"{name} - {base.name}.txt"),
            [f"Signal ID: {name}", start, *title, "", *rows],
        )

    def impulse(row, value):
        times = f"{night.clock(row.onset)},000-{night.clock(row.onset + row.duration)},000"
        return f"{times}; {value};{row.label}"

    names = {"W": "Wake", "R": "REM"}
    title = ["Signal Type: Discret", "Events list: N4,N3,N2,N1,REM,Wake,Movement", "Rate: 30 s"]
    rows = [
        f"{night.clock(row.onset)},000; {names.get(row.label, row.label)}"
        for row in night.every_epoch
    ]
    export("Sleep profile", title, rows)
    falls = [impulse(row, row.depth) for row in night.events if row.label == DESATURATION]
    export("SpO2 Events", ["Unit: %", "Signal Type: Impuls"], falls)
    others = [impulse(row, row.duration) for row in night.events if row.label != DESATURATION]
    export("Flow Events", ["Unit: s", "Signal Type: Impuls"], others)
    export("Marker", [], [f"{night.clock(row.onset)},000; {row.label}" for row in night.lights])


def _twin_rows(night):
    texts = [(row.onset, f"Stage - {row.label}") for row in night.bouts]
    texts += [(row.onset, row.label) for row in night.lights]
    for onset, duration, label, depth in night.events:
        if label == DESATURATION:
            text = (
                f"Desaturation - Dur: {duration}.0 sec. - Min {96 - depth}.0 % - Drop {depth}.0 %"
            )
        elif label == AROUSAL:
            text = f"* Arousal - Dur:  {duration}.0 sec. - Spontaneous"
        else:
            text = f"Respiratory Event - Dur: {duration}.0 sec. - {label} - Desat 91.0 %"
        texts.append((onset, text))
    return sorted([*texts, (347, "Pt to bathroom")], key=lambda text: text[0])


def twin_log(base, night):
    rows = [f"{night.clock(onset)}.00\t{text.upper()}" for onset, text in _twin_rows(night)]
    write(base.with_suffix(".txt"), rows)


def twin_table(base, night):
    rows = [joined([at // 30 + 1, night.clock(at), "", text]) for at, text in _twin_rows(night)]
    write(base.with_name(f"{base.name}_annotations.csv"), ["epoch,time,duration,event", *rows])


def _lights_table(base, night):
    rows = [joined(row[:3]) for row in night.lights]
    write(base.with_name(f"{base.name}_events.csv"), ["onset,duration,event", *rows])


def ucddb_and_dreem(base, night):
    types = {OBSTRUCTIVE: "APNEA-O", CENTRAL: "APNEA-C", HYPOPNOEA: "HYP-O"}
    lines = ["          Respiratory Event List", " Time       Type   PB/CS  Duration  Low    %Drop"]
    for row in night.events:
        if row.label not in (AROUSAL, DESATURATION):
            kind = types.get(row.label, row.label.split()[0])
            lines.append(
                f"{night.clock(row.onset)}  {kind:16}  {row.duration}    89.9    4.1   +  -"
            )
    write(base.with_name(f"{base.name}_respevt.txt"), [*lines, "\x1a"])
    base.with_suffix(".json").write_text(json.dumps(night.epochs, indent=2))
    _lights_table(base, night)


def edf_plus(base, night):
    stages = [row._replace(label=f"Sleep stage {row.label}") for row in night.bouts]
    write_recording(base.with_suffix(".edf"), night, night.rows(stages))


def starts_and_ends(base, night):
    """Within the recording, with no durations."""
    edges = [Row(row.onset, 0, f"{row.label} start") for row in night.events]
    edges += [Row(row.onset + row.duration, 0, f"{row.label} end") for row in night.events]
    changes = [row._replace(duration=0) for row in night.bouts]
    write_recording(base.with_suffix(".edf"), night, replace(night, events=edges).rows(changes))


def mne_text(base, night):
    """Its origin lies before the recording, which was cut."""
    origin = f"# orig_time : {night.clock(-600, '%Y-%m-%d %H:%M:%S.%f')}"
    rows = [joined([row.onset + 600.0, row.duration, row.label]) for row in night.rows(night.bouts)]
    lines = ["# MNE-Annotations", origin, "# onset, duration, description", *rows]
    write(base.with_name(f"{base.name}_annotations.txt"), lines)


def _table(form):
    def writer(base, night):
        rows = [
            joined(
                [
                    night.clock(row.onset, form),
                    night.clock(row.onset + row.duration, form),
                    row.label,
                ],
                ";",
            )
            for row in night.rows(night.bouts)
        ]
        write(base.with_name(f"{base.name}_events.csv"), ["Study 7", "", "Start;End;Event", *rows])

    writer.__name__ = f"table_{form}"
    return writer


def elapsed_table(base, night):
    midnight = replace(night, start=datetime(2021, 2, 9))
    _table("%H:%M:%S")(base, midnight)


def epoch_numbers_as_time(base, night):
    rows = [joined(row) for row in enumerate(night.epochs, 1)]
    write(base.with_name(f"{base.name}_stages.csv"), ["time,stage", *rows])
    rows = [joined([1000 * row.onset, 1000 * row.duration, row.label]) for row in night.rows([])]
    write(base.with_name(f"{base.name}_events.csv"), ["onset_ms,duration_ms,type", *rows])


def bids(base, night):
    rows = [joined(row[:3], "\t") for row in night.rows(night.every_epoch)]
    write(base.with_name(f"{base.name}_events.tsv"), ["onset\tduration\ttrial_type", *rows])


def wfdb_notes(base, night):
    import wfdb

    rows = night.rows(night.bouts)
    samples = np.array([int(100 * row.onset) for row in rows])
    notes = [f"{row.label} duration: {row.duration}" for row in rows]
    wfdb.wrann(
        base.name,
        "hyp",
        samples,
        ['"'] * len(rows),
        aux_note=notes,
        fs=100,
        write_dir=str(base.parent),
    )


WITH_DEPTHS = [nsrr, profusion, luna_annot, luna_xml, alice, domino, twin_log, twin_table]
FORMATS = [
    *WITH_DEPTHS,
    *(luna_eannot, remlogic, ucddb_and_dreem, edf_plus, starts_and_ends, mne_text, bids),
    *(wfdb_notes, elapsed_table, epoch_numbers_as_time),
    *map(_table, ["%H:%M:%S", "%I:%M:%S", "%d/%m/%Y %I:%M:%S", "%m/%d/%y %I:%M:%S %p"]),
]
