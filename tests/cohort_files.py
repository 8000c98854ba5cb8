"""Small recordings for the tests of cohorts, written by edfio."""

import edfio
import numpy as np

from sominfer.cli import main

RATES = {"uV": 128, "mV": 128, "": 16}
USUAL = {"C4-M1": "uV", "ECG": "mV", "Airflow": ""}


def write_edf(file, channels=USUAL, seed=0, seconds=20, gain=1.0, flat_from=None):
    """Noise of an ordinary size on each channel, given as label: unit."""
    random = np.random.default_rng(seed)
    signals = []
    for label, unit in channels.items():
        rate, size = RATES.get(unit, 128), gain * (20 if unit == "uV" else 0.3)
        samples = size * random.standard_normal(rate * seconds).clip(-4, 4)
        if flat_from is not None:
            samples[flat_from * rate :] = 0
        signals.append(
            edfio.EdfSignal(
                samples,
                rate,
                label=label,
                physical_dimension=unit,
                physical_range=(-8 * size, 8 * size),
            )
        )
    file.parent.mkdir(parents=True, exist_ok=True)
    edfio.Edf(signals).write(file)


def stored_cohort(folder, name, seeds, table, labels="id: id"):
    """An ingested cohort's YAML. Recordings with equal seeds are copies."""
    for recording, seed in seeds.items():
        write_edf(folder / name / f"{recording}.edf", seed=seed)
    (folder / f"{name}.csv").write_text(table)
    file = folder / f"{name}.yaml"
    file.write_text(f"source: {name}\nlabels: {{table: {name}.csv, {labels}}}\n")
    assert main(["ingest", str(file), "--workers", "1"]) == 0
    return file
