"""The beats found in drawn ECGs, against the real beat times that they were drawn on.

    python benchmarks/beats.py [--data FOLDER] [--nights 70] [--tolerance-ms 20]

experiments/real/draw_ecg.py draws a simulated waveform on each night of FOLDER/apnea-ecg-beats.
"""

import argparse
import importlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import edfio
import numpy as np
import wfdb
from numpy.typing import NDArray

from sominfer.featurize.detectors.heart import find_beats
from sominfer.featurize.forms import Heart
from sominfer.featurize.resampling import LEAD_HZ

DRAW_ECG = Path(__file__).parents[1] / "experiments/real/draw_ecg.py"


def errors_s(times_s: NDArray[np.float64], others_s: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each time's distance from the nearest of the others."""
    padded = np.r_[-np.inf, others_s, np.inf]
    after = np.searchsorted(padded, times_s)
    return np.minimum(times_s - padded[after - 1], padded[after] - times_s)


def measure(data: Path, scratch: Path, nights: int, tolerance_s: float) -> None:
    records = scratch / "records"
    records.mkdir()
    paths = sorted(data.absolute().glob("apnea-ecg-beats/records/*.qrs"))
    for path in paths[:: max(1, len(paths) // nights)][:nights]:
        (records / path.name).symlink_to(path)
    subprocess.run([sys.executable, DRAW_ECG, records, scratch], check=True)
    importlib.import_module("sleepecg")  # so that the first night is not charged for it

    print("night     beats  sensitivity  precision  median error  CPU for 8 h")
    totals = np.zeros(4)
    for path in sorted(scratch.glob("*.edf")):
        ecg_mv = edfio.read_edf(path).signals[0].data.astype(np.float32)
        real_s = wfdb.rdann(str(records / path.stem), "qrs").sample / LEAD_HZ
        seconds = ecg_mv.size // LEAD_HZ
        start = time.process_time()
        found_s = find_beats(ecg_mv, np.ones(seconds, np.bool_), Heart()).times_s
        cpu_s = (time.process_time() - start) * 8 * 3600 / seconds
        errors = errors_s(real_s, found_s)
        hits = np.sum(errors <= tolerance_s)
        correct = np.sum(errors_s(found_s, real_s) <= tolerance_s)
        totals += hits, real_s.size, correct, found_s.size
        print(
            f"{path.stem:5} {real_s.size:9,} {hits / real_s.size:12.3%} "
            f"{correct / found_s.size:10.3%} {1000 * np.median(errors):10.2f} ms {cpu_s:10.2f} s"
        )
    hits, real, correct, found = totals
    print(f"all   {real:9,.0f} {hits / real:12.3%} {correct / found:10.3%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--nights", type=int, default=70)
    parser.add_argument("--tolerance-ms", type=float, default=20)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(args.data, Path(scratch), args.nights, args.tolerance_ms / 1000)


if __name__ == "__main__":
    main()
