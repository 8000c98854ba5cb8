"""Write the simulated cohort: EDF files in the SHHS montage, their scoring, labels and truth."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from edfio import Edf, EdfSignal, Patient, Recording

from sominfer.errors import SominferError
from sominfer.files import SIMULATED_MARKER, FolderKind, replacing_folder
from sominfer.progress import tracked
from sominfer.simulation.people import draw_person
from sominfer.simulation.scorer import write_nsrr_xml
from sominfer.simulation.signals import Rates, Wave, simulate_night

MAX_PEOPLE = 100_000
MINUTES_RANGE = (2, 600)
LENGTH_SPREAD = 0.4
BYTES_PER_SECOND = 1125
MAX_THREADS = 4

NOTICE = "Made by `sominfer simulate`. No person was recorded, and every value is simulated.\n"

# SHHS2 holds both sets of rates.
SITE_RATES = {"A": Rates(125, 250, 10), "B": Rates(125, 250, 10), "C": Rates(128, 256, 8)}


class Range(NamedTuple):
    unit: str
    low: float
    high: float


RANGES = {
    "SaO2": Range("%", 0, 100),
    "H.R.": Range("bpm", 0, 250),
    "EEG(sec)": Range("uV", -125, 125),
    "ECG": Range("mV", -1.25, 1.25),
    "EEG": Range("uV", -125, 125),
    "THOR RES": Range("", -1, 1),
    "ABDO RES": Range("", -1, 1),
    "AIRFLOW": Range("", -1, 1),
}


COHORT_FOLDER = FolderKind("a simulated cohort", (SIMULATED_MARKER, "labels.csv", "truth.csv"))


def simulate(
    out: str | Path,
    people: int = 1000,
    seed: int = 0,
    minutes: float = 10,
    quiet: bool = True,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Write out/edf/ID.edf and ID-nsrr.xml, out/labels.csv and out/truth.csv; return the labels.

    Nights last `minutes` on average. A person depends on the seed and their number alone, so a
    larger cohort begins with the smaller one. Ids hold the seed, so two seeds share no one.
    """
    _check(people, seed, minutes)
    with replacing_folder(Path(out), COHORT_FOLDER, overwrite) as draft:
        _check_room(draft, out, needed_bytes=int(people * minutes * 60 * BYTES_PER_SECOND))
        return _write_cohort(draft, people, seed, minutes, quiet)


def _write_cohort(out: Path, people: int, seed: int, minutes: float, quiet: bool) -> pd.DataFrame:
    (out / SIMULATED_MARKER).write_text(NOTICE)
    (out / "edf").mkdir()

    def record(number: int) -> tuple[dict[str, object], dict[str, object]]:
        rng = np.random.default_rng([seed, number])
        person = draw_person(rng)
        in_bed_s = round(60 * minutes * rng.uniform(1 - LENGTH_SPREAD, 1 + LENGTH_SPREAD))
        name = f"simulated{seed}-{200_001 + number}"
        night = simulate_night(person.traits, in_bed_s, SITE_RATES[person.site], rng)
        write_nsrr_xml(out / "edf" / f"{name}-nsrr.xml", night)
        signals, seconds = night.signals, night.stages.size
        _write_edf(out / "edf" / f"{name}.edf", signals, seconds)
        facts = {"id": name, "sex": person.sex, "age": person.age}
        return {**facts, "site": person.site, **person.scores}, {**facts, **person.traits}

    with ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1)) as pool:
        rows = pool.map(record, range(people))
        done = tracked(rows, "Simulating", "nights", people, quiet)
        labels, truth = map(pd.DataFrame, zip(*done, strict=True))
    truth.to_csv(out / "truth.csv", index=False, float_format="%.6f")
    labels.to_csv(out / "labels.csv", index=False)
    return labels


def _check(people: int, seed: int, minutes: float) -> None:
    limits = {
        "people": (people, 1, MAX_PEOPLE),
        "seed": (seed, 0, 2**32 - 1),
        "minutes": (minutes, *MINUTES_RANGE),
    }
    for name, (value, low, high) in limits.items():
        if not low <= value <= high:
            raise SominferError(f"--{name} is {value}. Give a number from {low:,} to {high:,}.")


def _check_room(draft: Path, out: str | Path, needed_bytes: int) -> None:
    """An earlier cohort stays until the new one is whole, so its room does not count."""
    free_bytes = shutil.disk_usage(draft).free
    if needed_bytes > free_bytes:
        raise SominferError(
            f"{out}: the cohort needs {needed_bytes / 1e9:,.1f} GB, and {free_bytes / 1e9:,.1f} GB "
            "is free. Lower --people or --minutes, or choose another disk."
        )


def _write_edf(path: Path, signals: dict[str, Wave], seconds: int) -> None:
    """Plain EDF with records of one second and, as in SHHS, 8 bits of each sample in use."""
    channels = []
    for label, samples in signals.items():
        unit, low, high = RANGES[label]
        steps = np.rint((samples - low) * (255 / (high - low)) - 128).clip(-128, 127)
        channel = EdfSignal.from_digital(
            steps.astype(np.int16),
            len(samples) // seconds,
            label=label,
            transducer_type="simulated",
            physical_dimension=unit,
            physical_range=(low, high),
            digital_range=(-128, 127),
        )
        channels.append(channel)
    Edf(
        channels,
        patient=Patient(name="Simulated"),
        recording=Recording(equipment_code="Simulated_by_sominfer"),
        starttime=time(22),
        data_record_duration=1,
    ).write(path)
