"""How check, ingest and DVC grow with the number of short recordings.

    python benchmarks/ingest_scale.py [--counts 500 5000] [--minutes 10] [--workers 2]

The recordings are copies of 50 simulated ones, in the page cache. Times are of whole commands.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from sominfer.simulation.write import simulate

SOMINFER = [sys.executable, "-m", "sominfer"]
DVC = [sys.executable, "-m", "dvc"]
STAGE = """stages:
  ingest:
    cmd: {python} -m sominfer ingest edf --out store.zarr
    deps: [edf]
    outs: [{{store.zarr: {{persist: true, cache: false}}}}]
"""


def run(command: list[str], folder: Path) -> tuple[float, float]:
    """Wall seconds, and the peak MiB of the command's own process."""
    environment = {**os.environ, "DVC_NO_ANALYTICS": "1", "DVC_SITE_CACHE_DIR": f"{folder}/site"}
    start, peak_kib = time.perf_counter(), 0
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(OSError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak_kib = max([peak_kib, *map(int, re.findall(r"VmHWM:\s+(\d+)", status))])
            time.sleep(0.01)
    if process.returncode:
        sys.exit((folder / "log").read_text())
    return time.perf_counter() - start, peak_kib / 1024


def measure(originals: list[Path], folder: Path, count: int, workers: int) -> dict[str, str]:
    (folder / "edf").mkdir(parents=True)
    for number in range(count):
        shutil.copyfile(originals[number % len(originals)], folder / f"edf/{number:05}.edf")
    ingest = [*SOMINFER, "ingest", "edf", "--out", "store.zarr", "--workers", str(workers)]
    check_s, _ = run([*SOMINFER, "check", "edf"], folder)
    full_s, driver_mib = run(ingest, folder)
    same_s, _ = run(ingest, folder)
    shutil.copyfile(originals[0], folder / "edf/added.edf")
    added_s, _ = run(ingest, folder)
    (folder / "dvc.yaml").write_text(STAGE.format(python=sys.executable))
    run([*DVC, "init", "--no-scm"], folder)
    dvc_first_s, _ = run([*DVC, "repro"], folder)
    dvc_same_s, _ = run([*DVC, "repro"], folder)
    shutil.copyfile(originals[1], folder / "edf/another.edf")
    dvc_added_s, _ = run([*DVC, "repro"], folder)
    return {
        "check, files a second": f"{count / check_s:.0f}",
        "full ingest, s": f"{full_s:.1f}",
        "driver's peak, MiB": f"{driver_mib:.0f}",
        "nothing changed, s": f"{same_s:.2f}",
        "one added, s": f"{added_s:.2f}",
        "one added, % of full": f"{100 * added_s / full_s:.1f}",
        "DVC adds: first hashing, s": f"{dvc_first_s - same_s:.1f}",
        "DVC adds: nothing changed, s": f"{dvc_same_s:.1f}",
        "DVC adds: one added, s": f"{dvc_added_s - added_s:.1f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[500, 5000])
    parser.add_argument("--minutes", type=int, default=10)
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        simulate(scratch / "simulated", people=50, minutes=args.minutes)
        originals = sorted((scratch / "simulated/edf").glob("*.edf"))
        columns = [measure(originals, scratch / str(n), n, args.workers) for n in args.counts]
    print("recordings".ljust(30) + "".join(f"{count:8}" for count in args.counts))
    for row in columns[0]:
        print(row.ljust(30) + "".join(f"{column[row]:>8}" for column in columns))


if __name__ == "__main__":
    main()
