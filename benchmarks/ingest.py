"""Ingest of 8-hour nights on one core, beside MNE scripts and the floor, in one run.

    python benchmarks/ingest.py [--shared FOLDER] [--nights 100]

FOLDER/bench holds the generator of nights and the MNE scripts. Files are in the page cache.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

for _name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ[_name] = "1"

import numpy as np  # noqa: E402
import psutil  # noqa: E402
import scipy.fft  # noqa: E402

from sominfer.featurize.recipe import Recipe  # noqa: E402
from sominfer.pipeline.ingest.job import Job, Order, run_job  # noqa: E402
from sominfer.pipeline.recordings.channels import Channels  # noqa: E402
from sominfer.pipeline.store.read import FeatureStore  # noqa: E402


def cpu_s(work: Callable[[], object], repeats: int = 7) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return statistics.median(times)


def floor(night: Path, rates_hz: list[int], seconds: int) -> None:
    """Read the bytes, and take a bare float32 FFT of as many windows as EEG and ECG have."""
    buffer = bytearray(2**19)
    with night.open("rb", buffering=0) as file:
        while file.readinto(buffer):
            pass
    for rate_hz in rates_hz:
        frames = np.ones((128, 2 * rate_hz), np.float32)
        for _ in range(seconds // 128):
            scipy.fft.rfft(frames)


def peer(script: Path, night: Path, style: str, repeats: int) -> tuple[float, float]:
    """CPU seconds a night without imports, and peak MiB."""
    out = night.with_suffix(".peer")
    command = [sys.executable, script, *[night] * repeats, "--out", out, "--style", style]
    said = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    found = re.search(r"\(([\d.]+) CPU s\), peak RSS (\d+)", said)
    assert found, said
    return float(found[1]), float(found[2])


def whole_command(night: Path, nights: int) -> tuple[float, float, Path]:
    """CPU seconds a night of all processes, start-up included; the worker's peak MiB; the store."""
    folder, store = night.with_suffix(""), night.with_suffix(".zarr")
    folder.mkdir()
    for number in range(nights):
        os.link(night, folder / f"{number}.edf")
    before, peak_kib = os.times(), 0
    command = [sys.executable, "-m", "sominfer", "ingest", folder, "--out", store, "--workers", "1"]
    driver = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while driver.poll() is None:
        try:
            for worker in driver.children():
                status = Path(f"/proc/{worker.pid}/status").read_text()
                peak_kib = max([peak_kib, *map(int, re.findall(r"VmHWM:\s+(\d+)", status))])
        except (OSError, psutil.Error):
            pass  # it has just ended
        time.sleep(0.1)
    assert driver.returncode == 0
    return (sum(os.times()[2:4]) - sum(before[2:4])) / nights, peak_kib / 1024, store


def measure(bench: Path, scratch: Path, montage: str, nights: int) -> None:
    night = scratch / f"{montage}.edf"
    make = [sys.executable, bench / "make_night.py", night, "--montage", montage]
    subprocess.run(make, check=True, stdout=subprocess.DEVNULL)
    job, order = Job("night", str(night), None), Order(Recipe(), Channels(), (), str(scratch))
    entry = run_job(job, order).entry
    assert entry
    rates_hz = [round(entry.rates_hz[role]) for role in ("eeg", "ecg")]
    ours_s = cpu_s(lambda: run_job(job, order))
    command_s, worker_mib, store = whole_command(night, nights)
    rows = {
        "floor: read and bare FFT": (cpu_s(lambda: floor(night, rates_hz, entry.seconds)), None),
        "sominfer, one task": (ours_s, None),
        f"sominfer ingest, {nights} nights": (command_s, worker_mib),
        "MNE, careful": peer(bench / "peer_mne.py", night, "careful", 3),
        "MNE, plain": peer(bench / "peer_mne.py", night, "plain", 1),
    }
    print(f"{montage} ({night.stat().st_size / 1e6:.0f} MB)".ljust(30), "CPU s  x task  peak MiB")
    for name, (seconds, mib) in rows.items():
        print(f"{name:29}{seconds:7.3f}{seconds / ours_s:8.1f}{f'{mib:.0f}' if mib else '':>10}")
    sizes = [path.stat().st_size for path in (store / "0").rglob("*") if path.is_file()]
    opened = FeatureStore(store)
    load_ms = 1000 * cpu_s(lambda: opened.load("0"))
    print(f"a night: {sum(sizes) / 1e6:.2f} MB in {len(sizes)} files, loaded in {load_ms:.1f} ms\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, default=os.environ.get("SOMINFER_SHARED"))
    parser.add_argument("--nights", type=int, default=100)
    args = parser.parse_args()
    if args.shared is None:
        parser.error("give --shared or set SOMINFER_SHARED")
    for montage in ("shhs", "modern"):
        with tempfile.TemporaryDirectory() as scratch:
            measure(args.shared / "bench", Path(scratch), montage, args.nights)


if __name__ == "__main__":
    main()
