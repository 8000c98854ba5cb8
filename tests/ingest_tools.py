"""What the ingest tests share: files to read, and features computed without sominfer."""

import shutil
from pathlib import Path

import edfio
import numpy as np
from cohort_files import write_edf
from scipy import signal

import sominfer
from sominfer.featurize.recipe import Recipe
from sominfer.pipeline.recordings.channels import Channels
from sominfer.pipeline.recordings.formats import open_recording
from sominfer.pipeline.recordings.read_night import extract_night


def night_of(source, **channels):
    """The night without what detectors find in it, and its warnings."""
    recipe = Recipe().only([kind.name for kind in Recipe().kinds if not kind.form.derived])
    result = extract_night(open_recording(source), recipe, Channels(channels))
    return result.night, result.warnings


def scipy_db(microvolts, rate, bins):
    """Column t is centred on second t + 0.5."""
    padded = np.pad(microvolts, (rate // 2, 2 * rate), "reflect")
    power = signal.spectrogram(padded, rate, "hann", nperseg=2 * rate, noverlap=rate)[2]
    return 10 * np.log10(power[1 : bins + 1, : len(microvolts) // rate] + 1e-10)


def physical(recording, index):
    """A whole channel, in its own unit."""
    channel = recording.channels[index]
    [raw] = recording.read([index], 0, recording.seconds + 1)
    return raw.astype(float) * channel.gain + channel.offset


def save_edf(file, rate, reach=500, unit="uV", **samples):
    signals = [
        edfio.EdfSignal(
            values, rate, label=label, physical_dimension=unit, physical_range=(-reach, reach)
        )
        for label, values in samples.items()
    ]
    edfio.Edf(signals).write(file)
    return file


def noise(seconds, rate=128, seed=0, size=20):
    return size * np.random.default_rng(seed).standard_normal(seconds * rate).clip(-4, 4)


def recordings(folder, count=4):
    for number in range(count):
        write_edf(folder / f"n{number}.edf", seed=number)
    return folder


def contents(store):
    files = (file for file in store.rglob("*") if file.is_file())
    return {str(file.relative_to(store)): file.read_bytes() for file in files}


def copy_of_sominfer(folder):
    """A package to change, which `python -m sominfer` runs when started in `folder`."""
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(sominfer.__file__).parent, folder / "sominfer", ignore=ignored)
